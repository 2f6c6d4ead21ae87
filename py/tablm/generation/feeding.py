"""Packing the tokens that several slots lack into full passes. A shared start is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

from tablm.engine import Recording
from tablm.engine.cache import Cache, PictureToken, Slot, shared_start
from tablm.nn import Span

WORTH_WAITING = 16  # shared tokens, for which a feed sits out a pass


@dataclass(eq=False)
class Feed:
    """The tokens that a slot is to hold."""

    slot: Slot
    tokens: list[int]
    settled: int = 0  # the tokens that a later prompt is likely to share
    reused: int = 0  # those that it did not have to compute
    may_follow: bool = True
    leader: "Feed | None" = None  # which is computing the first `shared` of them
    shared: int = 0

    @property
    def is_done(self) -> bool:
        return len(self.slot.tokens) >= len(self.tokens)


def pass_end(tokens: Sequence[int], most: int) -> int:
    """The last place up to `most` that is not inside a picture whose rows all see each other."""
    if most >= len(tokens):
        return len(tokens)
    token = tokens[most]
    return most - token.index if isinstance(token, PictureToken) and token.sight.both_ways else most


def paced_rows(program: Recording, tokens: Sequence[int], start: int, keys: int = 0) -> int:
    """Of a pass from `start`: fewer on a slow GPU, but never too few for a picture there."""
    rows = program.rows_in_time(keys or min(len(tokens), start + program.rows))
    while rows < program.rows and pass_end(tokens, start + rows) <= start:
        rows += 1
    return rows


def paced_pass(
    cache: Cache, feeds: Sequence[Feed], program: Recording
) -> tuple[list[Span], list[int]]:
    """`next_pass`, with the rows that the GPU gets through in time."""
    if not feeds:
        return [], []
    keys = max(min(len(feed.tokens), len(feed.slot.tokens) + program.rows) for feed in feeds)
    rows = paced_rows(program, feeds[0].tokens, len(feeds[0].slot.tokens), keys)
    return next_pass(cache, feeds, rows)


def next_pass(cache: Cache, feeds: Sequence[Feed], rows: int) -> tuple[list[Span], list[int]]:
    """Its spans and its tokens. The first feed always gets somewhere."""
    ends: dict[Feed, int] = {}
    for feed in feeds:
        if feed.leader and (
            feed.leader not in feeds or len(feed.leader.slot.tokens) >= feed.shared
        ):
            _follow(cache, feed, feed.leader)
        if not feed.leader and not feed.is_done and feed.may_follow:
            _find_leader(feed, [*ends])
        if not feed.leader and not feed.is_done and rows:
            start = len(feed.slot.tokens)
            if (end := pass_end(feed.tokens, start + rows)) > start:
                ends[feed], rows = end, rows - (end - start)
    # A window or a recurrent state can be shared only as it is now, so the leader stops there.
    for feed in feeds:
        if feed.leader in ends:
            ends[feed.leader] = min(ends[feed.leader], feed.shared)
    spans = [Span(feed.slot.index, len(feed.slot.tokens), end) for feed, end in ends.items()]
    parts = (feed.tokens[len(feed.slot.tokens) : end] for feed, end in ends.items())
    return spans, [token for part in parts for token in part]


def _find_leader(feed: Feed, earlier: Sequence[Feed]) -> None:
    for other in earlier:
        shared = shared_start(feed.tokens, other.tokens)
        if shared >= max(len(feed.slot.tokens) + WORTH_WAITING, len(other.slot.tokens) + 1):
            feed.leader, feed.shared = other, shared
            return


def _follow(cache: Cache, feed: Feed, leader: Feed) -> None:
    feed.leader, length = None, cache.reach(leader.slot, feed.tokens)
    if length > len(feed.slot.tokens):
        feed.reused += length - len(feed.slot.tokens)
        cache.fork(leader.slot, feed.slot, length)
        cache.commit(feed.slot, feed.settled)
