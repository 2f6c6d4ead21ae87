"""The manual as the site serves it. tests/browser/test_manual.py runs its samples."""

import json
import os
import re
import urllib.error
import urllib.request

import pytest

import tablm
from tablm.host import HostError, manual
from tablm.host.server import Server
from tablm.host.site import make_site

DOCS = manual.SOURCE / "docs"


@pytest.fixture
def get():
    manual._built.cache_clear()
    with Server(make_site()) as server:
        yield lambda path: urllib.request.urlopen(server.url + path).read().decode()
    manual._built.cache_clear()


def test_every_page_is_in_both_tables_of_contents():
    pages = {path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md")}
    for contents in manual.SOURCE / "mkdocs.yml", DOCS / "index.md":
        assert {"index.md", *re.findall(r"[\w/-]+\.md", contents.read_text("utf-8"))} == pages


def test_it_builds_with_no_broken_link_and_with_every_public_name(get, monkeypatch):
    if not manual.can_build() and os.environ.get("CI") != "true":
        pytest.skip("The tools of the `manual` extra are not installed.")
    build = manual.build_manual
    monkeypatch.setattr(manual, "build_manual", lambda folder: build(folder, "--strict"))
    assert "Getting started" in get("manual/")
    reference = "".join(get(f"manual/reference/{page.stem}.html") for page in DOCS.glob("ref*/*"))
    headings = " ".join(re.findall(r'<h\d id="([\w.]+)"', reference)) + " "
    missing = [
        f"{module.__name__}.{name}"
        for module in (tablm, tablm.lab, tablm.nn, tablm.ops)
        for name in module.__all__
        if not re.search(rf"{module.__name__}\.(errors\.|{name}\.)?{name} ", headings)
    ]
    assert missing == ["tablm.gpu", "tablm.training"]
    assert "<dt><code>memory_limit</code></dt>" in reference


def test_it_is_neither_built_at_the_start_nor_stored_offline(get):
    assert 'href="manual/"' in get("")
    assert not [name for name in json.loads(get("tablm-site.json"))["files"] if "manual" in name]
    assert manual._built.cache_info().currsize == 0


def test_without_its_tools_the_link_says_how_to_get_it(get, monkeypatch):
    monkeypatch.setattr(manual, "can_build", lambda: False)
    assert 'pip install ".[manual]"' in get("manual/")


def test_a_failed_build_shows_its_cause(get, monkeypatch):
    def fail(folder):
        raise HostError("No room left.")

    monkeypatch.setattr(manual, "can_build", lambda: True)
    monkeypatch.setattr(manual, "build_manual", fail)
    with pytest.raises(urllib.error.HTTPError) as failure:
        get("manual/")
    assert "No room left." in failure.value.read().decode()
