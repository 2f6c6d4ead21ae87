"""llama.cpp's grammars. A rule's body is a regular expression but for its spelling, so it is
respelled, and Python's parser reads it.
"""

import re
from typing import Any

from tablm.errors import UnsupportedError, UsageError
from tablm.text.schemas.analysis import left_recursion, pruned
from tablm.text.schemas.grammar import Choice, Repeat, Rule, characters, choice, sequence
from tablm.text.schemas.patterns import edges_of, parse

MOST_CHARACTERS = 100_000
MOST_REPEATS = 10_000

_TOKEN = re.compile(
    r"""(?P<space>\s+|\#.*)
    | (?P<head>[\w-]+)\s*::=
    | (?P<name>[\w-]+)
    | "(?P<text>(?:[^"\\]|\\[\s\S])*)"
    | (?P<set>\[(?:[^\]\\]|\\[\s\S])*\]|\.)
    | (?P<repeat>[*+?]|\{\s*\d+\s*(?:,\s*\d*\s*)?\})
    | (?P<mark>[|()])""",
    re.VERBOSE,
)


def compile_grammar(source: str) -> Rule:
    if len(source) > MOST_CHARACTERS:
        raise UnsupportedError(f"A grammar may have {MOST_CHARACTERS:,} characters at most.")
    bodies = _bodies(source.removeprefix("\ufeff"))
    rules = {name: Choice(()) for name in bodies}
    used = [name for _, names in bodies.values() for name in names]
    if missing := next((name for name in ["root", *used] if name not in rules), None):
        raise UsageError(f"The grammar has no rule {missing!r:.40}.")
    for name, (pieces, names) in bodies.items():
        try:
            items = parse("".join(pieces))
        except (re.error, OverflowError) as error:
            cause = getattr(error, "msg", error)
            raise UsageError(f"The grammar's rule {name!r:.40} is malformed: {cause}.") from None
        rules[name].options = (_rule(items, [rules[each] for each in names]),)
    if not pruned(rules["root"]):
        raise UsageError("No text meets the grammar: its root can never end.")
    circle = set(left_recursion(rules["root"]))
    if looping := [name for name, rule in rules.items() if rule in circle]:
        raise UnsupportedError(
            f"The grammar's rule {looping[0]!r:.40} starts with itself. "
            'Write a ::= b ("," b)* in place of a ::= a "," b | b.'
        )
    return rules["root"]


def _bodies(source: str) -> dict[str, tuple[list[str], list[str]]]:
    """Each rule as the pieces of a pattern, and the rules that its empty groups stand for."""
    bodies: dict[str, tuple[list[str], list[str]]] = {}
    at, last = 0, None
    while at < len(source):
        token = _TOKEN.match(source, at)
        kind = token and token.lastgroup
        if not token or not kind or not (bodies or kind in ("space", "head")):
            line = source.count("\n", 0, at) + 1
            raise UsageError(f"The grammar cannot be read at line {line}: {source[at:]!r:.40}.")
        at, value = token.end(), token[kind]
        if kind == "head":
            if value in bodies:
                raise UsageError(f"The grammar has the rule {value!r:.40} twice.")
            pieces, names = bodies[value] = [], []
        elif kind == last == "repeat":  # which would read as a lazy or a possessive one
            raise UsageError(f"The grammar repeats a repeat, at {source[at - 9 : at]!r}. Use ( ).")
        elif kind != "space":
            names += [value] * (kind == "name")
            pieces.append(_respelled(kind, value))
        last = last if kind == "space" else kind
    return bodies


def _respelled(kind: str, value: str) -> str:
    if kind == "text":
        escaped = re.sub(r"(\\.)|.", lambda each: each[1] or re.escape(each[0]), value)
        return f"(?:{escaped})"
    if kind == "set":
        return value
    return "()" if kind == "name" else "(?:" if value == "(" else "".join(value.split())


def _rule(items: Any, named: list[Choice]) -> Rule:
    parts: list[Rule] = []
    for item in items:
        match item[0].name, item[1]:
            case "SUBPATTERN", (group, *_):
                parts.append(named[group - 1])
            case "BRANCH", (_, options):
                parts.append(choice(_rule(option, named) for option in options))
            case "MAX_REPEAT", (least, most, body):
                most = None if str(most) == "MAXREPEAT" else most
                if max(least, most or 0) > MOST_REPEATS:
                    raise UnsupportedError(f"A grammar may count to {MOST_REPEATS:,} at most.")
                parts.append(Repeat(_rule(body, named), least, most))
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN", _:
                parts.append(characters(edges_of(item)))
            case _:
                raise UsageError("The grammar has an escape that GBNF lacks, such as \\b.")
    return sequence(*parts)
