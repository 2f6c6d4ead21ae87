"""A conversation as the page sends it with each message, turned into what a model takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from tablm.app.figures import read_number

THINKING = {"": None, "on": True, "off": False}
# The models that search documents, with the size of their download. The first is the default.
EMBEDDER_MB = {
    "all-minilm-l6-v2": 91,
    "granite-embedding-small": 99,
    "multilingual-minilm-l12-v2": 480,
}

Attachment = dict[str, str]  # a picture's "digest", in hexadecimal, and its "name"


class Turn(TypedDict):
    question: str
    pictures: list[Attachment]
    documents: list[dict[str, Any]]  # each with its "name", its "pages", and a "file" of its text
    answer: str
    plain: bool  # whether the question is a text to continue, with no template


@dataclass
class Conversation:
    turns: list[Turn]  # those before the new one
    settings: dict[str, str]  # as typed: "system", "thinking", "embedder", and a reply's options
    labels: dict[str, str]  # of those options' fields

    def options(self) -> dict[str, float]:
        return {
            name: read_number(name, text)
            for name in self.labels
            if (text := self.settings.get(name, "")).strip()
        }

    def messages(
        self, pictures: Mapping[str, object], image_tokens: object
    ) -> list[dict[str, Any]]:
        """Earlier thinking is left out, as the models' own templates would leave it."""
        system = self.settings.get("system", "")
        pairs: list[tuple[str, object]] = [("system", system)] if system.strip() else []
        for turn in self.turns:
            shown = [
                {"type": "image", "image": pictures[each["digest"]], "image_tokens": image_tokens}
                for each in turn["pictures"]
            ]
            parts = [*shown, {"type": "text", "text": turn["question"]}]
            pairs += [("user", parts if shown else turn["question"]), ("assistant", turn["answer"])]
        return [{"role": role, "content": content} for role, content in pairs]

    def in_the_forms_words(self, message: str, scripted: Mapping[str, object]) -> str:
        """With each option that it blames named as its field, unless a script gave that option."""
        for name in self.labels.keys() - scripted.keys():
            blamed = rf"^{name}(?= must | could )|(?<=[Ll]ower ){name}\b"
            message = re.sub(blamed, self.labels[name], message)
        return message.replace("`context`", "Context")
