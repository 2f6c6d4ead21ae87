"""The table that describes a pass. Kernels read it through shaders/attention/table.wgsl."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Each has an entry for each row of the pass. A row attends to its sequence's keys from the cell
# `first_key` to the cell `last_key`. `live` is the count of rows that are not padding.
LINES = ("position", "sequence", "cell", "first_key", "last_key", "live")
MOST_DRAFTED = 7  # so that a step with a draft has no more rows than a mat-vec takes


class Span(NamedTuple):
    """The rows of a pass that belong to one sequence. They fill its cells from start to end."""

    sequence: int
    start: int
    end: int
    positions: Sequence[int] | None = None  # for RoPE; by default, the cells
    bidirectional: bool = False  # whether its rows also see those after them
    drafted: int = 0  # its last rows, which may be taken back
    last_keys: Sequence[int] | None = None  # for each row, if only some see those after them

    def first_of(self, parts: int) -> "Span":
        return self._replace(end=self.start + (self.end - self.start) // parts)


def fill(spans: Sequence[Span], rows: int, *, cached: bool) -> NDArray[np.uint32]:
    """The table for these spans, one after another. With no cache, the cells are the rows."""
    lines = [array("I") for _ in LINES]
    position, sequence, cell, first_key, last_key, live = lines
    for span in spans:
        count = span.end - span.start
        start = span.start if cached else len(cell)
        cells = array("I", range(start, start + count))
        position.extend(range(span.start, span.end) if span.positions is None else span.positions)
        sequence += array("I", [span.sequence]) * count
        cell += cells
        first_key += array("I", [0 if cached else start]) * count
        last_key.extend(span.last_keys or (cells[-1:] * count if span.bidirectional else cells))
    live.append(len(cell))
    # Padding repeats the last row, so that a workgroup which reaches into it sees no other keys.
    if rows > 1:
        lines = [line + line[-1:] * (rows - len(line)) for line in lines]
    return np.frombuffer(b"".join(lines), np.uint32).reshape(len(LINES), rows)
