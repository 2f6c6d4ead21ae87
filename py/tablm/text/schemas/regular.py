"""Sets of texts that can be intersected and negated, and the finite automaton of one.

A state is the set of texts that may still follow: Brzozowski's derivative.
"""

import bisect
import functools
import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

from tablm.errors import UnsupportedError

MOST_STATES = 5000
MOST_WORK = 200_000  # derivatives

Edges = tuple[int, ...]  # the code points from each even edge up to the next edge
ALL: Edges = (0, 0xD800, 0xE000, 0x110000)


class Term:
    """Equal terms are one object."""

    _made: ClassVar = weakref.WeakValueDictionary[tuple[str, Any], "Term"]()
    kind: str
    parts: Any
    may_end: bool  # whether it has the empty text

    def __new__(cls, kind: str, parts: Any, may_end: bool) -> "Term":
        if (term := cls._made.get((kind, parts))) is None:
            term = cls._made[kind, parts] = super().__new__(cls)
            term.kind, term.parts, term.may_end = kind, parts, may_end
        return term


NOTHING, EMPTY = Term("either", frozenset(), False), Term("empty", (), True)
ANYTHING = Term("but", (NOTHING,), True)


def character(edges: Edges) -> Term:
    return Term("character", edges, False) if edges else NOTHING


def then(first: Term, rest: Term) -> Term:
    if NOTHING in (first, rest):
        return NOTHING
    if EMPTY in (first, rest):
        return rest if first is EMPTY else first
    if first.kind == "then":
        return then(first.parts[0], then(first.parts[1], rest))
    return Term("then", (first, rest), first.may_end and rest.may_end)


def repeat(body: Term, least: int, most: int | None) -> Term:
    if most == 0 or body in (EMPTY, NOTHING):
        return NOTHING if least and not body.may_end else EMPTY
    return Term("repeat", (body, 0 if body.may_end else least, most), body.may_end or not least)


def either(terms: Iterable[Term]) -> Term:
    parts = _flattened("either", terms)
    if ANYTHING in parts or len(parts) == 1:
        return ANYTHING if ANYTHING in parts else next(iter(parts))
    return Term("either", parts, any(part.may_end for part in parts))


def both(terms: Iterable[Term]) -> Term:
    parts = _flattened("both", terms) - {ANYTHING}
    may_end = all(part.may_end for part in parts)
    if NOTHING in parts or EMPTY in parts:
        return EMPTY if may_end else NOTHING
    return Term("both", parts, may_end) if len(parts) > 1 else next(iter(parts), ANYTHING)


def but(term: Term) -> Term:
    return term.parts[0] if term.kind == "but" else Term("but", (term,), not term.may_end)


def multiple(factor: int, remainder: int = 0) -> Term:
    """Texts whose digits, read as one number, are a multiple. Other characters do not count."""
    return Term("multiple", (factor, remainder), not remainder)


def _flattened(kind: str, terms: Iterable[Term]) -> frozenset[Term]:
    return frozenset(
        part for term in terms for part in (term.parts if term.kind == kind else [term])
    )


def holds(edges: Edges, code: int) -> bool:
    return bool(bisect.bisect(edges, code) % 2)


def union(sets: Iterable[Edges]) -> Edges:
    edges: list[int] = []
    for low, end in sorted(
        pair for each in sets for pair in zip(each[::2], each[1::2], strict=True)
    ):
        if edges and low <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += low, end
    return tuple(edges)


def without(edges: Edges, others: Edges) -> Edges:
    stretches = itertools.pairwise(sorted({*edges, *others}))
    return union(each for each in stretches if holds(edges, each[0]) and not holds(others, each[0]))


class Finite(NamedTuple):
    """It starts in state 0, and every move leads to a state from which it can end."""

    moves: list[dict[int, Edges]]  # from each state: the characters that lead to each other
    ends: frozenset[int]

    def before(self, states: frozenset[int]) -> frozenset[int]:
        return frozenset(at for at, own in enumerate(self.moves) if not states.isdisjoint(own))


@functools.lru_cache(256)
def finite(term: Term) -> Finite:
    classes, numbers, terms = _classes(term), {term: 0}, [term]
    derive, moves, sources = _Derivatives(), list[dict[int, Edges]](), defaultdict(list)
    for source, state in enumerate(terms):
        following = defaultdict(list)
        for edges in classes:
            following[derive(state, edges[0])].append(edges)
        for other in following:
            terms += [other] * (numbers.setdefault(other, len(terms)) == len(terms))
            sources[numbers[other]].append(source)
        if len(terms) > MOST_STATES:
            raise _too_large()
        moves.append({numbers[other]: union(sets) for other, sets in following.items()})
    useful = [number for number, state in enumerate(terms) if state.may_end]
    ends = frozenset(seen := set(useful))
    for number in useful:
        useful += {*sources[number]} - seen
        seen.update(sources[number])
    return Finite([{to: edges for to, edges in own.items() if to in seen} for own in moves], ends)


def _too_large() -> UnsupportedError:
    return UnsupportedError(
        f"it is too large: tablm stops at {MOST_STATES:,} states, or {MOST_WORK:,} steps of work"
    )


def _classes(term: Term) -> list[Edges]:
    """Of characters that the term does not tell apart."""
    sets, terms, seen = set[Edges](), [term], {term}
    for each in terms:
        if each.kind == "character":
            sets.add(each.parts)
        elif each.kind == "multiple":
            sets.update((digit, digit + 1) for digit in range(0x30, 0x3A))
        else:
            terms += (fresh := {part for part in each.parts if isinstance(part, Term)} - seen)
            seen |= fresh
    cuts = sorted({*ALL, *itertools.chain(*sets)})
    if len(cuts) * len(sets) > 5 * MOST_WORK:
        raise _too_large()
    classes = defaultdict(list)
    for stretch in itertools.pairwise(cuts):
        if holds(ALL, stretch[0]):
            classes[tuple(holds(edges, stretch[0]) for edges in sets)].append(stretch)
    return list(map(union, classes.values()))


class _Derivatives:
    def __init__(self) -> None:
        self._known: dict[tuple[Term, int], Term] = {}
        self._work = 0

    def __call__(self, term: Term, code: int) -> Term:
        """What may follow this character."""
        if (rest := self._known.get((term, code))) is None:
            rest = self._known[term, code] = self._derive(term, code)
        self._work += len(rest.parts) if rest.kind == "either" and rest.parts else 1
        if self._work > MOST_WORK:
            raise _too_large()
        return rest

    def _derive(self, term: Term, code: int) -> Term:
        match term.kind, term.parts:
            case "character", edges:
                return EMPTY if holds(edges, code) else NOTHING
            case "then", (first, rest):
                begun = then(self(first, code), rest)
                return either([begun, self(rest, code)]) if first.may_end else begun
            case "repeat", (body, least, most):
                return then(self(body, code), repeat(body, max(0, least - 1), most and most - 1))
            case "either", parts:
                return either(self(part, code) for part in parts)
            case "both", parts:
                return both(self(part, code) for part in parts)
            case "but", (part,):
                return but(self(part, code))
            case "multiple", (factor, remainder):
                is_digit = 0x30 <= code <= 0x39
                return (
                    multiple(factor, (10 * remainder + code - 0x30) % factor) if is_digit else term
                )
        return NOTHING
