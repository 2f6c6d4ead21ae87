"""One model's folder in the cache.

Each chunk that is downloaded becomes a file of its own, which counts only at its full size. So a
download can stop anywhere, two tabs can share it, and there is no index to fall out of step.
It ends in checksums, and a chunk that fails them counts as missing.
"""

import asyncio
import contextlib
import time
import weakref
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Self

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import Error, StorageError
from tablm.storage import cache_checksums, cache_manifest, http, locks
from tablm.storage.cache_chunks import Chunk, StoredChunks, chunk_name, parse_chunk_name
from tablm.storage.cache_manifest import CachedFile, Manifest, read_manifest
from tablm.storage.folders import Folder
from tablm.storage.threads import Scratch

CHUNK_PATIENCE_MS = 60_000  # for another tab that is downloading the same chunk


async def models_folder() -> Folder:
    return await (await Folder.root()).folder("models")


def lock_name(key: str) -> str:
    return f"tablm model {key}"


def _close_all(readers: dict[str, JsValue]) -> None:
    while readers:
        readers.popitem()[1].close()


class Entry:
    """It only reads until `start`, so a file that is refused leaves nothing behind.

    A fault of the storage never stops a load: it ends the writing, and is kept in `problem`.
    """

    def __init__(self, key: str) -> None:
        self.key = key
        self.manifest: Manifest | None = None
        self.chunks: defaultdict[str, StoredChunks] = defaultdict(StoredChunks)  # by file id
        self.problem: str | None = None
        self.was_damaged = False
        self._damaged: set[str] = set()  # the names of files that are yet to be written again
        self._folder: Folder | None = None
        self._pending: Manifest | None = None  # of the load that is under way
        self._early: dict[tuple[str, range], Scratch] | None = {}  # downloaded before `start`
        self._writes: set[asyncio.Future[object]] = set()
        self._in_use = False  # by a loaded model, for which the readers stay open
        self._readers: dict[str, JsValue] = {}
        weakref.finalize(self, _close_all, self._readers)
        self._release: Callable[[], Awaitable[None] | None] | None = None

    @classmethod
    async def open(cls, key: str) -> Self:
        entry = cls(key)
        try:
            if key in await (models := await models_folder()).names():
                await entry._scan(await models.folder(key))
        except Error as error:
            entry.problem = str(error)
        return entry

    @property
    def whole(self) -> Manifest | None:
        """The manifest, if a load has finished."""
        return self.manifest if self.manifest and self.manifest.complete else None

    async def start(
        self, name: str, url: str, files: dict[str, CachedFile], addresses: dict[str, str]
    ) -> None:
        """Keep these versions from now on. An earlier whole copy stays until they are whole."""
        early, self._early = self._early, None
        if self.problem or early is None:
            return
        on_disk = (c for file in files.values() for c in self.chunks[file.id] if c.on_disk)
        checked = all(map(cache_checksums.has_checksums, on_disk))
        self._pending = Manifest(
            name, http.shown(url), files, False, time.time(), addresses, checked
        )
        try:
            models = await models_folder()
            if release := await locks.acquire(lock_name(self.key), shared=True):
                self._release = weakref.finalize(self, release)
            self._folder = await models.folder(self.key)  # only now is a deletion over
            self.manifest = await read_manifest(self._folder)  # another tab may have finished
            if not self.whole:
                await self._write_manifest(self._folder, self._pending)
            await self._sweep(*files.values(), *(self.whole.files.values() if self.whole else ()))
        except Error as error:
            self.problem = str(error)
        for (file_id, span), data in early.items():

            async def given(data: Scratch = data) -> Scratch:
                return data

            self._begin_write(self.obtain(file_id, span, given))

    async def obtain(
        self, file_id: str, span: range, download: Callable[[], Awaitable[Scratch]]
    ) -> Scratch | Chunk:
        """What `download` gives, once stored; or the chunk, if another tab has just stored it."""
        name = chunk_name(file_id, span)
        if self._early is not None:
            data = await download()
            self._early[file_id, span] = Scratch(data.bytes)  # a copy
            self.chunks[file_id].add(Chunk(span.start, span.stop, browser.blob([data.bytes])))
            return data
        if self.problem or not self._folder:
            return await download()
        # Tabs of an earlier tablm know the lock by this name.
        release = await locks.acquire(f"tablm piece {name}", patience_ms=CHUNK_PATIENCE_MS)
        try:
            if stored := await self._adopt(name):
                return stored
            data = await download()
            write = self._begin_write(self._write(self._folder, name, data, bool(release)))
            self._begin_write(self._adopt_after(write, name, release))
            release = None
            await asyncio.shield(write)
            return data
        finally:
            if release:
                release()

    async def read(
        self, file_id: str, chunk: Chunk, span: range, scratch: Scratch | None
    ) -> JsValue | None:
        """A Uint8Array of bytes that lie in the chunk. None if it is damaged, and now missing."""
        name, reader = chunk_name(file_id, chunk), None
        if self._folder and chunk.on_disk:
            reader = self._readers.pop(name, None) or await self._folder.reader(name)
        try:
            data = await cache_checksums.read_checked(name, chunk, span, reader, scratch)
            if data is None:
                self.chunks[file_id].remove(chunk)
                self._damaged.add(name)
                self.was_damaged = True
            return data
        finally:
            if reader and self._in_use and name not in self._readers and name not in self._damaged:
                self._readers[name] = reader
            elif reader:
                reader.close()

    async def flush(self) -> None:
        while self._writes:
            await asyncio.wait(self._writes)

    async def finish(self, *, in_use: bool) -> None:
        """All has been read. A copy that cannot be whole gives its room back."""
        await self.flush()
        folder, pending = self._folder, self._pending
        if folder and pending and not self.problem:
            try:
                old = self.whole
                if not old or (old.files, old.addresses) != (pending.files, pending.addresses):
                    await self._write_manifest(folder, replace(pending, complete=True))
                    await self._sweep(*pending.files.values())
            except Error as error:
                self.problem = str(error)
        self._in_use = in_use
        if not in_use:
            if self.problem:
                await self._give_up()
            self.close()

    async def discard(self, files: dict[str, CachedFile]) -> None:
        """These versions are no good. A bad answer from the server never costs other versions."""
        await self.flush()
        if not self.manifest or (files and files.items() <= self.manifest.files.items()):
            await self._remove()
        elif self._pending:
            await self._give_up()

    def close(self) -> None:
        """Let it be deleted. It can still be read, for as long as that lasts."""
        self._folder, self._early, self._in_use = None, None, False
        _close_all(self._readers)
        if self._release:
            self._release()

    async def _give_up(self) -> None:
        with contextlib.suppress(Error):
            await (self._sweep(*self.whole.files.values()) if self.whole else self._remove())

    async def _remove(self) -> None:
        """Unless another load is at work in it."""
        if not self._folder:
            return
        if self._release and (released := self._release()):
            await released
        if release := await locks.acquire(lock_name(self.key), patience_ms=100):
            try:
                self.chunks.clear()
                with contextlib.suppress(Error):
                    await (await models_folder()).remove(self.key)
            finally:
                await release()

    async def _scan(self, folder: Folder) -> None:
        self.manifest = await read_manifest(folder)
        self._folder = folder
        await asyncio.gather(*map(self._adopt, await folder.names()))

    async def _adopt(self, name: str) -> Chunk | None:
        """The chunk of this name, if it is there and whole."""
        if not self._folder or name in self._damaged or not (parsed := parse_chunk_name(name)):
            return None
        file_id, span = parsed
        length = span.stop - span.start
        sizes = [cache_checksums.file_size(length)]
        sizes += [] if self.manifest and self.manifest.checked else [length]
        with contextlib.suppress(StorageError):  # Firefox locks a file that is being written
            if (file := await self._folder.file(name)) and file.size in sizes:
                self.chunks[file_id].add(chunk := Chunk(span.start, span.stop, file, on_disk=True))
                return chunk
        return None

    def _begin_write(self, job: Awaitable[object]) -> asyncio.Future[object]:
        self._writes.add(write := asyncio.ensure_future(job))
        write.add_done_callback(self._writes.discard)
        return write

    async def _write(self, folder: Folder, name: str, data: Scratch, has_lock: bool) -> None:
        try:
            # Without the lock, another tab may have stored it meanwhile.
            if has_lock or not await self._adopt(name):
                checksums = await cache_checksums.checksums_of(name, data)
                await folder.write_at_once(name, data, checksums)
                self._damaged.discard(name)
        except Error as error:
            self.problem = self.problem or str(error)

    async def _adopt_after(
        self, write: Awaitable[object], name: str, release: locks.Release | None
    ) -> None:
        try:
            await write
            await self._adopt(name)
        finally:
            if release:
                release()

    async def _sweep(self, *kept: CachedFile) -> None:
        """Remove other versions. The browser refuses what another tab is writing."""
        ids = {file.id for file in kept}
        for file_id in self.chunks.keys() - ids:
            del self.chunks[file_id]
        if folder := self._folder:
            for name in await folder.names():
                if name.partition("-")[0] not in ids and not name.startswith("manifest"):
                    with contextlib.suppress(StorageError):
                        await folder.remove(name)

    async def _write_manifest(self, folder: Folder, manifest: Manifest) -> None:
        async with folder.writing(cache_manifest.FILE_NAME) as stream:
            await stream.write(browser.to_js(manifest.encode()))
        self.manifest = manifest
