"""A reply with edits. Each token waits for the user's functions, so it shares no steps."""

import numpy as np

from tablm.engine import Engine
from tablm.engine.report import logprobs_in
from tablm.errors import GPUError
from tablm.generation import stepping
from tablm.generation.decoding import Decoding
from tablm.generation.editing import EditedSequence
from tablm.generation.scheduler import NOT_FINITE, Scheduler


class EditedReply:
    """Takes the scheduler's place for one `Stream`."""

    def __init__(self, scheduler: Scheduler, sequence: EditedSequence) -> None:
        self._scheduler, self._sequence = scheduler, sequence

    @property
    def engine(self) -> Engine:
        return self._scheduler.engine

    async def next(self, decoding: Decoding) -> int | None:
        while not decoding.unread and not decoding.over:
            if not decoding.take_forced():
                async with self._scheduler.alone() as engine:
                    await self._step(engine, decoding)
        return decoding.unread.popleft() if decoding.unread else None

    def end(self, decoding: Decoding) -> None:
        decoding.over = True
        if (slot := self._sequence.slot) and slot.owner is self._sequence:
            slot.holder = None

    async def _step(self, engine: Engine, decoding: Decoding) -> None:
        tokens, top_count = decoding.tokens, decoding.top_count
        (logits,) = (await self._sequence.extend(engine, tokens, ["logits"], 1))["logits"]
        if not np.isfinite(logits).all():
            raise GPUError(NOT_FINITE)
        slot = self._sequence.slot
        assert slot
        edited, decoding.reused = decoding.edited(logits), 0
        await engine.sampler.configure(slot.index, decoding.config, tokens, decoding.prompt_length)
        await engine.sampler.report.expect(top_count or 0)
        span = slot.index, len(tokens) - 1
        lines = await stepping.resample(engine, *span, decoding.options, logits, edited)
        if not decoding.over:
            decoding.logprobs += [] if top_count is None else logprobs_in(lines[:, :1], top_count)
            decoding.take(int(lines[0, 0]))
