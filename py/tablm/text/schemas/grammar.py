"""Grammars over bytes."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass


class Rule:
    pass


@dataclass(eq=False)
class Byte(Rule):
    allowed: int  # a bit for each value


@dataclass(eq=False)
class Sequence(Rule):
    parts: tuple[Rule, ...]


@dataclass(eq=False)
class Choice(Rule):
    options: tuple[Rule, ...]  # which may be filled in later, and contain the choice itself


@dataclass(eq=False)
class Repeat(Rule):
    body: Rule
    least: int = 0
    most: int | None = None


@dataclass(eq=False)
class Later(Rule):
    """One that is made only if a text gets that far. Some text must be able to finish it."""

    make: Callable[[], Rule]

    @functools.cached_property
    def rule(self) -> Rule:
        return self.make()


@dataclass(eq=False)
class Tally(Rule):
    """Counts a character, and goes on with `after` if that makes `limit`, else with `before`.
    A limit of 0 starts the count anew. So a string's length takes no states of the automaton.

    There is only one count, which suits JSON: all readings of a text agree on where strings are.
    """

    limit: int
    before: Rule
    after: Rule


@functools.cache
def between(low: int, high: int) -> Byte:
    return Byte(max(0, (2 << high) - (1 << low)))


def one_of(characters: str) -> Byte:
    return Byte(sum(1 << byte for byte in set(characters.encode())))


def sequence(*parts: Rule | str) -> Rule:
    spelled = ([between(b, b) for b in p.encode()] if isinstance(p, str) else [p] for p in parts)
    return Sequence(tuple(rule for rules in spelled for rule in rules))


def choice(options: Iterable[Rule | str]) -> Choice:
    return Choice(tuple(sequence(each) if isinstance(each, str) else each for each in options))


def optional(*parts: Rule | str) -> Rule:
    return Repeat(sequence(*parts), 0, 1)


@functools.lru_cache(1024)
def characters(edges: tuple[int, ...]) -> Choice:
    """In UTF-8, one of the code points from each even edge up to the next edge."""
    options: list[Rule] = []
    for low, end in zip(edges[::2], edges[1::2], strict=True):
        for first, last in _UTF8_RANGES:
            if (first := max(first, low)) <= (last := min(last, end - 1)):
                options.append(_bytes_between(chr(first).encode(), chr(last).encode()))
    single = [each.allowed for each in options if isinstance(each, Byte)]
    longer = [each for each in options if not isinstance(each, Byte)]
    return choice([Byte(sum(single)), *longer] if single else longer)


_UTF8_RANGES = (0, 0x7F), (0x80, 0x7FF), (0x800, 0xD7FF), (0xE000, 0xFFFF), (0x10000, 0x10FFFF)


@functools.lru_cache(4096)
def _bytes_between(low: bytes, high: bytes) -> Rule:
    least, most = b"\x80" * len(low[1:]), b"\xbf" * len(low[1:])
    if not least:
        return between(low[0], high[0])
    if low[0] == high[0] or (low[1:], high[1:]) == (least, most):
        return sequence(between(low[0], high[0]), _bytes_between(low[1:], high[1:]))
    ends = [(low, low[:1] + most), (high[:1] + least, high)]
    middle = [(bytes([low[0] + 1]) + least, bytes([high[0] - 1]) + most)] * (high[0] - low[0] > 1)
    return choice(_bytes_between(*each) for each in ends + middle)
