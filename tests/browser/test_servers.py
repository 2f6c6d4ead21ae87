"""A file arrives whole, or with an error, from servers with the habits of the common hosts."""

import gzip

import pytest

import tablm
from tablm.storage import http
from tablm.storage.remote import open_source, open_url
from tests.browser.remote import Remote

TEXT = b"".join(b"Line %d of a text that compresses well.\n" % line for line in range(3000))


@pytest.fixture(scope="module")
def host():
    """Another origin that exposes no header. The first part of a path names its habit."""
    import re
    import threading
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            habit = self.path.split("/")[1]
            packs = habit == "packed" or "gzip" in self.headers["Accept-Encoding"]
            body, status = gzip.compress(TEXT, mtime=0) if packs else TEXT, 200
            headers = {"Content-Encoding": "gzip"} if packs else {}
            asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
            if asked and habit != "no-ranges":
                span = range(len(body))[int(asked[1]) : int(asked[2] or len(body)) + 1]
                headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{len(body)}"
                body, status = body[span.start : span.stop], 206
            self.send_response(403 if (habit, self.command) == ("signed", "HEAD") else status)
            headers |= {"Access-Control-Allow-Origin": "*", "Content-Length": len(body)}
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.targets("chromium", "firefox")
@pytest.mark.parametrize("habit", ["compressing", "signed", "no-ranges"])
async def test_the_size_is_that_of_the_file_and_not_of_its_compressed_form(host, habit):
    url = f"{host}/{habit}/book.txt"
    for file in await open_source(url), await open_url(url, http.Client()):
        assert await file.read(0, file.size) == TEXT


@pytest.mark.targets("chromium", "firefox")
async def test_a_server_that_always_compresses_does_not_cut_the_file_short(host, monkeypatch):
    monkeypatch.setattr(http, "RETRY_DELAYS", ())
    with pytest.raises(tablm.SourceError, match=r"[Dd]ownload the file and pick it"):
        file = await open_source(f"{host}/packed/book.txt", cache=False)
        await file.read(0, file.size)


async def test_an_address_with_a_login_is_explained_without_it(host, monkeypatch):
    monkeypatch.setattr(http, "RETRY_DELAYS", ())
    with pytest.raises(tablm.SourceError, match="holds a login") as caught:
        await open_source(host.replace("//", "//me:secret@") + "/compressing/book.txt")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("status", [429, 503])
async def test_the_hubs_window_is_no_wait_while_requests_remain(hub, monkeypatch, status):
    fault = {"kind": status, "headers": {"RateLimit": '"resolvers";r=2990;t=215'}}
    files = {"own/tiny/m.gguf": "llama.gguf"}
    await Remote.open(hub, monkeypatch, files, faults=[fault], exposed="Content-Range, RateLimit")
    assert await (await open_source(f"{hub}/own/tiny/resolve/main/m.gguf")).read(0, 4) == b"GGUF"
