"""A stand-in for the Hugging Face Hub and its CDN, on two loopback origins, that fails on request.

HUB/api/models/REPOSITORY/tree/REVISION[/FOLDER]    the listing, in pages joined by Link headers
HUB/REPOSITORY/resolve/REVISION/PATH                a redirect to the CDN
CDN/PATH                                            the bytes. It may refuse preflights
HUB/control                                         takes a `State` as JSON, and gives the log
"""

import contextlib
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

PAGE = 2  # entries


@dataclass
class State:
    """A fault meets the next `times` requests for the byte `at`, or else for anything. Its `kind`
    is a status, "drop", "stall", or "swap", which puts the file `to` in the place of the one read.
    """

    files: dict[str, str] = field(default_factory=dict)  # "owner/repo/path" to a library's file
    gated: dict[str, str] = field(default_factory=dict)  # a repository's token
    faults: list[dict] = field(default_factory=list)
    ranges: bool = True
    etags: bool = True
    exposed: str = "ETag, Content-Range, Link, X-Error-Code"  # not RateLimit
    preflights: bool = False  # whether the CDN allows them
    down: bool = False


class FakeHub(contextlib.ExitStack):
    def __init__(self, library: Path) -> None:
        super().__init__()
        self.library, self.state, self.log = library, State(), []
        self.lock, self.closing = threading.Lock(), threading.Event()
        self.url, self.cdn = self._serve(_Hub), self._serve(_Cdn)
        self.callback(self.closing.set)

    def _serve(self, handler: type) -> str:
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        server.hub, server.handle_error = self, lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def fault(self, span: range | None) -> dict:
        """Those that name a byte are for the CDN, and the others for the Hub."""
        with self.lock:
            for fault in self.state.faults:
                meets = "at" not in fault if span is None else fault.get("at", -1) in span
                if meets and fault.get("times", 1):
                    fault["times"] = fault.get("times", 1) - 1
                    return fault
        return {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        self.hub, self.state = self.server.hub, self.server.hub.state
        self.entry = {
            "host": type(self).__name__.strip("_").lower(),
            "method": self.command,
            "path": self.path,
            "token": self.headers.get("Authorization"),
            "referrer": self.headers.get("Referer"),
            "bytes": 0,
        }
        self.hub.log.append(self.entry)
        if self.state.down:
            self.close_connection = True
        else:
            self.answer(unquote(urlsplit(self.path).path)[1:])

    do_HEAD = do_OPTIONS = do_GET

    def start(self, status: int, length: int = 0, headers: dict | None = None) -> None:
        self.send_response(status)
        cors = {
            "Access-Control-Allow-Origin": "*",
            "Access-Control-Expose-Headers": self.server.hub.state.exposed,
        }
        for name, value in {**cors, "Content-Length": length, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_json(self, value: object, headers: dict | None = None) -> None:
        body = json.dumps(value).encode()
        self.start(200, len(body), headers)
        self.wfile.write(body)


class _Hub(_Handler):
    def do_POST(self) -> None:
        hub = self.server.hub
        for key, value in json.loads(self.rfile.read(int(self.headers["Content-Length"]))).items():
            setattr(hub.state, key, value)
        log, hub.log = hub.log, []
        self.send_json({"cdn": hub.cdn, "log": log})

    def answer(self, path: str) -> None:
        if self.command == "OPTIONS":
            return self.start(204, 0, {"Access-Control-Allow-Headers": "Authorization, Range"})
        if fault := self.hub.fault(None):
            return self.start(fault["kind"], 0, fault.get("headers"))
        listing, repository, revision, inside = re.fullmatch(
            r"(api/models/)?([^/]+/[^/]+)/(?:tree|resolve)/([^/]+)/?(.*)", path
        ).groups()
        prefix, token = f"{repository}/", self.entry["token"]
        paths = sorted(p.removeprefix(prefix) for p in self.state.files if p.startswith(prefix))
        if not paths:
            return self.start(404 if token else 401, 0, {"X-Error-Code": "RepoNotFound"})
        if revision != "main":
            return self.start(404, 0, {"X-Error-Code": "RevisionNotFound"})
        if listing:
            return self._list([p for p in paths if p.startswith(inside)])
        if (key := self.state.gated.get(repository)) and token != f"Bearer {key}":
            return self.start(403 if token else 401, 0, {"X-Error-Code": "GatedRepo"})
        if inside not in paths:
            return self.start(404, 0, {"X-Error-Code": "EntryNotFound"})
        self.start(302, 0, {"Location": f"{self.hub.cdn}/{quote(prefix + inside)}?Signature=s"})

    def _list(self, paths: list[str]) -> None:
        folders = sorted({path.rpartition("/")[0] for path in paths} - {""})
        entries = [{"type": "directory", "path": folder} for folder in folders]
        entries += [{"type": "file", "path": path} for path in paths]
        url = urlsplit(self.path)
        end = int(parse_qs(url.query).get("cursor", [0])[0]) + PAGE
        link = f'<{self.hub.url}{url.path}?recursive=true&cursor={end}>; rel="next"'
        self.send_json(entries[end - PAGE : end], {"Link": link} if end < len(entries) else {})


class _Cdn(_Handler):
    def answer(self, path: str) -> None:
        if self.command == "OPTIONS" and self.state.preflights:
            return self.start(204, 0, {"Access-Control-Allow-Headers": "Authorization, Range"})
        if self.command == "OPTIONS" or path not in self.state.files:
            return self.start(403 if self.command == "OPTIONS" else 404)
        asked = self.state.ranges and re.fullmatch(
            r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""
        )
        wanted = range(int(asked[1]), int(asked[2]) + 1) if asked else range(1 << 60)
        fault = self.hub.fault(wanted)
        if isinstance(fault.get("kind"), int):
            return self.start(fault["kind"], 0, fault.get("headers"))
        if fault.get("kind") == "swap":
            self.state.files[path] = fault["to"]
        file = self.hub.library / self.state.files[path]
        size = file.stat().st_size
        span = range(size)[wanted.start : wanted.stop]
        headers = (
            {"ETag": f'"{hashlib.sha256(bytes(file)).hexdigest()}"'} if self.state.etags else {}
        )
        if asked:
            headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
        self.start(200 if not asked else 206 if span else 416, len(span), headers)
        if broken := fault.get("kind") in ("drop", "stall"):
            span, self.close_connection = range(span.start, fault["at"]), True
        if span and self.command == "GET":
            self.entry["bytes"] = len(span)
            with file.open("rb") as content:
                self.connection.sendfile(content, span.start, len(span))
        if broken:  # a browser may throw away what it has not yet handed on
            self.hub.closing.wait(30 if fault["kind"] == "stall" else 0.15)
