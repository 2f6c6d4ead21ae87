"""Attention in its parts: products within each sequence and head, and a mask between them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm import gpu
from tablm.errors import UsageError, check_range
from tablm.gpu.view import ceil_div
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.tape import Tape, activation, like, remember
from tablm.ops.tensor import Tensor

LOWEST = -1e30  # stands for minus infinity, which WGSL lacks, and can still be scaled


def batched_matmul(a: Tensor, b: Tensor, length: int, *, transpose: bool = False) -> Tensor:
    """a·b, or a·bᵀ, for the matrices that each `length` rows have in each head.

    So [rows, heads, size] twice, transposed, give [rows, heads, length]; and that times
    [rows, heads, size] gives [rows, heads, size].
    """
    if not isinstance(gpu.Trace.current(), Tape):
        raise UsageError(
            "batched_matmul needs whole sequences, and a model reads a token at a time. Use "
            "`batch.attend`, or call the network under `tablm.jit`."
        )
    check_range("length", length, 1, a.rows, whole=True)
    inner = b.shape[-1] if transpose else length
    if len(a.shape) < 2 or a.shape != (*b.shape[:-1], inner):
        other = f"the transpose of {b}" if transpose else b
        raise UsageError(f"In sequences of {length}, {a} cannot be multiplied by {other}.")
    if a.rows % length or length % 4 or b.shape[-1] % 4:
        raise UsageError(
            f"{b} needs whole sequences of {length} rows. That length and its last axis must be "
            "multiples of 4."
        )

    def product(x: Tensor, w: Tensor, y: Tensor, form: str) -> Tensor:
        heads = a.width // inner
        m, n, k = length, y.width // heads, length if form == "TN" else x.width // heads
        gpu.dispatch(
            "matmul/batched",
            (ceil_div(m * n // 16, THREADS), a.rows // length, heads),
            reads={"a": x, "b": w},
            writes={"y": y},
            form=form,
            m=m,
            n=n,
            k=k,
            threads=THREADS,
        )
        return y

    def backward(dy: Tensor) -> tuple[Tensor, Tensor]:
        if transpose:
            return product(dy, b, like(a), "NN"), product(dy, a, like(b), "TN")
        return product(dy, b, like(a), "NT"), product(a, dy, like(b), "TN")

    y = Tensor.empty((*a.shape[:-1], length)) if transpose else activation(b.shape)
    return remember(product(a, b, y, "NT" if transpose else "NN"), (a, b), backward)


def masked_fill(x: Tensor, mask: Tensor | NDArray[Any], value: float) -> Tensor:
    """`value` where the mask is not zero. It is repeated for each head, and for each sequence."""
    if not isinstance(mask, Tensor):
        mask = Tensor.constant(np.atleast_1d(np.asarray(mask, np.float32)))
    if x.rows % mask.rows or mask.width not in (x.shape[-1], x.width) or mask.dtype == "U32":
        raise UsageError(f"{mask} cannot be repeated to be the mask of {x}.")
    check_range("value", value, -np.inf, np.inf)

    def fill(source: Tensor, y: Tensor, number: float) -> Tensor:
        gpu.dispatch(
            "elementwise/masked_fill",
            one_thread_each(y.quads, y.rows),
            reads={"x": source, "mask": mask},
            writes={"y": y},
            number=number,
            threads=THREADS,
        )
        return y

    y = fill(x, Tensor.empty(x.shape), float(np.clip(value, LOWEST, -LOWEST)))
    return remember(y, (x,), lambda dy: (fill(dy, like(x), 0.0),))
