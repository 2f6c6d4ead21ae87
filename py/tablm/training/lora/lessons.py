"""`tablm.examples`: examples as a model's tokens, each marked as learned or only read."""

import hashlib
import itertools
import json
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tablm.arguments import check_choice
from tablm.engine.cache import shared_start
from tablm.errors import Error, FormatError, TemplateError, UsageError, check_range
from tablm.formats.example_files import Table, read_rows
from tablm.formats.examples import (
    METHODS,
    Columns,
    Example,
    Remarks,
    check_columns,
    wanted_names,
)
from tablm.formats.judged_examples import READERS
from tablm.formats.text_encodings import File, check_encoding
from tablm.generation import Model
from tablm.storage.remote import open_source
from tablm.storage.sources import is_file
from tablm.text import Tokenizer
from tablm.text.template import ChatTemplate
from tablm.training.data.pacing import Pacer
from tablm.training.lora.masks import Masked, Masker, Span


class Lesson(NamedTuple):
    example: Example
    tokens: NDArray[np.uint32]
    learned: NDArray[np.bool_]  # for each token, whether the loss asks the model to write it
    rejected: "Lesson | None" = None  # the other half of a preference

    @property
    def parts(self) -> tuple["Lesson", ...]:
        return (self, self.rejected) if self.rejected else (self,)

    @property
    def token_count(self) -> int:
        return sum(len(part.tokens) for part in self.parts)

    @property
    def size(self) -> int:
        """The places that it takes in a row. A last token is only a target, but for a label's."""
        return self.token_count - len(self.parts) * (self.example.label is None)


class Examples:
    """From `tablm.examples`: fine-tuning data, tokenized for one model."""

    def __init__(
        self, name: str, lessons: list[Lesson], tokenizer: Tokenizer, template: str | None = None
    ) -> None:
        self.name, self.lessons = name, lessons
        self.tokenizer, self.template = tokenizer, template
        self.warnings: list[str] = []  # of what the data holds and the lessons do not
        self._reading_warnings: list[str] = []  # those that hold for any model
        self.method, parts = lessons[0].example.method, [p for each in lessons for p in each.parts]
        self.token_count = sum(len(part.tokens) for part in parts)
        self.learned_count = sum(int(part.learned.sum()) for part in parts)
        self.longest = max(lesson.token_count for lesson in lessons)
        labels = Counter(part.example.label for part in parts if part.example.label is not None)
        self.labels = {label: labels[label] for label in sorted(labels, key=_numbers_by_size)}
        digest = hashlib.sha256()
        for part in parts:
            label = (part.example.label or "").encode()
            digest.update(part.tokens.tobytes() + part.learned.tobytes() + label)
        self.fingerprint = digest.hexdigest()

    def __len__(self) -> int:
        return len(self.lessons)

    def __repr__(self) -> str:
        tokens = f"{self.learned_count:,} of {self.token_count:,} tokens learned"
        tokens = f"{len(self.labels):,} labels" if self.labels else tokens
        return f"<Examples {self.name}: {len(self):,}, {tokens}>"

    def preview(self, index: int = 0, *, rejected: bool = False) -> list[tuple[str, bool]]:
        """An example as the model sees it: stretches of text, and whether each is learned.

        Of a preference it is the chosen half, or else the `rejected`.
        """
        check_range("index", index, -len(self), len(self) - 1, whole=True)
        _, tokens, learned, _ = self.lessons[index].parts[-1 if rejected else 0]
        decoder = self.tokenizer.stream_decoder(special=True)
        marked = zip(tokens.tolist(), learned.tolist(), strict=True)
        return [
            ("".join(decoder.push(token) for token, _ in stretch), is_learned)
            for is_learned, stretch in itertools.groupby(marked, lambda pair: pair[1])
        ]

    def as_jsonl(self) -> bytes:
        return "\n".join(json.dumps(lesson.example.as_row()) for lesson in self.lessons).encode()


def _numbers_by_size(label: str) -> tuple[int, str]:
    return len(label) if label.isdigit() else 0, label


async def examples(
    model: Model,
    source: object,
    *,
    columns: Columns | None = None,
    encoding: str | None = None,
    method: str | None = None,
) -> Examples:
    """Read examples for `model`: a list, or a URL or File of JSONL, JSON, CSV or Parquet.

    columns   the data's own names of fields, such as {"prompt": "review", "completion": "label"}
    encoding  of the file, such as "cp1250"; by default it is detected
    method    "sft" (the default) for replies to learn, "dpo" for preferences, or "classify"
    """
    check_model(model)
    read_as = source.method if isinstance(source, Examples) else None
    check_choice("method", method := method or read_as or "sft", (*METHODS,))
    if read_as not in (None, method):
        raise UsageError(f"These examples were read for method={read_as!r}, not {method!r}.")
    check_columns(columns, method)
    check_encoding(encoding)
    if isinstance(source, str) or is_file(source):
        table = await read_table(await open_source(source), columns, encoding, method)
        found = await prepare(model, table, columns, method)
    elif encoding or (columns and isinstance(source, Examples)):
        option = "encoding" if encoding else "columns"
        raise UsageError(f"These examples have been read already. Leave out {option}=.")
    elif not isinstance(source, Examples):
        found = await prepare(model, _as_table(source), columns, method)
    elif source.tokenizer is model.tokenizer and source.template == model.chat_template:
        return source
    else:
        read = [lesson.example for lesson in source.lessons]
        found = await _tokenized(model, source.name, read, source._reading_warnings)
    for warning in found.warnings:
        warnings.warn(warning, stacklevel=2)
    return found


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise UsageError(f"The model comes first, from `await tablm.load(...)`: not {model!r:.60}.")


