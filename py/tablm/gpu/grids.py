"""The fixed tables of the IQ types, whose blocks hold indexes of two, four or eight weights.

A kernel finds its table in a buffer. In its source, a GPU would copy the table into each thread.
"""

import functools
import json
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tablm.gpu import templates
from tablm.gpu.layout import layout
from tablm.gpu.view import Storage, View


@functools.cache
def entries(name: str) -> NDArray[np.int8]:
    """A row of weights for each index. IQ4's index is two nibbles, the low one first."""
    if name == "IQ4_NL":
        levels = np.array(templates.exported("quant/IQ4_NL", "levels"), np.int8)
        return np.stack([np.tile(levels, 16), np.repeat(levels, 16)], axis=1)
    grid = json.loads((templates.folder() / "quant/grids.json").read_bytes())[name]
    digits = np.frombuffer(grid["digits"].encode(), np.uint8) - ord("0")
    return np.array(grid["levels"], np.int8)[digits].reshape(-1, grid["weights"])


@functools.cache
def table(name: str) -> View:
    """A byte for each weight. IQ1's -1, 0 and 1 become the nibbles 0, 1 and 2, to halve it."""
    rows = entries(name)
    if name == "IQ1_S":
        rows = rows[:, :4] + 1 | rows[:, 4:] + 1 << 4
    elif name == "IQ4_NL":  # a kernel loads whole words
        rows = np.pad(rows, ((0, 0), (0, 2)))
    storage = Storage(rows.nbytes, lasting=True, content=rows.tobytes())
    return View(storage, (len(rows), rows.shape[1] // 4), "GRID", 0, rows.shape[1])


def needed_by(views: Iterable[View]) -> list[str]:
    return sorted({grid for view in views if (grid := layout(view.dtype).grid)})
