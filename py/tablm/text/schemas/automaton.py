"""A grammar's automaton, which is built only as far as it is walked."""

import functools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tablm.errors import UnsupportedError
from tablm.text.schemas.grammar import Byte, Choice, Later, Repeat, Rule, Sequence, Tally

DEAD, START, UNKNOWN = 0, 1, -1
# Marks an entry whose state counts a character. Its row is: before, after, and the limit between.
TALLY = 1 << 30
MOST_STATES = 65_536  # 64 MiB, here and on the GPU
MOST_READINGS = 200_000  # of one text, that a grammar may leave open

Place = tuple[int, int]  # a state, and the count of `Tally`
# The top of a stack: a rule, how many of its parts or repeats are done, and what lies below.
Frame = tuple[Rule, int, int]
_END: Frame = (Rule(), 0, 0)


class _Stacks:
    """Numbers sets of stacks. Those with the same top share it, so that branches which start
    alike do not double the work at each depth.
    """

    def __init__(self) -> None:
        self.tops: list[frozenset[Frame]] = [frozenset()]
        self._numbers = {self.tops[0]: 0}
        self._unions: dict[frozenset[int], int] = {}

    def of_one(self, frame: Frame) -> int:
        return self._numbered(frozenset([frame]))

    def of(self, frames: Iterable[Frame]) -> int:
        below: defaultdict[tuple[Rule, int], set[int]] = defaultdict(set)
        for rule, done, rest in frames:
            below[rule, done].add(rest)
        return self._numbered(frozenset((*top, self._union(rests)) for top, rests in below.items()))

    def _union(self, numbers: set[int]) -> int:
        if len(numbers) == 1:
            return min(numbers)
        if (key := frozenset(numbers)) not in self._unions:
            self._unions[key] = self.of(frame for each in key for frame in self.tops[each])
        return self._unions[key]

    def _numbered(self, tops: frozenset[Frame]) -> int:
        if (number := self._numbers.setdefault(tops, len(self.tops))) == len(self.tops):
            self.tops.append(tops)
        return number


