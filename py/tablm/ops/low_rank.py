"""The product with a frozen matrix and its low-rank change, w + scale · b·a."""

from tablm import gpu
from tablm.gpu.view import ceil_div
from tablm.ops.matmul import launch, matmul, product
from tablm.ops.tape import Tape, like, remember
from tablm.ops.tensor import Tensor
from tablm.ops.tilings import Matrix, Product, as_halves
from tablm.ops.variants import SHORTEST_SPLIT, choose_tiling

ROWS_PER_RANK = 16  # from which merging costs little beside the product
MERGING_THREADS = 4, 16  # along a row of w, and down
THIN_WORKGROUPS = 1024  # they only wait for memory, so it takes many to occupy a GPU


def adapted_matmul(x: Tensor, w: Tensor, a: Tensor, b: Tensor, scale: float) -> Tensor:
    """x · (w + scale · b·a)ᵀ, for a of [rank, inputs] and b of [outputs, rank].

    Matrix units round the weights to f16 in any case. So for a batch of training, one small kernel
    first writes the whole sum in f16, and no activation is read or written for the change.
    """
    if not _merging_pays(x, w, a.rows):
        return matmul(x, w) + matmul(matmul(x, a) * scale, b)
    # What returns to the residual stream can overflow f16, but that is never so much wider.
    y = Tensor.empty((x.rows, w.rows), "F16" if w.rows >= 2 * w.width else "F32")
    product(x, _merged(w, a, b, scale), y)

    def backward(dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        dx = product(dy, _merged(w, a, b, scale, transposed=True), like(x))
        x_a, dy_b = _thin(Product(x, a)), _thin(Product(dy, b, w_transposed=True))
        da = _thin(Product(dy_b, x, x_transposed=True, w_transposed=True))
        db = _thin(Product(dy, x_a, x_transposed=True, w_transposed=True))
        return dx, da * scale, db * scale

    return remember(y, (x, a, b), backward)


def _merging_pays(x: Tensor, w: Tensor, rank: int) -> bool:
    trace = gpu.Trace.current()
    if not isinstance(trace, Tape) or x.rows < ROWS_PER_RANK * rank or w.width % 16 or w.rows % 8:
        return False
    merged = Tensor.empty(w.shape, "F16")
    if merged.extent > trace.arena.device.binding_limit or len([*w.slices()]) > 1:
        return False
    tiling, _ = choose_tiling(Product(x, merged), exact=False)
    return isinstance(tiling, Matrix) and tiling.bits == 16


def _merged(w: Tensor, a: Tensor, b: Tensor, scale: float, *, transposed: bool = False) -> Tensor:
    merged = Tensor.empty(w.shape[::-1] if transposed else w.shape, "F16")
    across, down = MERGING_THREADS
    gpu.dispatch(
        "matmul/merge_low_rank",
        (ceil_div(w.width // 16, across), ceil_div(w.rows // 4, down), 1),
        reads={"w": w, "a": a, "b": b},
        writes={"y": merged if transposed else as_halves(merged)},
        scale=float(scale),
        transposed=transposed,
        across=across,
        down=down,
    )
    return merged


def _thin(task: Product) -> Tensor:
    """One side of the result is the rank, so its tiles are one unit wide and four long."""
    y, (square, _) = Tensor.empty((task.m, task.n)), choose_tiling(task, exact=False)
    assert isinstance(square, Matrix)
    (m, n, k), (down, across) = square.unit, (4, 1) if task.m > task.n else (1, 4)
    tiling = Matrix(
        down * m, across * n, 4 * k, down, across, square.lanes, square.element, square.unit
    )
    tiles = ceil_div(task.m, tiling.tile_m) * ceil_div(task.n, tiling.tile_n)
    launch(task, tiling, max(1, min(THIN_WORKGROUPS // tiles, task.k // SHORTEST_SPLIT)), y)
    return y
