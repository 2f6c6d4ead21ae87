"""A picture, whatever it was given as."""

import asyncio
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from tablm import browser
from tablm.arguments import check_choice
from tablm.browser import JsValue
from tablm.errors import UsageError, check_range, shown
from tablm.pictures import arrays, bitmaps, files, limits
from tablm.pictures.resampling import FILTERS, Pixels, Size, resampled
from tablm.storage import http
from tablm.storage.sources import is_file

THUMBNAIL_SIDE = 640


class Picture:
    """From a URL, a path, a File or Blob, bytes, a NumPy array or an image of Pillow's.

    `open` reads and checks it. It then has a `digest` of its contents, a `width` and a `height`.
    """

    name: str  # for messages
    digest = b""
    width = height = 0
    _source: Any  # a Blob, once a file is open: its pixels are decoded only while they are needed
    _kind = ""
    _opening: asyncio.Lock

    def __new__(cls, source: object) -> "Picture":
        if isinstance(source, Picture):
            return source
        self = super().__new__(cls)
        self._source, self.name = _taken(source)
        self._opening = asyncio.Lock()
        return self

    def __deepcopy__(self, _: object) -> "Picture":
        return self  # it never changes

    def __repr__(self) -> str:
        size = f", {self.width} × {self.height}" if self.digest else ""
        return f"<Picture: {self.name}{size}>"

    async def open(self) -> "Picture":
        """Reads it, unless that has been done. After a failure it may be tried again."""
        async with self._opening:
            if not self.digest:
                is_array = isinstance(self._source, np.ndarray)
                await (self._open_array() if is_array else self._open_file())
        return self

    async def _open_array(self) -> None:
        self.height, self.width = self._source.shape[:2]
        contents = await _sha256(browser.to_js(self._source.reshape(-1)))
        self.digest = await _sha256(browser.to_js(b"%d wide " % self.width + contents))

    async def _open_file(self) -> None:
        data = await files.read(self._source, self.name)
        kind = files.checked_kind(data, self.name)
        blob = browser.blob([data])  # a copy, since a picked file may change on its disk
        digest = await _sha256(data)
        size = await bitmaps.size_of(digest, lambda: files.decode(blob, self.name, kind))
        limits.check_pixels(self.name, *size)
        self._source, self._kind, self.digest = blob, kind, digest
        self.width, self.height = size

    async def pixels(self, size: Size | None = None, resample: str = "bicubic") -> Pixels:
        """RGB bytes of [height, width, 3], at `size`, which is (width, height)."""
        await self.open()
        size = _checked((self.width, self.height) if size is None else size, resample)
        return await self._pixels(size, resample, needed_again=False)

    async def _pixels(self, size: Size, resample: str, *, needed_again: bool) -> Pixels:
        if isinstance(self._source, np.ndarray):
            return await _resized(self._source, size, resample)
        bitmap = bitmaps.take(self.digest)
        bitmap = bitmap or await files.decode(self._source, self.name, self._kind)
        try:
            rows_of = functools.partial(files.decoder().rows, bitmap)
            return await resampled(rows_of, (self.width, self.height), size, resample)
        finally:
            if needed_again:
                bitmaps.keep(self.digest, bitmap)
            else:
                bitmap.close()

    async def thumbnail(self) -> bytes:
        """A small JPEG, to show."""
        await self.open()
        scale = min(1, THUMBNAIL_SIDE / max(self.width, self.height))
        size = max(1, round(self.width * scale)), max(1, round(self.height * scale))
        rgba = arrays.rgba_of(await self._pixels(size, "bilinear", needed_again=True)).reshape(-1)
        return bytes((await files.decoder().jpegOf(browser.to_js(rgba), *size)).to_bytes())


async def resize(array: Any, size: Size, resample: str = "bicubic") -> Pixels:
    """As `Picture(array).pixels`, without the work of a digest."""
    return await _resized(arrays.rgba_of(array), _checked(size, resample), resample)


async def _resized(rgba: Pixels, size: Size, resample: str) -> Pixels:
    def rows_of(top: int, count: int) -> JsValue:
        return browser.to_js(rgba[top : top + count].reshape(-1))

    return await resampled(rows_of, (rgba.shape[1], rgba.shape[0]), size, resample)


def _checked(size: Any, resample: str) -> Size:
    check_choice("resample", resample, tuple(FILTERS))
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise UsageError(f"size must be (width, height), not {shown(size)}.")
    for name, side in zip(("width", "height"), size, strict=True):
        check_range(name, side, 1, limits.LONGEST_SIDE, whole=True)
    limits.check_pixels("That size", *size)
    return int(size[0]), int(size[1])


async def _sha256(data: JsValue) -> bytes:
    return bytes((await browser.scope().crypto.subtle.digest("SHA-256", data)).to_bytes())


def _taken(source: Any) -> tuple[Any, str]:
    """What `Picture` keeps until it is opened, and its name."""
    if isinstance(source, str) and (source := source.strip()):
        if files.is_data_url(source):
            return source, "The picture"
        if not os.path.isfile(source):  # noqa: PTH113 (pathlib raises for a long URL)
            return source, f"{http.shown(source):.200}"
    if isinstance(source, str | os.PathLike) and source:
        return Path(source).absolute(), Path(source).name
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), "The picture"
    if is_file(source):
        return source, getattr(source, "name", "The picture")
    # The class is asked first, as an image of Pillow's copies all its pixels to answer.
    if hasattr(type(source), "__array_interface__") or hasattr(source, "__array_interface__"):
        return arrays.rgba_of(source), "The array"
    raise UsageError(
        f"A picture is a URL, a path, a File, bytes or a NumPy array, not {shown(source)}."
    )
