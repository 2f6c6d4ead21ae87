"""What a cached model's folder says of itself. docs/stored-formats.md describes the format."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Self

from tablm.errors import StorageError
from tablm.storage.folders import Folder
from tablm.storage.remote import Version
from tablm.storage.sources import BlobSource

VERSION, UNCHECKED_VERSION = 2, 1
FILE_NAME = "manifest.json"


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class CachedFile:
    version: Version
    id: str  # starts the names of its chunks, and differs for each version


@dataclass(frozen=True)
class Manifest:
    name: str
    url: str  # of the first file, without its query
    files: dict[str, CachedFile]  # by their paths from there
    complete: bool  # all that a load reads is here
    saved_at: float
    addresses: dict[str, str] = field(default_factory=dict)  # the files' URLs, queries and all
    checked: bool = True  # every chunk has checksums. If not, the folder stays in version 1

    def encode(self) -> bytes:
        files = {name: {"id": f.id, **asdict(f.version)} for name, f in self.files.items()}
        fields = asdict(self) | {"files": files}
        version = VERSION if fields.pop("checked") else UNCHECKED_VERSION
        return json.dumps({"version": version, **fields}, indent=1).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self | None:
        """None if it is damaged. The chunks stay of use, as their names tell what they are."""
        try:
            found = json.loads(data)
            if found["version"] not in (UNCHECKED_VERSION, VERSION):
                raise StorageError(
                    f"Its cached copy has version {found['version']!r:.20} of the format, and this "
                    f"tablm reads version {VERSION}. Update tablm, or delete the copy."
                )
            files = {
                name: CachedFile(
                    Version(int(f["size"]), str(f["etag"]), str(f["modified"])), str(f["id"])
                )
                for name, f in found["files"].items()
            }
            name, url = str(found["name"]), str(found["url"])
            complete, saved_at = found["complete"] is True, float(found["saved_at"])
            addresses = {name: str(url) for name, url in found.get("addresses", {}).items()}
            return cls(name, url, files, complete, saved_at, addresses, found["version"] == VERSION)
        except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError):
            return None


async def read_manifest(folder: Folder) -> Manifest | None:
    if not (file := await folder.file(FILE_NAME)):
        return None
    return Manifest.decode(await BlobSource(file, "The manifest").read(0, int(file.size)))
