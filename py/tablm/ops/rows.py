"""Ops in which each number depends on all the others along the last axis."""

from tablm import gpu
from tablm.gpu.view import ceil_div
from tablm.ops.launch import on_software, team_size
from tablm.ops.tape import like, remember
from tablm.ops.tensor import Tensor


def centered(x: Tensor) -> Tensor:
    """x − mean(x), over the last axis."""
    size = x.shape[-1]
    return remember(_along("centered", size, x), (x,), lambda dy: (_along("centered", size, dy),))


def softmax(x: Tensor) -> Tensor:
    """Over the last axis."""
    y = _along("softmax", size := x.shape[-1], x)
    return remember(y, (x,), lambda dy: (_along("spread", size, y, dy=dy),))


def log_softmax(x: Tensor) -> Tensor:
    """Over the last axis."""
    y = _along("log_softmax", size := x.shape[-1], x, into=Tensor.empty(x.shape))
    return remember(y, (x,), lambda dy: (_along("log_spread", size, y, into=like(x), dy=dy),))


def _along(op: str, size: int, x: Tensor, into: Tensor | None = None, **others: Tensor) -> Tensor:
    y = into or like(x)
    gpu.dispatch(
        "norm/rows",
        (x.width // size, x.rows, 1),
        reads={"x": x, **others},
        writes={"y": y},
        op=op,
        size=size,
        lanes=1 if on_software() else team_size(ceil_div(size, 4), 256),
    )
    return y
