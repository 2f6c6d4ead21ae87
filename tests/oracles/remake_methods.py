"""Remake the goldens of DPO and of classifiers: `python -m tests.oracles.remake_methods`.

Needs what `remake_adapters.py` does, and trl==1.20.0. `adapter_cases.py` describes the goldens.
"""

import asyncio
import tempfile
from pathlib import Path

import datasets
import numpy as np
import pyarrow
import tokenizers
import torch
import transformers
import trl

from tests.oracles import adapter_cases as cases
from tests.oracles import goldens, small_models, transformers_model
from tests.oracles.llama_cpp import Llama
from tests.oracles.remake_adapters import GGUF_NAMES, lesson, network_of, unzipped, with_peft


def gradients(model: torch.nn.Module, method: str) -> dict[str, np.ndarray]:
    """Those of the first layer depend on all the others."""
    found = {}
    for key, weight in model.named_parameters():
        if weight.requires_grad and "score" in key:
            found["score.weight"] = weight.grad.numpy()
        elif weight.requires_grad and "layers.0." in key:
            _, module, half = key.split("layers.0.")[1].split(".")[:3]
            role = module.removesuffix("_proj")
            own = f"blk.0.{GGUF_NAMES.get(role, f'ffn_{role}')}.{half[-1].lower()}"
            found[own] = weight.grad.numpy()
    return {f"{method}.gradient/{name}": values for name, values in found.items()}


def preferences(path: Path, folder: Path, method: str) -> dict:
    template, rows = small_models.build("llama").metadata["tokenizer.chat_template"], []
    with Llama(path) as llama:
        for pair in cases.PREFERENCES:
            rows.append(row := {})
            for side in "chosen", "rejected":
                messages = cases.chat(pair["prompt"], pair[side])["messages"]
                tokens, learned = lesson(llama, template, messages)
                start = learned.index(True)
                row |= {"prompt_ids": tokens[:start], f"{side}_ids": tokens[start:]}

    class Tokenized(trl.DPOTrainer):
        def _prepare_dataset(self, dataset, *_):
            return dataset

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0}, "pad"))
    settings = {"use_cpu": True, "bf16": False, "report_to": [], "gradient_checkpointing": False}
    kind = {"dpo": "sigmoid"}.get(method, method)
    trainer = Tokenized(
        model := with_peft(transformers_model.load("llama"), folder),
        transformers_model.load("llama"),
        trl.DPOConfig(str(folder / "out"), beta=cases.BETA, loss_type=[kind], **settings),
        train_dataset=datasets.Dataset(pyarrow.Table.from_pylist(rows), fingerprint="pairs"),
        processing_class=transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="pad", eos_token="pad"
        ),
    )
    (loss := trainer.compute_loss(model, trainer.data_collator(rows))).backward()
    (accuracy,) = trainer._metrics["train" if model.training else "eval"]["rewards/accuracies"]
    found = {f"{method}.loss": loss.item(), f"{method}.accuracy": accuracy}
    print(found)
    return found | (gradients(model, method) if method == "dpo" else {})


def classes(path: Path, folder: Path) -> dict:
    language = transformers_model.load("llama")
    language.config.num_labels, language.config.pad_token_id = 3, None
    base = transformers.LlamaForSequenceClassification(language.config)
    base.model = language.model
    model = with_peft(base, folder)
    with Llama(path) as llama:
        texts = [llama.tokenize(row["text"], add_special=True) for row in cases.LABELLED]
    logits = torch.cat([model(input_ids=torch.tensor([ids])).logits for ids in texts])
    labels = torch.tensor(["abc".index(row["label"]) for row in cases.LABELLED])
    (loss := torch.nn.functional.cross_entropy(logits, labels)).backward()
    found = {
        "classify.loss": loss.item(),
        "classify.accuracy": (logits.argmax(1) == labels).float().mean().item(),
        "probabilities": logits.softmax(1).detach().numpy(),
    }
    print(found)
    return found | gradients(model, "classify")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        file = small_models.write("llama", Path(scratch, "base.gguf"))
        network = asyncio.run(network_of(file))
        plain, headed = (
            b"".join(make(network).file_parts("a.zip"))
            for make in (cases.adapter, cases.classifier)
        )
        np.savez(
            goldens.path("methods"),
            **preferences(file, unzipped(plain, Path(scratch, "dpo")), "dpo"),
            **preferences(file, Path(scratch, "dpo"), "hinge"),
            **classes(file, unzipped(headed, Path(scratch, "classify"))),
            digest=cases.digest(headed),
        )
