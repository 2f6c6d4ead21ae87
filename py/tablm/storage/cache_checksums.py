"""A chunk's file: its bytes, then a checksum for each block of them.

A read checks only the blocks that it touches, so one row of a table costs no more than its share.
"""

import zlib

from tablm import browser
from tablm.browser import JsValue
from tablm.storage.cache_chunks import Chunk
from tablm.storage.threads import Scratch, Script

BLOCK_BYTES, SUM_BYTES = 16 << 10, 4

_CHECKSUMS = Script("checksums.js")


def _blocks(length: int) -> int:
    return -(-length // BLOCK_BYTES)


def file_size(length: int) -> int:
    return length + SUM_BYTES * _blocks(length)


def has_checksums(chunk: Chunk) -> bool:
    """One that is still in memory has none, and nor has one of the format's first version."""
    return bool(chunk.blob.size > chunk.stop - chunk.start)


async def checksums_of(name: str, data: Scratch) -> JsValue:
    """What follows these bytes in the file of this name."""
    return await _CHECKSUMS.call("compute", data, BLOCK_BYTES, zlib.crc32(name.encode()))


async def read_checked(
    name: str, chunk: Chunk, span: range, reader: JsValue | None, scratch: Scratch | None
) -> JsValue | None:
    """A Uint8Array of the span's bytes, or None if they are damaged. JavaScript's errors pass.

    `reader` is the file's quick handle, if it has one. It reads into `scratch` if that has room.
    """

    async def read(start: int, stop: int, room: Scratch) -> bool:
        if reader:
            count = reader.read(room.resize(stop - start), browser.to_js({"at": start}))
            return bool(count == stop - start)
        data = await chunk.blob.slice(start, stop).arrayBuffer()
        room.bytes = browser.scope().Uint8Array.new(data)
        return True

    start, stop = span.start - chunk.start, span.stop - chunk.start
    length, data, stored = chunk.stop - chunk.start, scratch or Scratch(), Scratch()
    if not has_checksums(chunk):
        return data.bytes if await read(start, stop, data) else None
    first, end = start // BLOCK_BYTES, _blocks(stop)
    skipped, seed = first * BLOCK_BYTES, zlib.crc32(name.encode()) + first
    is_sound = (
        await read(skipped, min(end * BLOCK_BYTES, length), data)
        and await read(length + first * SUM_BYTES, length + end * SUM_BYTES, stored)
        and await _CHECKSUMS.call("match", data, BLOCK_BYTES, seed, stored.bytes)
    )
    return data.bytes.subarray(start - skipped, stop - skipped) if is_sound else None
