"""A picture's patches. `grid` holds how many rows and columns of them it has. No backward."""

from tablm import gpu
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.tensor import Tensor

Colour = tuple[float, ...]


def cut(
    pixels: Tensor, grid: Tensor, count: int, side: int, mean: Colour, deviation: Colour
) -> Tensor:
    """[count, 3 · side²] from its planes of RGB bytes, as (byte / 255 − mean) / deviation."""
    y = Tensor.empty((count, 3 * side * side))
    gpu.dispatch(
        "vision/cut",
        one_thread_each(y.quads, y.rows),
        reads={"pixels": pixels, "grid": grid},
        writes={"y": y},
        side=side,
        mean=mean,
        deviation=deviation,
        threads=THREADS,
    )
    return y


def merge(x: Tensor, grid: Tensor, side: int, *, averages: bool) -> Tensor:
    """A row for each square of patches: their mean, or else all of them side by side."""
    y = Tensor.empty((x.rows // side**2, x.width if averages else x.width * side**2))
    gpu.dispatch(
        "vision/merge",
        one_thread_each(y.quads, y.rows),
        reads={"x": x, "grid": grid},
        writes={"y": y},
        side=side,
        averages=averages,
        threads=THREADS,
    )
    return y
