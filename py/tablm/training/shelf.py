"""Listing, deleting, exporting and importing the runs in browser storage."""

import contextlib
import weakref
from collections.abc import AsyncIterator
from dataclasses import dataclass

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import Error, FormatError, StorageError, UsageError
from tablm.formats import safetensors
from tablm.formats.stamp import check_stamp, stamp
from tablm.storage.downloads import download
from tablm.storage.remote import open_source
from tablm.storage.sources import BlobSource, Source
from tablm.training.checkpoint import Checkpoint
from tablm.training.run import Run
from tablm.training.store import SLOTS, RunFiles, RunStore, check_name, run_names

UNFINISHED = "Its first save has not finished, so it has no checkpoint."

open_here: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class SavedRun:
    name: str
    step: int = 0
    total_steps: int = 0
    data: str = ""  # the corpus's name
    saved_at: float = 0.0  # as time.time()
    task: str = "pretrain"  # or "finetune": the call that resumes it
    stored_bytes: int = 0
    problem: str | None = None  # why it cannot be opened


def _open_run(name: str) -> Run | None:
    run = open_here.get(name)
    return run if run and not run.closed else None


async def take_store(name: str) -> RunStore:
    """Lock a run for writing. If this tab has it open, that is saved and closed first."""
    if run := open_here.get(name):
        await run.close()
    return await RunStore.open(name)


@contextlib.asynccontextmanager
async def _locked(name: str) -> AsyncIterator[RunStore]:
    store = await take_store(name)
    try:
        yield store
    finally:
        await store.close()


async def saved_runs() -> list[SavedRun]:
    """The runs in this browser, the latest first."""
    runs = []
    for name in await run_names():
        files = await RunFiles.open(name)
        try:
            found, errors = await files.checkpoints()
            if errors and not found:
                raise errors[0]
        except Error as error:
            runs.append(SavedRun(name, problem=str(error)))
            continue
        if found:
            summary = {k: v for k, v in found[0][1].summary.items() if k != "sequence"}
            size = sum(c.file.size for _, c in found) + sum(b.size for b in await files.blobs())
            runs.append(SavedRun(name, **summary, stored_bytes=size))
        elif not _open_run(name) and not await files.is_empty():  # so that it can be deleted
            runs.append(SavedRun(name, problem=UNFINISHED))
    return sorted(runs, key=lambda run: -run.saved_at)


async def check_exists(name: str) -> None:
    if name not in (names := [run.name for run in await saved_runs()]):
        raise UsageError(f"No run named {name!r} is saved here. Saved runs: {names or 'none'}.")


async def delete_run(name: str) -> None:
    """Remove a run from browser storage, for good."""
    if run := _open_run(name := check_name(name)):
        await run.discard()
    else:
        await check_exists(name)
    async with _locked(name) as store:
        await store.delete()


async def export_run(name: str, file_name: str | None = None) -> None:
    """Download a run's latest checkpoint, with its pasted or picked data, for `import_run`."""
    saved, *data = await _latest_files(name := check_name(name))
    sources = {"checkpoint": saved, **{f"data-{index}": each for index, each in enumerate(data)}}
    contents = {key: ("U8", (source.size,)) for key, source in sources.items()}
    parts = [await _copy(source) for source in sources.values()]
    header = safetensors.header_bytes(contents, {**stamp("run"), "name": name})
    plain_name = "".join(c if c.isalnum() or c in " -_" else "_" for c in name)
    await download(file_name or f"{plain_name}.tablm", browser.blob([header, *parts]))


async def _latest_files(name: str) -> list[Source]:
    """The checkpoint, and then the data."""
    if run := _open_run(name):
        try:
            await run.checkpoint()
        except StorageError:  # now an export is the one way to keep the latest steps
            blobs = await run.checkpoint_in_memory()
            return [BlobSource(blob, f"The run {name!r}") for blob in blobs]
    await check_exists(name)
    files = await RunFiles.open(name)
    if not (latest := await files.latest()):
        raise UsageError(f"The run {name!r} cannot be exported. {UNFINISHED}")
    data = [BlobSource(blob, f"The data of the run {name!r}") for blob in await files.blobs()]
    return [latest[1].file, *data]


async def _copy(stored: Source) -> JsValue:
    """A download reads its Blob later, and a stored File dies when it is replaced or deleted."""
    return await Source.blob(stored, 0, stored.size)  # BlobSource's own would only take a slice


async def import_run(source: object, name: str | None = None) -> str:
    """Store a run that `export_run` wrote, from a URL or a File, and give its name."""
    file = await open_source(source)
    header = await safetensors.read_header(file.read, file.size, file.name)
    check_stamp(header.metadata, "run", file.name)
    name = check_name(header.metadata.get("name") if name is None else name)
    taken = UsageError(f"A run named {name!r} exists. Delete it, or import under another name.")
    if _open_run(name):
        raise taken
    parts = {
        key: await file.blob(info.offset, safetensors.byte_count(info.type, info.shape))
        for key, info in header.tensors.items()
    }
    if "checkpoint" not in parts:
        raise FormatError(f"{file.name} is damaged: it holds no checkpoint.")
    saved = parts.pop("checkpoint")
    await (await Checkpoint.open(BlobSource(saved, file.name))).verify()
    async with _locked(name) as store:
        if any(await store.checkpoints()):
            raise taken
        await store.keep_blobs(list(parts.values()))
        async with store.folder.writing(SLOTS[0]) as stream:  # last, as this makes it a saved run
            await stream.write(saved)
    return name
