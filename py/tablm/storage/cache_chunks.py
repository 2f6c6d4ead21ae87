"""The chunks of one file that the cache holds."""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tablm.browser import JsValue


@dataclass(frozen=True, order=True)
class Chunk:
    start: int
    stop: int
    blob: JsValue = field(compare=False)
    on_disk: bool = field(default=False, compare=False)


def chunk_name(file_id: str, span: range | Chunk) -> str:
    return f"{file_id}-{span.start}-{span.stop}"


def parse_chunk_name(name: str) -> tuple[str, range] | None:
    match = re.fullmatch(r"([0-9a-f]+)-([0-9]+)-([0-9]+)", name)
    return (match[1], range(int(match[2]), int(match[3]))) if match else None


class StoredChunks:
    """They may overlap, since another GPU has the file cut in other places."""

    def __init__(self) -> None:
        self._in_order: list[Chunk] = []
        self._longest = 0

    def add(self, chunk: Chunk) -> None:
        """It replaces one with the same span."""
        first, end = (find(self._in_order, chunk) for find in (bisect.bisect_left, bisect.bisect))
        self._in_order[first:end] = [chunk]
        self._longest = max(self._longest, chunk.stop - chunk.start)

    def remove(self, chunk: Chunk) -> None:
        self._in_order = [each for each in self._in_order if each is not chunk]

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self._in_order)

    @property
    def size(self) -> int:
        """The bytes that they hold between them."""
        end = max((chunk.stop for chunk in self._in_order), default=0)
        return sum(span.stop - span.start for span, chunk in self.cover(0, end) if chunk)

    def holding(self, start: int, stop: int) -> Chunk | None:
        near = self._near(start, stop)
        return next((each for each in near if each.start <= start and stop <= each.stop), None)

    def cover(self, start: int, stop: int) -> Iterator[tuple[range, Chunk | None]]:
        """Consecutive spans, each with the chunk that has it, or with None if it is missing."""
        at = start
        for chunk in self._near(start, stop):
            if chunk.start > at:
                yield range(at, chunk.start), None
                at = chunk.start
            if (end := min(chunk.stop, stop)) > at:
                yield range(at, end), chunk
                at = end
        if at < stop:
            yield range(at, stop), None

    def _near(self, start: int, stop: int) -> list[Chunk]:
        first, end = (
            bisect.bisect_left(self._in_order, place, key=lambda chunk: chunk.start)
            for place in (start - self._longest, stop)
        )
        return self._in_order[first:end]
