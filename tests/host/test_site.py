"""`tablm build`, the runtime cache, and the built site on a plain static host."""

import functools
import http.server
import json
import threading

import pytest

from tablm.errors import UsageError
from tablm.host import HostError, runtime
from tablm.host.site import write_site

SAVE = """
import js, numpy, jinja2
from tablm.storage.downloads import download
text = jinja2.Template("{{ n }}").render(n=numpy.arange(5).sum())
await download("sum.txt", js.Blob.new([text]))
"""
RUN = f"""import {{ bootPython }} from "./boot.js";
await (await bootPython()).runPythonAsync({json.dumps(SAVE)});"""
PAGES = {
    "worker": 'import { startWorker } from "./boot.js"; startWorker("try.js");',
    "main thread": 'import "./try.js";',
}


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def static_host(tmp_path):
    handler = functools.partial(QuietHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize("where", PAGES)
def test_built_site_works_alone_under_a_sub_path(tmp_path, static_host, page, where):
    out = tmp_path / "some/where"
    write_site(out, manual=False)
    (out / "try.js").write_text(RUN)
    icon = '<link rel="icon" href="data:,">'
    (out / "try.html").write_text(f'{icon}<script type="module">{PAGES[where]}</script>')
    requested = []
    page.context.on("request", lambda request: requested.append(request.url))
    with page.expect_download() as saved:
        page.goto(f"{static_host}some/where/try.html")
    assert (saved.value.suggested_filename, saved.value.path().read_text()) == ("sum.txt", "10")
    assert any(url.endswith(".whl") for url in requested)
    assert all(url.startswith((f"{static_host}some/where/", "blob:")) for url in requested)
    assert not list(out.glob("runner*"))


def test_rebuilding_touches_only_its_own_files(tmp_path):
    out = tmp_path / "site"
    write_site(out, manual=False)
    manifest = json.loads((out / "tablm-site.json").read_text())
    manifest["written"] += ["old.js", "../outside.txt"]
    (out / "tablm-site.json").write_text(json.dumps(manifest))
    for name in ("old.js", "../outside.txt", "model.gguf", "boot.js"):
        (out / name).write_text("before")
    write_site(out, manual=False)
    assert not (out / "old.js").exists()
    assert "bootPython" in (out / "boot.js").read_text()
    assert (out / "model.gguf").read_text() == (tmp_path / "outside.txt").read_text() == "before"


@pytest.mark.parametrize("name", ["index.html", "tablm-site.json", "runtime"])
def test_building_refuses_to_replace_a_foreign_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match=f"{name} is in the way"):
        write_site(tmp_path, manual=False)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


def test_an_interrupted_build_leaves_nothing_in_the_cache(tmp_path):
    def build(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runtime.build_once(tmp_path / "runtime", build)
    assert not list(tmp_path.iterdir())


def test_the_first_of_two_builds_wins(tmp_path):
    def slow(folder):
        (folder / "slow").touch()
        runtime.build_once(tmp_path / "runtime", lambda other: (other / "quick").touch())

    built = runtime.build_once(tmp_path / "runtime", slow)
    assert list(tmp_path.rglob("*")) == [built, built / "quick"]


def test_a_download_with_the_wrong_hash_is_refused(tmp_path, monkeypatch):
    def npm_pack(purpose, *arguments):
        (arguments[-1] / f"pyodide-{runtime.PYODIDE.version}.tgz").write_text("something else")

    monkeypatch.setenv("TABLM_CACHE", str(tmp_path))
    monkeypatch.setattr(runtime, "_python", npm_pack)
    with pytest.raises(HostError, match="SHA-256"):
        runtime.runtime_folder()
    assert not list(tmp_path.iterdir())
