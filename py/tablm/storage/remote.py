"""A file on a server, read by range, and never from two versions of it."""

import asyncio
import re
import sys
from dataclasses import dataclass, replace
from urllib.parse import unquote, urlsplit

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import ChangedFileError, SourceError, UsageError
from tablm.storage import http, hub
from tablm.storage.http import Client, Delivery, Reply
from tablm.storage.sources import CHUNK_BYTES, BlobSource, Source, is_file
from tablm.storage.threads import Scratch

HEADWAY = 64 << 10  # bytes. A try that brings this many does not count as a failure


@dataclass(frozen=True)
class Version:
    size: int
    etag: str = ""
    modified: str = ""

    @classmethod
    def of(cls, reply: Reply, size: int) -> "Version":
        return cls(size, reply.header("ETag").removeprefix("W/"), reply.header("Last-Modified"))

    @property
    def mark(self) -> str:
        """What tells it from another version of the same size. A server may give nothing."""
        return self.etag or self.modified

    def contradicts(self, other: "Version") -> bool:
        marks = (self.etag, other.etag) if self.etag else (self.modified, other.modified)
        return self.size != other.size or (all(marks) and marks[0] != marks[1])


class UrlSource(Source):
    def __init__(self, url: str, version: Version, client: Client, *, ranged: bool = True) -> None:
        self.name, self.size = file_name(url), version.size
        self.version, self.ranged = version, ranged
        self._url, self._client = url, replace(client, hasty=False, reached=True)
        # A server that ignores Range sends all from the start, which is kept for later reads.
        self._spool: list[JsValue] = []
        self._whole: Reply | None = None
        self._spooling = asyncio.Lock()

    async def fetch(self, offset: int, length: int) -> JsValue:
        return (await self.view(offset, length)).buffer

    async def view(self, offset: int, length: int, scratch: Scratch | None = None) -> JsValue:
        delivery, end = Delivery(scratch := scratch or Scratch()), offset + length
        scratch.resize(length)

        async def attempt() -> None:
            start = offset + delivery.filled
            reply = await self._client.request(self._url, slice(start, end), delivery)
            self._check(reply, start)
            if not self.ranged:
                return
            delivery.filled += delivery.count
            if delivery.filled == length:
                self._check_end(end, delivery.has_more)
            elif delivery.count < HEADWAY:
                raise reply.broke_off()

        while self.ranged and delivery.filled < length:
            await self._client.retrying(attempt)
        if delivery.filled == length:
            return scratch.bytes
        return browser.scope().Uint8Array.new(await self._from_spool(offset, length))

    def rest(self) -> None:
        """End the download that is open, and let go of what it brought."""
        if self._whole:
            self._whole.transfer.abort()
        self._whole, self._spool = None, []

    def _check(self, reply: Reply, offset: int) -> None:
        if reply.status == 416 or self.version.contradicts(
            Version.of(reply, _stated_size(reply) or self.size)
        ):
            raise ChangedFileError(
                f"{self.name} changed on the server while it was read. Load it again."
            )
        self.ranged = self.ranged and reply.status == 206
        start = re.match(r"bytes (\d+)-", reply.header("Content-Range"))
        if self.ranged and start and int(start[1]) != offset:
            raise SourceError(f"The server sent another part of {self.name} than was asked for.")

    def _check_end(self, end: int, has_more: bool) -> None:
        if has_more and end == self.size:
            raise SourceError(
                f"The server sent more of {self.name} than it announced, as one does that always "
                "compresses. Download the file and pick it."
            )

    async def _from_spool(self, offset: int, length: int) -> JsValue:
        first, end = offset // CHUNK_BYTES, -(-(offset + length) // CHUNK_BYTES)
        async with self._spooling:
            while len(self._spool) < end:
                await self._client.retrying(self._spool_next)
        whole = BlobSource(browser.blob(self._spool[first:end]), self.name)
        return await whole.fetch(offset - first * CHUNK_BYTES, length)

    async def _spool_next(self) -> None:
        """After a break, the server starts over, and what is here already is passed by."""
        reply, self._whole = self._whole, None
        passed = 0 if reply else len(self._spool)
        reply = reply or await self._client.request(self._url, slice(0, None))
        left = self.size - len(self._spool) * CHUNK_BYTES
        try:
            self._check(reply, 0)
            for _ in range(passed):
                await reply.blobs(CHUNK_BYTES, 1)
            (chunk,) = await reply.blobs(min(left, CHUNK_BYTES), 1)
            if chunk.size < min(left, CHUNK_BYTES):
                raise reply.broke_off()
            if left <= CHUNK_BYTES:
                self._check_end(self.size, await reply.transfer.hasMore())
        except BaseException:
            reply.transfer.abort()
            raise
        self._whole = reply
        self._spool.append(chunk)


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2][:255] or http.shown(url)


async def open_source(source: object, *, cache: bool = True) -> Source:
    """`source` is a short name, a URL (relative ones start at the page), or a File."""
    if isinstance(source, str) and (text := hub.cleaned(source)):
        url = http.absolute(hub.resolve(text))
        return await open_url(url, Client(http_cache=cache), spool=False)
    if is_file(source):
        return BlobSource(source, getattr(source, "name", "the file"))
    raise UsageError(f"Expected a short name, a URL or a File, not {source!r:.80}.")


async def open_url(url: str, client: Client, *, spool: bool = True) -> UrlSource:
    """Asks for one byte. Without `spool`, a server that ignores Range is read to the end now."""

    async def attempt() -> UrlSource:
        with (await client.request(url, slice(0, 1))).reading() as reply:
            if reply.status == 416:  # not even one byte
                return UrlSource(url, Version.of(reply, 0), client)
            size = _stated_size(reply)
            if reply.status == 206:
                await reply.transfer.fill(browser.scope().Uint8Array.new(2))
                size = size or await _length_of_all(url, client)
                return UrlSource(url, Version.of(reply, size), client)
            if size and spool:
                return UrlSource(url, Version.of(reply, size), client, ranged=False)
            chunks = await reply.blobs(CHUNK_BYTES, sys.maxsize)
            version = Version.of(reply, sum(int(chunk.size) for chunk in chunks))
            whole = UrlSource(url, version, client, ranged=False)
            whole._spool = chunks
            return whole

    return await client.retrying(attempt, first=True)


async def _length_of_all(url: str, client: Client) -> int:
    """Another origin may hide Content-Range, but not Content-Length. No HEAD: a signed URL is
    good for one method only.
    """
    with (await client.request(url, slice(0, None))).reading() as reply:
        if not (length := reply.header("Content-Length")).isdecimal():
            raise SourceError(f"The server does not tell the size of {file_name(url)}.")
    return int(length)


def _stated_size(reply: Reply) -> int | None:
    if reply.status == 206:
        size = reply.header("Content-Range").rpartition("/")[2]
    else:
        size = "" if reply.header("Content-Encoding") else reply.header("Content-Length")
    return int(size) if size.isdecimal() else None
