"""Remake the golden of `drafters.py`: `python -m tests.oracles.remake_drafters`.

Needs torch, transformers 5.27 and llama.cpp (see `llama_cpp.py`).
"""

import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from transformers.generation.candidate_generator import SinglePositionMultiTokenCandidateGenerator

from tests.oracles import drafters, goldens, transformers_model
from tests.oracles.drafters import COLUMNS, GUESSES, PROMPTS
from tests.oracles.llama_cpp import Llama
from tests.oracles.remake import require

Guess = tuple[Any, Any]  # its logits and its hidden state


def from_llama_cpp(path: Path, ids: list[int]) -> list[Guess]:
    """Build 9222 hands states on from before the last norm, and later ones from after it. The
    block is the same in both, so here it gets the states that the later ones give it.
    """
    reader = gguf.GGUFReader(path)
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    own = (values for name, values in tensors.items() if "shared_head_norm" in name)
    gains = next(own, tensors["output_norm.weight"])
    eps = next(field.contents() for key, field in reader.fields.items() if "rms_epsilon" in key)
    guesses = []
    with Llama(path) as llama, llama.mtp_block() as block:
        *states, hidden = np.zeros_like(gains), *llama.states(ids[:-1], len(gains))
        for token, state in zip(ids[:-1], states, strict=True):
            block(token, state)
        token = ids[-1]
        for _ in range(GUESSES):
            logits, x = block(token, hidden)
            hidden = x / np.sqrt(np.mean(x * x) + eps) * gains
            guesses.append((logits, hidden))
            token = int(logits.argmax())
    return guesses


@torch.no_grad()
def from_transformers(path: Path, ids: list[int]) -> list[Guess]:
    model, guesses = transformers_model.load("gemma4"), []
    assistant, report = transformers.Gemma4AssistantForCausalLM.from_pretrained(
        path, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    require(not any(report.values()), f"transformers reports {report}")
    assistant.generation_config.num_assistant_tokens = GUESSES
    assistant.register_forward_hook(
        lambda _, __, out: guesses.append((out.logits[0, 0], out.last_hidden_state[0, 0]))
    )
    generator = SinglePositionMultiTokenCandidateGenerator(
        assistant, model.get_input_embeddings(), transformers.GenerationConfig(max_length=99)
    )
    outputs = model(torch.tensor([ids[:-1]]), **generator.model_kwargs_overrides)
    generator.get_candidates(torch.tensor([ids]), {}, outputs, False, 0)
    if assistant.masked_embedding:
        for logits, _ in guesses:
            logits[logits == logits.min()] = torch.nan
    return [(logits.numpy(), hidden.numpy()) for logits, hidden in guesses]


def main(folder: Path) -> None:
    drafters.fill(folder)
    cases = {name: (from_llama_cpp, folder / f"{name}.gguf") for name in drafters.MTP_CASES}
    cases |= {path.name: (from_transformers, path) for path in sorted(folder.glob("assistant*"))}
    golden = {f"prompt.{at}": np.array(ids, np.int16) for at, ids in enumerate(PROMPTS)}
    golden["columns"] = COLUMNS
    for name, (oracle, path) in cases.items():
        guesses = [oracle(path, ids) for ids in PROMPTS]
        logits, hidden = (np.array([[g[at] for g in own] for own in guesses]) for at in range(2))
        golden[f"{name}.tokens"] = np.nanargmax(logits, -1).astype(np.int32)
        golden[f"{name}.logits"] = logits[..., COLUMNS].astype(np.float32)
        golden[f"{name}.hidden"] = hidden.astype(np.float32)
    np.savez_compressed(goldens.path("drafters"), **golden)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
