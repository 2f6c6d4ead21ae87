"""From what the user typed or picked to the files of a model."""

import contextlib
import posixpath
from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import unquote, urljoin, urlsplit

from tablm import browser
from tablm.errors import ChoiceError, MissingFileError, SourceError, UsageError
from tablm.storage import cache, http, hub
from tablm.storage.cache import CachedModel
from tablm.storage.cache_entry import Entry
from tablm.storage.cache_manifest import digest
from tablm.storage.choosing import CONFIG, USUAL_TYPE, Companion, choose, nearest, part_name
from tablm.storage.http import Client
from tablm.storage.model_files import CachedFiles, ModelFiles, PickedFiles, ServedFiles
from tablm.storage.remote import file_name
from tablm.storage.repositories import list_files
from tablm.storage.sources import is_file


async def locate(
    source: object, token: object = None, *, cache: bool = True, companion: Companion | None = None
) -> ModelFiles:
    client = Client(http.checked_token(token))
    if isinstance(source, CachedModel):
        return CachedFiles(source, client, cache)
    if picked := _picked(items := _as_list(source)):
        if len(picked) == 1:
            return PickedFiles(part_name(next(iter(picked)), 1), picked)
        main = choose(picked, "", "the picked files", str, companion=companion)
        return PickedFiles(main, _by_path(items) | picked)
    texts = [text for item in items if isinstance(item, str) and (text := hub.cleaned(item))]
    if not items or len(texts) < len(items):
        raise UsageError(
            f"Expected a short name, owner/repo, a URL, a File or a list, not {source!r:.80}."
        )
    if len(texts) > 1:
        urls = {file_name(url): url for url in (http.absolute(hub.resolve(t)) for t in texts)}
        main = choose(
            urls,
            "",
            "this list",
            lambda name: http.shown(urls.get(name, name)),
            companion=companion,
        )
        return ServedFiles(urls.get(main) or _beside(texts[0], main), client, cache, urls)
    if address := hub.parse(texts[0]):
        if texts[0].lower() in hub.SHORT_NAMES and address.file != CONFIG:
            return await _by_short_name(address, client, cache)
        if address.file:
            url = address.url(part_name(address.file, 1))
            return ServedFiles((cache and await _cached_folder(url)) or url, client, cache)
        return await _in_repository(address, client, cache, companion)
    return await _at_url(http.absolute(texts[0]).partition("#")[0], client, cache)


def locate_adapter(source: object, token: object, config: str) -> ModelFiles:
    """One file, or a folder that is read from its file `config`. Neither is cached."""
    if picked := _picked(_as_list(source)):
        return PickedFiles(next(iter(picked)) if len(picked) == 1 else config, picked)
    if not isinstance(source, str) or not (text := hub.cleaned(source)):
        raise UsageError(f"Expected owner/repo, a URL, a File or a list, not {source!r:.80}.")
    if (address := hub.parse(text)) and not address.file:
        url = address.url(posixpath.join(address.folder, config))
    else:
        url = http.absolute(hub.resolve(text))
        names_file = urlsplit(url).path.lower().endswith((*hub.FILE_ENDINGS, ".zip"))
        url = _inside(url, config) if url.startswith("http") and not names_file else url
    return ServedFiles(url, Client(http.checked_token(token)), cache=False)


def _as_list(source: object) -> list[object]:
    if isinstance(source, Iterable) and not isinstance(source, str | bytes | dict):
        return list(source)
    return [source]


def _picked(items: list[object]) -> dict[str, browser.JsValue]:
    """By name, if all are files. Of two with one name, as in a picked folder, the outer counts."""
    if not all(map(is_file, items)):
        return {}
    inner_first = sorted(items, key=lambda f: -getattr(f, "webkitRelativePath", "").count("/"))
    return {getattr(file, "name", "the file"): file for file in inner_first}


def _by_path(files: list[object]) -> dict[str, browser.JsValue]:
    """As FOLDER/NAME, for those of a picked folder."""
    paths = (getattr(file, "webkitRelativePath", "").split("/") for file in files)
    return {"/".join(path[-2:]): file for path, file in zip(paths, files, strict=True)}


def _inside(folder_url: str, name: str) -> str:
    parts = urlsplit(folder_url)
    return parts._replace(path=f"{parts.path.rstrip('/')}/{name}").geturl()


def _beside(url: str, name: str) -> str:
    return urljoin(http.absolute(url), name)


async def _cached_folder(url: str) -> str | None:
    """The URL of the config of a whole copy that is at `url`, or has the file at `url`.

    To find that out from the server would fail when the copy is needed most.
    """
    parts = urlsplit(url)
    inside = _inside(url, CONFIG)
    beside = parts._replace(path=f"{parts.path.rpartition('/')[0]}/{CONFIG}").geturl()
    for config, name in [(inside, CONFIG), (beside, file_name(url))]:
        if (copy := (await Entry.open(digest(config))).whole) and name in copy.files:
            return config
    return None


async def _at_url(url: str, client: Client, cache: bool) -> ModelFiles:
    parts, as_folder = urlsplit(url), _inside(url, CONFIG)
    if parts.path.endswith("/"):
        return ServedFiles(as_folder, client, cache)
    if cache and (config := await _cached_folder(url)):
        return ServedFiles(config, client, cache)
    files = ServedFiles(parts._replace(path=part_name(parts.path, 1)).geturl(), client, cache)
    if parts.path.lower().endswith(hub.FILE_ENDINGS) or not url.startswith("http"):
        return files
    try:
        await files.open(files.main)
    except SourceError as error:  # it may be a folder without its slash
        folder = ServedFiles(as_folder, client, cache)
        with contextlib.suppress(SourceError):
            await folder.open(CONFIG)
            return folder
        raise error from None
    return files


async def _by_short_name(address: hub.Address, client: Client, cache: bool) -> ModelFiles:
    """Repositories rename and delete their files, so another may have to stand in."""
    files = ServedFiles(address.url(address.file), client, cache)
    try:
        await files.open(files.main)
        return files
    except MissingFileError:
        paths, cause = await list_files(address, client), "is no longer in"
        others = [path for path in paths if path != address.file]
        main = nearest(others, address.file) or _choose_in(address, others)
    except SourceError:
        paths, cause = await _cached_paths(address) if cache else [], "cannot be had from"
        if not (main := nearest(paths, address.file) or ""):
            raise
    other = _served(address, main, paths, client, cache)
    other.notes.append(f"{address.file} {cause} {address.repository}, so this is {main}.")
    return other


def _choose_in(address: hub.Address, paths: list[str], companion: Companion | None = None) -> str:
    def spell(path: str) -> str:
        plain = address.revision == "main" and not address.folder
        return f"{address.repository}:{path}" if plain else address.url(path)

    return choose(paths, address.wanted, address.repository, spell, companion=companion)


async def _in_repository(
    address: hub.Address, client: Client, cache: bool, companion: Companion | None
) -> ModelFiles:
    def main_of(paths: list[str]) -> tuple[str, bool]:
        """And whether its type stands in for the usual one."""
        try:
            return _choose_in(address, paths, companion), False
        except ChoiceError:
            if address.wanted or (companion and any(map(companion, paths))):
                raise
            if not (main := nearest(paths)):
                raise
            return main, USUAL_TYPE not in main.upper()

    cached, main = await _cached_paths(address) if cache else [], None
    with contextlib.suppress(UsageError, MissingFileError):
        main, _ = main_of(cached)
    try:
        paths = await list_files(address, replace(client, hasty=bool(main)))
    except SourceError:
        if not main:
            raise
        paths = cached  # opening the first file says why
    main, stands_in = main_of(paths)
    files = _served(address, main, paths, client, cache)
    if stands_in:
        place = "The cache" if paths is cached else address.repository
        files.notes.append(f"{place} has no {USUAL_TYPE}, so this is the nearest type: {main}.")
    return files


def _served(
    address: hub.Address, main: str, paths: list[str], client: Client, cache: bool
) -> ModelFiles:
    folder = posixpath.dirname(main)
    inside = posixpath.join(folder, "")
    known = {p.removeprefix(inside): address.url(p) for p in paths if p.startswith(inside)}
    files = ServedFiles(address.url(main), client, cache, known)
    if files.main == CONFIG and not address.wanted.lower().endswith(CONFIG):
        files.quantize = address.wanted or None
    return files


async def _cached_paths(address: hub.Address) -> list[str]:
    """What stands in for the listing when the Hub is out of reach."""
    root, inside = address.url(""), address.url(posixpath.join(address.folder, ""))
    return [
        posixpath.join(posixpath.dirname(unquote(manifest.url.removeprefix(root))), name)
        for manifest in await cache.whole_copies()
        if manifest.url.startswith(inside)
        for name in manifest.files
    ]
