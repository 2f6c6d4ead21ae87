"""The files of one model: picked, or on a server."""

import contextlib
import copy
import posixpath
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from typing import TypeVar
from urllib.parse import quote, urljoin, urlsplit

from tablm import browser
from tablm.errors import ChangedFileError, Error, MissingFileError, SourceError, StorageError
from tablm.storage import hub
from tablm.storage.cache import CachedModel
from tablm.storage.cache_entry import Entry
from tablm.storage.cache_manifest import CachedFile, digest
from tablm.storage.cached_source import CachedSource
from tablm.storage.choosing import CONFIG, is_drafter, is_tower
from tablm.storage.http import Client
from tablm.storage.remote import UrlSource, file_name, open_url
from tablm.storage.repositories import list_files
from tablm.storage.sources import BlobSource, Source

T = TypeVar("T")

TAIL_BYTES = 4096


class ModelFiles(ABC):
    """`main` is the file to start from. The others lie beside it, and are opened by name."""

    _unnamed = "The model"  # for a folder whose name is not known

    def __init__(self, main: str, folder_name: str) -> None:
        self.main, self.folder_name = main, folder_name
        self.notes: list[str] = []  # what the user should know of this load
        self.opened: dict[str, Source] = {}
        self.cached_bytes = self.bytes_to_download = 0  # of the opened files
        self.quantize: str | None = None  # the type that "owner/repo:TYPE" asks of a folder

    @property
    def name(self) -> str:
        return (self.folder_name or self._unnamed) if self.main == CONFIG else self.main

    async def open(self, name: str) -> Source:
        if name not in self.opened:
            self.opened[name] = await self._open(name)
        return self.opened[name]

    async def find(self, name: str) -> Source | None:
        try:
            return await self.open(name)
        except MissingFileError:
            return None

    async def reading(self, read: Callable[[], Awaitable[T]]) -> T:
        """What `read` makes of these files, or of a whole copy if the server's are of no use."""
        return await read()

    def note_no_drafter(self, cause: str) -> None:
        self.notes.append(f"{self.name} is loaded without its drafter. {cause}")

    def forget(self, name: str) -> None:
        """An opened file is no part of the model after all."""
        self.opened.pop(name, None)

    async def beside(self) -> Collection[str]:
        """The names that `open` is known to take."""
        return ()

    @abstractmethod
    async def _open(self, name: str) -> Source: ...

    @abstractmethod
    def starting_from(self, main: str) -> "ModelFiles":
        """Another model in the same place."""

    def for_more(self) -> "ModelFiles":
        """The same files, for a loaded model that reads more of them. Its cached copy grows."""
        return self

    async def keep(self) -> None:  # noqa: B027
        """The model has passed its checks: cache the opened files from now on."""

    async def finish(self, *, in_use: bool) -> None:  # noqa: B027
        """All that the model needs has been read. A copy that is `in_use` cannot be deleted."""

    async def discard(self) -> None:  # noqa: B027
        """The opened files are no good."""

    async def pause(self) -> None:  # noqa: B027
        """End the downloads, and wait for the disk. They can be read again later."""

    def close(self) -> None:  # noqa: B027
        """Nothing depends on the cached copy any longer."""


class PickedFiles(ModelFiles):
    _unnamed = "The picked model"

    def __init__(self, main: str, files: Mapping[str, browser.JsValue]) -> None:
        folder = getattr(files.get(main), "webkitRelativePath", "").rpartition("/")[0]
        super().__init__(main, folder.rpartition("/")[2])
        self._files = files

    async def _open(self, name: str) -> Source:
        if name not in self._files:  # files that are picked one by one come without their folders
            name = name.rpartition("/")[2]
        if name not in self._files:
            raise MissingFileError(f"{name} is not among the picked files. Pick them all at once.")
        return BlobSource(self._files[name], name)

    async def beside(self) -> Collection[str]:
        return self._files.keys()

    def starting_from(self, main: str) -> ModelFiles:
        return PickedFiles(main, self._files)


