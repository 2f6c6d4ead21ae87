"""The package's imports point one way, and all of it imports on CPython."""

import ast
import asyncio
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import tablm

# A part may import only from the lines above its own.
LAYERS = [
    ["errors"],
    ["arguments", "browser", "tasks"],
    ["packages", "javascript"],
    ["formats", "text", "storage", "gpu"],
    ["ops", "pictures"],
    ["fusion"],
    ["nn", "autograd", "tuning"],
    ["models"],
    ["engine", "vision"],
    ["generation"],
    ["loading"],
    ["training"],
    ["lab", "serving"],
    ["__init__"],
    ["app", "host"],
    ["__main__"],
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}
ROOT = Path(tablm.__file__).parent


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "tablm":
            for alias in node.names:
                part = f"{node.module}.{alias.name}".split(".")[1]
                yield part if part in LEVELS else "__init__"


def test_imports_point_one_way():
    wrong = [
        f"{path.relative_to(ROOT)} imports {part}"
        for path in ROOT.rglob("*.py")
        for own in [path.relative_to(ROOT).parts[0].removesuffix(".py")]
        for part in imported_parts(path)
        if part != own and LEVELS[part] >= LEVELS[own]
    ]
    assert not wrong


def test_cpython_imports_everything_and_explains_that_it_has_no_gpu():
    for module in pkgutil.walk_packages(tablm.__path__, "tablm."):
        if not module.name.endswith("__main__") and ".runner." not in module.name:
            importlib.import_module(module.name)
    with pytest.raises(tablm.NoWebGPUError, match="tablm run"):
        asyncio.run(tablm.load("gemma-4-e2b"))


def printed_by(script):
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_the_page_starts_without_what_it_can_import_later():
    imported = printed_by(
        "import sys, tablm.app as app\n"
        "session = app.Session(len, {})\n"
        "[panel(session).state() for panel in app.PANELS]\n"
        "print(*sys.modules)"
    )
    parts = {name.split(".")[1] for name in imported if name.startswith("tablm.")}
    assert parts == {"app", *(part for parts in LAYERS[:4] for part in parts)} - {"text"}
    assert not imported & {"numpy.random", "jinja2"}


def test_names_that_are_imported_late_are_listed_and_found():
    listed = printed_by("import tablm; print(*dir(tablm)); from tablm import *")
    assert listed >= {*tablm.__all__}
