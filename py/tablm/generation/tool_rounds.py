"""Rounds of tool calls, arranged so that a template can write them as one open turn."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from tablm.errors import TemplateError
from tablm.text.template import ChatTemplate

Message = dict[str, Any]

_TEXT, _RESULT = "A probe's text", "A probe's result"


class ToolRounds:
    """What a template can do is found by trying it on a short conversation."""

    def __init__(self, template: ChatTemplate, tools: list[Any] | None) -> None:
        self._template, self._tools = template, tools

    def arranged(self, messages: Sequence[Message]) -> Sequence[Message]:
        if not all(isinstance(each, dict) for each in messages):
            return messages  # the template says what is wrong with them
        if any(len(_calls(each)) > 1 for each in messages) and self._takes_one_call:
            messages = _one_call_each(messages)
        if any(map(_has_text_and_calls, messages)) and self._puts_text_after_results:
            messages = _without_text_between_rounds(messages)
        return messages

    @functools.cached_property
    def sample(self) -> str:
        """A conversation in which a tool named "probe" is called."""
        return self._probe(1)

    @functools.cached_property
    def _takes_one_call(self) -> bool:
        """Llama's refuses a message with two calls, although its models write them."""
        return bool(self.sample) and not self._probe(2)

    @functools.cached_property
    def _puts_text_after_results(self) -> bool:
        """Gemma 4's does, and takes that text for the end of the turn."""
        return _TEXT in self.sample.partition(_RESULT)[2]

    def _probe(self, count: int) -> str:
        id, function = "call_0001", {"name": "probe", "arguments": {}}
        calls = [{"id": id, "type": "function", "function": function}] * count
        result = {"role": "tool", "tool_call_id": id, "name": "probe", "content": _RESULT}
        answer: Message = {"role": "assistant", "content": _TEXT, "tool_calls": calls}
        messages = [{"role": "user", "content": "Hello"}, answer, *[result] * count]
        try:
            return self._template.render(messages, tools=self._tools)
        except TemplateError:
            return ""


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
