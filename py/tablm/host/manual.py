"""The manual as web pages. MkDocs makes them of docs/ and of the docstrings, if it is installed."""

import atexit
import functools
import importlib.util
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tablm.host import HostError, say
from tablm.host.wheel import CHECKOUT, PACKAGE

# Beside the package, so that the wheel which the page downloads does not hold it.
SETTINGS = (CHECKOUT or PACKAGE.with_name("tablm_manual")) / "mkdocs.yml"

_ABSENT = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="../icon.svg">
<title>tablm's manual</title>
<body style="font: 1rem/1.5 system-ui, sans-serif; max-width: 40rem; margin: 3rem auto; padding: 1rem">
<h1>This site has no manual</h1>
<p>You can read it in the folder <code>docs/</code> of tablm's source. To have it here, run
<code>pip install ".[manual]"</code> in that source, and then <code>tablm serve</code> or
<code>tablm build</code> again.</p>
<p><a href="../">Back to tablm</a></p>
"""
_building = threading.Lock()


def can_build() -> bool:
    tools = ("mkdocs", "material", "mkdocstrings_handlers")
    return SETTINGS.exists() and all(map(importlib.util.find_spec, tools))


def build_manual(out: Path, *options: str) -> None:
    command = [sys.executable, "-m", "mkdocs", "build", "-f", str(SETTINGS), "-d", str(out)]
    done = subprocess.run([*command, *options], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise HostError(f"MkDocs could not build the manual:\n{done.stderr}")


def manual_folder() -> Path:
    """Built when first wanted, as that takes seconds, and kept until this process ends."""
    with _building:
        return _built()


@functools.cache
def _built() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="tablm-manual-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if can_build():
        say("building the manual")
        build_manual(folder)
    else:
        say('the site has no manual. `pip install ".[manual]"` in tablm\'s source adds it.')
        (folder / "index.html").write_text(_ABSENT, "utf-8")
    return folder
