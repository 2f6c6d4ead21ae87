"""Call Python functions in a headless browser.

The browser opens runner/runner.html, which talks back over HTTP under a secret path:

    GET  calls        one endless response, a line of JSON for each call
    POST events       output, messages and results, in order
    POST files/NAME   a download

The page holds `calls` open for as long as it lives, so a crash shows as a closed socket.
"""

import contextlib
import json
import queue
import secrets
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

from tablm.errors import UsageError
from tablm.host import HostError, say
from tablm.host.browsers import Browser, has_linux_gpu
from tablm.host.server import Request, Server
from tablm.storage.downloads import check_file_name

_RUNNER = Path(__file__).with_name("runner")
_START_SECONDS = 120
_VULKAN_SECONDS = 45


class SessionError(HostError):
    """The browser, its page or its Python has ended or stopped answering."""


class _NoAdapterError(Exception):
    pass


class Session:
    """One Python in one browser, for the length of a `with` block. Downloads land in `out`."""

    on_message: Callable[[str], object] = print  # gets what the page's Python gives `tablmPost`

    def __init__(
        self, server: Server, browser: str, *, out: Path, profile: Path | None = None
    ) -> None:
        self._server, self._name, self._out, self._profile = server, browser, out, profile

    def __enter__(self) -> Self:
        self._server.site |= {file.name: file for file in _RUNNER.iterdir()}
        if self._name == "chromium" and has_linux_gpu():
            with contextlib.suppress(_NoAdapterError):
                return self._start(vulkan=True)
            say("Chromium cannot reach the GPU (is a Vulkan driver installed?); using SwiftShader")
        return self._start(vulkan=False)

    def _start(self, *, vulkan: bool) -> Self:
        self._events: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        token = secrets.token_hex(16)
        with contextlib.ExitStack() as stack:
            self._server.routes[f"control/{token}/"] = self._answer
            stack.callback(self._server.routes.pop, f"control/{token}/")
            profile = self._profile or stack.enter_context(
                tempfile.TemporaryDirectory(prefix="tablm-", ignore_cleanup_errors=True)
            )
            url = f"{self._server.url}runner.html#{token}"
            self._browser = Browser(self._name, url, Path(profile, self._name), vulkan=vulkan)
            stack.callback(self._browser.close)
            # The page reports twice unasked: whether it has an adapter, then that Python is up.
            if vulkan:
                self._require_adapter()
            else:
                self._result(_START_SECONDS)
            self._result(_START_SECONDS)
            self._cleanup = stack.pop_all()
        return self

    def _require_adapter(self) -> None:
        with contextlib.suppress(SessionError):
            if self._result(_VULKAN_SECONDS):
                return
        raise _NoAdapterError

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def call(self, function: str, *arguments: Any, timeout: float | None = None) -> Any:
        """Await "module:function" in the page, passing its output on to ours as it comes.

        Arguments and result travel as JSON. After a `SessionError` the session is of no more use.
        """
        self._send({"function": function, "arguments": arguments})
        return self._result(timeout)

    def tell(self, function: str, *arguments: Any) -> None:
        """Start a function that gives no result. One other thread may do so during `listen`."""
        self._send({"function": function, "arguments": arguments, "unanswered": True})

    def listen(self) -> None:
        """Pass on output and messages, until a `SessionError`."""
        self._result(None)

    def _send(self, call: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):  # If the page has gone, an event says so.
            self._calls.sendall(f"{json.dumps(call)}\n".encode())

    def _result(self, timeout: float | None) -> Any:
        started = time.monotonic()
        while timeout is None or time.monotonic() - started < timeout:
            try:
                event = self._events.get(timeout=0.2)
            except queue.Empty:
                if (status := self._browser.process.poll()) is None:
                    continue
                raise SessionError(
                    f"{self._name} quit with status {status}.\n{self._browser.last_words()}"
                ) from None
            if "result" in event:
                return json.loads(event["result"])
            if "failure" in event:
                raise SessionError(event["failure"])
            if "message" in event:
                self.on_message(event["message"])
                continue
            stream = sys.stdout if event["stream"] == "stdout" else sys.stderr
            print(event["text"], end="", file=stream, flush=True)
        raise SessionError(f"{self._name} gave no answer in {timeout:g} seconds.")

    def _answer(self, request: Request, path: str) -> None:
        if (request.command, path) == ("GET", "calls"):
            self._hold_open(request)
        elif (request.command, path) == ("POST", "events"):
            for event in json.loads(request.rfile.read(int(request.headers["Content-Length"]))):
                self._events.put(event)
            request.reply(HTTPStatus.NO_CONTENT, {})
        elif request.command == "POST" and path.startswith("files/"):
            self._save(request, path.removeprefix("files/"))
        else:
            request.send_error(HTTPStatus.NOT_FOUND)

    def _hold_open(self, request: Request) -> None:
        self._calls: socket.socket = request.connection
        events = self._events  # By the time that this page ends, another may have started.
        headers = {"Content-Type": "application/json", "Cache-Control": "no-store"}
        request.reply(HTTPStatus.OK, headers | {"Connection": "close"})
        with contextlib.suppress(OSError):
            request.wfile.write(b"\n")  # Firefox holds back a response until it has some body.
            request.rfile.read(1)
        events.put({"failure": f"The page crashed or was closed in {self._name}."})

    def _save(self, request: Request, name: str) -> None:
        body = _Body(request)
        try:
            for part in name.split("/"):
                check_file_name(part)
            (self._out / name).parent.mkdir(parents=True, exist_ok=True)
            _replace(self._out / name, body.read)
            problem = b""
        except (OSError, UsageError) as error:
            problem = str(error).encode()
            while body.read():  # A browser hears no answer until it has sent everything.
                pass
        status = HTTPStatus.BAD_REQUEST if problem else HTTPStatus.OK
        request.reply(status, {"Content-Length": str(len(problem))})
        request.wfile.write(problem)


class _Body:
    """A request's body, in chunks."""

    def __init__(self, request: Request) -> None:
        self._stream, self._left = request.rfile, int(request.headers["Content-Length"])

    def read(self) -> bytes:
        chunk = self._stream.read(min(self._left, 1 << 20))
        if self._left and not chunk:
            raise ConnectionError("The browser hung up before the end of the file.")
        self._left -= len(chunk)
        return chunk


def _replace(target: Path, read: Callable[[], bytes]) -> None:
    """Write a file so that an older one of that name survives any failure."""
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("wb") as file:
            file.writelines(iter(read, b""))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
