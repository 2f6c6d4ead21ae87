"""The JSON Schema of a Pydantic model. Whoever has one has Pydantic, so tablm does not need it."""

import importlib
import json
from typing import Any

from tablm.errors import UnsupportedError

Json = dict[str, Any]


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_json_schema")


def describe(kind: Any, definitions: Json) -> Json:
    """What it refers to goes to `definitions`, under its own name."""
    standard: Any = importlib.import_module("pydantic.json_schema").GenerateJsonSchema

    def decimal_schema(self: Any, core: Json) -> Any:
        """Pydantic also offers any string, and then refuses most."""
        return standard.decimal_schema(self, core)["anyOf"][0]

    generator = type("Generator", (standard,), {"decimal_schema": decimal_schema})
    references = f"#/$defs/{kind.__name__}.{{model}}"
    try:
        text = json.dumps(
            kind.model_json_schema(ref_template=references, schema_generator=generator)
        )
    except (TypeError, RuntimeError) as error:
        raise UnsupportedError(f"Pydantic has no schema for {kind.__name__}: {error}") from None
    schema: Json = json.loads(text, object_hook=_as_set)
    definitions |= {
        f"{kind.__name__}.{name}": each for name, each in schema.pop("$defs", {}).items()
    }
    return schema


def _as_set(schema: Json) -> Json:
    """A set takes an item twice without harm, unless it needs a number of them."""
    is_lenient = schema.get("uniqueItems") is True and schema.get("minItems", 0) < 2
    return schema | {"uniqueItems": False} if is_lenient else schema
