"""Which tokens of a conversation are the replies, under any chat template.

The conversation is rendered twice: as it is, and with marks that show where each text went. A reply
starts where the prompt for it would end, and runs through the token that ends its turn. What the
template writes between a mark and the end of a prompt is found from a conversation of a turn or
two, so the work grows with the number of turns and not with its square.
"""

import bisect
import functools
import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tablm.engine.cache import shared_start
from tablm.errors import TemplateError
from tablm.formats.examples import Example
from tablm.formats.messages import Message
from tablm.text import Tokenizer
from tablm.text.replies import THINKING
from tablm.text.template import THINKING_FIELDS, ChatTemplate
from tablm.training.lora.marks import Mark, named, spelling, take_marks, with_marks

Span = tuple[int, int]

_GREETING = {"role": "user", "content": "Hello"}
_KNOWN_FIELDS = {"role", "content", "tool_calls", "tool_call_id", *THINKING_FIELDS}
_CLOSERS = tuple(closer.encode() for closer in THINKING.values())
_NO_PLACE = "the model's chat template has no place for"


class Spelled(NamedTuple):
    tokens: list[int]
    text: bytes
    starts: list[int]  # the offset of each token, and then the length

    def token_at(self, offset: int) -> int:
        return bisect.bisect_right(self.starts, offset) - 1


class Masked(NamedTuple):
    tokens: list[int]
    spans: list[Span]  # of the tokens that are learned
    remarks: list[str]  # on what the example holds and the tokens do not


class Masker:
    def __init__(self, template: ChatTemplate, tokenizer: Tokenizer) -> None:
        self._template, self.stop_ids = template, tokenizer.stop_ids
        self._token_bytes = functools.cache(tokenizer.token_bytes)
        self._spell_json = functools.lru_cache(256)(lambda text: self.spell(*json.loads(text)))

    def mask(self, example: Example) -> Masked:
        messages = [{k: v for k, v in each.items() if k != "weight"} for each in example.messages]
        variables = {"tools": example.tools, **(example.variables or {})}
        conversation = _Conversation(self, messages, variables)
        remarks = [*conversation.left_out(), *self._unused(messages, variables)]
        learned = [
            each["role"] == "assistant" and bool(each.get("weight", 1)) for each in example.messages
        ]
        return Masked(conversation.whole.tokens, [*conversation.spans(learned)], remarks)

    def spell(self, messages: list[Message], opens: bool, variables: dict[str, Any]) -> Spelled:
        tokens = self._template.encode(messages, add_generation_prompt=opens, **variables)
        parts = [*map(self._token_bytes, tokens)]
        return Spelled(tokens, b"".join(parts), [0, *itertools.accumulate(map(len, parts))])

    def after_mark(self, window: list[Message], opens: bool, variables: dict[str, Any]) -> Spelled:
        """What follows the mark of a short conversation, without the tokens. Most are alike."""
        _, text, starts = self._spell_json(json.dumps([window, opens, variables]))
        before, mark, after = text.partition(spelling(0).encode())
        skipped = len(before + mark)
        return Spelled([], after, [0, *(at - skipped for at in starts if at > skipped)])

    def _unused(self, messages: list[Message], variables: dict[str, Any]) -> Iterator[str]:
        """The fields without which the template writes the same."""

        def others(message: Message) -> set[str]:
            known = _KNOWN_FIELDS | {"name"} if message["role"] == "tool" else _KNOWN_FIELDS
            return message.keys() - known

        for name, value in variables.items():
            if value is not None and name not in self._template.source:
                yield f"{_NO_PLACE} {name!r}, so it is not used"
        if not (fields := set[str]().union(*map(others, messages))):
            return
        options: dict[str, Any] = {"add_generation_prompt": False, **variables}
        whole = self._template.render(messages, **options)
        for field in sorted(fields, key=str):
            without = [
                {key: value for key, value in each.items() if key != field}
                if field in others(each)
                else each
                for each in messages
            ]
            if self._template.render(without, **options) == whole:
                yield f"{_NO_PLACE} a message's {field!r}, so it is not used"


