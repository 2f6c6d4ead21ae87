"""Values of fixed size that every token changes, such as a convolution's last inputs."""

import math
from collections.abc import Sequence

import numpy as np

from tablm.nn.pool import Pool
from tablm.nn.state import Room, State
from tablm.ops import Tensor
from tablm.ops.delta_net import NO_SLOT, Route
from tablm.ops.table import MOST_DRAFTED, Span

PINS = 2  # the prompts of this request and of the one before it
STEPS_BACK = 4  # passes that can always be taken back
SLOTS = PINS + STEPS_BACK + 1  # the most that a sequence holds
ROUTE_WORDS = (*Route._fields, "replayed", "drafted")  # as in shaders/delta_net/route.wgsl
NOTHING_HELD = NO_SLOT, 0


class Recurrent:
    """A change to it cannot be undone, so a pass reads one of the state `slots` and writes another,
    as `routes` says. All recurrent layers go through their state slots alike.

    To take drafts, a layer notes `note_size` numbers after the state for each drafted row.
    """

    def __init__(self, room: Room, shape: tuple[int, ...], note_size: int = 0) -> None:
        snapshots, self.size = room.state(Snapshots, Snapshots), math.prod(shape)
        snapshots.takes_drafts &= bool(note_size)
        shape = (self.size + MOST_DRAFTED * note_size,) if note_size else shape
        self.routes, self.slots = snapshots.routes, snapshots.pool.tensor((1, *shape), "F32")


class Snapshots(State):
    """For each length of a sequence, the state slot that has it, and how many notes to replay.

    Each pass takes the place of the oldest, so the last few tokens can be taken back at no cost in
    traffic. A committed state is passed over, and outlasts a reply of any length.
    """

    takes_drafts = True

    def __init__(self, room: Room) -> None:
        self._arena, self.pool = room.arena, Pool(room.arena, SLOTS, (1, "recurrent states"))
        self.routes = Tensor.zeros(room.arena, (room.sequences, len(ROUTE_WORDS)), "U32")
        self._held: list[dict[int, tuple[int, int]]] = [{} for _ in range(room.sequences)]
        self._pinned: list[list[int]] = [[] for _ in range(room.sequences)]

    def prepare(self, spans: Sequence[Span]) -> int:
        counts = [1 + bool(self._pin_inside(span)) for span in spans]
        for span, count in zip(spans, counts, strict=True):
            held = self._held[span.sequence]
            while len({slot for slot, _ in held.values()}) + count > SLOTS:
                self.pool.release(held.pop(min(held.keys() - self._pinned[span.sequence]))[0])
        return sum(counts)

    def advance(self, spans: Sequence[Span]) -> None:
        routes = np.zeros(self.routes.shape, np.uint32)
        routes[: len(spans)] = list(map(self._route, spans))
        self._arena.write(self.routes, routes)

    def _route(self, span: Span) -> tuple[int, ...]:
        held, target, sure = self._held[span.sequence], self.pool.take(), span.end - span.drafted
        source, replayed = held.get(span.start, NOTHING_HELD)
        route, held[sure] = Route(source, span.end - span.start, target), (target, 0)
        for notes in range(1, 1 + span.drafted):
            held[sure + notes] = self.pool.share(target), notes
        if pinned := self._pin_inside(span):
            held[pinned] = self.pool.take(), 0
            route = route._replace(snapshot_rows=pinned - span.start, snapshot=held[pinned][0])
        return *route, replayed, span.drafted

    def take_back(self, sequence: int, end: int, count: int) -> None:
        held = self._held[sequence]
        for length in range(end - count + 1, end + 1):
            self.pool.release(held.pop(length)[0])
        self._held[sequence] = {n - count * (n > end): each for n, each in held.items()}

    def commit(self, sequence: int, length: int) -> None:
        held, pinned = self._held[sequence], self._pinned[sequence]
        if length not in pinned and (length in held or length > max(held, default=0)):
            pinned[:] = sorted([*pinned, length])[-PINS:]

    def reach(self, sequence: int, length: int) -> int:
        return max((held for held in self._held[sequence] if held <= length), default=0)

    def fork(self, source: int, target: int, length: int) -> None:
        held = {n: each for n, each in self._held[source].items() if n <= length}
        for slot, _ in held.values():
            self.pool.share(slot)
        for slot, _ in self._held[target].values():
            self.pool.release(slot)
        self._held[target] = held
        self._pinned[target] = [pinned for pinned in self._pinned[source] if pinned <= length]

    def _pin_inside(self, span: Span) -> int:
        pinned = max(self._pinned[span.sequence], default=0)
        return pinned if span.start < pinned < span.end else 0