async def read_table(
    file: File,
    columns: Columns | None = None,
    encoding: str | None = None,
    method: str = "sft",
    *,
    any_size: bool = False,
) -> Table:
    table, pacer = Table(file.name), Pacer()
    wanted = wanted_names(columns, method)
    async for row in read_rows(file, table, wanted, encoding, any_size=any_size):
        table.rows.append(row)
        await pacer.pause("reading", 0, 0)
    return table


async def prepare(
    model: Model, table: Table, columns: Columns | None = None, method: str = "sft"
) -> Examples:
    if not table.rows:
        raise FormatError(
            f"{table.name} is empty: there are no examples in it. In CSV, the first line names "
            "the columns."
        )
    reader = READERS[method](table.name, columns, table.field_names())
    found, pacer = [], Pacer()
    for count, (place, row) in enumerate(table.rows):
        if example := reader.read(place, row):
            found.append(example)
        await pacer.pause("reading", count, len(table.rows))
    if not found:
        raise FormatError(" ".join([*reader.warnings(), "There is nothing left to learn."]))
    return await _tokenized(model, table.name, found, table.warnings + reader.warnings())


def _as_table(source: Any) -> Table:
    if hasattr(source, "columns") and hasattr(source, "to_dict"):  # iterating gives the names
        source = source.to_dicts() if hasattr(source, "to_dicts") else source.to_dict("records")
    if not isinstance(source, Iterable) or isinstance(source, bytes | bytearray | Mapping):
        raise UsageError(f"Expected a list of examples, a URL or a File, not {source!r:.60}.")
    return Table("the list", [(f"item {at}", row) for at, row in enumerate(source)])


async def _tokenized(model: Model, name: str, found: list[Example], said: list[str]) -> Examples:
    tokenizer, source, lessons, pacer = model.tokenizer, model.chat_template, [], Pacer()
    masker = Masker(ChatTemplate(source, tokenizer), tokenizer) if source else None
    remarks = Remarks(name)

    def marked(example: Example) -> Lesson:
        if example.label is not None:
            tokens = np.array(tokenizer.encode(example.text, bos=tokenizer.adds_bos), np.uint32)
            return Lesson(example, tokens, np.zeros(len(tokens), bool))
        if masker and example.messages:
            masked = masker.mask(example)
        else:
            masked = _without_template(example, tokenizer)
        for remark in masked.remarks:
            remarks.add(remark, example.place)
        other = example.rejected and marked(
            example._replace(messages=example.rejected, rejected=None)
        )
        return lesson(example, masked.tokens, masked.spans)._replace(rejected=other or None)

    for count, example in enumerate(found):
        try:
            lessons.append(marked(example))
        except Error as error:
            raise type(error)(f"In {name}, {example.place}: {error}") from None
        await pacer.pause("tokenizing", count, len(found))
    made = Examples(name, lessons, tokenizer, source)
    made._reading_warnings, made.warnings = said, said + remarks.sentences()
    plain = {
        label: unicodedata.normalize("NFKC", label).casefold().rstrip(".") for label in made.labels
    }
    spellings = Counter(plain.values())
    if alike := [label for label in plain if spellings[plain[label]] > 1]:
        made.warnings.append(f"In {name}, {alike!r:.200} are learned as different labels.")
    return made


def lesson(example: Example, tokens: list[int], spans: list[Span]) -> Lesson:
    learned = np.zeros(len(tokens), bool)
    for start, end in spans:
        learned[max(start, 1) : end] = True  # nothing comes before the first token to predict it
    if not learned.any():
        raise FormatError("It has no token to learn.")
    length = int(np.flatnonzero(learned)[-1]) + 1
    return Lesson(example, np.array(tokens[:length], np.uint32), learned[:length])


def _without_template(example: Example, tokenizer: Tokenizer) -> Masked:
    fields = {key for message in example.messages for key in message} | {
        *example._replace(rejected=None).as_row()
    }
    if "tool_calls" in fields:
        raise _no_template()
    unused = sorted(map(repr, fields - {"text", "messages", "role", "content", "weight"}))
    remarks = [f"{name} is not used, as the model has no chat template" for name in unused]
    return Masked(*plain_text(example, tokenizer), remarks)


def plain_text(example: Example, tokenizer: Tokenizer) -> tuple[list[int], list[Span]]:
    """Text; or, for a model with no template, a prompt with its completion right after it."""
    if [message["role"] for message in example.messages] not in ([], ["user", "assistant"]):
        raise _no_template()
    prompt, rest = [message["content"] for message in example.messages] or ["", example.text]
    read, tokens = (tokenizer.encode(t, bos=tokenizer.adds_bos) for t in (prompt, prompt + rest))
    tokens += [] if tokenizer.eos_id is None else [tokenizer.eos_id]
    return tokens, [(shared_start(read, tokens), len(tokens))]


def _no_template() -> TemplateError:
    return TemplateError(
        "It is a conversation, and the model has no chat template. Use its instruction-tuned "
        "form, or set `model.chat_template`."
    )
