"""The spellings of one tool call, without the markers around it. docs/library.md lists them."""

import contextlib
import functools
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from tablm.errors import Error
from tablm.text.call_values import Scanner, whole_value
from tablm.text.schemas.checking import problem_with

Call = tuple[str, dict[str, Any]]  # the tool's name, and the arguments
Schemas = Mapping[str, Any]  # the JSON Schema of each tool's parameters, by its name

JSON_KEYS = ("name", "arguments", "parameters", "type", "function", "id")


def read_calls(scanner: Scanner, schemas: Schemas) -> list[Call]:
    """The call, or the list of calls, that comes next. Raises ValueError."""
    if scanner.take(r"\[(?!\s*\])"):
        return scanner.items(lambda: _call(scanner, schemas), r"\]")
    return [_call(scanner, schemas)]


def write_calls(calls: list[Call], tokens: Collection[str]) -> str | None:
    """As the model that has these special tokens writes them, if it has any for calls."""
    objects = [{"name": name, "arguments": arguments} for name, arguments in calls]
    as_json = functools.partial(json.dumps, ensure_ascii=False)
    if "<|tool_call_start|>" in tokens:
        in_python = (
            f"{name}({', '.join(f'{key}={as_json(value)}' for key, value in arguments.items())})"
            for name, arguments in calls
        )
        return f"<|tool_call_start|>[{', '.join(in_python)}]<|tool_call_end|>"
    if "<|tool_call|>" in tokens:
        return f"<|tool_call|>{as_json(objects)}" + "<|/tool_call|>" * ("<|/tool_call|>" in tokens)
    if "<tool_call>" in tokens:
        return "\n".join(f"<tool_call>\n{as_json(each)}\n</tool_call>" for each in objects)
    return None


def _call(scanner: Scanner, schemas: Schemas) -> Call:
    scanner.bare_strings = bool(scanner.take("call:"))  # Gemma's
    if tag := scanner.take(r"<function=([^>\n]+)>"):
        name, is_json = tag[1], scanner.take(r"\{")
        schema = schemas.get(name, {})
        arguments = scanner.members(r"\}") if is_json else _xml_arguments(scanner, schema)
        scanner.expect("</function>|(?=</tool_call>)")
    elif named := scanner.take(r"([\w.-]+)\s*(?:\[CALL_ID\]\s*\w*\s*)?\[ARGS\]"):  # Mistral's
        name, arguments = _from_json({"name": named[1], "arguments": scanner.value()})
    elif named := scanner.take(r"""([^\s{}\[\]()<>"',;]+)\s*(?:(\{)|\()"""):
        name, arguments = named[1], scanner.members(r"\}" if named[2] else r"\)")
    else:
        doubled = scanner.take(r"\{(?=\{)")  # as the example in Qwen2.5's first template has it
        name, arguments = _from_json(scanner.value())
        if doubled:
            scanner.take(r"\}")
    schema = schemas.get(name, {})
    return name, {key: _unquoted(value, key, schema) for key, value in arguments.items()}


def _from_json(call: Any) -> Call:
    if not isinstance(call, dict):
        raise ValueError
    call = {key: value for key, value in call.items() if key not in ("type", "id")}
    if call.keys() == {"function"} and isinstance(call["function"], dict):  # OpenAI's shape
        call = call["function"]
    name = call.pop("name" if "name" in call else "function", None)
    arguments = call.pop("arguments" if "arguments" in call else "parameters", None)
    if isinstance(arguments, str):
        arguments = whole_value(arguments) if arguments.strip() else None
    if call or not isinstance(name, str) or not isinstance(arguments, dict | None):
        raise ValueError
    return name, arguments or {}


def _xml_arguments(scanner: Scanner, schema: Mapping[str, Any]) -> dict[str, Any]:
    """Qwen3-Coder sometimes leaves a parameter open. Yet a value may hold any tag."""
    keys = "|".join(map(re.escape, schema.get("properties", ())))
    last = r"</function>\s*(?:</tool_call>|\Z)"
    closed = r"\n?</parameter>(?=\s*(?:<parameter=|</function>|</tool_call>))"
    left_open = rf"\n(?=<parameter=(?:{keys})>|{last})"
    arguments = {}
    while found := scanner.take(rf"<parameter=([^>\n]+)>\n?(.*?)(?:{closed}|{left_open})"):
        arguments[found[1]] = _typed(found[2], found[1], schema)
    return arguments


def _unquoted(value: Any, key: str, schema: Mapping[str, Any]) -> Any:
    """Llama often writes "3" for 3, and a list as its JSON text."""
    is_misquoted = isinstance(value, str) and not _fits(value, key, schema)
    return _typed(value, key, schema) if is_misquoted else value


def _typed(text: str, key: str, schema: Mapping[str, Any]) -> Any:
    """The value that the text spells, if the parameter takes that. XML cannot tell 7 from "7"."""
    with contextlib.suppress(ValueError):
        if not isinstance(value := whole_value(text), str) and _fits(value, key, schema):
            return value
    return text


def _fits(value: Any, key: str, schema: Mapping[str, Any]) -> bool:
    try:
        schema = json.loads(json.dumps(schema), object_hook=_or_null)
        return not problem_with(value, schema.get("properties", {}).get(key, True), schema)
    # A request's schema may be any JSON.
    except (Error, TypeError, AttributeError, RecursionError, ValueError, re.error):
        return False


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    """transformers declares an optional parameter with a keyword that JSON Schema lacks."""
    return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema
