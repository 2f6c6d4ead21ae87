"""The product with a frozen matrix and its low-rank change, w + scale · b·a."""

from dataclasses import replace

from tablm import gpu
from tablm.gpu.view import ceil_div
from tablm.ops.matmul import launch, matmul, product
from tablm.ops.tape import Tape, like, remember
from tablm.ops.tensor import Tensor
from tablm.ops.tilings import Matrix, Product, as_halves
from tablm.ops.variants import choose_tiling

ROWS_PER_RANK = 16  # from which merging costs little beside the product
MERGING_THREADS = 4, 16
BITS = TRANSPOSE = True
THIN = 4, 1, 4, 1024, 256


def adapted_matmul(x: Tensor, w: Tensor, a: Tensor, b: Tensor, scale: float) -> Tensor:
    """x · (w + scale · b·a)ᵀ, for a of [rank, inputs] and b of [outputs, rank].

    Matrix units round the weights to f16 in any case. So for a batch of training, one small kernel
    first writes the whole sum in f16, and no activation is read or written for the change.
    """
    if not _merging_pays(x, w, a.rows):
        return matmul(x, w) + matmul(matmul(x, a) * scale, b)
    # What returns to the residual stream can overflow f16. A much wider result never does.
    y = Tensor.empty((x.rows, w.rows), "F16" if w.rows >= 2 * w.width else "F32")
    product(x, merged := _merged(w, a, b, scale), y)

    def backward(dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        dx = product(dy, _merged(w, a, b, scale, True) if TRANSPOSE else merged, like(x), w_transposed=not TRANSPOSE)
        down, up = _thin(Product(x, a)), _thin(Product(dy, b, w_transposed=True))
        da, db = _thin(Product(up, x, True, True)), _thin(Product(dy, down, True, True))
        return dx, da * scale, db * scale

    return remember(y, (x, a, b), backward)


def _merging_pays(x: Tensor, w: Tensor, rank: int) -> bool:
    trace = gpu.Trace.current()
    if not isinstance(trace, Tape) or x.rows < ROWS_PER_RANK * rank or w.width % 16 or w.rows % 8:
        return False
    if 2 * w.rows * w.width > trace.arena.device.binding_limit or len([*w.slices()]) > 1:
        return False
    tiling, _ = choose_tiling(Product(x, Tensor.empty(w.shape, "F16")), exact=False)
    return isinstance(tiling, Matrix) and tiling.bits == 16


def _merged(w: Tensor, a: Tensor, b: Tensor, scale: float, transposed: bool = False) -> Tensor:
    merged = Tensor.empty(w.shape[::-1] if transposed else w.shape, "F16")
    threads_k, threads_n = MERGING_THREADS
    gpu.dispatch(
        "matmul/merge_low_rank",
        (ceil_div(w.width // 16, threads_k), ceil_div(w.rows // 4, threads_n), 1),
        reads={"w": w, "a": a, "b": b},
        writes={"y": as_halves(merged) if BITS and not transposed else merged},
        scale=float(scale),
        transposed=transposed,
        threads_k=threads_k,
        threads_n=threads_n,
    )
    return merged


def _thin(task: Product) -> Tensor:
    """One side of the result is the rank, so a square tile would be mostly empty."""
    y, (tiling, splits) = Tensor.empty((task.m, task.n)), choose_tiling(task, exact=False)
    if isinstance(tiling, Matrix):
        m, n, k = tiling.unit
        subgroups, own, depth, busy, shortest = THIN
        if task.n <= task.m:
            shape = {"tile_m": subgroups * own * m, "tile_n": n, "subgroups_m": subgroups, "subgroups_n": 1}
        else:
            shape = {"tile_m": m, "tile_n": subgroups * own * n, "subgroups_m": 1, "subgroups_n": subgroups}
        tiling = replace(tiling, depth=depth * k, **shape)
        tiles = ceil_div(task.m, tiling.tile_m) * ceil_div(task.n, tiling.tile_n)
        splits = max(1, min(busy // tiles, task.k // shortest))
    launch(task, tiling, splits, y)
    return y
