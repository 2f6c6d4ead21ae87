"""Running a tower that is on the GPU, one tile at a time."""

import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm import fusion, gpu, nn, ops
from tablm.gpu.view import ceil_div
from tablm.nn.pages import PAGE
from tablm.ops import Tensor, table
from tablm.pictures.resampling import Pixels
from tablm.vision.tower import OUTPUT, Patches, Tower


class Runner:
    """It has an arena of its own, so a tower that does not fit leaves the model unharmed."""

    def __init__(self, tower: Tower, arena: gpu.Arena, *, exact: bool) -> None:
        self.tower, self.arena, self._exact = tower, arena, exact
        self._inputs: dict[int, Patches] = {}  # by their count of patches
        self._stand_ins: dict[Hashable, Tensor] = {}
        self._programs: dict[Hashable, tuple[gpu.Program, dict[str, gpu.View]]] = {}
        weakref.finalize(self, arena.close)

    def points(self) -> list[str]:
        return list(self._trace(self._patches(self.tower.bucket(1) * self.tower.merge**2)).points)

    async def run(
        self,
        pixels: Pixels,
        keep: tuple[str, ...] = (OUTPUT,),
        replaced: Mapping[str, NDArray[Any]] | None = None,
    ) -> dict[str, gpu.View]:
        """The points in `keep`, until the next run. Those in `replaced` get these values."""
        tower, arena, replaced = self.tower, self.arena, replaced or {}
        grid = [side // tower.patch for side in pixels.shape[:2]]
        live = grid[0] * grid[1]
        count = tower.bucket(live // tower.merge**2) * tower.merge**2
        tile, stand_ins = self._patches(count), {}
        for at, (name, values) in enumerate(replaced.items()):
            shape = len(values) * count // live, values.shape[1]
            if (at, shape) not in self._stand_ins:
                self._stand_ins[at, shape] = Tensor.zeros(arena, shape)
            stand_ins[name] = self._stand_ins[at, shape]
            arena.write(stand_ins[name], values)
        if (key := (count, keep, *replaced, *arena.variants.items())) not in self._programs:
            trace = self._trace(tile, stand_ins)
            outputs = {name: trace.points[name] for name in keep}
            self._programs[key] = await fusion.build(trace, outputs.values()), outputs
        program, outputs = self._programs[key]

        whole_patches = pixels[: grid[0] * tower.patch, : grid[1] * tower.patch]
        arena.write(tile.pixels, whole_patches.transpose(2, 0, 1))  # NumPy copies planes quickest
        arena.write(tile.grid, np.array(grid, np.uint32))
        span = nn.Span(0, 0, live, bidirectional=True)
        arena.write(tile.table, table.fill([span], count, cached=True))
        for name, values in tower.numbers(*np.divmod(np.arange(live), grid[1])).items():
            arena.write(tile.numbers[name], values.astype("u4" if _are_ids(values) else "f4"))
        program.run(live / count)
        return {name: x.row_range(0, x.rows * live // count) for name, x in outputs.items()}

    def _trace(self, tile: Patches, stand_ins: Mapping[str, Tensor] | None = None) -> gpu.Trace:
        whole = Tensor.constant(np.ones(1))
        edits = {name: (whole, values) for name, values in (stand_ins or {}).items()}
        with gpu.Trace(self.arena, self._exact, edits=edits) as trace:
            self.tower(tile)
        return trace

    def _patches(self, count: int) -> Patches:
        if count not in self._inputs:
            tower, arena, pages = self.tower, self.arena, ceil_div(count, PAGE)
            page, dtype = (PAGE, tower.heads, tower.head_size), "F32" if self._exact else "F16"
            keys, values = (Tensor.growing(arena, page, dtype, pages) for _ in range(2))
            in_order = Tensor.constant(np.arange(pages)[None])
            numbers = {
                name: Tensor.zeros(arena, (count,), "U32")
                if _are_ids(sample)
                else Tensor.zeros(arena, (count, 1))
                for name, sample in tower.numbers(np.zeros(1, int), np.zeros(1, int)).items()
            }
            self._inputs[count] = Patches(
                pixels=Tensor.zeros(arena, (count * 3 * tower.patch**2 // 4,), "U32"),
                grid=Tensor.zeros(arena, (2,), "U32"),
                table=Tensor.zeros(arena, (len(table.LINES), count), "U32"),
                cache=ops.KeyValues(keys, values, None, cached=True, pages=in_order),
                numbers=numbers,
            )
        return self._inputs[count]


def _are_ids(values: NDArray[Any]) -> bool:
    return values.dtype.kind != "f"
