"""How values are spelled: in JSON, and in the other syntaxes of tool calls."""

import functools
import json
import re
from collections.abc import Collection
from typing import Any

from tablm.text.schemas import regular
from tablm.text.schemas.grammar import Rule, characters, choice, one_of, optional, sequence
from tablm.text.schemas.patterns import term_of
from tablm.text.schemas.regular import ALL, Edges, Term
from tablm.text.schemas.strings import text_rule
from tablm.text.schemas.symbols import GEMMA_QUOTE, marked

_ESCAPED: Edges = (0, 0x20, 0x22, 0x23, 0x5C, 0x5D)


@functools.lru_cache(1024)
def _in_json(edges: Edges) -> Rule:
    plain = characters(regular.without(edges, _ESCAPED))
    if edges == ALL:
        digit, no_surrogate = one_of("0123456789abcdefABCDEF"), one_of("0123456789abcefABCEF")
        number = sequence("u", no_surrogate, digit, digit, digit)
        return choice([plain, sequence("\\", choice([one_of('"\\/bfnrt'), number]))])
    escaped = [each for each in '"\\\n\r\t' if regular.holds(edges, ord(each))]
    if not plain.options and not escaped:  # the other control characters only if it must be
        escaped = [chr(edges[0])]
    return choice([plain, *(json.dumps(each)[1:-1] for each in escaped)])


class Dialect:
    """JSON on one line."""

    braces = "{", "}"
    comma, colon = (sequence(mark, optional(" ")) for mark in ",:")

    @property
    def inner(self) -> "Dialect":
        """Of the values in an object or an array."""
        return self

    @property
    def of_containers(self) -> "Dialect":
        """Of an object or an array itself, with its keys."""
        return self

    def text(self, term: Term, least: int, most: int | None) -> Rule | None:
        inside = text_rule(term, _in_json, least, most)
        return inside and sequence('"', inside, '"')

    def literal(self, value: Any) -> Rule:
        return sequence(json.dumps(value, ensure_ascii=False))

    def member(self, key: str | Rule, value: Rule) -> Rule:
        return sequence(self.literal(key) if isinstance(key, str) else key, self.colon, value)


JSON = Dialect()


class Gemma(Dialect):
    """{city:<|"|>Bergen<|"|>,days:2}"""

    def __init__(self, markers: Collection[str]) -> None:
        self._quote = marked(GEMMA_QUOTE, markers)

    def text(self, term: Term, least: int, most: int | None) -> Rule | None:
        inside = text_rule(_without(term, re.escape(GEMMA_QUOTE[:3])), characters, least, most)
        return inside and sequence(self._quote, inside, self._quote)

    def literal(self, value: Any) -> Rule:
        if isinstance(value, str):
            return sequence(self._quote, value, self._quote)
        return super().literal(value)

    def member(self, key: str | Rule, value: Rule) -> Rule:
        is_bare = isinstance(key, str) and re.fullmatch(r"[\w.-]+", key)
        return super().member(sequence(key) if is_bare else key, value)


class _Bare(Dialect):
    """The value of one XML parameter. A string has no quotes, and all else is JSON."""

    of_containers = JSON

    def text(self, term: Term, least: int, most: int | None) -> Rule | None:
        # Counted beside a list's strings, it would disturb their count: see `Tally`.
        unwanted = "</?(parameter|function)" + ("|^[\\[{]" if least or most is not None else "")
        return text_rule(_without(term, unwanted), characters, least, most)

    def literal(self, value: Any) -> Rule:
        return sequence(value) if isinstance(value, str) else super().literal(value)


class Xml(Dialect):
    """The arguments of a call in Qwen's XML."""

    braces, comma = ("", ""), sequence()
    inner: Dialect = _Bare()

    def text(self, term: Term, least: int, most: int | None) -> Rule | None:
        name = regular.both([term, term_of("[A-Za-z0-9_]+", search=False)])
        return text_rule(name, characters, least, most)

    def literal(self, value: Any) -> Rule:
        if isinstance(value, dict):
            return sequence(*(self.member(k, self.inner.literal(v)) for k, v in value.items()))
        return sequence(value)

    def member(self, key: str | Rule, value: Rule) -> Rule:
        return sequence("<parameter=", key, ">\n", value, "\n</parameter>\n")


class Keywords(Xml):
    """The arguments of LFM2's calls: (city="Bergen", days=2)"""

    braces, comma, inner = ("(", ")"), JSON.comma, JSON

    def literal(self, value: Any) -> Rule:
        if not isinstance(value, dict):
            return sequence(value)
        members = (f"{key}={json.dumps(each, ensure_ascii=False)}" for key, each in value.items())
        return sequence(f"({', '.join(members)})")

    def member(self, key: str | Rule, value: Rule) -> Rule:
        return sequence(key, "=", value)


def _without(term: Term, pattern: str) -> Term:
    return regular.both([term, regular.but(term_of(pattern, search=True, sure=False))])
