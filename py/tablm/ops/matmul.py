"""Matrix products: a mat-vec for one row, and tiles for more."""

from tablm import gpu
from tablm.errors import UsageError
from tablm.gpu.view import ceil_div, round_up
from tablm.ops import naive
from tablm.ops.launch import wide_groups
from tablm.ops.matvec import matvec, suits_matvec
from tablm.ops.tape import activation, like, remember
from tablm.ops.tensor import Tensor
from tablm.ops.tilings import Product, Tiling
from tablm.ops.variants import choose_tiling, job_of


def matmul(x: Tensor, w: Tensor) -> Tensor:
    """x · wᵀ, for x of [rows, inputs] and w of [outputs, inputs] in any weight type."""
    if x.width != w.width:
        raise UsageError(f"{x} cannot be multiplied by the transpose of {w}.")
    y = activation((x.rows, w.rows))
    for first_row, part in w.slices():
        if suits_matvec(x, part):
            matvec(x, part, y, first_row // 4)
        else:
            product(x, part, y, first_quad=first_row // 4)

    def backward(dy: Tensor) -> tuple[Tensor, Tensor]:
        dx, *more = (
            product(dy.column_range(first_row, part.rows), part, like(x), w_transposed=True)
            for first_row, part in w.slices()
        )
        dw = product(dy, x, Tensor.empty(w.shape), x_transposed=True, w_transposed=True)
        return sum(more, dx), dw

    return remember(y, (x, w), backward)


def product(
    x: Tensor,
    w: Tensor,
    y: Tensor,
    *,
    first_quad: int = 0,
    x_transposed: bool = False,
    w_transposed: bool = False,
    exact: bool = False,
) -> Tensor:
    """y[m, n] = Σ x[m, k] · w[n, k], where either may be stored transposed. It has no backward."""
    task = Product(x, w, x_transposed, w_transposed)
    if naive.is_pinned(job := job_of(task, exact)):
        naive.product(job, task, y, first_quad)
    else:
        launch(task, *choose_tiling(task, exact), y, first_quad)
    return y


def launch(task: Product, tiling: Tiling, splits: int, y: Tensor, first_quad: int = 0) -> None:
    partial = Tensor.empty((task.m, splits * round_up(task.n, 4))) if splits > 1 else y
    gpu.dispatch(
        f"matmul/{tiling.kernel}",
        (ceil_div(task.n, tiling.tile_n), ceil_div(task.m, tiling.tile_m), splits),
        reads=tiling.operands(task),
        writes={"y": partial},
        first_quad=0 if splits > 1 else first_quad,
        splits=splits,
        **task.constants,
        **vars(tiling),
    )
    if splits > 1:
        add_splits(partial, splits, y, first_quad)


def add_splits(partial: Tensor, splits: int, y: Tensor, first_quad: int = 0) -> None:
    """Add up the partial results that lie side by side in each row."""
    grid, threads = wide_groups(partial.quads // splits, partial.rows)
    gpu.dispatch(
        "matmul/add_splits",
        grid,
        reads={"x": partial},
        writes={"y": y},
        first_quad=first_quad,
        splits=splits,
        threads=threads,
    )
