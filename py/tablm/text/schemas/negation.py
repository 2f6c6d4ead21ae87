"""Ways for a value to fail a schema, each itself a schema. `oneOf` and `not` rest on them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from tablm.text.schemas.checking import NONE_OF, UNLIKE, bounds_of, is_a, item_schemas, resolve
from tablm.text.schemas.numbers import FRACTION

_OPPOSITES = {
    "minimum": "exclusiveMaximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMinimum": "maximum",
    "exclusiveMaximum": "minimum",
}
_COUNTED = {"string": "Length", "array": "Items", "object": "Properties"}

Schema = dict[str, Any]


class Negation:
    """For values of one kind. An object is known to have the keys `required`, and may have those
    that are `named`. The ways that ask least of it come first.
    """

    def __init__(
        self,
        kind: str,
        root: Any,
        negated: Callable[[Any], Schema],
        required: Collection[str],
        named: Collection[str],
    ) -> None:
        self._kind, self._root, self._negated = kind, root, negated
        self._required, self._named = required, named

    def ways(self, schema: Any) -> Iterator[Schema]:
        if not isinstance(schema, Mapping):
            yield from [] if schema else [{}]
        elif "$ref" in schema:  # older drafts ignore what stands beside it
            yield from self.ways(resolve(schema["$ref"], self._root))
        else:
            yield from self._by_type(schema)
            yield from self._by_keys(schema) if self._kind == "object" else ()
            yield from self._by_bounds(schema)
            for part in schema.get("allOf", ()):
                yield from self.ways(part)
            for key in schema.keys() & {"anyOf", "oneOf"}:
                yield {"allOf": list(map(self._negated, schema[key]))}
            if "not" in schema:
                yield {"allOf": [schema["not"]]}

    def _by_type(self, schema: Mapping[str, Any]) -> Iterator[Schema]:
        kind, stated = self._kind, schema.get("type", self._kind)
        kinds = [stated] if isinstance(stated, str) else stated
        if kind not in kinds and not (kind == "integer" and "number" in kinds):
            yield {FRACTION: True} if kind == "number" and "integer" in kinds else {}
        if schema.keys() & {"const", "enum"}:
            listed = [schema["const"]] if "const" in schema else schema["enum"]
            if not (values := [value for value in listed if is_a(kind, value)]):
                yield {}
            elif kind == "string":
                yield {NONE_OF: values}
            elif kind == "boolean":
                yield {"enum": [value for value in (True, False) if value not in values]}
            elif kind in ("number", "integer"):
                edges = [None, *sorted(values), None]
                keys = "exclusiveMinimum", "exclusiveMaximum"
                gaps = (zip(keys, edges[at:], strict=False) for at in range(len(values) + 1))
                yield {"anyOf": [{k: edge for k, edge in gap if edge is not None} for gap in gaps]}

    def _by_keys(self, schema: Mapping[str, Any]) -> Iterator[Schema]:
        properties, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        if others is not True and "patternProperties" not in schema:
            properties = dict.fromkeys(self._named, others) | properties
        ways: list[tuple[int, Schema]] = []
        for name, inner in properties.items():
            is_tag = inner is False or (inner is not True and inner.keys() & {"const", "enum"})
            cost = (0 if is_tag else 2) if name in self._required else 3 + (not is_tag)
            way = {"required": [name], "properties": {name: self._negated(inner)}}
            ways.append((cost + 3 * (name not in self._named), way))
        for name in schema.get("required", ()):
            if name not in self._required:
                ways.append((1 + 2 * (name in self._named), {"properties": {name: False}}))
        return (way for _, way in sorted(ways, key=lambda pair: pair[0]))

    def _by_bounds(self, schema: Mapping[str, Any]) -> Iterator[Schema]:
        ways: list[Schema] = []
        if self._kind in ("number", "integer"):
            ways += [{_OPPOSITES[key]: bound} for key, bound in bounds_of(schema)]
        if ending := _COUNTED.get(self._kind):
            least, most = schema.get(f"min{ending}"), schema.get(f"max{ending}")
            ways += [{f"max{ending}": least - 1}] if least else []
            ways += [] if most is None else [{f"min{ending}": most + 1}]
        if self._kind == "string" and "pattern" in schema:
            ways.append({UNLIKE: [schema["pattern"]]})
        if self._kind == "array":
            heads, rest = item_schemas(schema)
            ways.append({"minItems": 1, "prefixItems": [self._negated([*heads, rest][0])]})
        yield from [{"anyOf": ways}] if ways else []
