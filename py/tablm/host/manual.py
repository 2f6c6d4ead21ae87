"""The manual as web pages, which Zensical makes of docs/ and of the docstrings."""

import atexit
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tablm.host import HostError, say
from tablm.host.wheel import CHECKOUT, PACKAGE, WEB

# Beside the package, so that the wheel which the page downloads does not hold it.
SOURCE = CHECKOUT or PACKAGE.with_name("tablm_manual")

_LINK_TO_SOURCE = re.compile(r"\[([^\]]+)\]\(\.\./[^)]*\)")

_ABSENT = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="../icon.svg">
<title>tablm's manual</title>
<body style="font: 1rem/1.5 system-ui; max-width: 40rem; margin: auto; padding: 1rem">
<h1>This site has no manual</h1>
<p>You can read it in the folder <code>docs/</code> of tablm's source. To have it here, run
<code>pip install ".[manual]"</code> in that source, and then <code>tablm serve</code> or
<code>tablm build</code> again.</p>
<p><a href="../">Back to tablm</a></p>
"""
_building = threading.Lock()


def can_build() -> bool:
    tools = ("zensical", "mkdocstrings_handlers")
    return (SOURCE / "mkdocs.yml").exists() and all(map(importlib.util.find_spec, tools))


def build_manual(folder: Path, *options: str) -> Path:
    """Build it from a copy in `folder`, since Zensical writes beside its sources."""
    docs = shutil.copytree(SOURCE / "docs", folder / "docs")
    shutil.copy(SOURCE / "mkdocs.yml", folder)
    shutil.copy(WEB / "icon.svg", docs)
    for page in docs.glob("*.md"):  # The site does not hold the files that those links lead to.
        page.write_text(_LINK_TO_SOURCE.sub(r"\1", page.read_text("utf-8")), "utf-8")
    done = subprocess.run(
        [sys.executable, "-m", "zensical", "build", *options],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(PACKAGE.parent)},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise HostError(f"Zensical could not build the manual:\n{done.stdout}{done.stderr}")
    return folder / "site"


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
        return build_manual(folder)
    say('the site has no manual. `pip install ".[manual]"` in tablm\'s source adds it.')
    (folder / "index.html").write_text(_ABSENT, "utf-8")
    return folder
