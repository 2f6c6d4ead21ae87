"""A tensor's `reshape`, `detach` and `assign`, which leave its numbers as they are."""

import math
from dataclasses import replace

from tablm import gpu
from tablm.errors import UsageError
from tablm.ops.elementwise import spread_to
from tablm.ops.tape import remember
from tablm.ops.tensor import Tensor


def check_shape(shape: tuple[int, ...]) -> None:
    if not 0 < len(shape) <= 3 or min(shape) < 1 or (len(shape) == 3 and shape[2] % 4):
        raise UsageError(
            "A tensor is [width], [rows, width] or [rows, heads, size], with a size that is a "
            f"multiple of 4. It cannot be {list(shape)}."
        )


def reshape(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    count, known = x.rows * x.width, math.prod(size for size in shape if size != -1)
    whole = tuple(count // (known or 1) if size == -1 else size for size in shape)
    if math.prod(whole) != count or shape.count(-1) > 1:
        raise UsageError(f"{x} cannot be reshaped to {list(shape)}.")
    check_shape(whole)
    y = _viewed(x, whole)
    return y if y.place == x.place else remember(y, (x,), lambda dy: (_viewed(dy, x.shape),))


def _viewed(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Only f32 rows that follow each other can be cut anew at any place."""
    view = Tensor.empty(shape)
    if view.rows == x.rows:
        return replace(x, shape=shape)
    if x.dtype != "F32" or x.stride != 4 * x.width:
        x = spread_to(x, x)
    return replace(view, storage=x.storage, offset=x.offset)


def detach(x: Tensor) -> Tensor:
    return remember(spread_to(x, x), (x,), lambda _: (None,))


def assign(target: Tensor, value: Tensor) -> None:
    if not target.storage.arena or target.dtype != "F32":
        raise UsageError(f"Only a weight from `tablm.trainable` can be assigned to, not {target}.")
    if (value.rows, value.width) != (target.rows, target.width):
        raise UsageError(f"{value} cannot be assigned to {target}.")
    # The two may overlap, and then one thread would overwrite what another has yet to read.
    copy = spread_to(value, value) if value.storage is target.storage else value
    gpu.dispatch_formula(target, "{0}", [copy])
    gpu.Trace.current().forget_copies(target.storage)
