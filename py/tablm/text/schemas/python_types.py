"""Python's annotations as JSON Schema, and JSON's values as what the annotations name."""

import contextlib
import dataclasses
import datetime
import enum
import json
import types
import typing
import uuid
from collections import abc
from typing import Any, Literal, get_args, get_origin

from tablm.errors import UnsupportedError, shown
from tablm.text.schemas import pydantic_models
from tablm.text.schemas.checking import problem_with

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_UNIONS, _LISTS, _DICTS = (typing.Union, types.UnionType), (list, abc.Sequence), (dict, abc.Mapping)
_SETS = set, frozenset, abc.Set
_TEXTS: dict[Any, tuple[str, Any]] = {  # the format of each, and what reads that
    datetime.date: ("date", datetime.date.fromisoformat),
    datetime.time: ("time", datetime.time.fromisoformat),
    datetime.datetime: ("date-time", datetime.datetime.fromisoformat),
    uuid.UUID: ("uuid", uuid.UUID),
}


def hints_of(owner: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, localns={owner.__name__: owner})
    except (NameError, SyntaxError, TypeError, AttributeError) as error:
        raise UnsupportedError(f"An annotation of {owner.__name__} is unknown: {error}.") from None


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or typing.is_typeddict(kind))


def _fields(kind: Any) -> dict[str, tuple[Any, bool]]:
    """Each field's annotation, and whether it is required."""
    hints = hints_of(kind)
    if typing.is_typeddict(kind):
        return {name: (hint, name in kind.__required_keys__) for name, hint in hints.items()}
    return {
        f.name: (hints[f.name], f.default is f.default_factory is dataclasses.MISSING)
        for f in dataclasses.fields(kind)
        if f.init
    }


def schema_of(kind: Any) -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    schema = describe(kind, definitions)
    return schema | {"$defs": definitions} if definitions else schema


def describe(
    kind: Any, definitions: dict[str, Any], inside: tuple[Any, ...] = ()
) -> dict[str, Any]:
    """A record that contains itself goes to `definitions`."""

    def inner(each: Any) -> dict[str, Any]:
        return describe(each, definitions, (*inside, kind))

    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if not isinstance(get_origin(kind) or kind, abc.Hashable):
        raise _no_schema(kind)
    if kind is Any or kind is object:
        return {}
    if kind is None or origin in _SCALARS:
        return {"type": _SCALARS.get(origin, "null")}
    if origin in _TEXTS:
        return {"type": "string", "format": _TEXTS[origin][0]}
    if pydantic_models.is_model(kind):
        return pydantic_models.describe(kind, definitions)
    if origin is Literal or isinstance(kind, enum.EnumType):
        values = list(arguments if origin is Literal else (member.value for member in kind))
        kinds = list(dict.fromkeys(_SCALARS.get(type(value)) for value in values))
        typed = {"type": kinds if kinds[1:] else kinds[0]} if kinds and all(kinds) else {}
        return typed | {"enum": values}
    if origin in _UNIONS:
        return {"anyOf": list(map(inner, arguments))}
    if origin is tuple and arguments and arguments[-1] is not ...:
        counts = dict.fromkeys(("minItems", "maxItems"), len(arguments))
        return {"type": "array", "prefixItems": list(map(inner, arguments)), **counts}
    if origin in _SETS and not (arguments and _is_hashable(arguments[0])):
        raise UnsupportedError(f"Say which items {shown(kind)} has, of a type that a set can hold.")
    if origin in (*_LISTS, *_SETS, tuple):
        return {"type": "array"} | ({"items": inner(arguments[0])} if arguments else {})
    if origin in _DICTS and arguments[:1] in ((), (str,)):
        others = {"additionalProperties": inner(arguments[-1])} if arguments else {}
        return {"type": "object"} | others
    if not _is_record(kind):
        raise _no_schema(kind)
    if kind in inside:
        definitions.setdefault(kind.__name__, {})
        return {"$ref": f"#/$defs/{kind.__name__}"}
    fields = _fields(kind)
    schema = {
        "type": "object",
        "properties": {name: inner(hint) for name, (hint, _) in fields.items()},
        "required": [name for name, (_, required) in fields.items() if required],
        "additionalProperties": False,
    }
    if kind.__name__ in definitions:
        definitions[kind.__name__] = schema
    return schema


def _is_hashable(kind: Any) -> bool:
    if (origin := get_origin(kind) or kind) in (*_UNIONS, tuple):
        return all(each is ... or _is_hashable(each) for each in get_args(kind))
    return origin not in (Any, object, *_LISTS, *_DICTS) and (
        not isinstance(origin, type) or origin.__hash__ is not None
    )


def _no_schema(kind: Any) -> UnsupportedError:
    return UnsupportedError(
        f"tablm has no schema for {shown(kind)}. Use str, int, float, bool, None, Literal, an "
        "Enum, a date, a time, a UUID, a list, a tuple, a set, a dict with str keys, a union, a "
        "dataclass, a TypedDict or a Pydantic model."
    )


def build(kind: Any, value: Any) -> Any:
    """For a value that meets the schema of `kind`."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in _UNIONS:
        *firsts, last = (each for each in arguments if not problem_with(value, schema_of(each)))
        for each in firsts:  # the checker takes any string for a date
            with contextlib.suppress(ValueError):
                return build(each, value)
        return build(last, value)
    if origin in _TEXTS:
        return _TEXTS[origin][1](value)
    if pydantic_models.is_model(kind):
        return kind.model_validate_json(json.dumps(value))
    if kind in (int, float) or isinstance(kind, enum.EnumType):
        return kind(value)
    if origin is tuple and arguments and arguments[-1] is not ...:
        return tuple(map(build, arguments, value))
    if origin in (*_LISTS, *_SETS, tuple):
        items = [build(arguments[0] if arguments else Any, item) for item in value]
        return items if origin in _LISTS else set(items) if origin is abc.Set else origin(items)
    if origin in _DICTS and arguments:
        return {key: build(arguments[1], item) for key, item in value.items()}
    if _is_record(kind):
        fields = _fields(kind)
        return kind(**{key: build(fields[key][0], item) for key, item in value.items()})
    return value
