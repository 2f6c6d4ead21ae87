"""Examples to fine-tune on, from rows in the shapes that people have."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from tablm.errors import FormatError, UsageError
from tablm.formats.csv_rows import field_key
from tablm.formats.messages import (
    BadRow,
    Message,
    as_messages,
    is_message,
    is_missing,
    parsed,
    plain,
    read_messages,
    read_text,
    read_tools,
)

Columns = Mapping[str, str | None]

# What a field can be used as, with the names under which it is found unless `columns` gives one.
USES = {
    "prompt": ("instruction", "prompt", "question", "query", "input"),
    "completion": ("completion", "output", "response", "answer"),
    "messages": ("messages", "conversations", "conversation"),
    "text": ("text",),
    "input": ("input",),
    "context": ("context",),
    "system": ("system", "system_prompt", "system_message"),
    "history": ("history",),
    "tools": ("tools", "functions"),
    "label": ("label", "kto_tag"),
    "chat_template_kwargs": ("chat_template_kwargs",),
}
# The same, for each method of fine-tuning.
METHODS: dict[str, dict[str, tuple[str, ...]]] = {
    "sft": USES,
    "dpo": {
        "chosen": ("chosen",),
        "rejected": ("rejected",),
        **{use: names for use, names in USES.items() if use not in ("completion", "text", "label")},
    },
    "classify": {"text": ("text", "sentence"), "label": ("label",)},
}
_SHAPES = {"messages", "prompt", "completion", "text"}
_EXPECTED = (
    'An example has "messages", "prompt" and "completion", "instruction" and "output", '
    '"conversations", or "text". To use other fields, name them with the option `columns`'
)
_EMPTY_WORDS = ("NaN", "nan", "NA", "<NA>", "#N/A", "NULL", "\\N")
_TAKEN_VARIABLES = {"self", "messages", "tools", "add_generation_prompt"}


class Example(NamedTuple):
    place: str  # such as "line 7", for messages
    messages: list[Message]  # empty for plain text. A reply with "weight": 0 is only read
    text: str = ""
    tools: list[Any] | None = None
    variables: dict[str, Any] | None = None  # for the chat template
    rejected: list[Message] | None = None  # of a preference, in which `messages` are the chosen
    label: str | None = None  # of `text`, for a classifier

    @property
    def method(self) -> str:
        return "dpo" if self.rejected else "sft" if self.label is None else "classify"

    def as_row(self) -> dict[str, Any]:
        turns = "chosen" if self.rejected else "messages"
        row: dict[str, Any] = {turns: self.messages, "rejected": self.rejected, "text": self.text}
        row |= {"label": self.label, "tools": self.tools, "chat_template_kwargs": self.variables}
        return {key: value for key, value in row.items() if value}


class LeftOut(Exception):
    """Why a sound row is not to be learned."""


class Remarks:
    """Gathers what is to be said of many rows, so that each thing is said once."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._places: dict[str, list[str]] = {}

    def add(self, remark: str, place: str) -> None:
        places = self._places.setdefault(remark, [])
        places += [] if places[-1:] == [place] else [place]

    def sentences(self) -> list[str]:
        return [
            f"In {self._name} ({_listed(places)}), {remark}."
            for remark, places in self._places.items()
        ]


def _listed(places: list[str]) -> str:
    more = f" and {len(places) - 3:,} more" if places[3:] else ""
    return ", ".join(places[:3]) + more


def check_columns(columns: object, method: str = "sft") -> None:
    if columns is None:
        return
    uses = METHODS[method]
    example = json.dumps(dict(zip(uses, ("first column", "second column"), strict=False)))
    if not isinstance(columns, Mapping):
        raise UsageError(f"columns must be a dict such as {example}, not {columns!r:.60}.")
    for use, name in columns.items():
        if use not in uses:
            raise UsageError(
                f"columns has the key {use!r:.40}. Its keys are among {', '.join(uses)}, and its "
                f"values are the data's own names, as in {example}."
            )
        if not isinstance(name, str | None):
            raise UsageError(f"columns[{use!r}] must be a field's name or None, not {name!r:.40}.")
    names = [field_key(name) for name in columns.values() if name is not None]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"columns gives two uses to {twice[0]!r}. A field has one.")


def wanted_names(columns: Columns | None, method: str = "sft") -> set[str]:
    given = (field_key(name) for name in (columns or {}).values() if name is not None)
    return {*given, *(name for names in METHODS[method].values() for name in names)}


