"""Rounds of tool calls, arranged so that a template can write them as one open turn."""

import functools
import hashlib
import itertools
import json
from collections.abc import Sequence
from typing import Any

from tablm.errors import TemplateError, UsageError
from tablm.text import channels
from tablm.text.call_syntax import write_calls
from tablm.text.template import ChatTemplate

Message = dict[str, Any]

_TEXT, _RESULT = "A probe's text", "A probe's result"
_ID = "call00001"


class ToolRounds:
    """What a template can do is found by trying it on a short conversation."""

    def __init__(self, template: ChatTemplate, tools: list[Any] | None) -> None:
        self._template, self._tools = template, tools

    def arranged(self, messages: Sequence[Message]) -> Sequence[Message]:
        if not all(isinstance(each, dict) for each in messages):
            return messages  # the template says what is wrong with them
        if self._tools and "message['tools']" in self._template.source:
            messages = _with_tools_in_system(messages, self._tools)
        if any(map(_calls, messages)) and self._ignores_calls:
            return self._with_calls_as_text(messages)
        if any(map(_calls, messages)) and self._wants_short_ids:
            messages = _with_short_ids(messages)
        if channels.is_template(self._template.source):  # it would drop all calls but the first
            return [*map(_with_text_as_thinking, _one_call_each(messages))]
        if any(len(_calls(each)) > 1 for each in messages) and self._takes_one_call:
            messages = _one_call_each(messages)
        if any(map(_has_text_and_calls, messages)) and self._puts_text_after_results:
            messages = _without_text_between_rounds(messages)
        return messages

    @functools.cached_property
    def sample(self) -> str:
        """A conversation in which a tool named "probe" is called."""
        messages = _probe(1)
        return self._render(self._with_calls_as_text(messages) if self._ignores_calls else messages)

    @functools.cached_property
    def _ignores_calls(self) -> bool:
        """Those of LFM2 and Granite 3 expect to find them in the message's text."""
        return self._render(_probe(1)) == self._render(_probe(1, name="other")) != ""

    @functools.cached_property
    def _wants_short_ids(self) -> bool:
        """Mistral's refuse an id of any other length than 9."""
        return bool(self.sample) and not self._render(_probe(1, id="call_1"))

    @functools.cached_property
    def _takes_one_call(self) -> bool:
        """Llama's refuses a message with two calls, although its models write them."""
        return bool(self.sample) and not self._render(_probe(2))

    @functools.cached_property
    def _puts_text_after_results(self) -> bool:
        """Gemma 4's does, and takes that text for the end of the turn."""
        return _TEXT in self.sample.partition(_RESULT)[2]

    def _render(self, messages: Sequence[Message]) -> str:
        try:
            return self._template.render(messages, tools=self._tools)
        except TemplateError:
            return ""

    def _with_calls_as_text(self, messages: Sequence[Message]) -> list[Message]:
        arranged = [dict(each) for each in messages]
        for each in filter(_calls, arranged):
            try:
                functions = [call["function"] for call in each["tool_calls"]]
                calls = [(it["name"], {**(it.get("arguments") or {})}) for it in functions]
                if written := write_calls(calls, self._template._vocabulary.special):
                    each["content"] = (each.get("content") or "") + written
            except (KeyError, TypeError):
                raise UsageError(
                    "For this model, a message with tool_calls needs text as its content, and "
                    'calls such as {"function": {"name": "f", "arguments": {"x": 1}}}.'
                ) from None
        return arranged


def _probe(count: int, name: str = "probe", id: str = _ID) -> list[Message]:
    calls = [{"id": id, "type": "function", "function": {"name": name, "arguments": {}}}] * count
    result = {"role": "tool", "tool_call_id": id, "name": "probe", "content": _RESULT}
    answer: Message = {"role": "assistant", "content": _TEXT, "tool_calls": calls}
    return [{"role": "user", "content": "Hello"}, answer, *[result] * count]


def _with_tools_in_system(messages: Sequence[Message], tools: list[Any]) -> list[Message]:
    """Where Phi-4-mini's template looks for them, as JSON."""
    has_system = bool(messages) and messages[0].get("role") == "system"
    system = messages[0] if has_system else {"role": "system", "content": ""}
    listed = json.dumps([each["function"] for each in tools], ensure_ascii=False)
    return [system | {"tools": listed}, *messages[has_system:]]


def _with_short_ids(messages: Sequence[Message]) -> list[Message]:
    def shortened(holder: Any, key: str) -> Any:
        if not isinstance(holder, dict) or len(id := str(holder.get(key, _ID))) == len(_ID):
            return holder
        return holder | {key: hashlib.sha256(ascii(id).encode()).hexdigest()[: len(_ID)]}

    return [
        each | {"tool_calls": [shortened(call, "id") for call in _calls(each)]}
        if _calls(each)
        else shortened(each, "tool_call_id")
        for each in messages
    ]


def _calls(message: Message) -> list[Any]:
    calls = message.get("tool_calls")
    return calls if isinstance(calls, list) else []


def _has_text_and_calls(message: Message) -> bool:
    return bool(_calls(message)) and isinstance(text := message.get("content"), str) and text != ""


def _one_call_each(messages: Sequence[Message]) -> list[Message]:
    """Each call becomes a message, and is followed by its result."""
    arranged, waiting = list[Message](), list(messages)
    while waiting:
        if len(calls := _calls(message := waiting.pop(0))) < 2:
            arranged.append(message)
            continue
        results = list(itertools.takewhile(lambda each: each.get("role") == "tool", waiting))
        del waiting[: len(results)]
        for call in calls:
            arranged.append(message | {"tool_calls": [call]})
            message = {"role": message.get("role"), "content": ""}
            id = call.get("id") if isinstance(call, dict) else None
            own = [at for at, each in enumerate(results) if each.get("tool_call_id") in (id, None)]
            arranged += [results.pop(own[0])] if own else []
        arranged += results
    return arranged


def _with_text_as_thinking(message: Message) -> Message:
    """gpt-oss's template shows both alike before a call, but refuses to have both."""
    if not _has_text_and_calls(message):
        return message
    thought = _joined(message.get("reasoning_content", message.get("thinking")), message["content"])
    return message | {"content": "", "reasoning_content": thought, "thinking": thought}


def _without_text_between_rounds(messages: Sequence[Message]) -> list[Message]:
    """While a turn is under way, such text is shown as thinking, which comes before the calls.
    Once it is over, the text joins the turn's last message.
    """
    arranged = [dict(each) for each in messages]
    groups = itertools.groupby(arranged, lambda each: each.get("role") in ("assistant", "tool"))
    for turn in (list(group) for is_models, group in groups if is_models):
        own = [each for each in turn if each["role"] == "assistant"]
        if turn[-1] is arranged[-1] and turn[-1]["role"] == "tool":
            for each in filter(_has_text_and_calls, own):
                each["reasoning_content"] = _joined(each.get("reasoning_content"), each["content"])
                each["content"] = ""
        elif own and isinstance(own[-1].get("content"), str | None):
            for each in filter(_has_text_and_calls, reversed(own[:-1])):
                own[-1]["content"] = _joined(each["content"], own[-1].get("content"))
                each["content"] = ""
    return arranged


def _joined(*texts: object) -> str:
    return "\n\n".join(text for text in texts if isinstance(text, str) and text)
