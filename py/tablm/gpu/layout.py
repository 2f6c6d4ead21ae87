"""How each weight type lies in a file and on the GPU, as its file in shaders/quant/ states it.

A file holds blocks whose size is seldom a multiple of 16 bytes, the widest load a GPU has. So each
block is split into a body of whole 16-byte words and a few extra bytes, and a row on the GPU holds
all its bodies first, then all its extras. Where those bytes do not lie together in the file,
`order` brings them together first.
"""

import functools
from dataclasses import dataclass

from tablm.gpu import templates

RUN = 16  # quantized weights are decoded this many at a time


@dataclass(frozen=True)
class Layout:
    block_weights: int
    block_bytes: int
    extra_start: int = 0
    extra_bytes: int = 0
    zero: int | None = None  # the byte that stands for 0, unless each scale has its own offset
    scale_weights: int = 32  # how many share a scale
    runs_together: int = 2  # that a mat-vec's thread takes at once, since they share their loads
    order: tuple[tuple[int, int], ...] = ()  # ranges of a block's bytes, if it is first rearranged
    grid: str = ""  # the table that its indexes point into: see grids.py

    @property
    def quantized(self) -> bool:
        return self.block_weights > 1

    @property
    def body_bytes(self) -> int:
        return self.block_bytes - self.extra_bytes

    @property
    def extra_slot(self) -> int:
        """The room for one block's extra bytes: a power of two, so it never straddles a word."""
        return 1 << (self.extra_bytes - 1).bit_length() if self.extra_bytes else 0

    def file_bytes(self, width: int) -> int:
        return width // self.block_weights * self.block_bytes

    def row_bytes(self, width: int) -> int:
        blocks = width // self.block_weights
        return blocks * self.body_bytes + -(-blocks * self.extra_slot // 16) * 16


def pieces(dtype: str, width: int) -> int:
    """The loads that read a row: runs if it is quantized, else quads."""
    return width // RUN if layout(dtype).quantized else -(-width // 4)


@functools.cache
def weight_types() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in (templates.folder() / "quant").glob("*.wgsl")))


@functools.cache
def layout(dtype: str) -> Layout:
    if dtype in ("U32", "BITS", "GRID"):  # ids and positions; words that a kernel takes as they are
        return Layout(1, 4)
    if dtype == "KV8":  # Q8_0 as a cache has it: written too, and read a quad at a time
        return layout("Q8_0")
    return Layout(**templates.exported(f"quant/{dtype}", "layout"))