class ExampleReader:
    """Turns rows into examples, and notes all that they hold and the examples do not."""

    method: ClassVar[str] = "sft"

    def __init__(self, name: str, columns: Columns | None, field_names: list[str]) -> None:
        self._name, self._given = name, columns or {}
        self._remarks = Remarks(name)
        self._unused: dict[str, None] = {}
        chosen = {use: field_key(field) for use, field in self._given.items() if field is not None}
        for use, key in chosen.items():
            if key not in map(field_key, field_names):
                raise UsageError(
                    f"{name} has no field {self._given[use]!r}, only {field_names!r:.300}."
                )
        self._names = {
            use: [name for name in names if name not in chosen.values()]
            for use, names in METHODS[self.method].items()
        }
        # A field that is chosen decides the shape.
        if shapes := _SHAPES.intersection(chosen):
            shapes |= {"prompt", "completion"} if shapes & {"prompt", "completion"} else set()
            self._names |= {use: [] for use in _SHAPES - shapes}
        self._names |= {use: [chosen[use]] if use in chosen else [] for use in self._given}

    def read(self, place: str, row: object) -> Example | None:
        """None for a row that is not meant to be learned."""
        try:
            fields = Fields(plain(row), self._names)
            example = self._example(place, fields)
        except LeftOut as reason:
            self._remarks.add(f"{reason}, so the example is left out", place)
            return None
        except BadRow as problem:
            raise FormatError(f"In {self._name}, {place} {problem}.") from None
        except RecursionError:
            raise FormatError(f"In {self._name}, {place} is nested too deeply.") from None
        self._unused |= dict.fromkeys(fields.unused())
        for name, word in fields.empty_words:
            self._remarks.add(
                f"{name!r} is the word {word!r}, and is used as that. If it stands for an empty "
                "cell, empty it",
                place,
            )
        return example

    def warnings(self) -> list[str]:
        if not (unused := [*map(repr, self._unused)]):
            return self._remarks.sentences()
        names = f"fields {', '.join(unused):.500} are" if unused[1:] else f"field {unused[0]} is"
        return [
            f"In {self._name}, the {names} not used. To use a "
            "field, name it with the option `columns`.",
            *self._remarks.sentences(),
        ]

    def _example(self, place: str, fields: "Fields") -> Example:
        prompt, completion = fields.find("prompt"), fields.find("completion")
        if conversation := fields.find("messages"):
            messages = read_messages(fields.take(conversation), conversation)
        elif prompt and completion:
            messages = exchange(fields, prompt, completion)
        elif text := fields.find("text"):
            if prompt and fields.has_column("completion"):  # its text is a prompt with no reply
                raise LeftOut("the answer is empty")
            return Example(place, [], read_text(fields.take(text), text))
        elif fields.has_field("chosen") and fields.has_field("rejected"):
            raise BadRow('has "chosen" and "rejected". To learn those, choose the method "dpo"')
        elif prompt or completion:
            lacking = "answer" if prompt else "prompt"
            raise BadRow(f"has {prompt or completion!r} but no {lacking}. {_EXPECTED}")
        else:
            raise BadRow(f"has only {fields.unused()!r:.200}. {_EXPECTED}")

        messages = with_system(fields, messages)
        replies = [message for message in messages[1:] if message["role"] == "assistant"]
        if not replies:
            raise BadRow("has no reply of the assistant's to learn from")
        if (label := fields.find("label")) and (good := self._verdict(fields, label)) is not None:
            if not good:
                raise LeftOut(f"{label!r} is false, which marks a bad reply")
            if conversation:  # it is a verdict on the answer to the last question only
                roles = [message["role"] for message in messages]
                only_read(messages[: max(at * (role == "user") for at, role in enumerate(roles))])
        if not any(each.get("weight", 1) for each in messages if each["role"] == "assistant"):
            raise LeftOut("every reply has the weight 0")
        return conversation_example(place, fields, messages)

    def _verdict(self, fields: "Fields", name: str) -> bool | None:
        """A label of true or false. 0 and 1 could as well be classes, unless it was chosen."""
        verdicts, chosen = {"true": True, "false": False}, "label" in self._given
        if chosen or field_key(name) == "kto_tag":
            verdicts |= {"1": True, "0": False, "1.0": True, "0.0": False}
        if (word := str(fields.peek(name)).strip().lower()) in verdicts:
            fields.take(name)
        elif chosen:
            raise BadRow(f"has {fields.peek(name)!r:.40} for {name!r}, not true or false")
        return verdicts.get(word)


