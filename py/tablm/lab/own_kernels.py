"""WGSL of your own: run on NumPy arrays, or entered as a variant of the matrix product."""

import contextlib
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm import browser, gpu, tuning
from tablm.errors import ShaderError, UsageError, check_range
from tablm.gpu.trace import MOST_WORKGROUPS
from tablm.ops import Tensor, variants
from tablm.ops.tilings import Custom
from tablm.tuning.measuring import seconds_per_run, warm_up

_BINDING = re.compile(r"@binding\(\s*(\d+)u?\s*\)[^;]*?\bvar\s*<\s*(\w+)\s*(?:,\s*(\w+)\s*)?>")
_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
_ELEMENTS = ("float32", "float16", "int32", "uint32")  # as types, so in the GPU's byte order


class Kernel:
    """A compute shader whose storage buffers are @group(0) @binding(0), (1) and so on."""

    def __init__(self, source: str) -> None:
        if not isinstance(source, str):
            raise UsageError(f"A kernel is made from WGSL as a str, not {type(source).__name__}.")
        found = sorted(
            (int(n), space, mode) for n, space, mode in _BINDING.findall(_COMMENT.sub("", source))
        )
        if [(n, space) for n, space, _ in found] != [(n, "storage") for n in range(len(found))]:
            raise UsageError(
                "A kernel's bindings must be var<storage>, numbered from 0 with no gap."
            )
        self.source, self._writable = source, tuple(mode == "read_write" for *_, mode in found)

    async def run(self, *arrays: NDArray[Any], workgroups: int | Sequence[int]) -> Any:
        """Give an array for each binding. New arrays come back for those that are read_write:
        one by itself, or several as a tuple.
        """
        async with self._bound(arrays, workgroups) as (program, tensors):
            program.run()
            results = []
            for array, tensor, written in zip(arrays, tensors, self._writable, strict=True):
                if written:
                    words = await program.arena.read(tensor)
                    results.append(words.view(array.dtype)[: array.size].reshape(array.shape))
        return results[0] if len(results) == 1 else tuple(results)

    async def time(self, *arrays: NDArray[Any], workgroups: int | Sequence[int]) -> float:
        """The seconds of one run, from many back to back, without any copying."""
        async with self._bound(arrays, workgroups) as (program, _):
            await warm_up(program)
            return await seconds_per_run(program)

    @contextlib.asynccontextmanager
    async def _bound(
        self, arrays: Sequence[NDArray[Any]], workgroups: int | Sequence[int]
    ) -> AsyncIterator[tuple[gpu.Program, list[Tensor]]]:
        grid = [*(workgroups if isinstance(workgroups, Sequence) else [workgroups]), 1, 1]
        check_range("The axes of workgroups", len(grid) - 2, 1, 3)
        for count in grid:
            check_range("workgroups", count, 1, MOST_WORKGROUPS, whole=True)
        if len(arrays) != len(self._writable):
            raise UsageError(f"The kernel has {len(self._writable)} bindings, not {len(arrays)}.")
        for array in arrays:
            if not isinstance(array, np.ndarray) or array.dtype not in _ELEMENTS or not array.size:
                raise UsageError(f"Give NumPy arrays of {', '.join(_ELEMENTS)}, and none empty.")
        device = await gpu.device()
        pipeline = await device.compile(
            "that you wrote", self.source, self._writable, least_bytes=0
        )
        with gpu.Arena(device) as arena:
            tensors = [Tensor.zeros(arena, (-(-array.nbytes // 4),), "U32") for array in arrays]
            for tensor, array in zip(tensors, arrays, strict=True):
                arena.write(tensor, array)
            ranges = [(tensor.storage.buffer, 0, tensor.extent) for tensor in tensors]
            row = pipeline.handle, pipeline.layout, ranges, [*map(int, grid[:3])], False
            yield gpu.Program(arena, [], arena.replayer.bind(browser.to_js([row]))), tensors


async def register_variant(name: str, source: str, *, tile: tuple[int, int]) -> None:
    """Enter a kernel for y = x · wᵀ, until the page reloads. `tune` can then time, rank and pin it.

    A workgroup makes `tile`: so many rows and columns of y. Its id's y counts rows, and x columns.
    The source may use M, N, K, x_quad(row, quad), w_quad(row, quad) and
    store_quad(row, quad, value).
    """
    if not isinstance(name, str) or not isinstance(source, str):
        raise UsageError("A variant needs a name and its WGSL, each as a str.")
    if name in variants.VARIANTS.keys() - variants.CUSTOM:
        raise UsageError(f"tablm has a variant {name!r} of its own. Choose another name.")
    if not isinstance(tile, tuple | list) or len(tile) != 2:
        raise UsageError(f"tile must be two numbers, rows and columns, not {tile!r:.40}.")
    for side in tile:
        check_range("A side of the tile", side, 1, 4096, whole=True)
    device, earlier = await gpu.device(), variants.VARIANTS.get(name)
    variants.VARIANTS[name] = lambda _: [Custom(int(tile[0]), int(tile[1]), 4, source)]
    variants.CUSTOM.add(name)
    if problem := await tuning.tuner_for(device).check_anew(name):
        variants.VARIANTS.pop(name)
        variants.VARIANTS |= {name: earlier} if earlier else {}
        await tuning.tuner_for(device).check_anew(name)
        raise (ShaderError if "did not compile" in problem else UsageError)(problem)
