"""A rough guess at how long a dispatch takes. pace.js scales it by what it measures."""

from typing import NamedTuple

from tablm.gpu.trace import Dispatch

# The nominal GPU, about that of a thin laptop, in milliseconds.
OPERATION = 1e-9
BYTE = 1e-8
LAUNCH = 5e-3
WEIGHT_BYTES = 0.6
NAIVE_SLOWNESS = 50


class Work(NamedTuple):
    """Milliseconds on the nominal GPU."""

    fixed: float
    rows: float  # for all the rows that it was recorded with
    per_key: float  # the same, for each key that they attend to
    most_keys: int


def work_of(step: Dispatch) -> Work:
    # Of a lasting input, such as a table of embeddings, little may be read.
    views = [*(view for view in step.inputs() if not view.storage.lasting), *step.outputs()]
    fixed, rows = LAUNCH, BYTE * sum(v.extent for v in views if v.storage.space == "storage")
    operation = OPERATION * (NAIVE_SLOWNESS if step.kernel.startswith("naive/") else 1)
    for part in step.parts or (step,):
        sizes = part.constants
        if part.kernel.startswith(("matmul/", "naive/")) and "k" in sizes:
            weights = sizes["n"] * sizes["k"]
            m = sizes["m"] if "m" in sizes else part.reads["x"].rows
            count = part.grid[1] * part.grid[2] if part.kernel == "matmul/batched" else 1
            rows += 2 * operation * count * m * weights
            # However few the rows, the weights are read, and half a tile is wasted.
            fixed += weights * (WEIGHT_BYTES * BYTE + sizes.get("tile_m", 0) * OPERATION)
    if "q" not in step.reads or "ring" not in step.constants:
        return Work(fixed, rows, 0, 0)
    q, pages, sizes = step.reads["q"], step.reads.get("pages"), step.constants
    held = sizes.get("longest") or sizes["ring"] * (pages.width if pages else 1)
    # Two products, at half the rate of a matmul.
    numbers = q.rows * q.width * (2 if q.dtype == "BITS" else 1)
    return Work(fixed, rows, 8 * operation * numbers, min(sizes["window"] or held, held))
