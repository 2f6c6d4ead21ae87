"""What the Chat tab holds, and how it is stored. docs/stored-formats.md describes the format."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import tablm
from tablm.app.figures import read_number

VERSION = 2
THINKING = {"": None, "on": True, "off": False}

Attachment = dict[str, str]  # a picture's "digest", in hexadecimal, and its "name"


@dataclass
class Turn:
    question: str
    model: str
    answer: str = ""
    thinking: str = ""
    ending: str | None = None  # unless the model ended the reply itself
    figures: list[str] = field(default_factory=list)
    pictures: list[Attachment] = field(default_factory=list)  # of the question


@dataclass
class Conversation:
    turns: list[Turn] = field(default_factory=list)
    # The form's fields as they were typed: "system", "thinking", and options of `Chat.stream`.
    settings: dict[str, str] = field(default_factory=dict)

    def options(self) -> dict[str, float]:
        return {
            name: read_number(name, text)
            for name, text in self.settings.items()
            if name not in ("system", "thinking") and text.strip()
        }

    def messages(
        self, turn_count: int, pictures: Mapping[str, object], image_tokens: object
    ) -> list[dict[str, Any]]:
        """Earlier thinking is left out, as the models' own templates would leave it."""
        system = self.settings.get("system", "")
        pairs: list[tuple[str, object]] = [("system", system)] if system.strip() else []
        for turn in self.turns[:turn_count]:
            shown = [
                {"type": "image", "image": pictures[each["digest"]], "image_tokens": image_tokens}
                for each in turn.pictures
            ]
            parts = [*shown, {"type": "text", "text": turn.question}]
            pairs += [("user", parts if shown else turn.question), ("assistant", turn.answer)]
        return [{"role": role, "content": content} for role, content in pairs]

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **vars(self)}, default=vars)

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            stored = json.loads(text)
            if stored["version"] not in (1, VERSION):  # version 1 lacks only the turns' pictures
                raise tablm.UnsupportedError(
                    f"The saved conversation has version {stored['version']!r:.20} of its format, "
                    f"and this tablm reads versions 1 and {VERSION}."
                )
            conversation = cls([Turn(**turn) for turn in stored["turns"]], stored["settings"])
            conversation._check()
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise tablm.FormatError(f"The saved conversation is damaged: {error!r}.") from None
        return conversation

    def _check(self) -> None:
        texts: list[Any] = [*self.settings.values()]
        for turn in self.turns:
            texts += [turn.question, turn.model, turn.answer, turn.thinking, turn.ending or ""]
            turn.figures = [*turn.figures]
            turn.pictures = [*turn.pictures]
            texts += [*turn.figures, *(each["name"] for each in turn.pictures)]
            if not all(re.fullmatch("[0-9a-f]{64}", each["digest"]) for each in turn.pictures):
                raise ValueError("a picture has no digest")
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("a field is not text")
        if self.settings.get("thinking", "") not in THINKING:
            raise ValueError("thinking is neither on nor off")
