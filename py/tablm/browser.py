"""The way from Python to the browser's JavaScript. On CPython it imports, and refuses to run."""

import asyncio
import functools
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn

from tablm.errors import NoWebGPUError

JsValue = Any  # a Pyodide proxy of a JavaScript object


if sys.platform == "emscripten":
    import js
    from pyodide import code
    from pyodide import ffi as ffi
else:

    class _NoBrowser:
        def __getattr__(self, name: str) -> NoReturn:
            raise NoWebGPUError(
                "This call needs a browser, and this is ordinary Python. "
                "Run the script with `tablm run SCRIPT.py`, or open the page with `tablm serve`."
            )

    js = code = ffi = _NoBrowser()


def scope() -> JsValue:
    """JavaScript's `globalThis`."""
    return js


def to_js(value: object) -> JsValue:
    """Copy dicts, lists and buffers into plain objects, arrays and typed arrays."""
    return ffi.to_js(value, dict_converter=_from_entries())


@functools.cache  # every token needs it, and each step into JavaScript costs microseconds
def _from_entries() -> JsValue:
    return scope().Object.fromEntries


def evaluate(source: str) -> JsValue:
    return code.run_js(source)


def js_error() -> type[Exception]:
    """The class under which JavaScript's exceptions arrive."""
    return ffi.JsException


def blob(parts: Sequence[object]) -> JsValue:
    """A Blob of bytes objects and of JavaScript's buffers and blobs."""
    return scope().Blob.new(to_js(list(parts)))


def once(function: Callable[..., object]) -> JsValue:
    """`function` for JavaScript to call later, one time."""
    return ffi.create_once_callable(function)


# A message queues behind the GPU's callbacks and the page's messages. Pyodide's `asyncio.sleep(0)`
# goes ahead of them, for up to a second.
_MESSAGE_TO_SELF = """{
  const channel = new MessageChannel(); // held whole, so that neither port is collected
  const waiting = [];
  channel.port1.onmessage = () => waiting.shift()();
  () => new Promise((resolve) => { waiting.push(resolve); channel.port2.postMessage(null); });
}"""


def next_turn() -> Awaitable[object]:
    """Resolves after whatever else is waiting for this thread has run."""
    return _message_to_self()() if sys.platform == "emscripten" else asyncio.sleep(0)


@functools.cache
def _message_to_self() -> JsValue:
    return evaluate(_MESSAGE_TO_SELF)
