"""A file on a server, read through the cache."""

import asyncio

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import SourceError
from tablm.storage.cache_chunks import Chunk
from tablm.storage.cache_entry import Entry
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
        async with self._mending:  # or a part of the damaged chunk would be downloaded twice
            pass
        if chunk := self._entry.chunks[self._id].holding(offset, offset + length):
            return await self._read(range(offset, offset + length), chunk, scratch)
        if len(parts := self._cover(offset, length)) == 1:
            return await self._read(*parts[0], scratch)
        data = browser.scope().Uint8Array.new(length)
        for span, chunk in parts:
            data.set(await self._read(span, chunk), span.start - offset)
        return data

    async def fetch_quickly(self, offset: int, length: int) -> JsValue | None:
        """Only these reads are checked, so the Blob serves only what could not be stored."""
        stored = all(chunk for _, chunk in self._cover(offset, length))
        return await self.fetch(offset, length) if stored or self._entry.was_damaged else None

    async def blob(self, offset: int, length: int) -> JsValue:
        """Of the cache's own files, where they could be written."""
        parts = []
        for span, chunk in self._cover(offset, length):
            if chunk:
                parts.append(_slice(span, chunk))
                continue
            data = await self.fetch(span.start, span.stop - span.start)
            await self._entry.flush()
            stored = self._cover(span.start, span.stop - span.start)
            slices = [_slice(part, chunk) for part, chunk in stored if chunk]
            parts.append(browser.blob(slices if len(slices) == len(stored) else [data]))
        return browser.blob(parts)

    def _cover(self, offset: int, length: int) -> list[tuple[range, Chunk | None]]:
        return list(self._entry.chunks[self._id].cover(offset, offset + length))

    async def _read(
        self, span: range, chunk: Chunk | Scratch | None, scratch: Scratch | None = None
    ) -> JsValue:
        """A Uint8Array, from the chunk, or downloaded if there is none."""
        chunk = chunk or await self._obtain(span, scratch)
        if isinstance(chunk, Scratch):
            return chunk.bytes
        try:
            data = await self._entry.read(self._id, chunk, span, scratch)
        except browser.js_error():  # the copy has been deleted meanwhile
            return (await self._download(span, scratch)).bytes
        if data is None:
            whole = await self._replace(chunk)
            return whole.subarray(span.start - chunk.start, span.stop - chunk.start)
        return data

    async def _replace(self, damaged: Chunk) -> JsValue:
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

    async def _obtain(self, span: range, scratch: Scratch | None) -> Chunk | Scratch:
        return await self._entry.obtain(self._id, span, lambda: self._download(span, scratch))

    async def _download(self, span: range, scratch: Scratch | None) -> Scratch:
        data = scratch or Scratch()
        data.bytes = await self._remote.view(span.start, span.stop - span.start, data)
        return data


def _slice(span: range, chunk: Chunk) -> JsValue:
    return chunk.blob.slice(span.start - chunk.start, span.stop - chunk.start)
