"""Work on many bytes is done by JavaScript on other threads, and goes on while Python is busy."""

import functools
import inspect
from pathlib import Path
from typing import Any

from tablm import browser
from tablm.browser import JsValue

WORTH_A_THREAD = 1 << 20  # bytes, which take about as long to go through as a message does


class Scratch:
    """Memory to use again and again, as fresh memory takes several times as long."""

    def __init__(self, size_or_content: int | JsValue = 0) -> None:
        # Another object, once it has been to a thread and back.
        self.bytes: JsValue = browser.scope().Uint8Array.new(size_or_content)

    def resize(self, length: int) -> JsValue:
        """Gives `bytes`, which now has that length and any content."""
        new_array, buffer = browser.scope().Uint8Array.new, self.bytes.buffer
        self.bytes = (
            new_array(buffer, 0, length) if buffer.byteLength >= length > 0 else new_array(length)
        )
        return self.bytes


class Script:
    """The functions of a file in this folder. Each takes bytes first, and an AbortSignal last."""

    def __init__(self, file: str, slowness: int = 1) -> None:
        """With a `slowness`, so many times fewer bytes are worth a thread."""
        self._file, self._slowness = file, slowness

    @functools.cached_property
    def here(self) -> JsValue:
        """The functions on Python's own thread."""
        return browser.evaluate(_text(self._file))

    @functools.cached_property
    def _thread(self) -> JsValue:
        return browser.evaluate(_text("threads.js")).new(_text(self._file))

    async def call(self, name: str, scratch: Scratch, *arguments: object) -> Any:
        """On the script's own thread if that is worth it, and then `scratch` is away meanwhile."""
        rest, stop = browser.to_js(arguments), browser.scope().AbortController.new()
        try:
            work = self._slowness * scratch.bytes.length
            if work < WORTH_A_THREAD or not await self._thread.started:
                result = getattr(self.here, name)(scratch.bytes, *rest, stop.signal)
                return await result if inspect.isawaitable(result) else result
            answer = await self._thread.call(name, scratch.bytes, rest, stop.signal)
        finally:
            stop.abort()
        scratch.bytes = answer.bytes
        if answer.error:
            raise answer.error
        return answer.result


def _text(file: str) -> str:
    return (Path(__file__).parent / file).read_text("utf-8")
