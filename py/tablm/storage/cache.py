"""Listing and deleting the models in browser storage."""

import contextlib
import gc
from dataclasses import dataclass, field

from tablm.errors import ChoiceError, Error, StorageError, UsageError
from tablm.storage import http, hub, locks
from tablm.storage.cache_entry import Entry, lock_name, models_folder
from tablm.storage.cache_manifest import Manifest, read_manifest


@dataclass(frozen=True)
class CachedModel:
    """`tablm.load` takes it, and goes on with its download if that is unfinished."""

    id: str  # unique, unlike the name
    name: str
    url: str  # without its query, which may hold a key
    size: int  # of its files
    stored_bytes: int
    complete: bool  # if not, the next load goes on with the download
    saved_at: float  # as time.time()
    problem: str | None = None  # why it cannot be used
    addresses: dict[str, str] = field(default_factory=dict, repr=False, compare=False)


async def whole_copies() -> list[Manifest]:
    """Those that can be read. Unlike `cached_models`, it does not open their many chunks."""
    found = []
    with contextlib.suppress(StorageError):
        for key in await (models := await models_folder()).names():
            with contextlib.suppress(Error):
                found.append(await read_manifest(await models.folder(key)))
    return [manifest for manifest in found if manifest and manifest.complete]


async def cached_models() -> list[CachedModel]:
    """The models and unfinished downloads in this browser, the latest first."""
    entries = [await Entry.open(key) for key in await (await models_folder()).names()]
    return sorted(map(_describe, entries), key=lambda model: -model.saved_at)


def _describe(entry: Entry) -> CachedModel:
    stored = sum(chunks.size for chunks in entry.chunks.values())
    if not (found := entry.manifest):
        problem = entry.problem or "Its description is missing or damaged."
        return CachedModel(entry.key, entry.key, "", stored, stored, False, 0.0, problem)
    size = sum(file.version.size for file in found.files.values())
    facts = found.name, found.url, size, stored, found.complete, found.saved_at
    return CachedModel(entry.key, *facts, addresses=found.addresses)


async def delete_cached_model(model: CachedModel | str) -> None:
    """Remove one of `cached_models()`, given as itself or by its id, name or source."""
    if not isinstance(model, CachedModel | str):
        raise UsageError(f"Expected one of tablm.cached_models(), or its name, not {model!r:.60}.")
    text = model.id if isinstance(model, CachedModel) else hub.cleaned(model)
    url, models = http.shown(http.absolute(hub.resolve(text))), await cached_models()
    found = [each for each in models if text in (each.id, each.name) or url == each.url]
    if not found and (address := hub.parse(text)) and not address.file:
        inside = [each for each in models if each.url.startswith(address.url(address.folder))]
        found = [each for each in inside if address.wanted.lower() in each.name.lower()]
    if not found:
        names = ", ".join(each.name for each in models) or "none"
        raise UsageError(f"No model {http.shown(text)!r} is cached here. Cached models: {names}.")
    if len(found) > 1:
        listed = "".join(f"\n  {each.id}, from {each.url}" for each in found)
        raise ChoiceError(
            f"That means several cached models. Give an id:{listed}", [m.id for m in found]
        )
    gc.collect()  # a model that was dropped without `close` may still hold its copy
    if not (release := await locks.acquire(lock_name(found[0].id))):
        raise StorageError(
            f"{found[0].name} is being loaded, or read by a model in low-memory mode, in this tab "
            "or another. Stop or close that first."
        )
    try:
        await (await models_folder()).remove(found[0].id)
    finally:
        await release()
