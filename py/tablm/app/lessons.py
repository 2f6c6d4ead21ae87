"""The examples for a fine-tuning run, and which of their tokens it will learn."""

from __future__ import annotations

import asyncio
from typing import Any

import tablm
from tablm.app.panel import Panel
from tablm.app.session import Session
from tablm.formats.examples import METHODS, check_columns
from tablm.formats.text_encodings import check_encoding
from tablm.storage.remote import open_source

MOST_SHOWN = 4000  # characters of one stretch
MOST_FIELDS = 200
MOST_LABELS = 8


class LessonsPanel(Panel):
    name = "lessons"
    shows_warnings = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._index = self._requests = 0
        self._fields: list[str] = []
        self._method = "sft"
        session.on_model_change.append(self._forget)

    def state(self) -> dict[str, Any]:
        model, examples = self.session.model, self.session.examples
        uses = [*METHODS[self._method]]
        state = {"model": model and model.name, "fields": [*self._fields], "uses": uses}
        if not examples:
            return state | {"summary": None, "shown": None, "warnings": []}
        stretches = [
            [text if len(text) <= MOST_SHOWN else f"{text[:MOST_SHOWN]}…", learned]
            for text, learned in _stretches(examples, self._index)
        ]
        place = examples.lessons[self._index].example.place
        return state | {
            "summary": f"{examples.name}: {_counts(examples)}. The longest has "
            f"{examples.longest:,} tokens.",
            "shown": {"label": f"Example {self._index + 1:,} ({place})", "stretches": stretches},
            "warnings": [*dict.fromkeys([*examples.warnings, *self.warnings])],
        }

    async def read(
        self, file: object, columns: Any = None, encoding: str = "", method: str = "sft"
    ) -> None:
        """The latest request counts, and ends any before it."""
        self._requests = request = self._requests + 1
        self._forget()
        if self._job:
            await asyncio.wait([self._job])
        if request != self._requests:
            return
        with self.job():
            model, given = self.session.require_model(), encoding.strip() or None
            check_columns(columns, method)
            check_encoding(given)
            # In two steps, so that the fields can be chosen from even if the rows are refused.
            self._fields, self._method = [], method
            lessons = tablm.training.lora.lessons
            table = await lessons.read_table(await open_source(file), columns, given, method)
            self._fields = table.field_names()[:MOST_FIELDS]
            self.session.examples = await lessons.prepare(model, table, columns, method)

    def turn(self, by: int) -> None:
        if self.session.examples:
            self._index = (self._index + int(by)) % len(self.session.examples)

    def _forget(self) -> None:
        """They hold one model's tokens. The page sends the file again."""
        self.stop()
        self.session.examples, self._index = None, 0


def _counts(examples: tablm.Examples) -> str:
    if not examples.labels:
        noun = "pairs" if examples.method == "dpo" else "examples"
        tokens = f"{examples.learned_count:,} of their {examples.token_count:,} tokens"
        return f"{len(examples):,} {noun}, and {tokens} are learned"
    counts = [f"{label:.40} ({count:,})" for label, count in examples.labels.items()]
    listed = ", ".join(counts[:MOST_LABELS]) + (", …" if counts[MOST_LABELS:] else "")
    return f"{len(examples):,} texts, with {len(counts):,} labels: {listed}"


def _stretches(examples: tablm.Examples, index: int) -> list[tuple[str, bool]]:
    example, stretches = examples.lessons[index].example, examples.preview(index)
    if example.rejected:
        rejected = examples.preview(index, rejected=True)
        shown_already = rejected[:1] == stretches[:1]
        return [*stretches, ("\n\nRejected:\n", False), *rejected[shown_already:]]
    return [*stretches, ("\n→ ", False), (example.label, True)] if example.label else stretches
