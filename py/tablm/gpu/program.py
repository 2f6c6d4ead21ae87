"""A program: recorded once, given buffers and pipelines once, then replayed."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import UsageError
from tablm.gpu import kernel, passes
from tablm.gpu.adapter import Device, Pipeline
from tablm.gpu.arena import Arena, Readings
from tablm.gpu.trace import Dispatch, Trace
from tablm.gpu.view import Storage, View
from tablm.gpu.work import work_of

# At most, so that the GPU starts while the rest is encoded. pace.js bounds a submit's time.
DISPATCHES_PER_SUBMIT = 96


class _Launch(NamedTuple):
    pipeline: Pipeline
    views: list[View]
    step: Dispatch

    def row(self, arena: Arena) -> tuple[object, ...]:
        """As replay.js takes it."""
        pipeline, views, step = self
        ranges = [(arena.buffer_of(view.storage), *kernel.bound_range(view)) for view in views]
        launch = step.grid, step.batched, step.option, tuple(work_of(step))
        return pipeline.handle, pipeline.layout, ranges, *launch


class Program:
    """A flat list of pipeline, bind group and grid."""

    def __init__(self, arena: Arena, dispatches: Sequence[Dispatch], steps: JsValue) -> None:
        self.arena, self._steps = arena, steps
        self.dispatches = [step for step in dispatches if not step.option]  # those that always run
        self.keys = 0  # the most that a row attends to in the next run, if the caller knows
        self._growths = arena.growths
        self._growing: dict[int, _Launch] = {}  # by their places, the steps whose buffers may grow

    @classmethod
    async def build(cls, trace: Trace, outputs: Iterable[View] = (), *, fuse: bool = True) -> Self:
        """`outputs` can be read after a run, until another program of the arena runs."""
        return await cls.link(cls.plan(trace, outputs, fuse=fuse), trace.arena)

    @staticmethod
    def plan(trace: Trace, outputs: Iterable[View] = (), *, fuse: bool = True) -> list[Dispatch]:
        """The dispatches that remain after pruning and fusing, with buffers for all their views."""
        arena, kept = trace.arena, {view.storage for view in outputs}
        dispatches = passes.prune(trace.dispatches, kept)
        if fuse:
            dispatches = passes.fuse(dispatches, kept, arena.device.binding_count)
        lend_buffers(dispatches, kept, arena)
        return dispatches

    @classmethod
    async def link(cls, dispatches: Sequence[Dispatch], arena: Arena) -> Self:
        """Compile and bind planned dispatches."""
        device = arena.device

        async def compile_one(each: kernel.Kernel) -> Pipeline:
            writable = tuple(binding.writable for binding in each.buffers)
            return await device.compile(each.name, source_on(device, each), writable)

        specialized = [kernel.specialize(step) for step in dispatches]
        kernels = list(dict.fromkeys(each for each, _ in specialized))
        compiled = await asyncio.gather(*map(compile_one, kernels))
        pipelines = dict(zip(kernels, compiled, strict=True))
        await arena.settle()
        launches = [
            _Launch(pipelines[each], views, step)
            for step, (each, views) in zip(dispatches, specialized, strict=True)
        ]
        rows = [launch.row(arena) for launch in launches]
        program = cls(arena, dispatches, arena.replayer.bind(browser.to_js(rows)))
        for place, launch in enumerate(launches):
            if any(view.storage.grows for view in launch.views):
                program._growing[place] = launch
        await arena.settle()
        return program

    def run(
        self,
        share: float = 1,
        per_submit: int = DISPATCHES_PER_SUBMIT,
        options: int = 0,
        readings: Readings | None = None,
    ) -> None:
        """Queue the work for the first `share` of the rows that it was recorded with.

        `options` has the bits of the optional kernels to run: see `Shader.option`. It runs once for
        each of the `readings`.
        """
        replay, work = self.arena.replayer.replay, (share, per_submit, options, self.keys)
        if readings:
            readings.promise = replay(self._current_steps(), *work, *readings.request)
        else:
            replay(self._current_steps(), *work)

    def share_in_time(self, keys: int) -> float:
        """The largest `share` with which no one dispatch is too long, if rows see so many keys."""
        return float(self.arena.device.pace.share(self._steps, keys))

    def _current_steps(self) -> JsValue:
        self.arena.check()
        if self._growths != self.arena.growths:
            rows = [launch.row(self.arena) for launch in self._growing.values()]
            self.arena.replayer.rebind(self._steps, *map(browser.to_js, ([*self._growing], rows)))
            self._growths = self.arena.growths
        return self._steps

    async def time_dispatches(self) -> list[float]:
        """Run it once, and give the seconds of each dispatch. The device must have timestamps."""
        data = await self.arena.replayer.time(
            self._current_steps(), DISPATCHES_PER_SUBMIT, self.keys
        )
        self.arena.check()
        stamps = data.to_memoryview().cast("Q")
        # The GPU's counter may be reset between the two.
        return [max(0, stamps[n + 1] - stamps[n]) / 1e9 for n in range(0, len(stamps), 2)]


def source_on(device: Device, each: kernel.Kernel) -> str:
    return kernel.source(each, not device.subgroup_size, bool(device.keeps_subnormals))


def lend_buffers(dispatches: Sequence[Dispatch], kept: Collection[Storage], arena: Arena) -> None:
    """Give each temporary a scratch buffer, from its first use to its last."""
    uses = [
        dict.fromkeys(view.storage for view in (*step.inputs(), *step.outputs()))
        for step in dispatches
    ]
    last_use = {storage: index for index, storages in enumerate(uses) for storage in storages}
    idle = list(arena.scratch)
    loans: dict[Storage, Storage] = {}
    for index, storages in enumerate(uses):
        for storage in storages:
            if storage.space == "storage" and not storage.lasting and storage not in loans:
                _check_written(dispatches[index], storage)
                loans[storage] = _take(idle, storage.size, arena)
                storage.buffer = loans[storage].buffer
        idle += [
            loans[s] for s in storages if s in loans and last_use[s] == index and s not in kept
        ]


def _check_written(first_user: Dispatch, storage: Storage) -> None:
    if not any(view.storage is storage for view in first_user.outputs()):
        view = next(view for view in first_user.inputs() if view.storage is storage)
        raise UsageError(
            f"{view} is read but has no values. If it is a weight, make its layer in __init__, "
            "and keep that in an attribute of the network, or in a list, tuple or dict there. "
            "Under `tablm.jit`, first give its module to `tablm.trainable`."
        )


def _take(idle: list[Storage], size: int, arena: Arena) -> Storage:
    # A small value in a much larger buffer would force the next large value to allocate.
    fitting = [storage for storage in idle if size <= storage.size <= 2 * size + 16]
    if fitting:
        best = min(fitting, key=lambda storage: storage.size)
        idle.remove(best)
        return best
    arena.scratch.append(arena.allocate(size, "An intermediate result"))
    return arena.scratch[-1]
