"""The parts of a JSON Schema, each with the place where it stands, and their keywords checked."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tablm.errors import UnsupportedError, UsageError
from tablm.text.schemas.checking import UNFOLLOWED

COUNTS = [end + what for what in ("Items", "Length", "Properties") for end in ("min", "max")]
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_KEYWORDS: dict[str, Any] = {
    "type": str | list,
    "items": Mapping | bool | list,
    "uniqueItems": bool,
    **dict.fromkeys(("$ref", "pattern", "format"), str),
    **dict.fromkeys(("properties", "patternProperties", "dependencies"), Mapping),
    **dict.fromkeys(("dependentRequired", "dependentSchemas"), Mapping),
    **dict.fromkeys(("enum", "anyOf", "oneOf", "allOf", "required", "prefixItems"), list),
    **dict.fromkeys(("additionalProperties", "additionalItems", "propertyNames"), Mapping | bool),
    **dict.fromkeys(("not", "if", "then", "else"), Mapping | bool),
    **dict.fromkeys(COUNTS, int),
    **dict.fromkeys(_NUMBERS, int | float),
}
KINDS = {  # and the keywords that suggest each, in a schema that states no type
    "object": ("properties", "required", "additionalProperties", "patternProperties"),
    "array": ("items", "prefixItems", "minItems", "maxItems"),
    "string": ("minLength", "maxLength", "pattern", "format"),
    "number": _NUMBERS,
    **dict.fromkeys(("integer", "boolean", "null"), ()),
}


class Part(NamedTuple):
    schema: Any
    place: str
    trail: tuple[int, ...] = ()  # the schemas that led here, and speak of the same value

    def inner(self, path: str, schema: Any) -> "Part":
        """One that speaks of an item or a property."""
        return Part(schema, f"{self.place}/{path}")

    def beside(self, path: str, schema: Any) -> "Part":
        place = path if path.startswith("#") else f"{self.place}/{path}"
        return Part(schema, place, (*self.trail, id(self.schema)))

    def branches(self, keyword: str) -> Iterator["Part"]:
        for at, schema in enumerate(self.schema.get(keyword, ())):
            yield self.beside(f"{keyword}/{at}", schema)

    def check(self) -> None:
        if not isinstance(self.schema, Mapping):
            raise UsageError(f"Expected a schema at {self.place}, not {self.schema!r:.40}.")
        for key, value in self.schema.items():
            if key in UNFOLLOWED:
                raise self.refusal(f"the schema keyword {key!r}")
            if key in _KEYWORDS and not _may_be(key, value):
                raise UsageError(f"In the schema, {key} cannot be {value!r:.40} (at {self.place}).")
        for pattern in [self.schema.get("pattern", ""), *self.schema.get("patternProperties", ())]:
            try:
                re.compile(pattern)
            except (re.error, OverflowError) as error:
                raise self.refusal(f"the pattern {pattern!r:.80}", f": {error}") from None

    def refusal(self, what: str, why: str = "") -> UnsupportedError:
        return UnsupportedError(f"tablm cannot follow {what} (at {self.place}){why}.")


def _may_be(keyword: str, value: Any) -> bool:
    if not isinstance(value, _KEYWORDS[keyword]):
        return False
    if isinstance(value, bool):
        return keyword not in (*COUNTS, *_NUMBERS) or keyword.startswith("exclusive")
    if keyword in COUNTS or keyword == "multipleOf":
        return bool(value > 0 or (value == 0 and keyword in COUNTS))
    if keyword == "type":
        kinds = [value] if isinstance(value, str) else value
        return all(isinstance(kind, str) and kind in KINDS for kind in kinds)
    return keyword != "required" or all(isinstance(name, str) for name in value)
