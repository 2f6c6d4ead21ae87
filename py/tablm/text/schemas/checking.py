"""Checking a value against a schema. The `jsonschema` package needs a build that Pyodide lacks."""

import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from tablm.errors import UnsupportedError, UsageError

_KINDS: dict[str, Any] = {
    "object": dict,
    "array": list,
    "string": str,
    "number": int | float,
    "boolean": bool,
    "null": type(None),
}
_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}

# The standard's keywords that tablm cannot follow. Any that the standard lacks is ignored.
UNFOLLOWED = {
    *("contains", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"),
    *("extends", "disallow", "divisibleBy"),
}
# Keywords of tablm's own: patterns that a string must not match, and strings that it must not be.
UNLIKE, NONE_OF = "\0unlike", "\0none of"
_COUNTED: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}


def resolve(pointer: str, root: Any) -> Any:
    if pointer != "#" and not pointer.startswith("#/"):
        raise UnsupportedError(
            f"tablm follows a '$ref' only within the schema, not {pointer!r:.80}."
        )
    try:
        for step in unquote(pointer).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            root = root[int(key) if isinstance(root, list) else key]
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"The schema has nothing at {pointer!r:.80}.") from None
    return root


def problem_with(value: Any, schema: Any, root: Any = None, place: str = "it") -> str | None:
    """The first way in which `value` fails the keywords that `compiling` follows."""
    return next(_problems(value, schema, schema if root is None else root, place), None)


def bounds_of(schema: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """Draft 4 says "exclusiveMinimum": true beside a minimum."""
    for key in _BOUNDS:
        bound = schema.get(key)
        bound = schema.get(key.removeprefix("exclusive").lower()) if bound is True else bound
        if bound is not None and bound is not False:
            yield key, bound


def is_multiple(value: float, step: float) -> bool:
    return (value / step).is_integer() if isinstance(step, float) else not value % step


def item_schemas(schema: Mapping[str, Any]) -> tuple[list[Any], Any]:
    """Those of the first items, and that of the rest. Older drafts list the first in "items"."""
    if isinstance(items := schema.get("items", True), list):
        return items, schema.get("additionalItems", True)
    return schema.get("prefixItems", []), items


def property_schemas(schema: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Those that apply to the value under this name, by where they stand in the schema."""
    patterns, named = schema.get("patternProperties", {}), schema.get("properties", {})
    found = {f"patternProperties/{p}": each for p, each in patterns.items() if re.search(p, name)}
    found |= {f"properties/{name}": named[name]} if name in named else {}
    return found or {"additionalProperties": schema.get("additionalProperties", True)}


def dependencies_of(schema: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each name, with the schema that an object which has it must meet."""
    for key in "dependencies", "dependentRequired", "dependentSchemas":
        for name, needs in schema.get(key, {}).items():
            yield name, {"required": needs} if isinstance(needs, list) else needs


def same(a: Any, b: Any) -> bool:
    """As JSON, where true is not 1."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def is_a(kind: str, value: Any) -> bool:
    if isinstance(value, bool):
        return kind == "boolean"
    if kind == "integer":
        return isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return isinstance(value, _KINDS.get(kind, ()))


def _problems(value: Any, schema: Any, root: Any, place: str) -> Iterator[str]:
    if not isinstance(schema, Mapping):
        yield from () if schema else [f"{place} is not allowed"]
        return
    if unfollowed := schema.keys() & UNFOLLOWED:
        raise UnsupportedError(f"tablm cannot follow the schema keyword {min(unfollowed)!r}.")
    yield from _joined_problems(value, schema, root, place)
    kinds = [kind] if isinstance(kind := schema.get("type", []), str) else kind
    if kinds and not any(is_a(kind, value) for kind in kinds):
        yield f"{place} must be of the type {' or '.join(kinds)}"
    for options in [schema.get("enum"), [schema["const"]] if "const" in schema else None]:
        if options is not None and not any(same(option, value) for option in options):
            yield f"{place} must be one of {options}"
    if is_a("number", value):
        broken = (
            (key, bound) for key, bound in bounds_of(schema) if not _BOUNDS[key](value, bound)
        )
        yield from (f"{place} has the {key} {bound}" for key, bound in broken)
        if "multipleOf" in schema and not is_multiple(value, schema["multipleOf"]):
            yield f"{place} must be a multiple of {schema['multipleOf']}"
    if ending := _COUNTED.get(type(value)):
        least, most = schema.get(f"min{ending}", 0), schema.get(f"max{ending}", len(value))
        if not least <= len(value) <= most:
            yield f"{place} has the wrong length"
    if isinstance(value, str) and not re.search(schema.get("pattern", ""), value):
        yield f"{place} must match {schema['pattern']}"
    if isinstance(value, str):
        unlike = (re.search(pattern, value) for pattern in schema.get(UNLIKE, ()))
        yield from [f"{place} is ruled out"] * (value in schema.get(NONE_OF, ()) or any(unlike))
    if isinstance(value, list):
        heads, rest = item_schemas(schema)
        for at, item in enumerate(value):
            yield from _problems(
                item, heads[at] if at < len(heads) else rest, root, f"{place}[{at}]"
            )
            if schema.get("uniqueItems") and any(same(item, other) for other in value[:at]):
                yield f"{place} has an item twice"
    if isinstance(value, dict):
        yield from (f"{key} is missing" for key in schema.get("required", ()) if key not in value)
        for key, item in value.items():
            yield from _problems(key, schema.get("propertyNames", True), root, f"the key {key}")
            for inner in property_schemas(schema, key).values():
                yield from _problems(item, inner, root, key)


def _joined_problems(value: Any, schema: Mapping[str, Any], root: Any, place: str) -> Iterator[str]:
    def problem(inner: Any) -> str | None:
        return problem_with(value, inner, root, place)

    parts = [resolve(schema["$ref"], root)] if "$ref" in schema else []
    if "if" in schema:
        parts.append(schema.get("else" if problem(schema["if"]) else "then", True))
    if isinstance(value, dict):
        parts += [needs for name, needs in dependencies_of(schema) if name in value]
    yield from filter(None, map(problem, [*parts, *schema.get("allOf", ())]))
    for key in "anyOf", "oneOf":
        failures = list(map(problem, schema.get(key, ())))
        if failures and all(failures):
            yield ", or ".join(map(str, failures))
        elif key == "oneOf" and failures.count(None) > 1:
            yield f"{place} meets more than one branch of oneOf"
    if "not" in schema and not problem(schema["not"]):
        yield f"{place} is ruled out"
