"""The states of a network's layers, and which tokens they stand for."""

import bisect
import contextlib
import itertools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Self

from tablm import gpu, nn
from tablm.errors import OutOfMemoryError
from tablm.nn.pool import Pool
from tablm.nn.state import Room
from tablm.ops.attention import STEP_ROWS

FIRST_TOKENS = 4096  # that it has room for at the load
GROWTH = 1.5
SHARED_BYTES = 1 << 30  # several requests may take this much, or half as much as the weights
UNKNOWN = -1  # in place of a token, for a row that its token alone does not determine


@dataclass(frozen=True, eq=False)
class Sight(ABC):
    """A picture in a prompt. See generation/seeing.py."""

    key: Hashable  # its contents, and all else that decides its vectors
    count: int  # of its rows
    both_ways: str | None  # the layers in which they see each other: "all" or "sliding"
    grid: tuple[int, int] | None  # its rows and columns, if its positions follow those

    @abstractmethod
    async def vectors(self) -> gpu.View: ...


class PictureToken(int):
    """One row of a picture. As a number it is an id of the vocabulary, so that the sampler and
    the drafters need know nothing of it. But it equals only that row of that picture.
    """

    sight: Sight
    index: int

    def __new__(cls, id: int, sight: Sight, index: int) -> Self:
        token = super().__new__(cls, id)
        token.sight, token.index = sight, index
        return token

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PictureToken):
            return False
        return self.index == other.index and self.sight.key == other.sight.key

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def shared_start(a: Sequence[int], b: Sequence[int]) -> int:
    """For two lists. Comparing slices is far quicker than a loop in Python."""
    if a[:1] != b[:1]:
        return 0
    if a[: (most := min(len(a), len(b)))] == b[:most]:
        return most
    return bisect.bisect_left(range(most), True, key=lambda at: a[: at + 1] != b[: at + 1])


@dataclass(eq=False)
class Slot:
    """One sequence's part of the cache."""

    index: int
    tokens: list[int] = field(default_factory=list)  # those that it holds
    stale: bool = False  # the weights have changed since
    turn: int = 0  # at which it was last taken, unless it has been emptied since
    holder: weakref.ref[object] | None = None  # so that a stream which is dropped lets go of it
    # A picture may take more cells than positions. From each of these cells on, they lag so far.
    lags: list[tuple[int, int]] = field(default_factory=list)

    @property
    def lag(self) -> int:
        return self.lags[-1][1] if self.lags else 0

    def placed(self, span: nn.Span) -> nn.Span:
        """With its positions, if those are not its cells."""
        if not self.lags or span.positions is not None:
            return span
        return span._replace(positions=range(span.start - self.lag, span.end - self.lag))

    @property
    def owner(self) -> object:
        return self.holder() if self.holder else None


