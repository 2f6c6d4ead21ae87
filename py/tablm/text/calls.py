"""Telling tool calls from the text around them."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from tablm.text.call_syntax import JSON_KEYS, Call, Schemas, read_calls
from tablm.text.call_values import Scanner

# What opens a call, and what closes it.
CALLS = {
    "<tool_call>": "</tool_call>",  # Qwen, SmolLM3, Granite 4
    "<|tool_call>": "<tool_call|>",  # Gemma 4
    "<|tool_call_start|>": "<|tool_call_end|>",  # LFM2
    "<|tool_call|>": "<|/tool_call|>",  # Phi-4; Granite 3, which does not close it
    "[TOOL_CALLS]": "",  # Mistral
}
CLOSERS = tuple(filter(None, CALLS.values()))
_OPENER, _CLOSER = ("|".join(map(re.escape, each)) for each in (CALLS, CLOSERS))
_TAG_OR_LINE = re.compile(r"(?=<|\[TOOL_CALLS\]|\[[A-Z_]*\Z)|^[ \t]*(?=\S)", re.MULTILINE)
_PROSE_AFTER_CALL = re.compile(rf"(?:{_CLOSER})\s*[^\s<]")
_LOOK_AHEAD = 200  # characters, which are enough to see whether a call begins

# Where a call without markers counts: nowhere, at the reply's start, or also as its last lines.
Unmarked = Literal["nowhere", "first", "first or last"]


@dataclass(frozen=True)
class WrittenCall:
    text: str  # as the model wrote it
    name: str = "unknown"
    arguments: dict[str, Any] = field(default_factory=dict)
    well_formed: bool = True


class CallFinder:
    """With `only_first`, all after the reply's start is text: a schema's strings may hold tags."""

    def __init__(
        self, schemas: Schemas, unmarked: Unmarked = "nowhere", *, only_first: bool = False
    ) -> None:
        self._schemas, self._unmarked, self._only_first = schemas, unmarked, only_first
        # How calls begin, without their white space.
        named = [name + bracket for name in schemas for bracket in "{("]
        bodies = ["{", "[", "<function=", "call:", *CLOSERS, *named]
        self._marked_starts = [opener + body for opener in CALLS for body in bodies]
        self._marked_starts += ["[TOOL_CALLS]"]  # any name may follow
        self._marked_starts += [f"<function={name}>" for name in schemas if not only_first]
        objects = [f"{{{quote}{key}{quote}:" for key in JSON_KEYS for quote in "\"'"]
        self._unmarked_starts = [*objects, *(f"[{each}" for each in objects)]
        self._unmarked_starts += [f"[{name}(" for name in schemas]
        self._unmarked_starts += [f"call:{each}" for each in named]

    def plain_length(self, text: str, known: int) -> int:
        """How much of an unfinished answer is surely text. The first `known` characters are."""
        start = next(self._starts(text, known, text[:known], growing=True), len(text))
        return known + len(text[known:start].rstrip())  # white space before a call is no text

    def split(self, text: str, known: int = 0) -> list[str | WrittenCall]:
        """The texts and calls that a finished answer has after its first `known` characters."""
        parts: list[str | WrittenCall] = []
        at, prose = known, text[:known]
        while found := self._next_calls(text, at, prose):
            start, end, calls = found
            parts += [text[at:start].rstrip(), *calls]
            at, prose = end, prose + text[at:start]
        parts.append(text[at:].rstrip() if parts else text[at:])
        return [part for part in parts if part]

    def thought_length(self, text: str, known: int) -> int:
        """How much of an unfinished thinking is surely no part of calls that end it."""
        known = max([known, *(found.end() for found in _PROSE_AFTER_CALL.finditer(text, known))])
        return next(self._tags(text, known, growing=True), len(text))

    def split_thought(self, text: str, known: int) -> tuple[str, list[WrittenCall]]:
        """Thinking that was never closed, and the whole calls that end it."""
        for start in self._tags(text, self.thought_length(text, known), growing=False):
            if calls := self._only_calls(text[start:]):
                return text[:start], calls
        return text, []

    def _tags(self, text: str, at: int, growing: bool) -> Iterator[int]:
        return self._starts(text, at, text[:at], growing, thinking=True)

    def _starts(
        self, text: str, at: int, prose: str, growing: bool, thinking: bool = False
    ) -> Iterator[int]:
        """Where calls seem to begin, or in a `growing` text may yet. `prose` came before `at`."""
        first = len(text) - len(text[at:].lstrip()) if not prose.strip() else len(text)
        places = {first, *(found.end() for found in _TAG_OR_LINE.finditer(text, at))}
        for place in sorted(places - {len(text)}):
            opens = place == first
            if self._only_first and not opens and not thinking:
                return
            starts = self._marked_starts
            unmarked = self._unmarked == "first or last" or (opens and self._unmarked == "first")
            if unmarked and not thinking:
                starts = starts + self._unmarked_starts
            ahead = "".join(text[place : place + _LOOK_AHEAD].split())
            begins = ahead in CALLS or ahead.startswith(tuple(starts))
            may_begin = growing and any(start.startswith(ahead) for start in starts)
            if (begins or may_begin) and not _in_code(prose + text[at:place]):
                yield place

    def _next_calls(
        self, text: str, at: int, prose: str
    ) -> tuple[int, int, list[WrittenCall]] | None:
        for start in self._starts(text, at, prose, growing=False):
            scanner, opens = Scanner(text, start), not (prose + text[at:start]).strip()
            if scanner.take(_OPENER):
                calls = self._between_markers(scanner, start)
            else:
                calls = self._without_markers(scanner, opens)
            if calls:
                return start, scanner.at, calls
        return None

    def _between_markers(self, scanner: Scanner, start: int) -> list[WrittenCall]:
        """The closing marker may be missing, and several calls may share a pair."""
        text, inside, calls = scanner.text, scanner.at, list[Call]()
        ending = rf"{_CLOSER}|(?={_OPENER})|\Z"
        try:
            while not (calls and scanner.take(ending)):
                calls += read_calls(scanner, self._schemas)
                scanner.take("[;,]")
        except ValueError:
            scanner.at = inside
            scanner.expect(f".*?(?:{ending})")
            written, line = text[start : scanner.at], text[:start].rpartition("\n")[2]
            if line.strip() and not any(name in written for name in self._schemas):
                return []  # a sentence about the markers
            return [WrittenCall(written, well_formed=False)]
        return _written(text[start : scanner.at], calls)

    def _without_markers(self, scanner: Scanner, opens: bool) -> list[WrittenCall]:
        """These could be an answer in JSON, so they must be more plainly calls."""
        text, start, is_tag = scanner.text, scanner.at, scanner.sees("<function=")
        calls, end = list[Call](), start
        with contextlib.suppress(ValueError):
            while not calls or (not is_tag and scanner.sees(r"[{\[]")):
                calls += read_calls(scanner, self._schemas)
                scanner.take(f"[;,]|{_CLOSER}")
                end = scanner.at
        scanner.at = end
        if not calls:
            names = "|".join(map(re.escape, self._schemas))
            meant = rf'\{{[^{{]*?"name":\s*"(?:{names})",\s*"(?:parameters|arguments)":.*'
            if opens and scanner.take(rf"(?:<function=|call:).*|{meant}"):
                return [WrittenCall(text[start:], well_formed=False)]
            return []
        written = text[start:end]
        if all(name in self._schemas for name, _ in calls):
            counts = bool(opens or is_tag or not text[end:].strip())
        else:  # a tool that the model made up
            counts = opens and self._unmarked == "first or last" and '"parameters"' in written
        return _written(written, calls) if counts else []

    def _only_calls(self, text: str) -> list[WrittenCall]:
        parts = self.split(text)
        calls = [part for part in parts if isinstance(part, WrittenCall) and part.well_formed]
        return calls if len(calls) == len(parts) else []


def _written(text: str, calls: list[Call]) -> list[WrittenCall]:
    return [WrittenCall(text, name, arguments) for name, arguments in calls]


def _in_code(prose: str) -> bool:
    """Whether Markdown's code is open. A call there is being shown, not made."""
    *earlier, last = prose.split("```")
    return len(earlier) % 2 == 1 or last.rpartition("\n")[2].count("`") % 2 == 1
