"""What `schema=`, `regex=` and `grammar=` may be. Their compilers are imported late."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_origin

from tablm.errors import UsageError, shown
from tablm.text.schemas.grammar import Rule, characters, choice
from tablm.text.schemas.python_types import build, schema_of
from tablm.text.tokenizer import check_text

CONSTRAINTS = ("schema", "regex", "grammar")


class Target(NamedTuple):
    key: str  # equal for equal grammars
    rule: Callable[[], Rule]
    parse: Callable[[str], Any]


def target_in(options: Mapping[str, Any]) -> Target | None:
    given = [name for name in CONSTRAINTS if options.get(name) is not None]
    if len(given) != 1:
        if given:
            raise UsageError(f"Give only one of {' and '.join(given)}.")
        return None
    name, value = given[0], options[given[0]]
    if name == "schema":
        return target_of(value)
    if name == "regex" and isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        flags = "".join(letter for letter in "aimsx" if value.flags & getattr(re, letter.upper()))
        value = f"(?{flags}){value.pattern}" if flags else value.pattern
    if not isinstance(value, str):
        raise UsageError(f"{name} must be a str, not {shown(value)}.")
    check_text(value)
    return Target(f"{name} {value}", lambda: (_regex if name == "regex" else _grammar)(value), str)


def _regex(pattern: str) -> Rule:
    from tablm.text.schemas.patterns import term_of
    from tablm.text.schemas.strings import following, text_rule

    with following(f"the regex {pattern!r:.80}"):
        if rule := text_rule(term_of(pattern, search=False), characters):
            return rule
        raise UsageError("no text matches it")


def _grammar(source: str) -> Rule:
    from tablm.text.schemas.gbnf import compile_grammar

    return compile_grammar(source)


def _schema(text: str) -> Rule:
    from tablm.text.schemas.compiling import compile_schema

    return compile_schema(json.loads(text, parse_float=_number))


def _number(text: str) -> float:
    """To a schema, 2.0 is 2."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 1e15 else number


def target_of(schema: object) -> Target:
    if isinstance(schema, Target):
        return schema
    if isinstance(schema, list | tuple):
        spelled = {each if isinstance(each, str) else as_json(each): each for each in schema}
        if not spelled or "" in spelled:
            raise UsageError("A list of choices needs at least one, and none may be empty.")
        for text in spelled:
            check_text(text)
        return Target(as_json(list(spelled)), lambda: choice(spelled), spelled.__getitem__)
    if isinstance(schema, Mapping):
        key = as_json(schema)
        return Target(key, lambda: _schema(key), json.loads)
    if isinstance(schema, str):
        raise UsageError("schema must be a dict, a type or a list. For JSON text, use json.loads.")
    if not (isinstance(schema, type) or get_origin(schema) or schema is Any):
        raise UsageError(
            f"schema must be a dict, a type or a list of choices, not {shown(schema)}."
        )
    described = target_of(schema_of(schema))
    return described._replace(parse=lambda text: build(schema, json.loads(text)))


def as_json(value: object) -> str:
    try:
        check_text(text := json.dumps(value, ensure_ascii=False, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"The schema must be plain JSON data: {error}") from None
    return text
