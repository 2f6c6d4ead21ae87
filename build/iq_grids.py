"""Writes shaders/quant/grids.json, the fixed tables of the IQ types, from the `gguf` package."""

import importlib
import importlib.metadata
import json
from pathlib import Path

TARGET = Path(__file__).resolve().parents[1] / "shaders/quant/grids.json"
NAMES = ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")


def grid(name: str) -> dict[str, object]:
    """A digit for each weight of each entry, which picks one of the levels."""
    kind = getattr(importlib.import_module("gguf.quants"), name)
    kind.init_grid()
    digits = "".join(str(kind.grid_map.index(value)) for value in kind.grid.flat)
    return {"levels": kind.grid_map, "weights": kind.grid_shape[1], "digits": digits}


def text() -> str:
    credit = (
        f"Written by build/iq_grids.py from gguf {importlib.metadata.version('gguf')}, "
        "a part of llama.cpp. Copyright (c) The ggml authors, MIT License."
    )
    return json.dumps({"source": credit} | {name: grid(name) for name in NAMES}, indent=1) + "\n"


if __name__ == "__main__":
    TARGET.write_text(text())
