"""How one request's drafts fare."""

import asyncio
from dataclasses import dataclass

from tablm.generation.drafters import DraftChoice
from tablm.ops.sample import Source

# The weight that evidence keeps at each step. N-grams are right in stretches, the others evenly.
NGRAM_MEMORY, MEMORY = 0.9, 0.97
HOPE = 0.7  # the acceptance that a drafter is tried with
FIRST_REST, LONGEST_REST = 4, 256  # plain steps, after which a drafter that failed is tried again


@dataclass(eq=False)
class Drafting:
    choice: DraftChoice
    drafted: int = 0
    accepted: int = 0
    proposal: asyncio.Future[None] | None = None  # while a drafter in Python is at work
    draft: list[int] | None = None  # that it has made for the next step
    _hits: float = 0
    _trials: float = 0
    _rest: int = 0
    _next_rest: int = FIRST_REST

    @property
    def chance(self) -> float:
        """That a drafted token is right, if those before it were."""
        if self.choice.source == Source.NGRAMS:
            return self._hits / (self._trials + 0.5)
        return HOPE if self._is_due else (self._hits + 0.5) / (self._trials + 1)

    @property
    def _is_due(self) -> bool:
        """N-grams are judged in plain steps too. Other drafters must be tried to be known."""
        return self._rest <= 0 and self.choice.source != Source.NGRAMS

    def note_step(self, rows: int) -> None:
        if rows == 1 and self.draft is None:
            self._rest -= 1
        else:
            if self._is_due:
                self._next_rest = min(3 * self._next_rest, LONGEST_REST)
            self._rest = self._next_rest
        if self.draft == []:
            self._count(0, missed=True)
        self.draft = None

    def note_verdict(self, rows: int, offered: int, matched: int) -> None:
        self.drafted += min(offered, rows - 1)
        if offered or self.choice.source == Source.NGRAMS:
            self._count(matched, missed=matched < min(offered, rows) or not offered)

    def _count(self, hits: int, *, missed: bool) -> None:
        memory = NGRAM_MEMORY if self.choice.source == Source.NGRAMS else MEMORY
        self._hits = memory * self._hits + hits
        self._trials = memory * self._trials + hits + missed
        if hits:
            self._rest = self._next_rest = FIRST_REST
