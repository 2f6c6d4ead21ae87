"""Remake the goldens of `encoders.py`: `python -m tests.oracles.remake_encoders`.

Needs torch, transformers 5.27, sentence-transformers 6.3, and llama.cpp as `llama_cpp.py` says.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.oracles import encoders, goldens
from tests.oracles.encoders import LONG_TEXT, QUERY, QWEN_TEMPLATE, TEXTS
from tests.oracles.llama_cpp import Llama

IN_F32 = {"model_kwargs": {"dtype": torch.float32}}
CUT_PAIRS = [(QUERY, LONG_TEXT), (LONG_TEXT, TEXTS[0]), (LONG_TEXT + QUERY, LONG_TEXT)]


def of_embedder(folder: Path, tiny: bool) -> dict[str, np.ndarray]:
    model = SentenceTransformer(str(folder), **IN_F32)
    found = {"plain": model.encode(TEXTS)}
    if tiny:
        found["query"] = model.encode_query(TEXTS)
        named = "passage" if "passage" in model.prompts else "document"
        found["document"] = model.encode(TEXTS, prompt_name=named)
        found["cut"] = model.encode([LONG_TEXT])
    if (file := folder / "tiny.gguf").exists():
        with Llama(file) as llama:
            ids = [llama.tokenize(text, add_special=True) for text in TEXTS]
            found["llama.cpp"] = np.array([llama.pooled(each, encoders.WIDTH) for each in ids])
    return found


def of_reranker(folder: Path, tiny: bool) -> dict[str, np.ndarray]:
    model = CrossEncoder(str(folder), **IN_F32)
    found = {"plain": model.predict([(QUERY, text) for text in TEXTS if text])}
    if tiny:
        found["cut"] = model.predict(CUT_PAIRS)
    if (file := folder / "tiny.gguf").exists():
        with Llama(file) as llama:
            ids = [model.tokenizer(QUERY, text)["input_ids"] for text in TEXTS if text]
            found["llama.cpp"] = np.array([llama.pooled(each, 1, rank=True)[0] for each in ids])
    return found


def of_qwen3_reranker(folder: Path) -> dict[str, np.ndarray]:
    """As its model card does it: the softmax of the logits of yes and no."""
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    answers = tokenizer.convert_tokens_to_ids(["yes", "no"])
    start, _, end = QWEN_TEMPLATE.replace("{query}", QUERY).partition("{document}")
    tail = tokenizer.encode(end)

    def ids_of(text: str) -> list[int]:
        return tokenizer.encode(start + text)[: encoders.CONTEXT - len(tail)] + tail

    def score(text: str) -> float:
        return model(torch.tensor([ids_of(text)])).logits[0, -1, answers].softmax(0)[0].item()

    with Llama(folder / "tiny.gguf") as llama:
        theirs = [llama.pooled(ids_of(text), 2, rank=True)[0] for text in TEXTS if text]
    plain = [score(text) for text in TEXTS if text]
    return {
        "plain": np.array(plain),
        "cut": np.array([score(LONG_TEXT)]),
        "llama.cpp": np.array(theirs),
    }


@torch.no_grad()
def main() -> None:
    found = {}
    with tempfile.TemporaryDirectory() as root:
        for name, repository in encoders.TRAINED.items():
            folder = encoders.write_trained(repository, Path(root) / name)
            found[name] = (of_reranker if name == "ms-marco" else of_embedder)(folder, tiny=False)
        for name in encoders.TINY:
            folder = encoders.write_tiny(name, Path(root) / name)
            of = of_reranker if "reranker" in name else of_embedder
            found[name] = (
                of_qwen3_reranker(folder) if name == "qwen3-reranker" else of(folder, tiny=True)
            )
    flat = {f"{name}/{key}": values for name, own in found.items() for key, values in own.items()}
    np.savez_compressed(goldens.path("encoders"), **flat)


if __name__ == "__main__":
    main()
