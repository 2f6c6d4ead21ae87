"""Resizing on the GPU, with the integer arithmetic of torchvision's antialiased resize of bytes."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tablm import gpu
from tablm.browser import JsValue
from tablm.gpu.view import ceil_div
from tablm.tasks import together

Floats = NDArray[np.float64]
Pixels = NDArray[np.uint8]  # [height, width, channels]
Size = tuple[int, int]  # width, height

THREADS = 64
STRIP_PIXELS = 1 << 21  # that go to the GPU at once
BUFFER_PIXELS = 1 << 24  # half of what every GPU can bind


def _bicubic(x: Floats) -> Floats:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)


# How far each reaches, and its weight at a distance.
FILTERS: dict[str, tuple[int, Callable[[Floats], Floats]]] = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, _bicubic),
    "lanczos": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}


class _Filters(NamedTuple):
    table: NDArray[np.int32]  # a row for each new pixel, as the shader reads it
    fraction_bits: int


@functools.lru_cache(maxsize=8)
def _filters(old: int, new: int, resample: str) -> _Filters:
    reach, weight_at = FILTERS[resample]
    scale = old / new
    spread = max(scale, 1)  # a wider filter is what keeps a smaller picture from aliasing
    centres = (np.arange(new)[:, None] + 0.5) * scale
    starts = np.maximum(centres - reach * spread + 0.5, 0).astype(np.int32)
    ends = np.minimum(centres + reach * spread + 0.5, old).astype(np.int32)
    places = starts + np.arange((ends - starts).max())
    distances = np.abs((places - centres + 0.5) * (1 / spread))
    weights = np.where((places < ends) & (distances < reach), weight_at(distances), 0)
    weights /= weights.sum(axis=1, keepdims=True)
    bits = min(22, math.ceil(math.log2(32767.5 / weights.max())) - 1)  # the most that int16 holds
    whole = np.trunc(weights * 2**bits + np.copysign(0.5, weights))
    return _Filters(np.hstack([starts, ends - starts, whole]).astype(np.int32), bits)


def _words(arena: gpu.Arena, count: int) -> gpu.View:
    """Its size is hidden from the kernel, which is therefore compiled only once."""
    storage = arena.allocate(4 * count, "A picture")
    storage.grows = True
    return gpu.View(storage, (4,), "U32", 0, 16)


async def _pass(
    arena: gpu.Arena, pixels: gpu.View, turned: gpu.View, most_lines: int, filters: _Filters
) -> Callable[[int, int, int, int], None]:
    sizes, table = _words(arena, 6), _words(arena, filters.table.size)
    arena.write(table, filters.table)
    count, stride = filters.table.shape
    with gpu.Trace(arena) as trace:
        gpu.dispatch(
            "pictures/resample",
            (ceil_div(most_lines, THREADS), count, 1),
            reads={"sizes": sizes, "filters": table, "pixels": pixels},
            writes={"turned": turned},
            threads=THREADS,
        )
    program = await gpu.Program.build(trace, [turned])

    def run(lines: int, length: int, first_column: int, columns: int) -> None:
        values = [lines, length, first_column, columns, stride, filters.fraction_bits]
        arena.write(sizes, np.array(values, np.uint32))
        program.run()

    return run


async def resampled(
    rows_of: Callable[[int, int], JsValue], old: Size, new: Size, resample: str
) -> Pixels:
    """`rows_of(top, count)` gives RGBA bytes in JavaScript, where a large photo stays."""
    across, down = (_filters(*sides, resample) for sides in zip(old, new, strict=True))
    (width, height), strip_rows = old, min(old[1], STRIP_PIXELS // old[0])
    band_columns = BUFFER_PIXELS // max(height, new[1])
    bands = []
    for left in range(0, new[0], band_columns):  # all but the largest results are one band
        band = across._replace(table=across.table[left : left + band_columns])
        columns = len(band.table)
        with gpu.Arena(await gpu.device()) as arena:
            counts = strip_rows * width, columns * height, new[1] * columns
            strip, narrowed, result = (_words(arena, count) for count in counts)
            first_pass, second_pass = await together(
                _pass(arena, strip, narrowed, strip_rows, band),
                _pass(arena, narrowed, result, columns, down),
            )
            for top in range(0, height, strip_rows):
                rows = min(strip_rows, height - top)
                arena.write_bytes(strip, rows_of(top, rows))
                first_pass(rows, width, top, height)
            second_pass(columns, height, 0, columns)
            words = await arena.read(
                gpu.View(result.storage, (new[1], columns), "U32", 0, 4 * columns)
            )
        bands.append(words.view(np.uint8).reshape(new[1], columns, 4))
    return np.hstack(bands)[..., :3]
