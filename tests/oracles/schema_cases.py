"""Varied schemas, bounded so that even a model that rambles ends soon."""

WORD = {"type": "string", "maxLength": 5}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


def array(items, most=2, **more):
    return {"type": "array", "items": items, "maxItems": most, **more}


SCHEMAS = [
    {"type": "boolean"},
    {"type": "null"},
    {"type": "integer", "minimum": 1900, "maximum": 2026},
    {"type": "integer", "exclusiveMinimum": -120, "exclusiveMaximum": -7},
    {"type": "number", "exclusiveMinimum": 0.25, "maximum": 0.2531},
    {"type": "string", "minLength": 2, "maxLength": 4, "description": "A word"},
    {"enum": ["Paris", "東京", 'a"b', 7, None, [1]]},
    {"const": {"ok": True}},
    {"type": ["boolean", "null"]},
    {"type": "string", "enum": ["a", 1]},
    array(DIGIT, 3, minItems=2),
    array(array({"type": "boolean"}, 1)),
    {"type": "array", "prefixItems": [DIGIT, WORD], "items": False, "minItems": 1},
    {"anyOf": [DIGIT, record(a=DIGIT)]},
    record(city=WORD),
    record(["b"], a=DIGIT, b=DIGIT, c=DIGIT) | {"additionalProperties": False},
    record([], only=WORD),
    record(é=record(deep={"allOf": [DIGIT]})),
    record(at={"$ref": "#/$defs/n"}) | {"$defs": {"n": {"enum": [1, 12, 123]}}},
    {"anyOf": [{"type": "null"}, record(n={"$ref": "#"})]},
]
