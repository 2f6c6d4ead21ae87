"""Files that are read by range. Bytes stay in JavaScript."""

import bisect
from abc import ABC, abstractmethod

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import SourceError
from tablm.storage.threads import Scratch

CHUNK_BYTES = 16 << 20


class Source(ABC):
    name: str
    size: int

    @abstractmethod
    async def fetch(self, offset: int, length: int) -> JsValue:
        """Exactly these bytes, as an ArrayBuffer."""

    async def view(self, offset: int, length: int, scratch: Scratch | None = None) -> JsValue:
        """The same as a Uint8Array, which may lie in `scratch`."""
        return browser.scope().Uint8Array.new(await self.fetch(offset, length))

    async def fetch_quickly(self, offset: int, length: int) -> JsValue | None:
        """The same as an ArrayBuffer, or None unless they are in the cache."""
        return None

    async def read(self, offset: int, length: int) -> bytes:
        """The same, copied into Python."""
        return bytes((await self.fetch(offset, length)).to_bytes()) if length else b""

    async def blob(self, offset: int, length: int) -> JsValue:
        """The same as a Blob, which the browser may keep on disk."""
        end = offset + length
        spans = [(at, min(CHUNK_BYTES, end - at)) for at in range(offset, end, CHUNK_BYTES)]
        return browser.blob([browser.blob([await self.fetch(*span)]) for span in spans])


class BlobSource(Source):
    def __init__(self, blob: JsValue, name: str) -> None:
        self._blob, self.name, self.size = blob, name, int(blob.size)

    async def fetch(self, offset: int, length: int) -> JsValue:
        try:
            return await self._blob.slice(offset, offset + length).arrayBuffer()
        except browser.js_error() as error:
            raise SourceError(
                f"{self.name} cannot be read. If it was moved or changed, pick it again. ({error})"
            ) from None

    async def blob(self, offset: int, length: int) -> JsValue:
        return self._blob.slice(offset, offset + length)


class JoinedSource(Source):
    """Several files as one. They lie far apart, so that no read spans two."""

    def __init__(self, name: str) -> None:
        self.name, self.size = name, 0
        self._starts: list[int] = []
        self._parts: list[Source] = []

    def add(self, part: Source) -> int:
        """Gives the offset at which it starts."""
        self._starts.append(self.size)
        self._parts.append(part)
        self.size += part.size + 2 * CHUNK_BYTES
        return self._starts[-1]

    async def fetch(self, offset: int, length: int) -> JsValue:
        part, inside = self._locate(offset)
        return await part.fetch(inside, length)

    async def view(self, offset: int, length: int, scratch: Scratch | None = None) -> JsValue:
        part, inside = self._locate(offset)
        return await part.view(inside, length, scratch)

    async def fetch_quickly(self, offset: int, length: int) -> JsValue | None:
        part, inside = self._locate(offset)
        return await part.fetch_quickly(inside, length)

    async def blob(self, offset: int, length: int) -> JsValue:
        part, inside = self._locate(offset)
        return await part.blob(inside, length)

    def _locate(self, offset: int) -> tuple[Source, int]:
        index = bisect.bisect_right(self._starts, offset) - 1
        return self._parts[index], offset - self._starts[index]


def is_file(value: object) -> bool:
    """Whether it is a JavaScript File or Blob."""
    return hasattr(value, "arrayBuffer") and hasattr(value, "slice")