class Cache:
    """A slot keeps its tokens after its request, for others to share, until its room is needed."""

    def __init__(self, arena: gpu.Arena, context: int, rows: int, dtype: str) -> None:
        self.room = Room(arena, STEP_ROWS, context, min(FIRST_TOKENS, context), rows, dtype)
        self.slots = [Slot(index) for index in range(STEP_ROWS)]
        self._turns = itertools.count(1)

    @property
    def bytes_held(self) -> int:
        return sum(len(state.pool) * state.pool.part_bytes for state in self.room.states)

    @property
    def takes_drafts(self) -> bool:
        return all(state.takes_drafts for state in self.room.states)

    @property
    def takes_bursts(self) -> bool:
        return all(state.takes_bursts for state in self.room.states)

    def take(self, tokens: list[int], owner: object = None, busy: Collection[Slot] = ()) -> Slot:
        """A slot with the longest start of `tokens` that the cache has. One must not be `busy`."""
        source, length = self._best_source(tokens)
        slot = source
        if source in busy or source.owner or length < len(source.tokens):
            free = (each for each in self.slots if each not in busy)
            slot = min(free, key=lambda s: (bool(s.owner), bool(s.tokens) and s.turn))
        self.fork(source, slot, length)
        slot.turn, slot.holder = next(self._turns), weakref.ref(owner) if owner else None
        return slot

    def commit(self, slot: Slot, length: int) -> None:
        """Stay able to rewind to this length, whatever follows it."""
        for state in self.room.states:
            state.commit(slot.index, length)

    def rewind(self, slot: Slot, tokens: Sequence[int]) -> int:
        """Keep the longest start of `tokens` that can be continued, and return its length."""
        self.fork(slot, slot, length := self.reach(slot, list(tokens)))
        return length

    def reach(self, slot: Slot, tokens: list[int]) -> int:
        asked, length = None, 0 if slot.stale else shared_start(slot.tokens, tokens)
        while length and length != asked:  # until every layer can go on from the same place
            asked = length
            for state in self.room.states:
                length = state.reach(slot.index, length)
        return length

    def fork(self, source: Slot, target: Slot, length: int) -> None:
        """Let `target` share the first `length` tokens of `source`, as `reach` has allowed."""
        for state in self.room.states:
            state.fork(source.index, target.index, length)
        target.tokens, target.stale = source.tokens[:length], False
        target.lags = [each for each in source.lags if each[0] <= length]

    def take_back(self, slot: Slot, end: int, count: int) -> None:
        """The `count` drafted rows before `end` were rejected."""
        for state in self.room.states:
            state.take_back(slot.index, end, count)

    def forget(self) -> None:
        """Let no later request build on what it holds."""
        for slot in self.slots:
            slot.stale = True

    def advance(self, spans: Sequence[nn.Span]) -> None:
        for state in self.room.states:
            state.advance(spans)

    async def make_room(self, spans: Sequence[nn.Span], busy: Collection[Slot] = ()) -> None:
        """For a pass over these spans. It takes from the slots that nobody owns, then grows, and
        only then takes from those that are owned but not `busy`.
        """
        for state in self.room.states:
            while (lacking := state.prepare(spans) - len(state.pool.free)) > 0:
                kept = {*busy, *(self.slots[span.sequence] for span in spans)}
                others = [s for s in self.slots if s not in kept and (s.tokens or s.turn)]
                oldest = min(others, key=lambda s: (bool(s.owner), s.turn), default=None)
                if not oldest or oldest.owner:
                    try:
                        await self._grow(state.pool, lacking, shared=len(kept) + len(others) > 1)
                        continue
                    except OutOfMemoryError:
                        if not oldest:
                            raise
                self.fork(oldest, oldest, 0)
                oldest.holder, oldest.turn = None, 0

    async def _grow(self, pool: Pool, lacking: int, *, shared: bool) -> None:
        """WebGPU does not say how much memory is left, so several requests keep to a budget."""
        least, wanted = len(pool) + lacking, round(len(pool) * GROWTH)
        if shared:
            budget = max(SHARED_BYTES, (self.room.arena.bytes_held - self.bytes_held) // 2)
            most = len(pool) + (budget - self.bytes_held) // pool.part_bytes
            if most < least:
                raise OutOfMemoryError(f"Requests together keep to a cache of {budget:,} bytes.")
            wanted = min(wanted, most)
        # Steps of a single part would each copy the whole.
        for count in wanted, (wanted + 3 * least) // 4:
            with contextlib.suppress(OutOfMemoryError):
                return await pool.grow(max(count, least))
        await pool.grow(least)

    def _best_source(self, tokens: list[int]) -> tuple[Slot, int]:
        best, length = self.slots[0], 0
        for slot in self.slots:
            next_tokens = slice(length, length + 1)
            could_win = length < len(tokens) and slot.tokens[next_tokens] == tokens[next_tokens]
            if could_win and (reached := self.reach(slot, tokens)) > length:
                best, length = slot, reached
        return best, length
