"""From the MODEL of `tablm api` to what the tab loads."""

import glob
import os
import re
import secrets
from pathlib import Path
from urllib.parse import quote

from tablm.host import HostError
from tablm.host.site import Site
from tablm.host.tab import Json, Wanted
from tablm.host.wheel import files_under
from tablm.storage import hub
from tablm.storage.choosing import tower_for


def wanted_models(
    given: list[str], options: Json, files: Path | None, site: Site, **companions: str
) -> list[Wanted]:
    """Those that are on this machine are added to `site`, and are not copied to its cache.

    `companions` are the options that name a further file: `drafter` and `mmproj`.
    """
    wanted = []
    for option, text in companions.items():
        if text == "none":
            options = options | {option: None}
        elif text != "auto":
            (own,) = wanted_models([text], {}, files, site)
            token = own.options.get("token") or options.get("token")
            options = options | {option: own.source, "token": token}
    for text in given:
        inside = files and "://" not in text and files / text.removeprefix("files/")
        if inside and (inside.exists() or text.startswith("files/")):
            text = str(inside.absolute())
        if "://" in text or (hub.parse(text) and not Path(text).exists()):
            wanted.append(Wanted(text, options | {"token": os.environ.get("HF_TOKEN") or None}))
        elif Path(text).exists():
            path = Path(text).absolute()
            tower = {} if "mmproj" in options else _tower_beside(path, site)
            wanted.append(Wanted(_served(path, site), options | tower | {"cache": False}))
        else:
            names = ", ".join(hub.SHORT_NAMES | hub.ENCODER_NAMES)
            raise HostError(f"There is no file or folder {text}. The short names are {names}.")
    return wanted


def _tower_beside(path: Path, site: Site) -> Json:
    """The tab cannot list a folder of this machine."""
    name = path.is_file() and tower_for(path.name, [file.name for file in path.parent.iterdir()])
    return {"mmproj": _served(path.with_name(name), site)} if name else {}


def _served(path: Path, site: Site) -> str:
    """File by file, since those in Hugging Face's cache are links that lead out of their folder."""
    prefix = f"{secrets.token_hex(16)}/"  # other users of this machine can reach the port
    if path.is_dir():
        prefix += f"{path.resolve().name}/"
        site |= {prefix + name: file for name, file in files_under(path)}
        return quote(f"./{prefix}")
    parts = re.sub(r"-\d{5}-of-", "-*-of-", glob.escape(path.name))  # of a split GGUF
    site |= {prefix + file.name: file for file in path.parent.glob(parts)}
    return quote(f"./{prefix}{path.name}")
