"""One request, as the scheduler sees it."""

import inspect
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm.arguments import float32s
from tablm.engine import Engine
from tablm.engine.cache import Cache, Slot
from tablm.engine.report import Logprob
from tablm.engine.sampling import Sampler, SamplerConfig
from tablm.errors import UsageError
from tablm.generation.acceptance import Drafting
from tablm.generation.feeding import Feed
from tablm.gpu.view import ceil_div
from tablm.ops.sample import GUIDED, LOOKED_UP, RANKED, Source

Logits = NDArray[np.float32]
Processor = Callable[[list[int], Logits], Any]

RULED_OUT = -3e38  # as LOWEST in shaders/sample/common.wgsl, where infinity means a fault
# A pass over forced tokens drops the steps in flight, and costs about as much as this many.
WORTH_FORCING = 6
BURST_GROWTH = 0.25  # the steps of a burst, for each that came before it


@dataclass(eq=False)
class Decoding:
    tokens: list[int]  # the prompt, and the reply so far
    end: int  # the most that those may come to
    config: SamplerConfig
    settled: int  # the tokens that the next prompt is likely to share
    processor: Processor | None = None
    top_count: int | None = None  # if log-probabilities are wanted
    drafting: Drafting | None = None
    stop_ids: frozenset[int] = frozenset()

    logprobs: list[Logprob] = field(default_factory=list)
    reused: int | None = None  # those of the prompt that were in the cache; None until it starts
    unread: deque[int] = field(default_factory=deque)
    sink: Callable[[int], object] | None = None  # takes each token in place of `unread`
    over: bool = False
    error: Exception | None = None

    slot: Slot | None = None
    feed: Feed | None = None  # while its slot is catching up
    run: object = None  # while it steps. Steps of an earlier run count for nothing
    ahead: int = 0  # the rows of its steps in flight
    steps: int = 0  # that were queued in this run

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)
        self.options = GUIDED * bool(self.config.guide) | RANKED * (self.top_count is not None)
        self.options |= LOOKED_UP * (self.config.source == Source.NGRAMS)

    @property
    def is_proposing(self) -> bool:
        return bool(self.drafting and self.drafting.proposal)

    @property
    def lacks_draft(self) -> bool:
        """One that Python must make."""
        drafting = self.drafting
        return bool(drafting and drafting.choice.source == Source.PYTHON and drafting.draft is None)

    def can_step(self, engine: Engine) -> bool:
        # A processor needs each token's logits here, and low-memory mode each token.
        waits = self.is_proposing or (self.ahead and (self.processor or engine.stage))
        return bool(
            self.run and self.slot and not waits and len(self.tokens) + self.ahead < self.end
        )

    def most_rows(self, engine: Engine) -> int:
        """A run's first step is plain: it is awaited, and leaves the state that a head needs."""
        room = min(engine.most_rows, engine.context - len(self.tokens) + 1) - self.ahead
        return room if self.steps else 1

    def most_steps(self, engine: Engine, rows: int) -> int:
        """Of its next burst. They grow with the run, so that one which ends early wastes little."""
        in_python = self.drafting and self.config.source == Source.PYTHON
        if in_python or self.processor or engine.stage:
            return 1
        wanted = ceil_div(self.end - len(self.tokens) - self.ahead, rows)
        return min(wanted, self.most_rows(engine) // rows, 1 + int(self.steps * BURST_GROWTH))

    def begin_step(self, sampler: Sampler, rows: int) -> None:
        self.ahead, self.steps = self.ahead + rows, self.steps + 1
        if self.drafting:
            if self.drafting.draft and self.slot:
                sampler.offer(self.slot.index, self.drafting.draft)
            self.drafting.note_step(rows)

    def settle(self, cache: Cache, rows: int, verdict: int) -> int:
        """Take back the rejected rows of its oldest step, and say how many were accepted."""
        offered, matched = divmod(verdict, 256)
        self.ahead, accepted = self.ahead - rows, min(matched, rows - 1)
        if self.drafting:
            self.drafting.note_verdict(rows, offered, matched)
        if accepted < rows - 1 and self.slot and self.slot.owner is self:
            cache.take_back(self.slot, len(self.slot.tokens) + rows, rows - 1 - accepted)
        return accepted

    def halt(self) -> None:
        """Drop its steps in flight. That does no harm: a slot counts only tokens that were read
        back, and a sample depends only on the seed and the position.
        """
        self.feed, self.run, self.ahead, self.steps = None, None, 0, 0
        if self.drafting:
            self.drafting.draft = None

    def release_slot(self) -> None:
        self.halt()
        if self.slot and self.slot.owner is self:
            self.slot.holder = None
        self.slot = None

    def take(self, token: int) -> None:
        if self.config.guide:
            self.config.guide.take(token)
        self.tokens.append(token)
        if token in self.stop_ids:  # its reader may learn of that only after the whole burst
            self.end = len(self.tokens)
        (self.sink or self.unread.append)(token)

    def take_forced(self) -> bool:
        """Whether its grammar left no choice of the next tokens, which then need no sampling."""
        if not self.config.guide or self.processor or self.top_count is not None:
            return False
        forced = self.config.guide.forced()
        if len(forced) < (WORTH_FORCING if len(self.tokens) > self.prompt_length else 1):
            return False
        for token in forced[: self.end - len(self.tokens)]:
            if not self.over:
                self.take(token)
        return True

    def edited(self, logits: Logits) -> Logits:
        given = logits.copy()
        result = self.processor(list(map(int, self.tokens)), given) if self.processor else None
        if inspect.iscoroutine(result):
            result.close()
            raise UsageError("A processor must be a plain function. This one has to be awaited.")
        edited = float32s(given if result is None else result, "logits or None from the processor")
        if edited.shape != logits.shape or not (edited < np.inf).all():
            raise UsageError(f"A processor must give {len(logits):,} logits, none NaN or +inf.")
        usable = edited > RULED_OUT
        if self.config.guide:
            usable &= self.config.guide.allowed()
        if not usable.any():
            raise UsageError("The processor has ruled out every token.")
        return np.maximum(edited, np.float32(RULED_OUT))
