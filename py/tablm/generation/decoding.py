"""One request, as the scheduler sees it."""

import inspect
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm.arguments import float32s
from tablm.engine.cache import Seat
from tablm.engine.report import Logprob
from tablm.engine.sampling import Draws
from tablm.errors import UsageError
from tablm.generation.acceptance import Drafting
from tablm.generation.feeding import Feed
from tablm.ops.sample import GUIDED, LOOKED_UP, RANKED, Source

Logits = NDArray[np.float32]
Processor = Callable[[list[int], Logits], Any]

RULED_OUT = -3e38  # as LOWEST in shaders/sample/common.wgsl, where infinity means a fault
# A pass over forced tokens drops the steps in flight, and costs about as much as this many.
WORTH_FORCING = 6


@dataclass(eq=False)
class Decoding:
    tokens: list[int]  # the prompt, and the reply so far
    end: int  # the most that those may come to
    draws: Draws
    settled: int  # the tokens that the next prompt is likely to share
    processor: Processor | None = None
    top_count: int | None = None  # if log-probabilities are wanted
    drafting: Drafting | None = None

    logprobs: list[Logprob] = field(default_factory=list)
    reused: int | None = None  # those of the prompt that were in the cache; None until it starts
    unread: deque[int] = field(default_factory=deque)
    sink: Callable[[int], object] | None = None  # takes each token in place of `unread`
    over: bool = False
    error: Exception | None = None

    seat: Seat | None = None
    feed: Feed | None = None  # while its seat is catching up
    run: object = None  # while it steps. Steps of an earlier run count for nothing
    ahead: int = 0  # the rows of its steps in flight
    has_stepped: bool = False  # in this run

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)
        self.options = GUIDED * bool(self.draws.guide) | RANKED * (self.top_count is not None)
        self.options |= LOOKED_UP * (self.draws.source == Source.NGRAMS)

    @property
    def is_proposing(self) -> bool:
        return bool(self.drafting and self.drafting.proposal)

    def halt(self) -> None:
        """Drop its steps in flight. That does no harm: a seat counts only tokens that were read
        back, and a draw depends only on the seed and the position.
        """
        self.feed, self.run, self.ahead, self.has_stepped = None, None, 0, False
        if self.drafting:
            self.drafting.draft = None

    def unseat(self) -> None:
        self.halt()
        if self.seat and self.seat.owner is self:
            self.seat.holder = None
        self.seat = None

    def take(self, token: int) -> None:
        if self.draws.guide:
            self.draws.guide.take(token)
        self.tokens.append(token)
        (self.sink or self.unread.append)(token)

    def take_forced(self) -> bool:
        """Whether its grammar left no choice of the next tokens, which then need no draws."""
        if not self.draws.guide or self.processor or self.top_count is not None:
            return False
        forced = self.draws.guide.forced()
        if len(forced) < (WORTH_FORCING if len(self.tokens) > self.prompt_length else 1):
            return False
        for token in forced[: self.end - len(self.tokens)]:
            if not self.over:
                self.take(token)
        return True

    def edited(self, logits: Logits) -> Logits:
        given = logits.copy()
        result = self.processor(list(self.tokens), given) if self.processor else None
        if inspect.iscoroutine(result):
            result.close()
            raise UsageError("A processor must be a plain function. This one has to be awaited.")
        edited = float32s(given if result is None else result, "logits or None from the processor")
        if edited.shape != logits.shape or not (edited < np.inf).all():
            raise UsageError(f"A processor must give {len(logits):,} logits, none NaN or +inf.")
        usable = edited > RULED_OUT
        if self.draws.guide:
            usable &= self.draws.guide.allowed()
        if not usable.any():
            raise UsageError("The processor has ruled out every token.")
        return np.maximum(edited, np.float32(RULED_OUT))
