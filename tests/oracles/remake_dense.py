"""Remake the goldens of `dense.py`: `python -m tests.oracles.remake_dense [NAME ...]`.

Needs what `remake_adapters.py` does. A case gets its golden only if the peers agree on it.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from tests.oracles import dense, goldens, seeded
from tests.oracles.llama_cpp import Llama
from tests.oracles.remake import AGREEMENT, GEMMA_AGREEMENT, distance, require
from tests.oracles.remake_adapters import network_of, unzipped, with_peft


def from_peft(name: str, base: Any, scratch: Path) -> dict[str, Any]:
    """Both peers read the adapter's files as tablm writes them."""
    adapter = dense.adapter(name, asyncio.run(network_of(scratch / f"{name}.gguf")))
    with Llama(scratch / f"{name}.gguf") as llama:
        ids = [llama.bos, *llama.tokenize(dense.TEXT), dense.VOCABULARY - 1]
    archive = b"".join(adapter.file_parts("a.zip", multimodal=False))
    model = with_peft(base, unzipped(archive, scratch / f"{name}-adapter"))
    out = model(input_ids=torch.tensor([ids]), labels=torch.tensor([ids]), use_cache=False)
    out.loss.backward()
    (scratch / "adapter.gguf").write_bytes(b"".join(adapter.file_parts("a.gguf")))
    with Llama(scratch / f"{name}.gguf") as llama:
        llama.use_adapter(scratch / "adapter.gguf")
        apart = distance(llama.logits(ids), out.logits[0].detach().numpy())
    print(f"  with an adapter, {apart:.1e}")
    require(apart < 2e-3, "the two peers disagree on the adapter")

    golden, weights = (
        {"tokens": np.array(ids, np.int32), "loss": out.loss.item()},
        dict(model.named_parameters()),
    )
    first = ("blk.0.", "blk.1.attn") if name in ("lfm2", "gemma4") else ("blk.0.",)
    for ours, theirs, _ in dense.layout(name):
        for half in "ab" if ours in adapter.pairs and ours.startswith(first) else "":
            weight = weights[f"base_model.model.{theirs}.lora_{half.upper()}.default.weight"]
            golden[f"gradient/{ours}.{half}"] = weight.grad.numpy()
    return golden


def from_peers(name: str, case: dense.Case, scratch: Path) -> tuple[Any, dict[str, Any]]:
    """transformers' model of the files in `scratch`, and both peers' logits."""
    ids = seeded.integers(name, dense.PROMPT, dense.VOCABULARY - 5).tolist()  # none is special
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        scratch / name, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    require(not any(report.values()), f"transformers reports {report}")
    logits = model(torch.tensor([ids]), use_cache=False).logits[0].detach().numpy()
    golden = {"ids": np.array(ids, np.int32), "transformers": logits[-dense.ROWS :]}
    if case.in_llama_cpp:
        with Llama(scratch / f"{name}.gguf") as llama:
            theirs = llama.logits(ids)
        print(f"{name}: llama.cpp is {(apart := distance(theirs, logits)):.1e} from transformers")
        require(apart < (GEMMA_AGREEMENT if "gemma" in name else AGREEMENT), "the peers disagree")
        golden["llama_cpp"] = theirs[-dense.ROWS :]
    return model, golden


def remake(name: str, scratch: Path) -> None:
    dense.write(name, scratch)
    model, golden = from_peers(name, dense.CASES[name], scratch)
    if name in dense.TUNED:
        golden |= from_peft(name, model, scratch)
    np.savez(goldens.path(f"dense-{name}"), **golden)


def remake_yarn() -> None:
    golden = {}
    for name, config in dense.YARNS.items():
        settings = transformers.LlamaConfig(**json.loads(json.dumps(config)))
        frequencies, gain = ROPE_INIT_FUNCTIONS["yarn"](settings)
        golden[name] = np.array([gain, *frequencies.tolist()])
    np.savez(goldens.path("dense-yarn"), **golden)


if __name__ == "__main__":
    remake_yarn()
    with tempfile.TemporaryDirectory() as folder:
        for case in sys.argv[1:] or dense.CASES:
            remake(case, Path(folder))
