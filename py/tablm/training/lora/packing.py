"""Examples of any length, side by side in rows of one length. They do not see each other."""

import enum
import functools
import hashlib
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import UsageError
from tablm.training.data.shuffle import random_words, shuffled
from tablm.training.lora.config import FinetuneConfig
from tablm.training.lora.lessons import Examples, Lesson

DESCRIPTION_VERSION = 3  # it also stands for the split, the packing and the order of batches
# The lines of a row. LEARNED holds a `Side`, and COUNTED marks the places that have a loss.
TOKENS, TARGETS, POSITIONS, LEARNED, COUNTED = range(5)
OPEN_ROWS = 8  # that an example may still join


class Side(enum.IntEnum):
    READ = 0
    CHOSEN = 1
    REJECTED = 2


class PackedExamples:
    """A fine-tuning run's `data`. Batches are [rows, 5, context], and depend on seed and step."""

    tokenizer_json = ""  # the model has its own

    def __init__(
        self,
        examples: Examples,
        config: FinetuneConfig,
        base: dict[str, str],
        validation: Examples | None = None,
    ) -> None:
        self.examples, self.name, self.tokenizer = examples, examples.name, examples.tokenizer
        self.validation, self._base, self._context = validation, base, config.context
        self._classes = {label: at for at, label in enumerate(config.labels)}
        self.warnings = [*examples.warnings, *(validation.warnings if validation else [])]
        fitting, words = self._fitting(examples), random_words(config.seed, "split")
        mixed = [fitting[shuffled(at, len(fitting), words)] for at in range(len(fitting))]
        split = int(config.held_out * len(mixed))
        held = self._fitting(validation) if validation else mixed[:split]
        self.held_out_examples = [lesson.example for lesson in held]
        self._held_rows, self._rows = self._pack(held), self._pack(mixed[split:])

    @property
    def held_out_row_count(self) -> int:
        return len(self._held_rows)

    @property
    def row_count(self) -> int:
        """Of one pass over the examples that are trained on."""
        return len(self._rows)

    async def batch(self, seed: int, index: int, rows: int, length: int) -> NDArray[np.uint32]:
        visits = (divmod(at, self.row_count) for at in range(index * rows, (index + 1) * rows))
        order = [shuffled(at, self.row_count, random_words(seed, epoch)) for epoch, at in visits]
        return np.array([self._lines(self._rows[at]) for at in order])

    async def held_out(self, rows: int, length: int) -> NDArray[np.uint32]:
        return np.array([self._lines(row) for row in self._held_rows[:rows]])

    def rows_of(self, examples: Examples) -> NDArray[np.uint32]:
        return np.array([self._lines(row) for row in self._pack(self._fitting(examples))])

    def count_targets(self, rows: NDArray[np.uint32]) -> tuple[int, int]:
        """The tokens that the loss is taken on, and their bytes."""
        targets = rows[:, TARGETS][rows[:, LEARNED] == 1].tolist()
        stops, spell = self.tokenizer.stop_ids, functools.cache(self.tokenizer.token_bytes)
        return len(targets), sum(len(spell(token)) for token in targets if token not in stops)

    def describe(self) -> tuple[dict[str, Any], list[JsValue]]:
        return self._described

    @functools.cached_property
    def _described(self) -> tuple[dict[str, Any], list[JsValue]]:
        # The lowest version that holds it all, so that an earlier tablm refuses only what it must.
        version = 3 if self.examples.method != "sft" else 2 if self.validation else 1
        description = {"version": version, **_description(self.examples), "base": self._base}
        blobs = [browser.blob([self.examples.as_jsonl()])]
        if self.validation:
            description["validation"] = _description(self.validation)
            blobs.append(browser.blob([self.validation.as_jsonl()]))
        return description, blobs

    def _fitting(self, examples: Examples) -> list[Lesson]:
        for example in (lesson.example for lesson in examples.lessons):
            if example.label is not None and example.label not in self._classes:
                raise UsageError(
                    f"In {examples.name}, {example.place} has the label {example.label!r:.60}. "
                    f"This run knows only {[*self._classes]!r:.200}."
                )
        return [each for each in examples.lessons if each.size <= self._context]

    def _pack(self, lessons: list[Lesson]) -> list[list[Lesson]]:
        rows: list[list[Lesson]] = []
        room: list[int] = []
        for lesson in lessons:
            size, recent = lesson.size, range(len(rows))[-OPEN_ROWS:]
            at = next((at for at in recent if room[at] >= size), len(rows))
            if at == len(rows):
                rows.append([])
                room.append(self._context)
            rows[at].append(lesson)
            room[at] -= size
        return rows

    def _lines(self, row: list[Lesson]) -> NDArray[np.uint32]:
        lines = np.concatenate([self._lesson_lines(lesson) for lesson in row], axis=1)
        return np.pad(lines, [(0, 0), (0, self._context - lines.shape[1])])

    def _lesson_lines(self, lesson: Lesson) -> NDArray[np.uint32]:
        example, tokens, learned, rejected = lesson
        if example.label is not None:
            places = np.arange(len(tokens))
            last, label = places == places[-1], np.full_like(tokens, self._classes[example.label])
            return np.array([tokens, label, places, last, last], np.uint32)
        marks = learned[1:]
        lines = np.array([tokens[:-1], tokens[1:], np.arange(len(marks)), marks, marks], np.uint32)
        if rejected:
            lines = np.concatenate([lines, self._lesson_lines(rejected)], axis=1)
            lines[LEARNED, len(marks) :] *= np.uint32(Side.REJECTED)
            lines[COUNTED] = np.arange(lesson.size) == 0
        return lines


def report_long_examples(examples: Examples, context: int, *, skip: bool) -> list[str]:
    """Refuse those that no row can hold. With `skip`, warn of them, and give that warning."""
    if not (long := [each for each in examples.lessons if each.size > context]):
        return []
    named = ", ".join(f"{each.example.place} ({each.token_count:,} tokens)" for each in long[:5])
    problem = (
        f"{len(long):,} of the examples in {examples.name} exceed the context of "
        f"{context:,}: {named}{' and more' if long[5:] else ''}."
    )
    if not skip or len(long) == len(examples):
        raise UsageError(
            f"{problem} Start the run with context={examples.longest}, shorten them, or leave "
            "them out with skip_long=True."
        )
    warnings.warn(warning := f"{problem} They are left out.", stacklevel=1)
    return [warning]


def _description(examples: Examples) -> dict[str, Any]:
    undated = _undated_fingerprint(examples)
    return {"name": examples.name, "fingerprint": examples.fingerprint, "undated": undated}


def is_described(examples: Examples, description: dict[str, Any]) -> bool:
    """Whether these are the examples that gave this description."""
    if examples.fingerprint == description["fingerprint"]:
        return True
    undated = _undated_fingerprint(examples)
    return undated is not None and undated == description.get("undated")


def _undated_fingerprint(examples: Examples) -> str | None:
    """For a template that writes today's date, as Llama 3.2's does: its tokens do not last."""
    if "strftime_now" not in (template := examples.template or ""):
        return None
    return hashlib.sha256(template.encode() + examples.as_jsonl()).hexdigest()