class ServedFiles(ModelFiles):
    """`known` has the URL of each file beside `url`, if there is a list of them."""

    def __init__(
        self, url: str, client: Client, cache: bool, known: Mapping[str, str] | None = None
    ) -> None:
        path = urlsplit(url).path
        folder = path.partition("/resolve/")[0] if "/resolve/" in path else path.rpartition("/")[0]
        super().__init__(file_name(url), file_name(folder))
        self._url, self._client, self._cache, self._known = url, client, cache, known
        self._key = digest(url)
        self._entry: Entry | None = None
        self._remotes: list[UrlSource] = []
        self._versions: dict[str, CachedFile] = {}
        self._unchecked = False  # the server is of no use, so all comes from the cached copy
        self._loaded: Mapping[str, CachedFile] | None = None  # see `for_more`

    async def reading(self, read: Callable[[], Awaitable[T]]) -> T:
        try:
            return await read()
        except Error as error:  # at a login page, for instance, which comes with status 200
            copies = self._entry.whole.files if self._entry and self._entry.whole else {}
            if not copies or self._versions.items() <= copies.items():
                raise
            await self.pause()
            self.close()
            self._entry, self._versions, self.opened, self.notes = None, {}, {}, []
            self.cached_bytes = self.bytes_to_download = 0
            self._turn_to_copy(f"The server's answer cannot be loaded: {error}")
        return await read()

    def _turn_to_copy(self, reason: str) -> None:
        self._unchecked, cause = True, reason.partition(". ")[0].removesuffix(".")
        self.notes.append(f"{self.name} comes from the cache, unchecked for changes. {cause}.")

    def starting_from(self, main: str) -> ModelFiles:
        return ServedFiles(self._url_of(main), self._client, self._cache, self._known)

    def for_more(self) -> ModelFiles:
        more = copy.copy(self)
        more._loaded, more._entry, more._remotes, more._versions = self._versions, None, [], {}
        more.opened, more.notes, more._unchecked = {}, [], False
        return more

    async def beside(self) -> Collection[str]:
        """Of all servers only the Hub lists files. Where it does not, the cached copy tells."""
        if self._known is not None:
            return self._known.keys()
        if not self._unchecked and (address := hub.parse(self._url)):
            folder = posixpath.dirname(address.file)
            with contextlib.suppress(SourceError):
                client = replace(self._client, hasty=True)
                paths = await list_files(replace(address, folder=folder), client)
                return [path.removeprefix(posixpath.join(folder, "")) for path in paths]
        return self._entry.whole.files.keys() if self._entry and self._entry.whole else ()

    def forget(self, name: str) -> None:
        super().forget(name)
        self._versions.pop(name, None)

    def _url_of(self, name: str) -> str:
        if name == self.main:
            return self._url
        if self._known is None:
            query = urlsplit(self._url).query
            return urljoin(self._url, quote(name)) + (f"?{query}" if query else "")
        if not (url := self._known.get(name) or self._known.get(name.rpartition("/")[2])):
            raise MissingFileError(f"There is no {name} beside {self.main}.")
        return url

    async def _open(self, name: str) -> Source:
        url = self._url_of(name)
        if not self._cache or not url.startswith("http"):
            self._remotes.append(await open_url(url, self._client))
            self.bytes_to_download += self._remotes[-1].size
            return self._remotes[-1]
        entry = self._entry = self._entry or await Entry.open(self._key)
        copies = entry.whole.files if entry.whole else {}
        is_first = name == self.main if self._loaded is None else not self._versions
        if remote := await self._check(url, has_copy=is_first and name in copies):
            file = await _identify(remote, url, copies.get(name))
        elif name in copies:
            file, remote = copies[name], UrlSource(url, copies[name].version, self._client)
        else:
            raise MissingFileError(f"The cached copy of {self.name} has no {name}.")
        if self._loaded and self._loaded.get(name, file).version != file.version:
            raise ChangedFileError(f"{name} has changed on the server. Load the model again.")
        if name in copies and file != copies[name]:
            self.notes.append(f"{name} has changed on the server, and was downloaded again.")
        self._remotes.append(remote)
        self._versions[name] = file
        self.cached_bytes += (stored := entry.chunks[file.id].size)
        self.bytes_to_download += 0 if file == copies.get(name) else remote.size - stored
        return CachedSource(remote, entry, file.id)

    async def _check(self, url: str, has_copy: bool) -> UrlSource | None:
        """The file as the server has it now. The first decides for all, so versions never mix."""
        self._unchecked |= has_copy and not getattr(browser.scope().navigator, "onLine", True)
        if self._unchecked:
            return None
        try:
            return await open_url(url, replace(self._client, hasty=has_copy))
        except SourceError as error:
            if not has_copy:
                raise
            self._turn_to_copy(str(error))
            return None

    async def keep(self) -> None:
        if not self._entry:
            return
        files, addresses = dict(self._versions), {n: self._url_of(n) for n in self._versions}
        if old := self._entry.whole:
            # A load without a drafter or a tower keeps its copy.
            unread = [kind for kind in (is_drafter, is_tower) if not any(map(kind, files))]
            for name in old.files.keys() - files.keys():
                if self._loaded is not None or any(kind(name) for kind in unread):
                    files[name] = old.files[name]
                    addresses[name] = old.addresses.get(name) or self._url_of(name)
        elif self._loaded is not None:  # a tower alone would pass for a whole copy
            return self._entry.close()
        await self._entry.start(self.name, self._url, files, addresses)

    async def finish(self, *, in_use: bool) -> None:
        if self._entry:
            await self._entry.finish(in_use=in_use)
            if self._entry.was_damaged:
                self.notes.append(
                    f"Part of the cached copy of {self.name} was damaged, and was downloaded again."
                )
            if problem := self._entry.problem:
                self.notes.append(f"{self.name} is loaded, but could not be cached. {problem}")

    async def discard(self) -> None:
        if self._entry:
            await self._entry.discard(self._versions)

    async def pause(self) -> None:
        for remote in self._remotes:
            remote.rest()
        if self._entry:
            await self._entry.flush()

    def close(self) -> None:
        if self._entry:
            self._entry.close()


