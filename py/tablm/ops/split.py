"""Parting two tensors that a projection makes head by head, and joining two that one takes."""

from functools import partial

from tablm import gpu
from tablm.errors import UsageError
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.tape import like, remember
from tablm.ops.tensor import Tensor


def halves(x: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Two of [rows, heads, size], from heads of twice that size."""
    shape = (*x.heads(size).heads(2 * size).shape[:2], size)
    firsts, seconds = Tensor.empty(shape), Tensor.empty(shape)
    gpu.dispatch(
        "split/halves",
        one_thread_each(firsts.quads, x.rows),
        reads={"x": x},
        writes={"firsts": firsts, "seconds": seconds},
        size=size,
        threads=THREADS,
    )

    def backward(half: int, dy: Tensor) -> tuple[Tensor]:
        dx = like(x)
        gpu.dispatch(
            "split/halves_backward",
            one_thread_each(x.quads, x.rows),
            reads={"dy": dy},
            writes={"y": dx},
            size=size,
            half=half,
            threads=THREADS,
        )
        return (dx,)

    remember(firsts, (x,), partial(backward, 0))
    return firsts, remember(seconds, (x,), partial(backward, 1))


def side_by_side(left: Tensor, right: Tensor) -> Tensor:
    """Each row of `left`, and then that of `right`. It has no backward."""
    if left.rows != right.rows or left.width % 4:
        raise UsageError(f"{right} cannot follow {left}, whose width must be a multiple of 4.")
    y = Tensor.empty((left.rows, left.width + right.width))
    gpu.dispatch(
        "split/side_by_side",
        one_thread_each(y.quads, y.rows),
        reads={"left": left, "right": right},
        writes={"y": y},
        threads=THREADS,
    )
    return y
