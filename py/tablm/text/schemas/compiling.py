"""From a JSON Schema to a grammar of some of its valid documents, on one line, keys in order."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tablm.errors import UnsupportedError, UsageError
from tablm.text.schemas import formats, regular
from tablm.text.schemas.analysis import pruned
from tablm.text.schemas.checking import (
    NONE_OF,
    UNLIKE,
    dependencies_of,
    problem_with,
    resolve,
    same,
)
from tablm.text.schemas.containers import Containers, counts, keys_of
from tablm.text.schemas.dialects import JSON, Dialect
from tablm.text.schemas.grammar import Choice, Rule, choice, sequence
from tablm.text.schemas.negation import Negation
from tablm.text.schemas.numbers import number_rule
from tablm.text.schemas.parts import KINDS, Part
from tablm.text.schemas.patterns import term_of
from tablm.text.schemas.regular import Term
from tablm.text.schemas.strings import following

MOST_WORK = 100_000  # parts and properties, each counted as often as it is combined with others
_COUNTED = {"object": "Properties", "array": "Items", "string": "Length"}
_DEALT_WITH = ("$ref", "allOf", "anyOf", "oneOf", "enum")

Fork = list[list[Part]]  # a value meets all the parts of one of these


class _Conditions(NamedTuple):
    """All that one value must meet, sorted by what has to be done about it."""

    parts: tuple[Part, ...] = ()
    forks: tuple[Fork, ...] = ()
    unwanted: tuple[Part, ...] = ()


def compile_schema(schema: Any, dialect: Dialect = JSON, also: Any = True) -> Rule:
    try:
        rule = _Compiler(schema).rule([Part(schema, "#"), Part(also, "#")], dialect)
    except (TypeError, AttributeError) as error:  # in a part that was only looked at in passing
        raise UsageError(f"The schema is malformed: {error}.") from None
    if not (rule := rule and pruned(rule)):
        raise UsageError(
            "No value meets the schema, or none that tablm can tell from what its `oneOf` or `not` "
            "rules out."
        )
    return rule


class _Compiler:
    """Its methods give None where no value is left."""

    def __init__(self, root: Any) -> None:
        self._root, self._work = root, 0
        self._rules: dict[tuple[object, ...], Rule | None] = {}
        self._negations: dict[int, dict[str, Any]] = {}
        self._known: dict[int, Any] = {}  # the schemas that were checked, which keeps their ids

    def rule(self, parts: Sequence[Part], dialect: Dialect) -> Rule | None:
        parts = [part for part in parts if part.schema is not True] or [Part(_ANY, "#")]
        if (key := (dialect, *dict.fromkeys(id(part.schema) for part in parts))) not in self._rules:
            self._rules[key] = itself = Choice(())  # for a schema that contains itself
            self._known |= {-id(part.schema): part.schema for part in parts}
            made = self._rules[key] = self._meeting(_Conditions(), parts, dialect)
            itself.options = (made,) if made else ()
        return self._rules[key]

    def _meeting(self, old: _Conditions, more: Sequence[Part], dialect: Dialect) -> Rule | None:
        if not (new := self._joined(old, more)):
            return None
        if new.forks:
            rest = new._replace(forks=new.forks[1:])
            return _some([self._meeting(rest, branch, dialect) for branch in new.forks[0]])
        if (values := _listed(new.parts)) is not None:
            own = [Part(_own(part.schema), part.place) for part in new.parts]
            self._spend(len(values) * len(own) // 4)
            return _some([dialect.literal(v) for v in values if self._allows(v, own)])
        return _some([self._unlike(kind, new, dialect) for kind in _kinds(new.parts)])

    def _joined(self, old: _Conditions, more: Sequence[Part]) -> _Conditions | None:
        parts, forks, unwanted, waiting = [*old.parts], [*old.forks], [*old.unwanted], [*more]
        while waiting:
            schema = (part := waiting.pop(0)).schema
            if schema is False or id(schema) in part.trail:
                return None
            if schema is True or any(schema is other.schema for other in parts):
                continue
            if id(schema) not in self._known:
                part.check()
                self._known[id(schema)] = schema
            parts.append(part)
            waiting[:0] = part.branches("allOf")
            if "$ref" in schema:
                waiting.insert(0, part.beside(schema["$ref"], resolve(schema["$ref"], self._root)))
            unwanted += [part.beside("not", schema["not"])] if "not" in schema else []
            forks += self._forks(part)
        self._spend(sum(1 + len(part.schema.get("properties", ())) for part in parts))
        return _Conditions(tuple(parts), tuple(forks), tuple(unwanted))

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MOST_WORK:
            raise UnsupportedError(
                "The schema is too large, or its branches combine in too many ways: tablm stops "
                f"after {MOST_WORK:,} steps of work."
            )

    def _forks(self, part: Part) -> Iterator[Fork]:
        def negated(other: Part) -> Part:
            return other._replace(schema=self._negated(other.schema))

        if "anyOf" in part.schema:
            yield [[branch] for branch in part.branches("anyOf")]
        if "oneOf" in part.schema:
            branches = list(part.branches("oneOf"))
            yield [[one, *(negated(b) for b in branches if b is not one)] for one in branches]
        if "if" in part.schema:
            test, yes, no = (
                part.beside(k, part.schema.get(k, True)) for k in ("if", "then", "else")
            )
            yield [[test, yes], [negated(test), no]]
        for name, needs in dependencies_of(part.schema):
            ways = {"properties": {name: False}}, {"required": [name], "allOf": [needs]}
            yield [[part.beside("dependencies", way)] for way in ways]

    def _negated(self, schema: Any) -> dict[str, Any]:
        return self._negations.setdefault(id(schema), {"not": schema})

    def _values(self, parts: Sequence[Part]) -> list[Any] | None:
        values = _listed(new.parts) if (new := self._joined(_Conditions(), parts)) else []
        return values and [value for value in values if self._allows(value, parts)]

    def _allows(self, value: Any, parts: Sequence[Part]) -> bool:
        return not any(problem_with(value, part.schema, self._root) for part in parts)

    def _unlike(self, kind: str, conditions: _Conditions, dialect: Dialect) -> Rule | None:
        """Each unwanted schema is failed in the first way that leaves some value."""
        if not conditions.unwanted:
            return self._typed(kind, conditions.parts, dialect)
        (first, *_), rule = conditions.unwanted, None
        chosen, bare = [Part({"type": kind}, first.place)], conditions._replace(unwanted=())
        for part in conditions.unwanted:
            so_far = self._joined(bare, chosen)
            negation = Negation(kind, self._root, self._negated, *keys_of((so_far or bare).parts))
            for way in negation.ways(part.schema):
                if rule := self._meeting(bare, [*chosen, Part(way, part.place)], dialect):
                    chosen.append(Part(way, part.place))
                    break
            else:
                return None
        return rule

    def _typed(self, kind: str, parts: Sequence[Part], dialect: Dialect) -> Rule | None:
        least, most = counts(parts, _COUNTED.get(kind, ""))
        if most is not None and least > most:
            return None
        containers = Containers(parts, dialect.of_containers, self.rule, self._values, self._allows)
        match kind:
            case "object":
                return containers.object()
            case "array":
                return containers.array()
            case "string":
                term = regular.both(term for part in parts for term in _terms(part))
                with following(f"the string's pattern or format (at {parts[-1].place})"):
                    return dialect.text(term, least, most)
            case "integer" | "number":
                with following(f"multipleOf (at {parts[-1].place})"):
                    return number_rule([part.schema for part in parts], whole=kind == "integer")
        return choice(["true", "false"]) if kind == "boolean" else sequence("null")


_ANY: dict[str, Any] = {}


def _some(options: list[Rule | None]) -> Rule | None:
    return choice(filter(None, options)) if any(options) else None


def _listed(parts: Sequence[Part]) -> list[Any] | None:
    """The values that all `enum` and `const` among them have, if there are any such keywords."""
    lists = [[part.schema["const"]] for part in parts if "const" in part.schema]
    lists += [part.schema["enum"] for part in parts if "enum" in part.schema]
    if not lists:
        return None
    shortest, *others = sorted(lists, key=len)
    return [v for v in shortest if all(any(same(v, each) for each in other) for other in others)]


def _own(schema: dict[str, Any]) -> dict[str, Any]:
    """Without what is already dealt with, and would take long to check again."""
    return {key: value for key, value in schema.items() if key not in _DEALT_WITH}


def _kinds(parts: Sequence[Part]) -> list[str]:
    kinds, stated = set(KINDS), [part.schema["type"] for part in parts if "type" in part.schema]
    for each in stated:
        own = {each} if isinstance(each, str) else set(each)
        kinds &= own | ({"integer"} if "number" in own else set())
    keywords = {key for part in parts for key in part.schema}
    implied = {kind for kind, own in KINDS.items() if keywords.intersection(own)}
    kinds = implied if implied and not stated else kinds
    return [
        kind for kind in KINDS if kind in kinds and not (kind == "integer" and "number" in kinds)
    ]


def _terms(part: Part) -> Iterator[Term]:
    schema = part.schema
    if (name := schema.get("format")) in formats.FORMATS:
        yield term_of(formats.FORMATS[name], search=False)
    for pattern in [schema["pattern"]] if "pattern" in schema else []:
        with following(f"the pattern {pattern!r:.80} (at {part.place})"):
            yield term_of(pattern, search=True)
    for pattern in schema.get(UNLIKE, ()):
        with following(f"the pattern {pattern!r:.80} (at {part.place})"):
            yield regular.but(term_of(pattern, search=True, sure=False))
    for text in schema.get(NONE_OF, ()):
        letters = (regular.character((ord(each), ord(each) + 1)) for each in reversed(text))
        yield regular.but(functools.reduce(lambda a, b: regular.then(b, a), letters, regular.EMPTY))
