"""Reading a request of OpenAI's Chat Completions."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from tablm.arguments import check_choice, flag, in_order
from tablm.errors import UnsupportedError, UsageError, shown
from tablm.generation.tool_rounds import Message

Json = dict[str, Any]

_PASSED_ON = (
    *("max_tokens", "temperature", "top_p", "seed", "stop", "presence_penalty"),
    *("frequency_penalty", "top_k", "min_p", "repetition_penalty", "ignore_eos"),
    *("regex", "grammar", "draft", "draft_tokens"),
)
LOW_DETAIL_TOKENS = 256  # about the 512 × 512 pixels of OpenAI's, and the fewest that Gemma 3 takes
_OWN = (
    *("max_completion_tokens", "n", "logprobs", "top_logprobs", "response_format"),
    *("tools", "tool_choice", "parallel_tool_calls", "stream_options", "continue_final_message"),
    *("thinking", "reasoning_effort", "chat_template_kwargs", "model", "user", "metadata"),
)


@contextlib.contextmanager
def in_openai_shape() -> Iterator[None]:
    """Around the reading of a request, any part of which may be missing or of another type."""
    try:
        yield
    except UsageError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise UsageError(f"The request is not in OpenAI's shape: {error!r:.120}") from None


def streams_usage(request: Json) -> bool:
    return flag("include_usage", request.get("stream_options", {}).get("include_usage"))


def tool_choice_of(choice: Any) -> tuple[bool, str | None]:
    """Whether the reply must be a call, and of which tool if of one."""
    if not isinstance(choice, str | Mapping) or not choice:
        raise UsageError(
            f'tool_choice is "auto", "none", "required" or a tool, not {shown(choice)}.'
        )
    if choice in ("auto", "none", "required"):
        return choice == "required", None
    return True, choice if isinstance(choice, str) else str(choice["function"]["name"])


def switches_of(request: Json) -> Json:
    names = {"thinking": "enable_thinking", "reasoning_effort": "reasoning_effort"}
    own = {switch: request[key] for key, switch in names.items() if key in request}
    return dict(**request.get("chat_template_kwargs", {}), **own)


def tools_of(request: Json) -> list[Json]:
    wanted = request.get("tool_choice") != "none"
    tools = in_order(request.get("tools", []), "a list of tools") if wanted else []
    for tool in tools:
        function = tool.get("function") if isinstance(tool, Mapping) else None
        name = function.get("name") if isinstance(function, Mapping) else None
        if not isinstance(name, str) or not name:
            raise UsageError(
                'A tool is {"type": "function", "function": {"name": ...}}, not '
                f"{shown(tool)}. For Python's functions, use model.chat(tools=...)."
            )
        parameters = tool["function"].get("parameters") or {}
        if (
            not isinstance(parameters, Mapping)
            or not isinstance(properties := parameters.get("properties", {}), Mapping)
            or not all(isinstance(key, str) for key in properties)
        ):
            raise UsageError(f"The parameters of the tool {name} must be an object's JSON Schema.")
    return tools


def sampling_options(request: Json, own: tuple[str, ...], only_as: Json) -> Json:
    """The caller reads the keys in `own`. Those in `only_as` may have just that value."""
    for key, value in request.items():
        known = key in (*_PASSED_ON, "logit_bias", *own)
        if not known and (key not in only_as or value != only_as[key]):
            raise UnsupportedError(f"tablm cannot follow {key:.80}={shown(value)}.")
    options = {key: request[key] for key in _PASSED_ON if key in request}
    if "logit_bias" in request:  # JSON's keys are texts
        pairs = request["logit_bias"].items()
        options["logit_bias"] = {int(k) if isinstance(k, str) else k: bias for k, bias in pairs}
    return options


def options_of(request: Json) -> Json:
    options = sampling_options(request, (*_OWN, "image_tokens"), {"store": False})
    if "image_tokens" in request:
        options["image_tokens"] = request["image_tokens"]
    if "max_completion_tokens" in request:
        options["max_tokens"] = request["max_completion_tokens"]
    if flag("logprobs", request.get("logprobs")):
        options["logprobs"] = request.get("top_logprobs", 0)
    elif "top_logprobs" in request:
        raise UsageError("top_logprobs needs logprobs=True.")
    wanted = request.get("response_format", {"type": "text"})
    if wanted["type"] == "json_schema":
        options["schema"] = wanted["json_schema"].get("schema", {})
    elif wanted["type"] == "json_object":
        options["schema"] = {"type": "object"}
    elif wanted["type"] != "text":
        raise UnsupportedError(f"There is no response_format {wanted['type']!r:.40}.")
    return options


def _part_of(part: Json, most_tokens: object, may_fetch: bool) -> Json:
    if part["type"] == "text":
        if not isinstance(part["text"], str):
            raise UsageError(f"A part's text must be a str, not {shown(part['text'])}.")
        return {"type": "text", "text": part["text"]}
    if part["type"] != "image_url":
        raise UnsupportedError(f"tablm reads text and image_url, not {part['type']!r:.40}.")
    from tablm.pictures import Picture, files

    given = (
        part["image_url"] if isinstance(part["image_url"], Mapping) else {"url": part["image_url"]}
    )
    url, detail = given["url"], given.get("detail") or "auto"
    check_choice("detail", detail, ("auto", "low", "high", "original"))
    if not may_fetch and not (isinstance(url, str) and files.is_data_url(url)):
        raise UsageError(
            "This server fetches nothing for its clients. Send the picture itself, as a URL that "
            "starts with data:image/jpeg;base64,"
        )
    is_lower = isinstance(most_tokens, int) and most_tokens < LOW_DETAIL_TOKENS
    bound = {"image_tokens": LOW_DETAIL_TOKENS} if detail == "low" and not is_lower else {}
    return {"type": "image", "image": Picture(url), **bound}


def messages_of(messages: Any, image_tokens: object, *, may_fetch: bool) -> list[Message]:
    """As templates want them: content as one text unless it has pictures, and a call's arguments
    as an object. Unless it `may_fetch`, a picture must lie in the request itself.
    """
    history, names = [], {}
    for given in in_order(messages, "a list of messages"):
        message = {**given, "role": "system" if given["role"] == "developer" else given["role"]}
        content = "" if given.get("content") is None else given["content"]
        if not isinstance(content, str):
            content = [_part_of(part, image_tokens, may_fetch) for part in content]
            if all(part["type"] == "text" for part in content):
                content = "".join(part["text"] for part in content)
        calls = [
            dict(call, function=dict(call["function"])) for call in given.get("tool_calls") or ()
        ]
        for call in calls:
            names[call.get("id")] = call["function"]["name"]
            if not isinstance(arguments := call["function"]["arguments"], Mapping):
                call["function"]["arguments"] = json.loads(arguments or "{}")
        if given["role"] == "tool":
            message.setdefault("name", names.get(given.get("tool_call_id")))
        history.append(message | {"content": content, "tool_calls": calls or None})
    return history
