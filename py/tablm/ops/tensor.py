"""The values that pass between ops."""

import math
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tablm import gpu
from tablm.errors import UsageError
from tablm.gpu.arena import NUMPY_TYPES


class Tensor(gpu.View):
    """An array on the GPU. Its first axis is the batch's tokens, or a matrix's outputs."""

    @classmethod
    def zeros(
        cls, arena: gpu.Arena, shape: tuple[int, ...], dtype: str = "F32", purpose: str = "A tensor"
    ) -> Self:
        """A tensor that keeps its values from one run to the next."""
        temporary = cls.empty(shape, dtype)
        return replace(temporary, storage=arena.allocate(temporary.storage.size, purpose))

    @classmethod
    def growing(
        cls, arena: gpu.Arena, shape: tuple[int, ...], dtype: str, count: int = 1, purpose: str = ""
    ) -> Self:
        """The first of `count` such tensors in one buffer, to which `Arena.grow` may add more.

        Kernels reach the others by rows past its last.
        """
        first = cls.empty(shape, dtype)
        storage = arena.allocate(count * first.storage.size, purpose or "A tensor")
        storage.grows = True
        return replace(first, storage=storage)

    @classmethod
    def constant(cls, array: NDArray[Any]) -> Self:
        """A small table that the program being recorded carries with it."""
        dtype = "U32" if array.dtype.kind in "iu" else "F32"
        content = array.astype(np.uint32 if dtype == "U32" else np.float32).tobytes()
        storage = gpu.Storage(len(content), lasting=True, content=content)
        return replace(cls.empty(array.shape, dtype), storage=storage)

    def slices(self) -> Iterator[tuple[int, "Tensor"]]:
        """Its first row and its tensor, for each buffer that holds a part of it."""
        yield 0, self

    def heads(self, size: int) -> "Tensor":
        """The same numbers as [rows, heads, size]."""
        if self.width % size or size % 4:
            raise UsageError(f"{self} cannot be cut into heads of {size}, a multiple of 4.")
        return replace(self, shape=(self.rows, self.width // size, size))

    def columns(self, start: int, count: int) -> "Tensor":
        from tablm.ops.elementwise import columns

        return columns(self, start, count)

    def reshape(self, *shape: int) -> "Tensor":
        from tablm.ops.shapes import reshape

        return reshape(self, shape)

    def detach(self) -> "Tensor":
        """The same numbers, through which no gradient flows."""
        from tablm.ops.shapes import detach

        return detach(self)

    def assign(self, value: "Tensor | ArrayLike") -> None:
        """Overwrite a weight: with a tensor each time a recording runs, or with an array now."""
        from tablm.ops.shapes import assign

        if isinstance(value, Tensor):
            return assign(self, value)
        if gpu.Trace.is_open():
            raise UsageError("Inside a recorded function, assign a tensor. Make it an argument.")
        arena, array = self._arena(), np.asarray(value, np.float32)
        if array.shape != self.shape or self.dtype != "F32":
            raise UsageError(f"An array of {list(array.shape)} cannot be assigned to {self}.")
        return arena.write(self, array)

    def numpy(self) -> Awaitable[NDArray[Any]]:
        """The values of a weight, after the work that is queued so far."""
        return self._arena().read(self)

    def _arena(self) -> gpu.Arena:
        arena: gpu.Arena | None = self.storage.arena
        if not arena or self.dtype not in NUMPY_TYPES:
            raise UsageError(
                f"{self} has no values that Python can reach. Return it from a function under "
                "`tablm.jit`; or, for a weight, use `tablm.trainable` or `model.weight`."
            )
        arena.check()
        return arena

    def sum(self, axis: int | None = None) -> "Tensor":
        from tablm.ops.arithmetic import total

        return total(self, axis)

    def mean(self, axis: int | None = None) -> "Tensor":
        from tablm.ops.arithmetic import total

        return total(self, axis, mean=True)

    __array_ufunc__ = None  # so that a NumPy number on the left leaves the work to these

    def __add__(self, other: "Tensor | float") -> "Tensor":
        return _combine(self, "+", other)

    def __radd__(self, other: float) -> "Tensor":
        return _combine(other, "+", self)

    def __sub__(self, other: "Tensor | float") -> "Tensor":
        return _combine(self, "-", other)

    def __rsub__(self, other: float) -> "Tensor":
        return _combine(other, "-", self)

    def __mul__(self, other: "Tensor | float") -> "Tensor":
        return _combine(self, "*", other)

    def __rmul__(self, other: float) -> "Tensor":
        return _combine(other, "*", self)

    def __truediv__(self, other: "Tensor | float") -> "Tensor":
        return _combine(self, "/", other)

    def __rtruediv__(self, other: float) -> "Tensor":
        return _combine(other, "/", self)

    def __neg__(self) -> "Tensor":
        return self * -1

    def __pow__(self, exponent: float) -> "Tensor":
        from tablm.ops.arithmetic import power

        return power(self, exponent)


def _combine(a: Tensor | float, operator: str, b: Tensor | float) -> Tensor:
    from tablm.ops.arithmetic import combine

    return combine(a, operator, b)


def check_tensors(*values: object) -> None:
    for value in values:
        if not isinstance(value, gpu.View):
            raise UsageError(
                f"Ops and layers take tensors, not {type(value).__name__}. An array becomes one as "
                "an argument of a function under `tablm.jit`: `await tablm.jit(layer)(array)`."
            )


def as_matrix(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[0] * shape[1], shape[2]) if len(shape) == 3 else shape


@dataclass(frozen=True, eq=False, repr=False)
class SlicedTensor(Tensor):
    """A matrix too large for one binding. Only products and `embed` take it."""

    parts: tuple[Tensor, ...] = ()

    @classmethod
    def allocate(cls, arena: gpu.Arena, shape: tuple[int, ...], dtype: str) -> Tensor:
        """Room for a weight: an ordinary tensor if that fits.

        A stack of experts becomes one tall matrix, which is cut only between two of them.
        """
        unit, shape = shape[1] if len(shape) == 3 else 4, as_matrix(shape)
        whole = cls.empty(shape, dtype)
        if whole.storage.size <= arena.device.binding_limit:
            return Tensor.zeros(arena, shape, dtype)
        # Equal slices share their kernels; multiples of 4 rows keep the output's quads whole.
        most = max(unit, arena.device.binding_limit // whole.stride // unit * unit)
        rows = math.ceil(whole.rows / math.ceil(whole.rows / most) / unit) * unit
        parts = tuple(
            Tensor.zeros(arena, (min(rows, whole.rows - start), whole.width), dtype)
            for start in range(0, whole.rows, rows)
        )
        return replace(whole, parts=parts)

    def slices(self) -> Iterator[tuple[int, Tensor]]:
        for index, part in enumerate(self.parts):
            yield index * self.parts[0].rows, part