class _Conversation:
    def __init__(self, masker: Masker, messages: list[Message], variables: dict[str, Any]) -> None:
        self._masker, self._messages, self._variables = masker, messages, variables
        marked, self._marks = with_marks(messages)
        for _ in range(2):  # a template may write the date, which can change between the two
            self.whole = masker.spell(messages, False, variables)
            text, self._offsets = take_marks(masker.spell(marked, False, variables).text)
            if text == self.whole.text:
                return
        raise _lost("what it writes around a text depends on the text")

    def left_out(self) -> Iterator[str]:
        """Raises for what an example cannot do without."""
        placed = {self._marks[number].message for number in self._offsets}
        for number, mark in enumerate(self._marks):
            role = self._messages[mark.message]["role"]
            if number in self._offsets:
                continue
            if mark.part == "thinking":
                yield (
                    "the model's chat template leaves out a reply's thinking, so that is not "
                    "learned. Templates for thinking keep it only after the user's last message"
                )
            elif mark.part == "content" and role == "assistant" and mark.message in placed:
                yield f"{_NO_PLACE} the text that comes with a call, so it is not learned"
            elif role == "system":
                yield f"{_NO_PLACE} the system message, so it is not used"
            else:
                what = "a call of a tool" if mark.part == "call" else f"the {role}'s message"
                raise TemplateError(
                    f"It cannot be learned, as {_NO_PLACE} {what} (message {mark.message + 1}). "
                    "Use another model, or set `model.chat_template`."
                )

    def spans(self, learned: list[bool]) -> Iterator[Span]:
        """A reply may have two: Gemma 4 puts a tool's result between the call and the text."""
        places = [(offset, self._marks[number]) for number, offset in self._offsets.items()]
        runs = [[*run] for _, run in itertools.groupby(places, lambda place: place[1].message)]
        roles = [message["role"] for message in self._messages]
        first_turn = next(index for index, role in enumerate(roles) if role != "system")
        for at, run in enumerate(runs):
            if not learned[index := run[0][1].message]:
                continue
            before = runs[at - 1][-1] if at else None
            if before is None or before[1].message < first_turn == index:
                start = self._start_of_greeting(index)
            else:
                start = self._start_after(*before)
            limit = runs[at + 1][0][0] if at + 1 < len(runs) else len(self.whole.text)
            yield self._first_token(start), self._end_after(*run[-1], limit)

    def _first_token(self, offset: int) -> int:
        """An empty thinking's line ends are one token, which a prompt holds whole or not at all."""
        at, whole = self.whole.token_at(offset), self.whole
        is_split = whole.starts[at] < offset
        return at + (is_split and whole.text.startswith(_CLOSERS, whole.starts[at + 1]))

    def _start_after(self, offset: int, mark: Mark) -> int:
        prompt = self._after(mark, opens=True)
        shared = self._shared(prompt.text, offset)
        if shared < len(prompt.text):
            closing = shared_start(prompt.text, self._after(mark, opens=False).text)
            if shared < closing and self._messages[mark.message]["role"] != "assistant":
                raise _lost("it ends a message otherwise once a reply follows")
            # This prompt ends in thinking that the reply lacks, or shuts out thinking that it has.
            thinking = self._after(mark, opens=True, enable_thinking=True)
            if self._shared(thinking.text, offset) == len(thinking.text):
                return offset + len(thinking.text)
        return offset + prompt.starts[prompt.token_at(shared)]

    def _start_of_greeting(self, index: int) -> int:
        """No prompt comes before it, so it starts where another reply would."""
        messages = [*self._messages]
        messages[index] = {"role": "assistant", "content": spelling(0)}
        other = self._masker.spell(messages, False, self._variables).text
        return self._shared(other.partition(spelling(0).encode())[0], 0)

    def _end_after(self, offset: int, mark: Mark, limit: int) -> int:
        whole = self.whole
        for at in range(whole.token_at(offset), whole.token_at(limit)):
            if whole.tokens[at] in self._masker.stop_ids:
                return at + 1
        closing = self._after(mark, opens=False)
        end = offset + closing.starts[closing.token_at(self._shared(closing.text, offset))]
        return bisect.bisect_left(whole.starts, end)

    def _shared(self, text: bytes, offset: int) -> int:
        return shared_start(text, self.whole.text[offset : offset + len(text)])

    def _after(self, mark: Mark, *, opens: bool, **more: Any) -> Spelled:
        """What would follow this mark, if the conversation ended with its message."""
        message, marked = self._messages[mark.message], spelling(0) + mark.tail
        window = [{"role": message["role"], "content": marked}]
        if mark.part == "call":
            window[0] |= {"content": "", "tool_calls": [named(message["tool_calls"][-1], marked)]}
        elif message["role"] == "tool":
            earlier = (self._messages[index] for index in reversed(range(mark.message)))
            calls = next((each for each in earlier if each["role"] != "tool"), {}).get("tool_calls")
            caller = {"role": "assistant", "content": "" if calls else "Hello", "tool_calls": calls}
            window = [caller, message | window[0]]
        opening = [] if message["role"] == "user" else [_GREETING]
        variables = self._variables | {"tools": None} | more
        return self._masker.after_mark(opening + window, opens, variables)


def _lost(cause: str) -> TemplateError:
    return TemplateError(
        f"The replies cannot be found in what the chat template writes, as {cause}. "
        "Set `model.chat_template` to a plainer one."
    )
