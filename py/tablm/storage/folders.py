"""Folders in the browser's private file system (OPFS), which outlasts the page."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Self

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import StorageError
from tablm.storage.threads import Scratch, Script
from tablm.tasks import seen_through

Send = Callable[[JsValue], Awaitable[None]]  # takes a Uint8Array

DRAFT_SUFFIX = ".draft"
_FILES = Script("files.js")
_FULL = (
    "The browser's storage is full. What was saved before is unharmed. "
    "Delete old runs or cached models, or free some disk space, and try again."
)
_BUSY = "A stored file is in use. Close tablm's other tabs, or reload this one, and try again."


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except browser.js_error() as error:
        if getattr(error, "name", "") == "QuotaExceededError":
            raise StorageError(_FULL) from None
        if getattr(error, "name", "") == "NoModificationAllowedError":
            raise StorageError(_BUSY) from None
        raise StorageError(
            f"The browser refused its storage, as it may in a private window: {error}"
        ) from None


@contextlib.contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except browser.js_error() as error:
        if getattr(error, "name", "") != "NotFoundError":
            raise


def _close(access: JsValue) -> None:
    access.close()


def _has_quick_handles() -> bool:
    """As Chromium has in a worker: synchronous ones, which need not lock other tabs out."""
    kind = getattr(browser.scope(), "FileSystemSyncAccessHandle", None)
    return bool(kind and browser.scope().Reflect.has(kind.prototype, "mode"))


class Folder:
    def __init__(self, handle: JsValue, path: tuple[str, ...] = ()) -> None:
        self._handle, self._path = handle, path

    @classmethod
    async def root(cls) -> "Folder":
        """tablm's own folder."""
        storage = getattr(browser.scope().navigator, "storage", None)
        if not hasattr(storage, "getDirectory"):
            raise StorageError("This page has no storage. Serve it over https or from localhost.")
        # Pyodide knows an error by its `stack`. Chromium's has none, and the await would never end.
        if full := getattr(browser.scope(), "QuotaExceededError", None):
            full.prototype.stack = ""
        with _explained():
            return await cls(await browser.scope().navigator.storage.getDirectory()).folder("tablm")

    async def folder(self, name: str) -> Self:
        """It is made if it is not there."""
        with _explained():
            options = browser.to_js({"create": True})
            handle = await self._handle.getDirectoryHandle(name, options)
            return type(self)(handle, (*self._path, name))

    async def names(self) -> list[str]:
        with _explained():
            return sorted([name async for name in self._handle.keys()])  # noqa: SIM118

    async def file(self, name: str) -> JsValue | None:
        """A File, or None if nothing has been written under this name."""
        with _explained(), _unless_missing():
            file = await (await self._handle.getFileHandle(name)).getFile()
            return file if file.size else None
        return None

    @contextlib.asynccontextmanager
    async def writing(self, name: str) -> AsyncIterator[JsValue]:
        """A stream to `write` to. The file changes only when the block has ended well."""
        with _explained():
            handle = await self._handle.getFileHandle(name, browser.to_js({"create": True}))
            stream = await seen_through(handle.createWritable(), lambda stream: stream.abort())
            try:
                yield stream
            except BaseException:
                with contextlib.suppress(browser.js_error()):
                    await seen_through(stream.abort())
                raise
            await seen_through(stream.close())

    @contextlib.asynccontextmanager
    async def writing_bytes(self, name: str) -> AsyncIterator[Send]:
        """The same, and several times quicker where a draft can be written and then renamed."""
        if not _has_quick_handles():
            async with self.writing(name) as stream:
                yield stream.write
            return

        async def send(data: JsValue) -> None:
            if access.write(data) != data.byteLength:
                raise StorageError(_FULL)

        try:
            with _explained():
                options = browser.to_js({"create": True})
                draft = await self._handle.getFileHandle(name + DRAFT_SUFFIX, options)
                access = await seen_through(draft.createSyncAccessHandle(), _close)
                try:
                    if access.getSize():  # after a truncation, ext4 makes `close` wait for the disk
                        access.truncate(0)
                    yield send
                finally:
                    access.close()
                await seen_through(draft.move(self._handle, name))
        except BaseException:
            with contextlib.suppress(StorageError):
                await seen_through(self.remove(name + DRAFT_SUFFIX))
            raise

    async def write_at_once(self, name: str, data: Scratch, tail: JsValue) -> None:
        """In a worker it is much quicker than `writing`, but a fault may leave the file short."""
        if not hasattr(browser.scope(), "FileSystemSyncAccessHandle"):
            async with self.writing(name) as stream:
                for part in data.bytes, tail:
                    await stream.write(part)
            return
        with _explained():
            await seen_through(_FILES.call("write", data, tail, (*self._path, name)))

    async def reader(self, name: str) -> JsValue | None:
        """A handle to `read` and `close`, which is several times quicker than a File.

        None where it would lock other tabs out.
        """
        if _has_quick_handles():
            with contextlib.suppress(browser.js_error()):
                handle = await self._handle.getFileHandle(name)
                opening = handle.createSyncAccessHandle(browser.to_js({"mode": "read-only"}))
                return await seen_through(opening, _close)
        return None

    async def remove(self, name: str) -> None:
        with _explained(), _unless_missing():
            await self._handle.removeEntry(name, browser.to_js({"recursive": True}))
