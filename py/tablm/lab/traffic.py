"""The bytes that a dispatch must move, and how many the GPU can move in a second."""

import weakref
from collections.abc import Iterator

import numpy as np

from tablm import gpu
from tablm.errors import GPUError, OutOfMemoryError
from tablm.gpu.view import ceil_div
from tablm.nn import Recurrent
from tablm.nn.pages import PAGE, PageTable
from tablm.nn.state import Room
from tablm.ops import KeyValues, Tensor
from tablm.tuning.measuring import random_tensor, seconds_per_run

STACKS = "w", "matrices"  # what kernels call the weights of experts
THREADS, LOADS = 256, 32
ROW_BYTES = 16 * THREADS * LOADS
# The first is several times any GPU's cache. The others are for a GPU that the model has filled.
TRIAL_BYTES = (512 << 20, 256 << 20, 128 << 20)
SOFTWARE_TRIAL_BYTES = (16 << 20,)

_bandwidths: weakref.WeakKeyDictionary[gpu.Device, float] = weakref.WeakKeyDictionary()


class Traffic:
    """For a run that computes `rows` positions, the last of them being the `length`th.

    Each byte counts once in a dispatch, however often its threads load it.
    """

    def __init__(self, room: Room, rows: int, length: int) -> None:
        self._rows = rows
        self._seen = {  # the positions that attention reads
            view.storage: min(length, kv.window + rows - 1 if kv.window else length)
            for kv in room.kept.values()
            if isinstance(kv, KeyValues)
            for view in (kv.keys, kv.values)
        }
        self._state_bytes = {  # a recurrent state is read from one slot and written to another
            state.slots.storage: 2 * 4 * state.size
            for state in room.kept.values()
            if isinstance(state, Recurrent)
        }
        for state in room.states:  # of a page table, only one sequence's entries are read
            if isinstance(state, PageTable):
                self._state_bytes[state.tensor.storage] = 4 * ceil_div(length, PAGE)

    def of(self, step: gpu.Dispatch, *, lasting_only: bool = False) -> int:
        """`lasting_only` leaves out the activations, which may never leave the GPU's caches."""
        moved = {
            view.place: count
            for view, count in self._views(step)
            if view.storage.space == "storage" and (view.storage.lasting or not lasting_only)
        }
        return sum(moved.values())

    def _views(self, step: gpu.Dispatch) -> Iterator[tuple[gpu.View, int]]:
        for view in (*step.reads.values(), *step.operands()):
            looked_up = step.kernel == "embed/gather" and view is step.reads["w"]
            rows = self._rows if looked_up else self._seen.get(view.storage)
            yield view, self._bytes(view, rows) if rows else self._whole(view, step)
        for view in step.writes.values():
            yield view, self._bytes(view, self._rows if view.storage in self._seen else None)
        for member in (*step.prologue, *step.parts):
            yield from self._views(member)

    def _whole(self, view: gpu.View, step: gpu.Dispatch) -> int:
        """Of a stack of experts, only the most that the tokens can have chosen."""
        if not (stack := step.constants.get("stack")) or view not in map(step.reads.get, STACKS):
            return self._bytes(view, None)
        slots = step.constants.get("slots") or step.reads["routes"].quads
        share = min(1, self._rows * slots / stack.experts)
        return round(self._bytes(view, None) * share)

    def _bytes(self, view: gpu.View, rows: int | None) -> int:
        whole = (rows or view.rows) * gpu.layout(view.dtype).row_bytes(view.width)
        return self._state_bytes.get(view.storage, whole)


async def memory_bandwidth(device: gpu.Device) -> float | None:
    """Bytes a second, for a kernel that only reads. None if there is no memory left to try it."""
    for size in SOFTWARE_TRIAL_BYTES if device.is_software else TRIAL_BYTES:
        if device not in _bandwidths:
            try:
                _bandwidths[device] = await _read_rate(device, size)
            except OutOfMemoryError:
                continue
    return _bandwidths.get(device)


async def _read_rate(device: gpu.Device, size: int) -> float:
    rows = min(size, device.binding_limit) // ROW_BYTES
    with gpu.Arena(device) as arena:
        shape, count = (rows, ROW_BYTES // 4), size // (rows * ROW_BYTES)
        tables = [random_tensor(arena, shape) for _ in range(count)]
        sums = [Tensor.zeros(arena, (rows, 4 * THREADS)) for _ in tables]
        with gpu.Trace(arena) as trace:
            for x, y in zip(tables, sums, strict=True):
                gpu.dispatch(
                    "lab/read",
                    (1, rows, 1),
                    reads={"x": x},
                    writes={"y": y},
                    threads=THREADS,
                    loads=LOADS,
                )
        seconds = await seconds_per_run(await gpu.Program.build(trace), 0.25)
        # Work that was refused would look like a record.
        last = await arena.read(tables[-1].row_range(rows - 1, 1))
        summed = await arena.read(sums[-1].row_range(rows - 1, 1))
        if not np.allclose(summed, last.reshape(LOADS, -1).sum(0), atol=1e-3):
            raise GPUError(f"{device.description} gave wrong sums in the test of its bandwidth.")
        return sum(view.extent for view in (*tables, *sums)) / seconds
