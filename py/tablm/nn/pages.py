"""Keys and values, in pages."""

from collections.abc import Sequence

import numpy as np

from tablm import ops
from tablm.errors import UnsupportedError
from tablm.gpu.view import ceil_div
from tablm.nn.pool import Pool
from tablm.nn.state import Room, State
from tablm.ops import Tensor
from tablm.ops.table import Span

PAGE = 32  # tokens


def key_values(room: Room, heads: tuple[int, int], window: int | None) -> ops.KeyValues:
    """One layer's. Layers with the same window go through their pages alike, and share a table."""
    if room.dtype == "KV8" and (width := heads[0] * heads[1]) % 32:
        raise UnsupportedError(f'kv="Q8_0" needs keys in blocks of 32, and these are {width} wide.')
    table = room.state((PageTable, window), PageTable, window)
    keys, values = (table.pool.tensor((PAGE, *heads), room.dtype) for _ in range(2))
    return ops.KeyValues(keys, values, window, cached=True, pages=table.tensor)


class PageTable(State):
    """Sequences that start alike share pages, until one of them writes to a page and copies it.

    With a window, a sequence keeps only that and one pass more, since a pass writes all its keys
    before its first query reads any. It also keeps the window before its committed length.
    """

    takes_drafts = takes_bursts = True  # keys that do not count are just overwritten

    def __init__(self, room: Room, window: int | None) -> None:
        self._arena, self._window = room.arena, window or room.context
        self._kept = self._window + room.most_rows
        # A window's ends, and its next page, lie across the borders of pages.
        count = min(ceil_div(room.first_tokens, PAGE), ceil_div(self._kept, PAGE) + 2)
        self.pool = Pool(room.arena, count, (PAGE, "tokens"))
        shape = room.sequences, ceil_div(room.context, PAGE)
        self.tensor = Tensor.zeros(room.arena, shape, "U32")
        self._pages: list[dict[int, int]] = [{} for _ in range(room.sequences)]  # by their numbers
        self._committed = [0] * room.sequences

    def prepare(self, spans: Sequence[Span]) -> int:
        count = 0
        for span in spans:
            if numbers := self._lacking(span):
                self._drop_older(span.sequence, (span.end - self._kept) // PAGE)
                count += len(numbers)
        return count

    def advance(self, spans: Sequence[Span]) -> None:
        for span in spans:
            if numbers := self._lacking(span):
                own = self._pages[span.sequence]
                for number in numbers:
                    own[number] = self.pool.copy(own[number]) if number in own else self.pool.take()
                self._write(span.sequence, range(numbers[0], numbers[-1] + 1))

    def commit(self, sequence: int, length: int) -> None:
        self._committed[sequence] = length

    def reach(self, sequence: int, length: int) -> int:
        own = self._pages[sequence]
        options = length, min(length, self._committed[sequence]), 0
        return next(n for n in options if all(number in own for number in self._seen_after(n)))

    def fork(self, source: int, target: int, length: int) -> None:
        end, share = ceil_div(length, PAGE), self.pool.share
        pages = {
            number: share(page) for number, page in self._pages[source].items() if number < end
        }
        for page in self._pages[target].values():
            self.pool.release(page)
        self._pages[target] = pages
        self._committed[target] = min(length, self._committed[source])
        if pages and source != target:
            self._write(target, range(min(pages), end))

    def _lacking(self, span: Span) -> list[int]:
        """The pages that it writes to, and that its sequence does not yet have to itself."""
        own = self._pages[span.sequence]
        numbers = range(span.start // PAGE, (span.end - 1) // PAGE + 1)
        return [n for n in numbers if n not in own or self.pool.is_shared(own[n])]

    def _seen_after(self, length: int) -> range:
        """The pages whose keys the token after `length` sees."""
        return range(max(0, length - self._window + 1) // PAGE, ceil_div(length, PAGE))

    def _drop_older(self, sequence: int, first_kept: int) -> None:
        own, committed = self._pages[sequence], self._seen_after(self._committed[sequence])
        for number in [n for n in own if n < first_kept] if first_kept > 0 else ():
            if number not in committed:
                self.pool.release(own.pop(number))

    def _write(self, sequence: int, numbers: range) -> None:
        entries = np.array([self._pages[sequence].get(number, 0) for number in numbers], np.uint32)
        place = self.tensor.row_range(sequence, 1).column_range(numbers.start, len(numbers))
        self._arena.write(place, entries)
