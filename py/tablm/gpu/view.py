"""Where numbers lie on the GPU."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from tablm.browser import JsValue
from tablm.gpu.layout import layout


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


@dataclass(eq=False)
class Storage:
    """Bytes on the GPU. Unless it is `lasting`, it borrows a buffer for part of one program."""

    size: int
    buffer: JsValue = None
    lasting: bool = False
    content: bytes | None = None  # of a constant, which gets a buffer in each arena that uses it
    space: str = "storage"  # or "workgroup" or "private", for a value that stays in one dispatch
    interleave: int = 1  # with n, a row stores its quads 0, n, 2n, …, then 1, n + 1, …
    grows: bool = False  # it is bound whole, so kernels know nothing of its size: see `Arena.grow`
    pooled: bool = False  # it holds many weights that learn, as rows of 1,024 f32
    arena: Any = None  # that allocated it


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """An array in a storage. Kernels see a table: the first axis is its rows, the rest its width.

    A vector is one row. Kernels take a row four numbers at a time, and call those a quad.
    """

    storage: Storage
    shape: tuple[int, ...]
    dtype: str
    offset: int  # in bytes
    stride: int  # bytes from one row to the next

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: str = "F32") -> Self:
        """A temporary of the program that is being recorded."""
        rows, width = (shape[0], math.prod(shape[1:])) if len(shape) > 1 else (1, shape[0])
        stride = layout(dtype).row_bytes(width)
        return cls(Storage(rows * stride), shape, dtype, 0, stride)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype}{list(self.shape)}>"

    @property
    def rows(self) -> int:
        return self.shape[0] if len(self.shape) > 1 else 1

    @property
    def width(self) -> int:
        return math.prod(self.shape) // self.rows

    @property
    def quads(self) -> int:
        return ceil_div(self.width, 4)

    @property
    def place(self) -> tuple[Storage, int, int, int, int]:
        """Equal for views of the same numbers, however they are cut into heads."""
        return self.storage, self.offset, self.stride, self.rows, self.width

    @property
    def extent(self) -> int:
        """The bytes from its first to its last."""
        return (self.rows - 1) * self.stride + layout(self.dtype).row_bytes(self.width)

    def column_range(self, start: int, count: int) -> Self:
        offset = self.offset + layout(self.dtype).row_bytes(start)
        return replace(self, shape=(self.rows, count), offset=offset)

    def row_range(self, start: int, count: int) -> Self:
        offset = self.offset + start * self.stride
        return replace(self, shape=(count, *self.shape[1:]), offset=offset)
