"""Values of fixed size that every token changes, such as a convolution's last inputs."""

from collections.abc import Sequence

import numpy as np

from tablm.nn.pool import Pool
from tablm.nn.state import Room, State
from tablm.ops import Tensor
from tablm.ops.delta_net import NO_SLOT, Route
from tablm.ops.table import Span

PINS = 2  # the prompts of this request and of the one before it
STEPS_BACK = 4  # passes that can always be taken back
SLOTS = PINS + STEPS_BACK + 1  # the most that a sequence holds


class Recurrent:
    """A change to it cannot be undone, so a pass reads one of the `slots` and writes another, as
    `routes` says. All recurrent layers go through their slots alike.
    """

    def __init__(self, room: Room, shape: tuple[int, ...]) -> None:
        snapshots = room.state(Snapshots, Snapshots)
        self.routes, self.slots = snapshots.routes, snapshots.pool.tensor((1, *shape), "F32")


class Snapshots(State):
    """Which slot holds a sequence's state after how many tokens.

    Each pass takes the place of the oldest, so the last few tokens can be taken back at no cost in
    traffic. A committed state is passed over, and outlasts a reply of any length.
    """

    def __init__(self, room: Room) -> None:
        self._arena, self.pool = room.arena, Pool(room.arena, SLOTS, (1, "recurrent states"))
        self.routes = Tensor.zeros(room.arena, (room.sequences, len(Route._fields)), "U32")
        self._held: list[dict[int, int]] = [{} for _ in range(room.sequences)]  # by their lengths
        self._pinned: list[list[int]] = [[] for _ in range(room.sequences)]

    def prepare(self, spans: Sequence[Span]) -> int:
        counts = [1 + bool(self._pin_inside(span)) for span in spans]
        for span, count in zip(spans, counts, strict=True):
            held = self._held[span.sequence]
            while len(held) + count > SLOTS:
                self.pool.release(held.pop(min(held.keys() - self._pinned[span.sequence])))
        return sum(counts)

    def advance(self, spans: Sequence[Span]) -> None:
        routes = np.zeros(self.routes.shape, np.uint32)
        routes[: len(spans)] = list(map(self.route, spans))
        self._arena.write(self.routes, routes)

    def route(self, span: Span) -> Route:
        held = self._held[span.sequence]
        held[span.end] = self.pool.take()
        route = Route(held.get(span.start, NO_SLOT), span.end - span.start, held[span.end])
        if pinned := self._pin_inside(span):
            held[pinned] = self.pool.take()
            return route._replace(snapshot_rows=pinned - span.start, snapshot=held[pinned])
        return route

    def commit(self, sequence: int, length: int) -> None:
        held, pinned = self._held[sequence], self._pinned[sequence]
        if length not in pinned and (length in held or length > max(held, default=0)):
            pinned[:] = sorted([*pinned, length])[-PINS:]

    def reach(self, sequence: int, length: int) -> int:
        return max((held for held in self._held[sequence] if held <= length), default=0)

    def fork(self, source: int, target: int, length: int) -> None:
        held = {n: self.pool.share(slot) for n, slot in self._held[source].items() if n <= length}
        for slot in self._held[target].values():
            self.pool.release(slot)
        self._held[target] = held
        self._pinned[target] = [pinned for pinned in self._pinned[source] if pinned <= length]

    def _pin_inside(self, span: Span) -> int:
        pinned = max(self._pinned[span.sequence], default=0)
        return pinned if span.start < pinned < span.end else 0
