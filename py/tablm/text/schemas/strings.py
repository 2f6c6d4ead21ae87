"""The grammar of the texts that meet some patterns and have a length within bounds."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from tablm.errors import Error, UnsupportedError
from tablm.text.schemas import regular
from tablm.text.schemas.grammar import Later, Rule, Tally, choice, sequence
from tablm.text.schemas.regular import Edges, Finite, Term

Spell = Callable[[Edges], Rule]  # the grammar of one of these characters
Phase = tuple[int, bool, frozenset[int]]  # from which count on; whether it may end; where it may go

LONGEST = (1 << 30) - 1  # far more than any context holds
MOST_WORK = 1_000_000


@contextlib.contextmanager
def following(what: str) -> Iterator[None]:
    """Says what it was that was refused."""
    try:
        yield
    except Error as error:
        raise type(error)(f"tablm cannot follow {what}: {error}.") from None


def text_rule(term: Term, spell: Spell, least: int = 0, most: int | None = None) -> Rule | None:
    """None if there is no such text."""
    machine = regular.finite(term)
    phases, starts = _phases(machine, min(least, LONGEST), most and min(most, LONGEST))

    @functools.cache
    def onward(state: int, phase: int) -> Rule:
        def options() -> Iterator[Rule]:
            _, may_end, targets = phases[phase]
            yield from [sequence()] * (may_end and state in machine.ends)
            for target, edges in machine.moves[state].items():
                if target in targets:
                    yield sequence(spell(edges), counted(target, phase))

        return Later(lambda: choice(options()))

    @functools.cache
    def counted(state: int, phase: int) -> Rule:
        if phase + 1 == len(phases):
            return onward(state, phase)
        return Tally(phases[phase + 1][0], onward(state, phase), onward(state, phase + 1))

    if 0 not in starts:
        return None
    return Tally(0, onward(0, 0), onward(0, 0)) if phases[1:] else onward(0, 0)


def _phases(machine: Finite, least: int, most: int | None) -> tuple[list[Phase], frozenset[int]]:
    """The stretches of counts in which the same moves can still lead to an end, found from the last
    backwards. Also the states from which a whole text can be written.
    """
    phases, count = list[Phase](), least if most is None else most
    after = frozenset(range(len(machine.moves)) if most is None else ())
    while count >= 0:
        if len(phases) * (len(machine.moves) + 100) > MOST_WORK:
            raise UnsupportedError("with its bounds on the length, it is too large")
        may_end = count >= least
        here = machine.before(after) | (machine.ends if may_end else frozenset())
        first = count if here != after else least * may_end
        phases.append((first, may_end, after))
        after, count = here, first - 1
    return phases[::-1], after
