"""gpt-oss's replies, which are messages in channels: its thinking, its answer, or a tool call."""

import re
from typing import NamedTuple

from tablm.text.call_values import whole_value
from tablm.text.calls import WrittenCall
from tablm.text.stops import safe_length

MARKERS = START, CHANNEL, CONSTRAIN, MESSAGE, END = (
    "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>",
)  # fmt: skip
THINKS, ANSWERS = f"{CHANNEL}analysis{MESSAGE}", f"{CHANNEL}final{MESSAGE}"
CALLS_TOOL, NEXT = f"{CHANNEL}commentary to=functions.", f"{END}{START}assistant"


class Parts(NamedTuple):
    thinking: str
    answer: str
    calls: list[WrittenCall]


def is_template(source: str) -> bool:
    return ANSWERS in source


def parts_of(text: str, final: bool) -> Parts:
    """Of a reply so far. Commentary that is for no tool is for the user, as the answer is."""
    thoughts, answers, calls = list[str](), list[str](), list[WrittenCall]()
    messages = text[: None if final else safe_length(text, [END])].split(END)
    for number, message in enumerate(messages, start=1):
        header, opened, body = message.partition(MESSAGE)
        if not opened:
            is_whole = final or number < len(messages)
            answers += [header] * (is_whole and CHANNEL not in header and START not in header)
        elif recipient := re.search(r"\bto=(?!assistant\b)(?:functions\.)?([^\s<]+)", header):
            calls += [_call(message, recipient[1], body)] if final else []
        else:
            (thoughts if f"{CHANNEL}analysis" in header else answers).append(body)
    thinking, answer = ("\n\n".join(filter(None, each)) for each in (thoughts, answers))
    return Parts(thinking, answer, calls)


def _call(text: str, name: str, body: str) -> WrittenCall:
    try:
        arguments = whole_value(body) if body.strip() else {}
    except ValueError:
        arguments = None
    if isinstance(arguments, dict):
        return WrittenCall(text, name, arguments)
    return WrittenCall(text, well_formed=False)
