"""Libraries that few files need. A browser fetches each when it is first asked for."""

import importlib
import sys
from types import ModuleType

from tablm import browser
from tablm.errors import SourceError

# By module. On CPython these are among tablm's dependencies.
REQUIREMENTS = {"chardet": ["chardet>=7.8"], "arro3.io": ["arro3-io>=0.9"], "pypdf": ["pypdf>=7"]}

_installed: set[str] = set()


async def require(module: str, purpose: str) -> ModuleType:
    """`purpose` completes "Could not fetch the library that ..."."""
    if sys.platform == "emscripten" and module not in _installed:
        await _install(module, purpose)
        _installed.add(module)
    return importlib.import_module(module)


async def _install(module: str, purpose: str) -> None:
    # A tablm site serves the wheels, and boot.js says where. Other pages have micropip's index.
    served = getattr(browser.scope(), "tablmPackages", None)
    wanted = served.to_py()[module] if served else REQUIREMENTS[module]
    try:
        await importlib.import_module("micropip").install(wanted, deps=not served)
    except Exception as error:  # micropip has no error class of its own
        raise SourceError(
            f"Could not fetch the library that {purpose} ({', '.join(REQUIREMENTS[module])}): "
            f"{error!s:.200} Check the connection, and try again."
        ) from error
