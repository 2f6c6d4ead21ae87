"""Remake the golden of `weight_types`: `python -m tests.oracles.remake_weight_types GGML`.

Needs what `remake.py` needs, and `cc`. Build 9222 lacks Q2_0, so GGML is the folder
vendor/llama.cpp/ggml of the archive that `downloads.py` names, and its decoders are compiled.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from tests.oracles import goldens, remake, small_models, weight_types
from tests.oracles.llama_cpp import Llama
from tests.oracles.model_file import ModelFile
from tests.oracles.weight_types import BASE, NAME


def check_decoding(model: ModelFile, ggml: Path, scratch: Path) -> None:
    source, library = ggml / "src/ggml-quants.c", scratch / "quants.so"
    flags = ["-shared", "-fPIC", "-Wl,-z,lazy", f"-I{ggml}/include", f"-I{ggml}/src"]
    subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
    # ctypes would demand the rest of ggml, which no decoder calls.
    load = ctypes.CDLL(None).dlopen
    load.restype = ctypes.c_void_p
    decoders = ctypes.CDLL(str(library), handle=load(bytes(library), os.RTLD_LAZY))
    for name, kind in weight_types.TYPES.items():
        tensor = model.tensors[f"{name}.weight"]
        found = np.empty_like(expected := tensor.values())
        decode = getattr(decoders, f"dequantize_row_{kind.lower()}")
        decode(tensor.data.ctypes, found.ctypes, ctypes.c_int64(found.size))
        remake.require((found == expected).all(), f"ggml decodes {kind} otherwise")


def check_file(model: ModelFile, golden: remake.Golden, scratch: Path) -> None:
    """llama.cpp on the blocks themselves, but for the type that it lacks."""
    wide = {name: t.values() for name, t in model.tensors.items() if t.type.name == "Q2_0"}
    with Llama(model.changed({}, wide).write(scratch / "blocks.gguf")) as llama:
        logits = llama.logits(golden["ids"].tolist())[-remake.LOGIT_ROWS :]
    error = remake.distance(logits, golden["logits"])
    print(f"{NAME}: from its blocks, llama.cpp is {error:.1e} from the golden")
    remake.require(error < remake.AGREEMENT, "the blocks give other logits")


def main(ggml: Path) -> None:
    model = weight_types.build()
    golden = remake.from_llama_cpp(BASE, model, remake.LOGIT_ROWS)
    with tempfile.TemporaryDirectory() as scratch:
        check_decoding(model, ggml, Path(scratch))
        check_file(model, golden, Path(scratch))
    with mock.patch.object(small_models, "build", lambda _: model):
        golden |= remake.from_transformers(BASE, golden)
    np.savez(goldens.path(NAME), **golden)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
