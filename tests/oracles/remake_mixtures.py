"""Remake the goldens of `mixtures.py`: `python -m tests.oracles.remake_mixtures [NAME ...]`.

Needs what `remake_adapters.py` does. A case gets its golden only if the peers agree on it.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch

from tests.oracles import adapter_cases, dense, goldens, mixtures
from tests.oracles.llama_cpp import Llama
from tests.oracles.remake_dense import from_peers


def from_peft(name: str, base: Any, ids: list[int]) -> dict[str, Any]:
    pairs = mixtures.first_pairs(name)
    modules = {a[:-7]: b[:-7] for a, b, _ in mixtures.layout(name) if a[:-7] in pairs}
    config = peft.LoraConfig(
        r=adapter_cases.RANK, lora_alpha=adapter_cases.ALPHA, target_modules=[*modules.values()]
    )
    model, trained = peft.get_peft_model(base, config), {}
    for ours, theirs in modules.items():
        for half, values in zip("ab", pairs[ours], strict=True):
            weight = base.get_parameter(f"{theirs}.lora_{half.upper()}.default.weight")
            weight.data, trained[f"gradient/{ours}.{half}"] = torch.tensor(values), weight
    loss = model(input_ids=torch.tensor([ids]), labels=torch.tensor([ids]), use_cache=False).loss
    loss.backward()
    return {"loss": loss.item(), **{key: weight.grad.numpy() for key, weight in trained.items()}}


def remake(name: str, scratch: Path) -> None:
    mixtures.write(name, scratch)
    model, golden = from_peers(name, mixtures.CASES[name], scratch)
    if name in mixtures.TUNED:
        with Llama(scratch / f"{name}.gguf", vocab_only=True) as llama:
            tokens = [llama.bos, *llama.tokenize(dense.TEXT), dense.VOCABULARY - 1]
        golden |= from_peft(name, model, tokens) | {"tokens": np.array(tokens, np.int32)}
    np.savez(goldens.path(f"experts-{name}"), **golden)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for case in sys.argv[1:] or mixtures.CASES:
            remake(case, Path(folder))
