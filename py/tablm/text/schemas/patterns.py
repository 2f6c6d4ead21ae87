"""Regular expressions, as Python's own parser reads them."""

import functools
import importlib
import re
import warnings
from typing import Any, Literal, NamedTuple

import numpy as np

from tablm.errors import UnsupportedError, UsageError
from tablm.text.schemas import regular
from tablm.text.schemas.regular import ALL, ANYTHING, EMPTY, NOTHING, Edges, Term

MOST_CHARACTERS = 10_000
SCANNED = 0x20000  # code points. Past them, `re` is not asked what its classes hold

_parser, _compiler = (importlib.import_module(f"re.{name}") for name in ("_parser", "_compiler"))
_NAMES = {
    "GROUPREF": "a back reference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
    "AT_BOUNDARY": "a word boundary",
    "AT_NON_BOUNDARY": "a word boundary",
}


class _Context(NamedTuple):
    flags: int
    sure: bool
    place: Literal["start", "later", "either"]
    in_loop: bool = False


def parse(pattern: str) -> Any:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return _parser.parse(pattern)


@functools.lru_cache(256)
def term_of(pattern: str, *, search: bool, sure: bool = True) -> Term:
    """Validators differ, as in whether \\d has only ASCII's digits. This has the texts that all of
    them match or, unless `sure`, those that any may match.
    """
    if len(pattern) > MOST_CHARACTERS:
        raise UnsupportedError(f"it has over {MOST_CHARACTERS:,} characters")
    try:
        items = parse(pattern)
    except (re.error, OverflowError) as error:
        raise UsageError(f"it is no regular expression of Python's: {error}") from None
    context = _Context(items.state.flags, sure, "start")
    if not search:
        return _then(items, EMPTY, context)
    later = _then(items, ANYTHING, context._replace(place="later"))
    skipped = regular.repeat(regular.character(ALL), 1, None)
    return regular.either([_then(items, ANYTHING, context), regular.then(skipped, later)])


def _then(items: Any, rest: Term, context: _Context) -> Term:
    """The items, and then `rest`, which an anchor or a lookahead looks at."""
    contexts = []
    for at in range(len(items)):
        contexts.append(context)
        least, most = items[at : at + 1].getwidth()
        if most and context.place != "later":
            context = context._replace(place="later" if least else "either")
    for item, own in reversed(list(zip(items, contexts, strict=True))):
        rest = _item(item, rest, own)
    return rest


def _item(item: Any, rest: Term, context: _Context) -> Term:
    name, value = item[0].name, item[1]
    match name, value:
        case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN", _:
            edges = edges_of(item, context.flags, sure=context.sure)
            return regular.then(regular.character(edges), rest)
        case "BRANCH", (_, options):
            return regular.either(_then(option, rest, context) for option in options)
        case "SUBPATTERN", (_, added, removed, items):
            return _then(items, rest, context._replace(flags=(context.flags | added) & ~removed))
        case "MAX_REPEAT" | "MIN_REPEAT", (0, 1, items):
            return regular.either([_then(items, rest, context), rest])
        case "MAX_REPEAT" | "MIN_REPEAT", (least, most, items):
            body = _then(items, EMPTY, context._replace(in_loop=True))
            most = None if most is _parser.MAXREPEAT else most
            return regular.then(regular.repeat(body, least, most), rest)
        case "FAILURE", _:
            return NOTHING
        case "AT" | "ASSERT" | "ASSERT_NOT", _ if context.in_loop:
            raise UnsupportedError("it repeats an anchor or a lookahead")
        case "AT", _ if value.name not in _NAMES:
            return _anchor(value.name, rest, context)
        case "ASSERT", (1, items):
            return regular.both([_then(items, ANYTHING, context), rest])
        case "ASSERT_NOT", (1, items):
            unwanted = _then(items, ANYTHING, context._replace(sure=not context.sure))
            return regular.both([regular.but(unwanted), rest])
    feature = _NAMES.get(value.name if name == "AT" else name, "a lookbehind")
    raise UnsupportedError(f"it has {feature}")


def _anchor(name: str, rest: Term, context: _Context) -> Term:
    if context.flags & re.MULTILINE:
        raise UnsupportedError("it has an anchor under the flag m")
    if "BEGINNING" in name:
        holds = context.place == "start" or (context.place == "either" and not context.sure)
        return rest if holds else NOTHING
    line_end = NOTHING if context.sure else regular.character((10, 11))
    return regular.both([regular.either([EMPTY, line_end]), rest])


def edges_of(item: Any, flags: int = re.DOTALL, *, sure: bool = True) -> Edges:
    """The characters that one item of a parsed pattern matches."""
    name, value = item[0].name, item[1]
    if name == "ANY":
        return ALL if flags & re.DOTALL else regular.without(ALL, (10, 11))
    members = value if name == "IN" else [(_parser.LITERAL, value)]
    if flags & re.IGNORECASE or any(kind is _parser.CATEGORY for kind, _ in members):
        item = item[0], tuple(value) if name == "IN" else value
        narrow, wide = (
            _scan(item, flags & re.IGNORECASE | mode) for mode in (re.ASCII, re.UNICODE)
        )
        if sure:
            return regular.without(narrow, regular.without(ALL, wide))
        return regular.union([narrow, wide, (SCANNED, ALL[-1])])
    ranges = ((v, v) if kind is _parser.LITERAL else v for kind, v in members if v is not None)
    others = regular.without(ALL, regular.union((low, high + 1) for low, high in ranges))
    is_negated = name == "NOT_LITERAL" or members[0][0] is _parser.NEGATE
    return others if is_negated else regular.without(ALL, others)


@functools.lru_cache(256)
def _scan(item: Any, flags: int) -> Edges:
    """Asks `re` itself, which knows the classes and the cases of Unicode."""
    state = _parser.State()
    run = _parser.MAX_REPEAT, (1, _parser.MAXREPEAT, _parser.SubPattern(state, [item]))
    text = np.arange(SCANNED, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    found = _compiler.compile(_parser.SubPattern(state, [run]), flags).finditer(text)
    return regular.without(tuple(edge for each in found for edge in each.span()), ALL[1:3])
