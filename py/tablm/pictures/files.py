"""Pictures that are given as files: reading them, and having the browser decode them."""

import base64
import functools
from pathlib import Path
from urllib.parse import unquote_to_bytes

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import FormatError, MissingFileError, SourceError, UnsupportedError
from tablm.pictures import limits
from tablm.storage import http
from tablm.storage.sources import BlobSource

EVERYWHERE = ("JPEG", "PNG", "WebP", "GIF", "AVIF", "BMP")
CHUNK_BYTES = 4_000_000


@functools.cache
def decoder() -> JsValue:
    return browser.evaluate((Path(__file__).parent / "decoding.js").read_text("utf-8"))


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


async def read(source: JsValue, name: str) -> JsValue:
    """An ArrayBuffer of a URL, a path, bytes or a Blob."""
    if isinstance(source, str):
        source = _data_of(source) if is_data_url(source) else await _download(source)
    if isinstance(source, Path):
        try:
            limits.check_bytes(name, source.stat().st_size)
            source = source.read_bytes()
        except OSError as error:
            raise SourceError(f"{source} cannot be read: {error.strerror}.") from None
    blob = browser.blob([source]) if isinstance(source, bytes) else source
    limits.check_bytes(name, blob.size)
    if not blob.size:
        raise FormatError(f"{name} is empty.")
    return await BlobSource(blob, name).fetch(0, blob.size)


def _data_of(url: str) -> bytes:
    kind, comma, data = url.partition(",")
    try:
        if comma and kind.lower().endswith(";base64"):
            letters = b"".join(unquote_to_bytes(data).split()).rstrip(b"=")
            return base64.b64decode(letters + b"=" * (-len(letters) % 4), b"-_", validate=True)
    except ValueError as error:
        raise FormatError(f"The picture's data: URL is not valid base64 ({error}).") from None
    if not comma:
        raise FormatError("A picture's data: URL reads data:image/png;base64,… and has a comma.")
    return unquote_to_bytes(data)


async def _download(url: str) -> JsValue:
    client = http.Client()

    async def attempt() -> JsValue:
        with (await client.request(http.absolute(url))).reading() as reply:
            return browser.blob(
                await reply.blobs(CHUNK_BYTES, limits.MOST_BYTES // CHUNK_BYTES + 1)
            )

    try:
        return await client.retrying(attempt, first=True)
    except MissingFileError as error:
        raise MissingFileError(error.cause, advice="Check the picture's address.") from None


def checked_kind(data: JsValue, name: str) -> str:
    """Such as "JPEG", or "" if the file's first bytes do not say."""
    kind, whole, width, height = decoder().header(data)
    if not whole:
        raise FormatError(f"{name} is cut off: the end of this {kind} file is missing.")
    limits.check_pixels(name, width, height)
    return str(kind)


async def decode(blob: JsValue, name: str, kind: str) -> JsValue:
    """An ImageBitmap, which the caller closes."""
    try:
        return await decoder().decode(blob)
    except browser.js_error():
        if kind in EVERYWHERE:
            raise FormatError(
                f"{name} cannot be decoded: this {kind} file is damaged, cut off or too large."
            ) from None
        if kind in ("", "HTML"):
            raise FormatError(
                f"{name} is {'a web page, ' * bool(kind)}not a picture. "
                f"A picture's file is {', '.join(EVERYWHERE[:-1])} or {EVERYWHERE[-1]}."
            ) from None
        raise UnsupportedError(
            f"{name} is in the {kind} format, which this browser cannot decode here. "
            "Save it as JPEG or PNG."
        ) from None
