"""Examples that come with a judgement: a preference between two replies, or a text's label."""

import itertools
import re

from tablm.formats.examples import (
    Example,
    ExampleReader,
    Fields,
    LeftOut,
    conversation_example,
    exchange,
    only_read,
    with_system,
)
from tablm.formats.messages import (
    BadRow,
    Message,
    as_messages,
    is_message,
    read_messages,
    read_text,
)

_OTHER_FIELDS = "To use other fields, name them with the option `columns`"


class PreferenceReader(ExampleReader):
    method = "dpo"

    def _example(self, place: str, fields: Fields) -> Example:
        chosen, rejected = (self._conversation(fields, side) for side in ("chosen", "rejected"))
        pairs = zip(chosen, rejected, strict=False)
        shared = len([*itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)])
        if chosen == rejected:
            raise LeftOut("the two replies are the same")
        for messages in chosen, rejected:
            if not shared or [each["role"] for each in messages[shared:][:1]] != ["assistant"]:
                raise BadRow("needs one prompt, with a chosen and a rejected reply after it")
        for messages in chosen, rejected:
            only_read(messages[:shared])
        return conversation_example(place, fields, chosen)._replace(rejected=rejected)

    def _conversation(self, fields: Fields, side: str) -> list[Message]:
        if not (name := fields.find(side)):
            if fields.has_column(side):
                raise LeftOut(f"the {side} reply is empty")
            raise BadRow(
                f'has no "{side}". A preference has "prompt", "chosen" and "rejected". '
                + _OTHER_FIELDS
            )
        reply, prompt = fields.take(name), fields.find("prompt")
        # In CSV, one message or a list of them is a text.
        turns = as_messages(reply) or as_messages(f"[{reply}]") or reply
        turns = [reply] if is_message(reply) else turns
        if isinstance(turns, list):
            messages = read_messages(turns, name)
        else:
            messages = [{"role": "assistant", "content": read_text(reply, name)}]
        if messages[0]["role"] != "assistant":  # it repeats the prompt, as in UltraFeedback
            if prompt and fields.peek(prompt) in [each["content"] for each in messages]:
                fields.take(prompt)
        elif prompt:
            messages = exchange(fields, prompt, name)
        elif before := fields.find("messages"):
            messages = read_messages(fields.take(before), before) + messages
        else:
            raise BadRow(f"has {name!r} but no prompt. {_OTHER_FIELDS}")
        return with_system(fields, messages)


class LabelReader(ExampleReader):
    method = "classify"

    def _example(self, place: str, fields: Fields) -> Example:
        def take(use: str) -> str:
            if name := fields.find(use):
                return read_text(fields.take(name), name)
            if fields.has_column(use):
                raise LeftOut(f"the {use} is empty")
            raise BadRow(f'has no "{use}". A classifier needs "text" and "label". {_OTHER_FIELDS}')

        # pandas writes whole numbers as 1.0 once a cell of their column is empty.
        text, label = take("text"), re.sub(r"^(-?\d+)\.0$", r"\1", take("label").strip())
        return Example(place, [], text, label=label)


READERS = {reader.method: reader for reader in (ExampleReader, PreferenceReader, LabelReader)}
