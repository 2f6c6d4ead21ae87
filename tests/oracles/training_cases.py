"""Two small runs that PyTorch has made too: their settings, their text and their first weights.

    training-NAME.golden.npz holds, from PyTorch in float64:
    gradient/WEIGHT          of the first batch, before clipping
    losses, gradient_norms   of each of STEPS steps
    held_out_loss            after those

    nanogpt.golden.npz holds `losses`, of examples/nanogpt.py as PyTorch trains it, and
    `smoothed`, of the case gpt with smoothed labels.

This module is also imported inside Pyodide.
"""

import gzip
import zlib
from dataclasses import asdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tablm import models
from tablm.training import Config

STEPS = 50
VOCAB_SIZE = 260
_STEP_TOKENS = 4 * 19
_GPT = Config(
    vocab_size=VOCAB_SIZE, context=19, layers=2, width=24, heads=2, ffn_width=52, batch=4,
    precision="f32", learning_rate=4e-3, weight_decay=0.2, clip=1.5, seed=3,
    warmup_tokens=5 * _STEP_TOKENS, total_tokens=STEPS * _STEP_TOKENS,
    eval_every=0, eval_rows=6, sample_every=0,
)  # fmt: skip
CASES = {
    "gpt": _GPT,
    "llama": _GPT.changed(
        {"architecture": "llama", "heads": 3, "kv_heads": 1, "tied_head": False, "schedule": "wsd"}
    ),
}
NANOGPT = {"vocab_size": VOCAB_SIZE, "context": 20, "layers": 2, "heads": 2, "width": 24}
SMOOTHING = 0.2


def settings(case: str, **changes: object) -> dict[str, object]:
    """The keywords for `tablm.pretrain`."""
    return {**asdict(CASES[case]), **changes}


def text() -> str:
    book = Path(__file__).parents[2] / "web" / "corpus" / "moby-dick.txt.gz"
    return gzip.decompress(book.read_bytes()).decode()[50_000:62_000]


def first_weights(name: str) -> dict[str, NDArray[np.float32]]:
    declared = models.from_shape(CASES[name].shape).parameters()
    return seeded_weights({key: weight.shape for key, weight in declared.items()})


def seeded_weights(shapes: dict[str, tuple[int, ...]]) -> dict[str, NDArray[np.float32]]:
    """None is zero, as some are in a new run: that would hide most of the gradients."""
    weights = {}
    for key, shape in shapes.items():
        # This generator's numbers are the same in every version of NumPy.
        noise = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)
        values = 1 + noise / 2 if noise.ndim == 1 else noise * 1.5 / shape[-1] ** 0.5
        weights[key] = values.astype(np.float32)
    return weights