@functools.lru_cache(1024)
def _members(allowed: int) -> NDArray[np.intp]:
    bits = np.frombuffer(allowed.to_bytes(32, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(bits, bitorder="little"))


class Automaton:
    """A state is the stacks that the bytes so far may have left, each with a byte on top.

    `table` has the state after each state and byte. shaders/guide/ walks a copy of it.
    """

    def __init__(self, rule: Rule) -> None:
        self._stacks = _Stacks()
        self._tops: list[frozenset[Frame]] = []  # of each state
        self._entries: dict[int, int] = {}  # by the number of their stacks
        self._following: dict[int, list[int]] = {DEAD: []}  # of the states whose rows are known
        self._only_bytes: dict[int, int] = {}  # of those that allow just one
        self.table = np.full((64, 256), UNKNOWN, np.int32)
        self.changes: list[int] = []  # the rows that have become known, in that order
        self.table[self._entry_of([])] = DEAD
        self._entry_of([(rule, 0, self._stacks.of_one(_END))])

    def __len__(self) -> int:
        return len(self._tops)

    def accepts(self, data: bytes) -> bool:
        return _END in self._tops[self.walk((START, 0), data)[0]]

    def walk(self, place: Place, data: bytes) -> Place:
        state, count = place
        for byte in data:
            self._explore(state)
            if (state := self.table.item(state, byte)) >= TALLY:
                before, after, limit = self.table[state - TALLY, :3].tolist()
                count = count + 1 if limit else 0
                state = after if count >= limit else before
        return state, count

    def step(
        self, states: NDArray[np.int32], counts: NDArray[np.int32], data: NDArray[np.uint8]
    ) -> NDArray[np.int32]:
        """Many walks at once, by one byte each. It changes the counts in place."""
        after = self.table[states, data]
        if (unknown := after == UNKNOWN).any():
            for state in np.flatnonzero(np.bincount(states[unknown])).tolist():
                self._explore(state)
            after = self.table[states, data]
        if len(counting := np.flatnonzero(after >= TALLY)):
            rows = after[counting] - TALLY
            limits = self.table[rows, 2]
            counts[counting] = np.where(limits, counts[counting] + 1, 0)
            after[counting] = self.table[rows, (counts[counting] >= limits).astype(np.intp)]
        return np.asarray(after)

    def look_ahead(self, state: int, budget: int) -> None:
        """Explore that many more states, the nearest first."""
        queue, seen, end = [state], {state}, min(len(self.changes) + budget, MOST_STATES // 4)
        for each in queue:
            if len(self.changes) >= end or len(self._following) == len(self):
                return
            self._explore(each)
            queue += [other for other in self._following[each] if other not in seen]
            seen.update(self._following[each])

    def forced(self, state: int) -> bytes:
        """The bytes that must come next, or the first 1,024 of them."""
        data = bytearray()
        while state < TALLY and len(data) < 1024:
            self._explore(state)
            if state not in self._only_bytes:
                break
            data.append(self._only_bytes[state])
            state = self.table.item(state, data[-1])
        return bytes(data)

    def _explore(self, state: int) -> None:
        if state in self._following:
            return
        rests: defaultdict[int, list[int]] = defaultdict(list)
        for rule, _, rest in self._tops[state]:
            if isinstance(rule, Byte):
                rests[rule.allowed].append(rest)
        classes: dict[int, list[int]] = {}  # of bytes that lead to the same stacks
        for allowed, below in rests.items():
            for other in [each for each in classes if each & allowed]:
                theirs = classes.pop(other)
                classes |= {other & allowed: theirs + below, other & ~allowed: theirs}
                allowed &= ~other
            classes[allowed] = below
            classes.pop(0, None)
        tops = self._stacks.tops
        entries = [self._entry_of([f for r in each for f in tops[r]]) for each in classes.values()]
        self.table[state] = DEAD
        for allowed, entry in zip(classes, entries, strict=True):
            self.table[state, _members(allowed)] = entry
        if sum(classes).bit_count() == 1:
            self._only_bytes[state] = sum(classes).bit_length() - 1
        self._note(state, entries)

    def _note(self, state: int, entries: list[int]) -> None:
        self._following[state] = list({entry & ~TALLY for entry in entries})
        self.changes.append(state)

    def _entry_of(self, frames: list[Frame]) -> int:
        if (number := self._stacks.of(self._unfolded(frames))) in self._entries:
            return self._entries[number]
        if (state := len(self)) == MOST_STATES:
            raise UnsupportedError(f"The constraint needs over {MOST_STATES:,} states. Loosen it.")
        if state == len(self.table):
            self.table = np.concatenate([self.table, np.full_like(self.table, UNKNOWN)])
        self._tops.append(tops := self._stacks.tops[number])
        limits = [rule.limit for rule, _, _ in tops if isinstance(rule, Tally)]
        if limits:
            limit = min(limits)
            ways = [self._entry_of([_past(each, at) for each in tops]) for at in (None, limit)]
            self.table[state, :3] = *ways, limit
            self._note(state, ways)
        return self._entries.setdefault(number, state + TALLY * bool(limits))

    def _unfolded(self, waiting: list[Frame]) -> list[Frame]:
        """The same stacks, each with a byte or the end on top."""
        stacks, ready, seen = self._stacks, [], set[Frame]()
        while waiting:
            if (frame := waiting.pop()) in seen:
                continue
            seen.add(frame)
            if len(seen) > MOST_READINGS:
                raise UnsupportedError(
                    f"The constraint has over {MOST_READINGS:,} ways to go on from one place."
                )
            rule, done, rest = frame
            match rule:
                case Sequence(()):
                    waiting += stacks.tops[rest]
                case Sequence(parts):
                    is_last = done + 1 == len(parts)
                    after = rest if is_last else stacks.of_one((rule, done + 1, rest))
                    waiting.append((parts[done], 0, after))
                case Choice(options):
                    waiting += [(option, 0, rest) for option in options]
                case Repeat(body, least, most):
                    if done >= least:
                        waiting += stacks.tops[rest]
                    if done != most:
                        count = min(done + 1, least if most is None else most)
                        waiting.append((body, 0, stacks.of_one((rule, count, rest))))
                case Later():
                    waiting.append((rule.rule, 0, rest))
                case _:
                    ready.append(frame)
        return ready


def _past(frame: Frame, count: int | None) -> Frame:
    rule, _, rest = frame
    if not isinstance(rule, Tally):
        return frame
    return rule.after if count == rule.limit else rule.before, 0, rest
