"""The examples of a saved run, learned as they were when it began."""

import json
import warnings
from typing import Any

from tablm.engine.cache import shared_start
from tablm.errors import FormatError, SourceError, TemplateError
from tablm.formats.examples import Example
from tablm.generation import Model
from tablm.storage.sources import BlobSource, Source
from tablm.text.template import ChatTemplate
from tablm.training.data.pacing import Pacer
from tablm.training.lora import lessons
from tablm.training.lora.lessons import Examples
from tablm.training.lora.masks import Span
from tablm.training.lora.packing import is_described
from tablm.training.store import RunStore


async def saved_examples(
    model: Model,
    given: Examples | None,
    store: RunStore,
    description: dict[str, Any],
    index: int,
    method: str,
) -> Examples:
    """Those that fit the description, or else some that do not. `index` is of the stored copy."""
    if given and is_described(given, description):
        return given
    if blobs := (await store.blobs())[index:]:
        copy = BlobSource(blobs[0], description["name"])
        return await from_copy(model, given, copy, description, method)
    if given:
        return given
    name = description["name"]
    raise SourceError(f"The stored copy of {name} is missing. Give the examples again.")


async def from_copy(
    model: Model,
    given: Examples | None,
    copy: Source,
    description: dict[str, Any],
    method: str = "sft",
) -> Examples:
    try:  # of any size: the copy is escaped JSON, which can be larger than the original
        table = await lessons.read_table(copy, method=method, any_size=True)
        current = await lessons.prepare(model, table, method=method)
    except (FormatError, TemplateError):
        if method != "sft":
            raise
        current = None  # the first release took some examples that are refused now
    if given and not (current and current.fingerprint == given.fingerprint):
        return given
    if current and (method != "sft" or is_described(current, description)):
        return current
    if is_described(earlier := await _as_first_learned(model, copy), description):
        earlier.warnings.append(
            f"This run began under an earlier tablm, which misread some of {copy.name}. It goes "
            "on as it began. Start a new run to learn the examples as they are meant."
        )
        warnings.warn(earlier.warnings[-1], stacklevel=1)
    return earlier


async def _as_first_learned(model: Model, copy: Source) -> Examples:
    """By the rules of the first release, which knew no weights and passed over rewritten turns."""
    tokenizer, found, pacer = model.tokenizer, [], Pacer()
    template = ChatTemplate(model.chat_template, tokenizer) if model.chat_template else None
    lines = (await copy.read(0, copy.size)).splitlines()
    for count, line in enumerate(lines):
        try:
            row = json.loads(line)
        except ValueError:
            raise FormatError(f"The stored copy of {copy.name} is damaged.") from None
        place, messages = f"line {count + 1:,}", row.get("messages", [])
        example = Example(place, messages, row.get("text", ""), row.get("tools"))
        if messages and template:
            tokens, spans = _conversation(example, template, tokenizer.stop_ids)
        else:
            tokens, spans = lessons.plain_text(example, tokenizer)
        found.append(lessons.lesson(example, tokens, spans))
        await pacer.pause("tokenizing", count, len(lines))
    return Examples(copy.name, found, tokenizer, model.chat_template)


def _conversation(
    example: Example, template: ChatTemplate, stop_ids: frozenset[int]
) -> tuple[list[int], list[Span]]:
    def encode(count: int, opens_reply: bool) -> list[int]:
        messages = example.messages[:count]
        return template.encode(messages, add_generation_prompt=opens_reply, tools=example.tools)

    tokens, spans = encode(len(example.messages), False), []
    for index, message in enumerate(example.messages):
        if not index or message["role"] != "assistant":
            continue
        start = shared_start(prompt := encode(index, True), tokens)
        if start < len(prompt) and start < len(encode(index, False)) - 2:
            continue
        ends = (at + 1 for at in range(start, len(tokens)) if tokens[at] in stop_ids)
        spans.append((start, next(ends, 0) or shared_start(encode(index + 1, False), tokens)))
    return tokens, spans