class CachedFiles(ServedFiles):
    """One of `cached_models()`, at the addresses that it was downloaded from."""

    def __init__(self, model: CachedModel, client: Client, cache: bool) -> None:
        if model.problem:
            raise StorageError(f"The cached model {model.name} cannot be used. {model.problem}")
        super().__init__(model.addresses.get(file_name(model.url), model.url), client, cache)
        self._addresses = model.addresses
        if self._key != model.id:  # an earlier tablm stored it without its query
            lost = f"The part after the ? of the address of {model.name} was not stored"
            if not (cache and model.complete):
                raise SourceError(f"{lost}. Load it from the whole address, and it goes on.")
            self._key = model.id
            self._turn_to_copy(lost)

    def _url_of(self, name: str) -> str:
        return self._addresses.get(name) or super()._url_of(name)


async def _identify(remote: UrlSource, url: str, copy: CachedFile | None) -> CachedFile:
    """Without an ETag or a date, nothing proves that half a download is still good. So each gets
    an id of its own, and only a whole copy with the same size and last bytes is used again.
    """
    version = remote.version
    if version.mark:
        file_id = digest(url, version.size, version.mark)
        return copy if copy and copy.id == file_id else CachedFile(version, file_id)
    length = min(TAIL_BYTES, remote.size) if remote.ranged else 0
    likeness = digest(url, version.size, (await remote.read(remote.size - length, length)).hex())
    if copy and copy.id.startswith(likeness):
        return copy
    return CachedFile(version, likeness + secrets.token_hex(4))
