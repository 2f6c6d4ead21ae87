"""What spares a file a second decoding. A photo's bitmap can take 400 MB, so only one is kept."""

import asyncio
from collections.abc import Awaitable, Callable

from tablm.browser import JsValue
from tablm.pictures.resampling import Size

SPARE_SECONDS = 120  # in which a question about an attached picture is typed
MOST_SIZES = 1000

_spare: dict[bytes, JsValue] = {}
_sizes: dict[bytes, Size] = {}  # OpenAI's clients send every picture again with each turn
_decoding = asyncio.Lock()  # or a long chat's pictures would all be decoded at once


async def size_of(digest: bytes, decode: Callable[[], Awaitable[JsValue]]) -> Size:
    async with _decoding:
        if digest not in _sizes:
            keep(digest, bitmap := await decode())
            if len(_sizes) == MOST_SIZES:
                del _sizes[next(iter(_sizes))]
            _sizes[digest] = bitmap.width, bitmap.height
        return _sizes[digest]


def keep(digest: bytes, bitmap: JsValue) -> None:
    """In place of the last, as this one is about to be resized."""
    for other in list(_spare):
        _drop(other)
    _spare[digest] = bitmap
    asyncio.get_running_loop().call_later(SPARE_SECONDS, _drop, digest)


def take(digest: bytes) -> JsValue | None:
    return _spare.pop(digest, None)


def _drop(digest: bytes) -> None:
    if bitmap := take(digest):
        bitmap.close()
