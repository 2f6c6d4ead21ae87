"""How many tokens a step should check: the more are accepted and the less a row costs, the more."""

import asyncio
import contextlib
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from tablm.engine import Engine, Recording
from tablm.errors import GPUError, OutOfMemoryError, UsageError
from tablm.generation import stepping
from tablm.generation.decoding import Decoding
from tablm.ops.matvec import MATVEC_ROWS
from tablm.ops.sample import Source

ROWS = 2, 4, 8  # of a sequence in a step. Each is a program
LEAST_GAIN = 1.08  # for which it starts to draft. It goes on as long as there is any
LEAST_CHANCE = 0.12  # below which no draft can give that
# What a row adds to the time of a plain step, until that is measured.
ROW_COSTS = {Source.NGRAMS: 0.1, Source.HEAD: 0.18, Source.PYTHON: 0.3}
TIMED_STEPS = 6  # that a time needs to count
STALE_AFTER = 512  # steps, as the context grows and the GPU's clock changes
RETRY_AFTER = 4096  # steps, for drafts that were too dear
WORTH_COMPILING = 0.25  # seconds that a missing program would have saved: about what it costs


class Kind(NamedTuple):
    """Of a step. Those of one kind take about the same time."""

    sequences: int  # a power of two
    rows: int = 1
    source: Source | None = None  # the dearest of its drafters


@dataclass
class _Time:
    seconds: float
    count: int = 0
    last_step: int = 0


class DraftLengths:
    """For one engine."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._times = engine, dict[Kind, _Time]()
        self._row_costs: dict[Kind, tuple[float, int]] = {}  # each with the step that it ends at
        self._steps, self._last_read = 0, 0.0
        self._last: tuple[Kind, Hashable] | None = None
        self._forgone = self._forgone_a_step = 0.0  # seconds, for want of a program
        self._refused: set[Kind] = set()
        self.compiling: asyncio.Future[None] | None = None

    def note_read(self, kind: Kind, run: Hashable, steps: int = 1) -> None:
        """The time between two reads of one kind is all that its steps cost, Python's part too."""
        before, self._last_read = self._last_read, time.perf_counter()
        self._steps += steps
        self._forgone += steps * self._forgone_a_step  # one choice may serve a burst of steps
        if self._last == (kind, run):
            seconds, known = (self._last_read - before) / steps, self._times.get(kind)
            if not known or self._steps - known.last_step > STALE_AFTER:
                known = self._times[kind] = _Time(seconds)
            known.count, known.last_step = known.count + steps, self._steps
            # Reports come unevenly, so this is a mean. A pause of the tab must not count in full.
            usual = min(seconds, 4 * known.seconds) if known.count > TIMED_STEPS else seconds
            known.seconds += (usual - known.seconds) / min(known.count / steps, 16)
        self._last = kind, run

    def choose(self, members: Sequence[Decoding]) -> Kind:
        """For the next step of these requests."""
        plain, self._forgone_a_step = Kind(1 << (len(members) - 1).bit_length()), 0
        drafting = [
            each.drafting for each in members if each.drafting and each.drafting.draft != []
        ]
        length = max((each.choice.length or 0 for each in drafting), default=0)
        chances = [each.chance for each in drafting] if 2 * plain.sequences <= MATVEC_ROWS else []
        if not length and max(chances, default=0) < LEAST_CHANCE:
            return plain
        source = max((each.choice.source for each in drafting), key=ROW_COSTS.__getitem__)
        most_rows = stepping.most_sequences(self._engine) // plain.sequences
        most_rows = min(most_rows, *(each.most_rows(self._engine) for each in members))
        if length:
            return Kind(plain.sequences, 1 + length, source) if length < most_rows else plain
        gains = {plain: 1 if self._last and self._last[0].rows > 1 else LEAST_GAIN}
        for rows in ROWS:
            kind = Kind(plain.sequences, rows, source)
            if rows <= min(most_rows, MATVEC_ROWS // plain.sequences) and kind not in self._refused:
                more = sum(chance**row for chance in chances for row in range(1, rows))
                gains[kind] = (1 + more / len(members)) / self._cost(kind, plain)
        best = self._at_hand(gains, plain, members)
        return plain if self._seconds(best) and not self._seconds(plain) else best

    def steps_in(self, seconds: float, kind: Kind) -> int:
        """How many take that long, or 0 if nothing like them has been timed."""
        return int(seconds / (self._seconds(kind) or self._seconds(Kind(kind.sequences)) or inf))

    async def program(self, kind: Kind, members: Sequence[Decoding]) -> Recording:
        if kind.rows == 1:
            return await stepping.any_decode_program(self._engine, len(members))
        if not self._engine.recorded(*(function := self._function(kind, members))):
            self._last = None  # recording it is no part of a step's time
        return await self._engine.program(*function)

    def _function(self, kind: Kind, members: Sequence[Decoding]) -> tuple[stepping.Decode, int]:
        guesses = any(each.config.source == Source.HEAD for each in members)
        return stepping.Decode(self._engine.sampler, kind.rows, guesses), kind.sequences * kind.rows

    def _seconds(self, kind: Kind) -> float | None:
        known = self._times.get(kind)
        if not known or known.count < TIMED_STEPS or self._steps - known.last_step > STALE_AFTER:
            return None
        return known.seconds

    def _cost(self, kind: Kind, plain: Kind) -> float:
        """In plain steps. A length that is not timed goes by the nearest that is, or once was."""
        assert kind.source is not None
        base, family = self._seconds(plain), kind._replace(rows=0)
        for rows in sorted(ROWS, key=lambda rows: abs(rows - kind.rows)):
            if base and (seconds := self._seconds(kind._replace(rows=rows))):
                row_cost = max(0, seconds / base - 1) / (rows - 1)
                self._row_costs[family] = row_cost, self._steps + RETRY_AFTER
                break
        row_cost, until = self._row_costs.get(family, (0, -1))
        return 1 + (row_cost if self._steps <= until else ROW_COSTS[kind.source]) * (kind.rows - 1)

    def _at_hand(self, gains: dict[Kind, float], plain: Kind, members: Sequence[Decoding]) -> Kind:
        """The best kind that has a program. A better one gets its own once that would have paid."""
        if (best := max(gains, key=gains.__getitem__)) == plain:
            return plain
        ready = [
            k for k in gains if k == plain or self._engine.recorded(*self._function(k, members))
        ]
        asked = any(each.drafting and each.drafting.choice.asked for each in members)
        if asked and ready == [plain]:  # whoever names a drafter expects to see it at work
            return best
        chosen = max(ready, key=gains.__getitem__)
        gain = 1 if chosen == plain else gains[chosen]
        self._forgone_a_step = (self._seconds(chosen) or 0) * (1 - gain / gains[best])
        if chosen != best and self._forgone > WORTH_COMPILING and not self.compiling:
            self.compiling = asyncio.ensure_future(self._compile(best, members))
        return chosen

    async def _compile(self, kind: Kind, members: Sequence[Decoding]) -> None:
        """Beside the steps. They report a closed model or a lost GPU themselves."""
        self._refused.add(kind)
        try:
            with contextlib.suppress(OutOfMemoryError, UsageError, GPUError):
                await self.program(kind, members)
                self._refused.remove(kind)
        finally:
            self.compiling, self._forgone = None, 0
