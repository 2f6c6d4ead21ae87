"""Marks in the texts of a conversation, which show where a chat template puts each of them."""

import re
from typing import NamedTuple

from tablm.formats.messages import Message
from tablm.text.replies import THINKING
from tablm.text.template import THINKING_FIELDS

_STEM = "QZXJ"  # in ASCII letters, which every vocabulary spells and no filter escapes
_MARK = re.compile(rf"{_STEM}(\d+)J".encode())
# Templates trim the end of a text, and look there for tags and for switches such as /no_think.
# So a mark goes before those. The pattern is for the text reversed.
_TAIL = re.compile(r"(?:\s|>[^<>]{1,40}<|\w{1,20}/)*")
_THOUGHT = re.compile(f".*(?:{'|'.join(map(re.escape, THINKING.values()))})", re.DOTALL)


class Mark(NamedTuple):
    message: int
    part: str  # "content", "thinking" or "call"
    tail: str  # the rest of its text


def spelling(number: int) -> str:
    return f"{_STEM}{number}J"


def with_marks(messages: list[Message]) -> tuple[list[Message], list[Mark]]:
    """Copies with a mark near the end of each text, and after the name in each call."""
    marks: list[Mark] = []

    def marked(text: str, index: int, part: str) -> str:
        tail = _TAIL.match(text[::-1])
        if not (at := len(text) - (tail.end() if tail else 0)):
            # A mark would make something of what the template takes for nothing.
            if part == "thinking" or (index == 0 and messages[0]["role"] == "system"):
                return text
            at = len(text) - len(text.lstrip())
        marks.append(Mark(index, part, text[at:]))
        return text[:at] + spelling(len(marks) - 1) + text[at:]

    def marked_reply(reply: Message, index: int) -> Message:
        copy = dict(reply)
        fields = [name for name in THINKING_FIELDS if isinstance(reply.get(name), str)]
        if fields:
            copy |= dict.fromkeys(fields, marked(reply[fields[0]], index, "thinking"))
        thought = found[0] if (found := _THOUGHT.match(reply["content"])) else ""
        answer = reply["content"].removeprefix(thought)
        copy["content"] = marked(thought, index, "thinking")
        copy["content"] += marked(answer, index, "content") if answer.strip() else answer
        if calls := reply.get("tool_calls"):
            names = (marked(call["function"]["name"], index, "call") for call in calls)
            copy["tool_calls"] = [named(*pair) for pair in zip(calls, names, strict=True)]
        return copy

    copies = [
        marked_reply(message, index)
        if message["role"] == "assistant"
        else message | {"content": marked(message["content"], index, "content")}
        for index, message in enumerate(messages)
    ]
    return copies, marks


def named(call: Message, name: str) -> Message:
    return call | {"function": call["function"] | {"name": name}}


def take_marks(text: bytes) -> tuple[bytes, dict[int, int]]:
    """The text without its marks, and by number the offset in it at which each first stood."""
    pieces, offsets, at = _MARK.split(text), dict[int, int](), 0
    for before, number in zip(pieces[::2], pieces[1::2], strict=False):
        at += len(before)
        offsets.setdefault(int(number), at)
    return b"".join(pieces[::2]), offsets