class Fields:
    """The filled fields of a row, and which of them have been taken."""

    def __init__(self, row: object, names: dict[str, list[str]]) -> None:
        if isinstance(row, list):
            row, names = {"messages": row}, names | {"messages": ["messages"]}
        row = {"text": row} if isinstance(row, str) else row
        if not isinstance(row, Mapping):
            raise BadRow(f"is {row!r:.60}, not an object. {_EXPECTED}")
        self._names = names
        self._keys = {field_key(name) for name in row}
        self._values = {str(name): value for name, value in row.items() if not _is_empty(value)}
        self._by_key = {field_key(name): name for name in reversed(self._values)}
        self._taken: set[str] = set()
        self.empty_words: list[tuple[str, str]] = []

    def find(self, use: str) -> str | None:
        """The row's own name of the field for this use."""
        keys = [key for key in self._names.get(use, ()) if key in self._by_key]
        # Beside Alpaca's fields a "prompt" is all of them in one, but not beside a "completion".
        if "prompt" in keys and "completion" in self._by_key:
            keys = ["prompt"]
        return self._by_key[keys[0]] if keys else None

    def has_field(self, key: str) -> bool:
        return key in self._by_key

    def has_column(self, use: str) -> bool:
        return not self._keys.isdisjoint(self._names[use])

    def peek(self, name: str) -> Any:
        return self._values[name]

    def take(self, name: str) -> Any:
        self._taken.add(name)
        if (value := self._values[name]) in _EMPTY_WORDS:
            self.empty_words.append((name, value))
        return value

    def unused(self) -> list[str]:
        return [name for name in self._values if name not in self._taken]


def _is_empty(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return is_missing(value) or value == []


def exchange(fields: Fields, prompt: str, completion: str) -> list[Message]:
    """As in TRL, only the completion is learned. As in LlamaFactory, so is any history."""
    question, answer = fields.take(prompt), fields.take(completion)
    if (asked := as_messages(question)) and (answered := as_messages(answer)):  # from CSV
        question, answer = asked, answered

    def turns(value: object, name: str, role: str) -> list[Message]:
        if isinstance(value, list):
            return read_messages(value, name)
        return [{"role": role, "content": read_text(value, name)}]

    messages = turns(question, prompt, "user")
    only_read(messages)
    for use in "input", "context":  # what an instruction is about
        if (name := fields.find(use)) and name != prompt:
            messages[-1]["content"] += f"\n\n{read_text(fields.take(name), name)}"
    if name := fields.find("history"):
        at = messages[0]["role"] == "system"
        messages[at:at] = _history(fields.take(name), name)
    return messages + turns(answer, completion, "assistant")


def with_system(fields: Fields, messages: list[Message]) -> list[Message]:
    if system := fields.find("system"):
        first = {"role": "system", "content": read_text(fields.peek(system), system)}
        messages = messages if messages[0]["role"] == "system" else [first, *messages]
        if messages[0]["content"] == first["content"]:
            fields.take(system)
    return messages


def conversation_example(place: str, fields: Fields, messages: list[Message]) -> Example:
    tools = fields.find("tools")
    declared = read_tools(fields.take(tools), tools) if tools else None
    return Example(place, messages, tools=declared, variables=_variables(fields))


def _history(value: object, name: str) -> list[Message]:
    turns = parsed(value, name, list)
    if turns and all(map(is_message, turns)):
        return read_messages(turns, name)
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in turns):
        raise BadRow(f"has {value!r:.60} for {name!r}, which should be pairs of prompt and reply")
    return [
        {"role": role, "content": read_text(text, name)}
        for pair in turns
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def only_read(messages: list[Message]) -> None:
    for message in messages:
        if message["role"] == "assistant":
            message["weight"] = 0


def _variables(fields: Fields) -> dict[str, Any] | None:
    if not (name := fields.find("chat_template_kwargs")):
        return None
    given = parsed(fields.take(name), name, dict)
    if taken := _TAKEN_VARIABLES.intersection(given):
        raise BadRow(f"has {min(taken)!r} in {name!r}, which tablm sets itself")
    return {str(key): value for key, value in given.items() if not is_missing(value)}
