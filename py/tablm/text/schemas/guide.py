"""Which tokens keep a text within its grammar."""

import functools

import numpy as np
from numpy.typing import NDArray

from tablm.errors import UnsupportedError, UsageError
from tablm.text.schemas.automaton import DEAD, MOST_STATES, START, Automaton, Place
from tablm.text.schemas.targets import Target
from tablm.text.tokenizer import Tokenizer

KEPT_GRAMMARS = 16
KEPT_STATES = MOST_STATES // 2  # of all together
# States to explore before the first token, which for most schemas is all; and when more are needed.
FIRST_LOOK, LATER_LOOK = 1024, 128


class Guides:
    """One tokenizer's automata, kept between requests."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._automata: dict[str, tuple[Automaton, dict[int, list[int]]]] = {}

    @functools.cached_property
    def spellings(self) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
        from tablm.text.schemas.symbols import spellings

        return spellings(self.tokenizer)

    @functools.cached_property
    def brackets(self) -> NDArray[np.intp]:
        """The tokens that open or close something, and so lead furthest from where they start."""
        starts, data = self.spellings
        is_bracket = np.isin(np.arange(256), list(b'"()[]{}'))[data]
        return np.flatnonzero(np.logical_or.reduceat(is_bracket, starts[:-1]))

    def start(self, target: Target) -> "Guide":
        if not self.tokenizer.stop_ids:
            raise UnsupportedError("A constraint needs an end token, and this tokenizer has none.")
        kept = self._automata
        while (
            len(kept) > KEPT_GRAMMARS or sum(len(each) for each, _ in kept.values()) > KEPT_STATES
        ):
            del kept[next(iter(kept))]
        key = target.key
        kept[key] = kept.pop(key) if key in kept else (self._automaton_of(target), {})
        return Guide(self, *kept[key])

    def _automaton_of(self, target: Target) -> Automaton:
        from tablm.text.schemas.grammar import sequence
        from tablm.text.schemas.symbols import END

        try:
            automaton = Automaton(sequence(target.rule(), END))
            automaton.look_ahead(START, FIRST_LOOK)
        except RecursionError:
            raise UsageError("The schema, pattern or grammar is nested too deeply.") from None
        return automaton


class Guide:
    """One request's way through a grammar. The GPU goes the same way, a few tokens ahead."""

    def __init__(self, guides: Guides, automaton: Automaton, forced: dict[int, list[int]]) -> None:
        self._guides, self.spellings = guides, guides.spellings
        self.automaton, self._forced = automaton, forced
        self.place: Place = START, 0
        self._has_explored = False  # since the last token

    def take(self, token: int) -> None:
        self.place = self.automaton.walk(self.place, self._spelling(token))
        self._has_explored = False

    def allowed(self) -> NDArray[np.bool_]:
        if not (allowed := self._walk(np.arange(len(self.spellings[0]) - 1))).any():
            raise UnsupportedError("No token of this model can go on within the constraint.")
        return allowed

    def explore(self) -> None:
        """Build more. A few tokens nearly always show where; at the second call here, all do."""
        if self._has_explored:
            self.allowed()
        else:
            self._walk(self._guides.brackets)
            self.automaton.look_ahead(self.place[0], LATER_LOOK)
        self._has_explored = True

    def _walk(self, tokens: NDArray[np.intp]) -> NDArray[np.bool_]:
        """They go through the automaton together, a byte at a time, and most soon drop out."""
        starts, data = self.spellings
        allowed, places = np.zeros(len(starts) - 1, bool), starts[tokens]
        states, counts = (np.full(len(tokens), each, np.int32) for each in self.place)
        while len(tokens):
            states, places = self.automaton.step(states, counts, data[places]), places + 1
            alive, whole = states != DEAD, places == starts[1:][tokens]
            allowed[tokens[alive & whole]] = True
            left = np.flatnonzero(alive & ~whole)
            tokens, states, counts, places = tokens[left], states[left], counts[left], places[left]
        return allowed

    def forced(self) -> list[int]:
        """The tokens of the text that must come next, but for the last, which could be longer."""
        if (state := self.place[0]) not in self._forced:
            data = self.automaton.forced(state)
            text = data.partition(b"\xff")[0].decode(errors="ignore")
            tokens = self._guides.tokenizer._encode_further(text)[:-1] if len(text) > 1 else []
            is_spelled = data.startswith(b"".join(map(self._spelling, tokens)))
            self._forced[state] = tokens if is_spelled else []
        return self._forced[state]

    def _spelling(self, token: int) -> bytes:
        starts, data = self.spellings
        return data[starts[token] : starts[token + 1]].tobytes()
