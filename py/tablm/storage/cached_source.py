"""A file on a server, read through the cache."""

import asyncio

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import SourceError
from tablm.storage.cache_entry import Entry
from tablm.storage.cache_pieces import Piece
from tablm.storage.sources import Source
from tablm.storage.threads import Scratch


class CachedSource(Source):
    def __init__(self, remote: Source, entry: Entry, file_id: str) -> None:
        self.name, self.size = remote.name, remote.size
        self._remote, self._entry, self._id = remote, entry, file_id
        self._mending = asyncio.Lock()

    async def fetch(self, offset: int, length: int) -> JsValue:
        data = await self.view(offset, length)
        return (data if data.buffer.byteLength == length else data.slice()).buffer

    async def view(self, offset: int, length: int, scratch: Scratch | None = None) -> JsValue:
        async with self._mending:  # or a part of the damaged piece would be downloaded twice
            pass
        if piece := self._entry.pieces[self._id].holding(offset, offset + length):
            return await self._read(range(offset, offset + length), piece, scratch)
        if len(parts := self._cover(offset, length)) == 1:
            return await self._read(*parts[0], scratch)
        data = browser.scope().Uint8Array.new(length)
        for span, piece in parts:
            data.set(await self._read(span, piece), span.start - offset)
        return data

    async def fetch_quickly(self, offset: int, length: int) -> JsValue | None:
        """Only these reads are checked, so the Blob serves only what could not be stored."""
        stored = all(piece for _, piece in self._cover(offset, length))
        return await self.fetch(offset, length) if stored or self._entry.was_damaged else None

    async def blob(self, offset: int, length: int) -> JsValue:
        """Of the cache's own files, where they could be written."""
        parts = []
        for span, piece in self._cover(offset, length):
            if piece:
                parts.append(_slice(span, piece))
                continue
            data = await self.fetch(span.start, span.stop - span.start)
            await self._entry.flush()
            stored = self._cover(span.start, span.stop - span.start)
            slices = [_slice(part, piece) for part, piece in stored if piece]
            parts.append(browser.blob(slices if len(slices) == len(stored) else [data]))
        return browser.blob(parts)

    def _cover(self, offset: int, length: int) -> list[tuple[range, Piece | None]]:
        return list(self._entry.pieces[self._id].cover(offset, offset + length))

    async def _read(
        self, span: range, piece: Piece | Scratch | None, scratch: Scratch | None = None
    ) -> JsValue:
        """A Uint8Array, from the piece, or downloaded if there is none."""
        piece = piece or await self._obtain(span, scratch)
        if isinstance(piece, Scratch):
            return piece.bytes
        try:
            data = await self._entry.read(self._id, piece, span, scratch)
        except browser.js_error():  # the copy has been deleted meanwhile
            return (await self._download(span, scratch)).bytes
        if data is None:
            whole = await self._replace(piece)
            return whole.subarray(span.start - piece.start, span.stop - piece.start)
        return data

    async def _replace(self, damaged: Piece) -> JsValue:
        span = range(damaged.start, damaged.stop)
        try:
            async with self._mending:
                whole = await self._obtain(span, None)
                await self._entry.flush()
            return await self._read(span, whole)
        except SourceError as error:
            raise type(error)(
                f"The cached copy of {self.name} is damaged, and the bytes from {damaged.start:,} "
                f"to {damaged.stop:,} could not be downloaded again. {error}"
            ) from None

    async def _obtain(self, span: range, scratch: Scratch | None) -> Piece | Scratch:
        return await self._entry.obtain(self._id, span, lambda: self._download(span, scratch))

    async def _download(self, span: range, scratch: Scratch | None) -> Scratch:
        data = scratch or Scratch()
        data.bytes = await self._remote.view(span.start, span.stop - span.start, data)
        return data


def _slice(span: range, piece: Piece) -> JsValue:
    return piece.blob.slice(span.start - piece.start, span.stop - piece.start)
