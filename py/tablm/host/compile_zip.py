"""Turn a zip of sources into a zip of bytecode. compile_zip.mjs runs this under Pyodide."""

import marshal
import zipfile
from importlib.util import MAGIC_NUMBER, cache_from_source, source_hash

_ALONE = bytes(12)  # No flags, date or size: there is no source to compare with.
_CHECKED_BY_HASH = (0b11).to_bytes(4, "little")


def compile_archive(source: str, target: str) -> None:
    with zipfile.ZipFile(source) as sources, zipfile.ZipFile(target, "w") as compiled:
        for name in sources.namelist():
            content = sources.read(name)
            if name.endswith(".py"):
                code = marshal.dumps(compile(content, name, "exec", dont_inherit=True))
                # tablm's own sources stay, for people to read, and win over bytecode that is stale.
                if name.startswith("tablm/"):
                    name, header = cache_from_source(name), _CHECKED_BY_HASH + source_hash(content)
                else:
                    name, header = name + "c", _ALONE
                content = MAGIC_NUMBER + header + code
            compiled.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
