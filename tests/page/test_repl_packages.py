"""Installing from Pyodide's distribution, for which a second local site stands in.

So matplotlib is a stand-in too; tests/host/test_matplotlib.py runs the real one.
"""

import hashlib
import json
import re
import zipfile
from pathlib import PurePosixPath
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tablm.host.runtime import runtime_folder
from tablm.host.server import Server
from tests.page.driver import open_page

SOURCES = {
    "matplotlib/__init__.py": """
import importlib, os, numpy, PIL
from matplotlib.backend_bases import FigureManagerBase
class Figure:
    def __init__(self, width): self.width = width
    def savefig(self, file, format, **options): file.write(PIL.picture(format, self.width))
def backend(): return importlib.import_module(os.environ["MPLBACKEND"].removeprefix("module://"))
""",
    "matplotlib/backend_bases.py": "class FigureManagerBase: pass",
    "matplotlib/backends/backend_agg.py": "class FigureCanvasAgg: pass",
    "matplotlib/pyplot.py": """
from matplotlib import Figure, backend
figures = {}
def figure(number): return figures.setdefault(number, Figure(number))
def get_fignums(): return sorted(figures)
def close(number): del figures[number]
def show(): backend().FigureCanvas.manager_class.pyplot_show()
""",
    "PIL/__init__.py": """
import struct, zlib
def picture(format, width):
    assert format == "png"
    header, row = struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0), bytes(width + 1)
    parts = b"IHDR" + header, b"IDAT" + zlib.compress(row), b"IEND"
    return b"\\x89PNG\\r\\n\\x1a\\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
        for part in parts
    )
""",
    "pandas/__init__.py": "from numpy import *",
}


def lock_of_the_site():
    return json.loads((runtime_folder() / "pyodide-lock.json").read_bytes())


@pytest.fixture(scope="module")
def stand_in(site, tmp_path_factory):
    """The names of the wheels that it has been asked for. Only addresses and hashes change."""
    folder, lock, asked = tmp_path_factory.mktemp("distribution"), lock_of_the_site(), []

    def wheel(name, entry):
        file = folder / PurePosixPath(urlsplit(entry["file_name"]).path).name
        with zipfile.ZipFile(file, "w") as archive:
            metadata = f"Name: {name}\nVersion: {entry['version']}\n"
            about = f"{name.replace('-', '_')}-{entry['version']}.dist-info/METADATA"
            archive.writestr(about, metadata)
            for path, source in SOURCES.items():
                if path.partition("/")[0] in entry["imports"]:
                    archive.writestr(path, source)
        return file.name, file.read_bytes()

    with Server({}) as server:
        server.shares_tablm = True
        for name, entry in lock["packages"].items():
            file, content = wheel(name, entry)
            server.site[file] = lambda name=name, content=content: asked.append(name) or content
            entry.update(file_name=server.url + file, sha256=hashlib.sha256(content).hexdigest())
        site.server.site["runtime/pyodide-lock.json"] = json.dumps(lock).encode
        yield asked


@pytest.fixture(scope="module")
def shared_page(browser, site, stand_in):
    errors = []
    with open_page(browser, site.url, errors) as driver:
        yield driver, errors


def test_the_lock_points_where_pyodide_would_look(app):
    address = app.run("import pyodide_js; print(pyodide_js._api.config.cdnUrl, end='')")
    packages = lock_of_the_site()["packages"]
    assert {"matplotlib", "pandas", "scipy"} <= packages.keys()
    for entry in packages.values():
        assert entry["file_name"].rpartition("/")[0] + "/" == address
        assert {re.sub("[_.]", "-", name.lower()) for name in entry["depends"]} <= packages.keys()


def test_matplotlib_and_pandas_are_installed_beside_our_numpy(app, site, stand_in):
    versions = "[importlib.metadata.version(name) for name in ('numpy', 'jinja2', 'micropip')]"
    before = app.run(f"import importlib.metadata, micropip; {versions}")
    assert "No module named 'matplotlib'" in app.run("import matplotlib")
    assert app.run("await micropip.install(['numpy', 'Jinja2', 'micropip'])") == ""
    assert not stand_in
    assert all(url.startswith(site.url) for url in app.requested)

    said = app.run("await micropip.install('matplotlib'); await micropip.install('pandas')")
    assert "Failed" not in said
    assert {"matplotlib", "pandas", "pillow", "kiwisolver"} <= set(stand_in)
    assert "numpy" not in stand_in
    assert app.run(versions) == before
    assert app.run("import pandas; int(pandas.arange(5).sum())") == "10"

    def expect_pictures(*widths):
        pictures = app.transcript.get_by_role("img")
        expect(pictures).to_have_count(len(widths))
        for place, width in enumerate(widths):
            expect(pictures.nth(place)).to_have_js_property("naturalWidth", width)

    app.run("import matplotlib.pyplot as plt; plt.figure(3); plt.figure(5); plt.show(); plt.show()")
    expect_pictures(3, 5)
    assert app.run("plt.figure(7)") == ""
    expect_pictures(3, 5, 7)
