"""A model begins on the kernels that are known to work. The tuner finds quicker ones beside it."""

import asyncio
import contextlib
import warnings
import weakref

from tablm import gpu, tuning
from tablm.engine import Engine
from tablm.errors import GPUError, UnsupportedError, UsageError
from tablm.generation import Model, stepping

BUDGET_SECONDS = 15.0  # for the download, and as much again for the pauses after it
IDLE_SECONDS = 2.0

_tasks: set[asyncio.Future[None]] = set()  # the event loop does not keep them alive
# A lost or full GPU, a closed model or a bad pin is reported by the call that it concerns.
_LEFT_FOR_LATER = (GPUError, UsageError, UnsupportedError)


async def during_download(engine: Engine, downloaded: asyncio.Event) -> None:
    """The end of the download cuts the tuning short."""
    if not (tuner := tuning.at_work(engine.arena.device)) or downloaded.is_set():
        return

    async def tune() -> dict[str, str] | None:
        with contextlib.suppress(*_LEFT_FOR_LATER):
            await tuner.go_on(BUDGET_SECONDS, gives_way=False)
            return await _unpinned(tuner)
        return None

    tuned, ended = asyncio.ensure_future(tune()), asyncio.ensure_future(downloaded.wait())
    try:
        await asyncio.wait([tuned, ended], return_when=asyncio.FIRST_COMPLETED)
    finally:
        tuned.cancel()
        ended.cancel()
    if not downloaded.is_set() and (variants := tuned.result()):
        await _take_up(engine, variants)


def in_pauses(model: Model) -> None:
    """Go on whenever the GPU is idle, and change the model's kernels between two replies."""
    if tuner := tuning.at_work(model.engine.arena.device):
        task = asyncio.ensure_future(_in_pauses(tuner, weakref.ref(model), model.engine.arena))
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)


async def _in_pauses(tuner: tuning.Tuner, ref: "weakref.ref[Model]", arena: gpu.Arena) -> None:
    """It must not keep a dropped model alive. Dropping one closes its arena, which ends this."""
    seconds, first = BUDGET_SECONDS, arena.variants
    with contextlib.suppress(*_LEFT_FOR_LATER):
        while arena.variants is first:  # else the user has chosen since
            await _pause(arena)
            if tuner.unfinished and seconds > 0:
                seconds = await tuner.go_on(seconds, gives_way=True)
                continue
            variants = await _unpinned(tuner)
            if variants.items() <= first.items() or await _between_replies(ref(), first, variants):
                return


async def _pause(arena: gpu.Arena) -> None:
    uses, pace = None, arena.device.pace
    while uses != (uses := pace.uses):
        await arena.finish()  # one pass may take a slow GPU longer than the sleep
        await asyncio.sleep(IDLE_SECONDS)
    arena.check()


async def _between_replies(
    model: Model | None, first: dict[str, str], variants: dict[str, str]
) -> bool:
    """Say whether that is done with. A reply whose reader has paused still owns its slot."""

    def is_replying(engine: Engine) -> bool:
        return any(slot.owner for slot in engine.cache.slots)

    if not model or model.engine.arena.failed:
        return True
    if is_replying(model.engine):
        return False
    async with model.alone() as engine:
        if is_replying(engine):  # one began during the wait
            return False
        if engine.arena.variants is first:
            await _take_up(engine, variants)
    return True


async def _unpinned(tuner: tuning.Tuner) -> dict[str, str]:
    choices = await tuner.choices()
    return {job: choice.variant for job, choice in choices.items() if choice.source != "pinned"}


async def _take_up(engine: Engine, variants: dict[str, str]) -> None:
    """They are compiled now, so that no reply waits for them later."""
    if variants.items() <= (before := engine.arena.variants).items():
        return
    engine.use_variants(before | variants, keep_recordings=True)
    try:
        await stepping.prepare(engine)
    except GPUError as failure:
        if engine.arena.failed:
            raise
        warnings.warn(f"The model goes without the tuner's kernels. {failure}", stacklevel=1)
        engine.use_variants(before, keep_recordings=True)
        await stepping.prepare(engine)
