"""A loopback file server with what large models need: ranges, keep-alive and sendfile."""

import errno
import io
import os
import re
import socketserver
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Self
from urllib.parse import unquote

from tablm.host import HostError
from tablm.host.site import Content, Site

# Not `mimetypes`: its answers vary by machine, and browsers refuse modules of the wrong type.
_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".ico": "image/x-icon",
    ".js": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".mjs": "text/javascript; charset=utf-8",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
    ".wasm": "application/wasm",
    ".whl": "application/zip",
    ".woff2": "font/woff2",
    ".zip": "application/zip",
}
# Another site can point its own name at 127.0.0.1; the Host header gives that away.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")


def cannot_listen(port: int, error: OSError, advice: str = "") -> HostError:
    reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
    return HostError(f"Cannot listen on port {port}: {reason}.{advice}")


def _made(content: Content) -> Path | bytes:
    return content() if callable(content) else content


class Server(socketserver.ThreadingTCPServer):
    """Serves `site` on 127.0.0.1, in the background for the length of a `with` block."""

    daemon_threads = True
    allow_reuse_address = os.name != "nt"  # On Windows it would share a port that is in use.
    request_queue_size = 64
    shares_tablm = False  # whether pages of other origins may read all but files/

    def __init__(self, site: Site, port: int = 0) -> None:
        self.site = site
        # Path prefixes that a function answers, given the request and the rest of its path.
        self.routes: dict[str, Callable[[Request, str], None]] = {}
        try:
            super().__init__(("127.0.0.1", port), Request)
        except OSError as error:
            raise cannot_listen(port, error) from None
        self.port: int = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}/"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # Browsers hang up as they please.
            super().handle_error(request, client_address)

    def find(self, path: str) -> Path | bytes | None:
        """What the site has at `path`. Neither dots nor links lead out of a folder."""
        if path and not path.endswith("/") and path in self.site:
            return _made(self.site[path])
        folders = [key for key in list(self.site) if key[-1:] in ("", "/") and path.startswith(key)]
        prefix = max(folders, key=len, default="")
        folder = _made(self.site[prefix]) if folders else None
        if not isinstance(folder, Path):
            return None
        try:
            file = (folder / path.removeprefix(prefix)).resolve()
            return file if file.is_relative_to(folder.resolve()) and file.is_file() else None
        except (OSError, ValueError, RuntimeError):  # Too long, a NUL, a loop of links.
            return None


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def answer(self) -> None:
        if not OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.FORBIDDEN, "Use 127.0.0.1 or localhost")
        path = unquote(self.path.partition("?")[0]).removeprefix("/")
        for prefix, route in list(self.server.routes.items()):
            if path.startswith(prefix):
                return route(self, path.removeprefix(prefix))
        if self.command == "POST":
            return self.send_error(HTTPStatus.METHOD_NOT_ALLOWED)
        self._send_content(path + "index.html" if path[-1:] in ("", "/") else path)

    do_GET = do_HEAD = do_POST = answer

    def reply(self, status: HTTPStatus, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send_content(self, path: str) -> None:
        try:
            content = self.server.find(path)
        except HostError as error:
            return self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, explain=str(error))
        if content is None:
            return self.send_error(HTTPStatus.NOT_FOUND)
        headers = {
            "Content-Type": _TYPES.get(PurePosixPath(path).suffix, "application/octet-stream"),
            "Accept-Ranges": "bytes",
            "Cache-Control": "no-cache",
            "X-Content-Type-Options": "nosniff",
        }
        if self.server.shares_tablm and not path.startswith("files/"):
            headers["Access-Control-Allow-Origin"] = "*"
        if not isinstance(content, Path):
            return self._send_range(io.BytesIO(content), headers)
        try:
            file = content.open("rb")
        except OSError as error:
            return self.send_error(HTTPStatus.FORBIDDEN, explain=error.strerror)
        with file:
            status = os.fstat(file.fileno())
            headers["ETag"] = f'"{status.st_mtime_ns:x}-{status.st_size:x}"'
            if self.headers.get("If-None-Match") == headers["ETag"]:
                return self.reply(HTTPStatus.NOT_MODIFIED, headers)
            self._send_range(file, headers)

    def _send_range(self, file: BinaryIO, headers: dict[str, str]) -> None:
        size = file.seek(0, os.SEEK_END)
        unchanged = self.headers.get("If-Range") in (None, headers.get("ETag"))
        span = _byte_range(self.headers.get("Range", ""), size) if unchanged else None
        if span is None:
            status, span = HTTPStatus.OK, range(size)
        elif span:
            status = HTTPStatus.PARTIAL_CONTENT
            headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
        else:
            status = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
            headers["Content-Range"] = f"bytes */{size}"
        self.reply(status, headers | {"Content-Length": str(len(span))})
        if span and self.command != "HEAD":
            file.seek(span.start)
            if self.connection.sendfile(file, span.start, len(span)) < len(span):
                self.close_connection = True  # The file shrank: do not leave the client waiting.


def _byte_range(header: str, size: int) -> range | None:
    """The bytes that a Range header asks for. None if it is not one valid range, so is ignored."""
    match = re.fullmatch(r"bytes=([0-9]{0,20})-([0-9]{0,20})", header.strip())
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    if not last:
        return range(int(first), size)
    return range(int(first), min(int(last) + 1, size)) if int(first) <= int(last) else None
