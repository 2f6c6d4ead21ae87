"""tablm's own modules as bytecode, which spares each start of the page a second of compiling."""

import hashlib
import io
import json
import tempfile
import zipfile
import zlib
from pathlib import Path

from tablm.host import HostError, runtime, say
from tablm.host.wheel import PACKAGE, files_under

MOST_STALE = 10  # modules. The browser compiles those itself, which is quicker than a rebuild.


def bytecode() -> bytes:
    """A zip of __pycache__ folders, to unpack over the wheel."""
    sources = {
        f"tablm/{name}": path.read_bytes()
        for name, path in files_under(PACKAGE)
        if name.endswith(".py")
    }
    checksums = {zlib.crc32(source) for source in sources.values()}
    pyodide = runtime.runtime_folder()
    key = hashlib.sha256(f"{pyodide.name} {PACKAGE}".encode()).hexdigest()[:12]
    kept = runtime.cache_folder() / f"bytecode-{key}.zip"
    try:
        if len(checksums - _checksums_in(kept)) > MOST_STALE:
            _compile(sources, checksums, pyodide, kept)
        return kept.read_bytes()
    except (HostError, OSError) as error:
        say(f"tablm will start a second later, as it has no bytecode. {error}")
        zipfile.ZipFile(empty := io.BytesIO(), "w").close()
        return empty.getvalue()


def _checksums_in(kept: Path) -> set[int]:
    try:
        with zipfile.ZipFile(kept) as archive:
            return set(json.loads(archive.comment))
    except (FileNotFoundError, zipfile.BadZipFile, ValueError):
        return set()


def _compile(sources: dict[str, bytes], checksums: set[int], pyodide: Path, kept: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=kept.parent) as scratch:
        draft = Path(scratch, kept.name)
        with zipfile.ZipFile(draft, "w") as archive:
            for name, source in sources.items():
                archive.writestr(name, source)
        runtime.compile_archives(pyodide, draft)
        with zipfile.ZipFile(draft, "a") as archive:
            archive.comment = json.dumps(sorted(checksums)).encode()
        draft.replace(kept)
