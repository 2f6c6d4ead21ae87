"""A named run in browser storage: two slots for checkpoints, and copies of the data it was given.

A save always goes to the slot that does not hold the last good checkpoint.
"""

import asyncio
import contextlib
import warnings
import weakref
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self
from urllib.parse import quote, unquote

from tablm import browser, gpu
from tablm.browser import JsValue
from tablm.errors import Error, FormatError, SourceError, StorageError, UsageError
from tablm.ops import Tensor
from tablm.storage import locks
from tablm.storage.folders import DRAFT_SUFFIX, Folder
from tablm.storage.sources import BlobSource
from tablm.training import checkpoint
from tablm.training.checkpoint import Checkpoint, Snapshot

SLOTS = ("checkpoint-a", "checkpoint-b")
MOST_DATA_BYTES = 512 << 20  # larger picked files are not copied, and are asked for again
LONGEST_NAME = 60
_PREFIX = "run-"
_SWAP_SUFFIX = ".crswap"  # Chromium writes to such a file first, and leaves it if it is killed


def check_name(name: object) -> str:
    if (
        not isinstance(name, str)
        or not 0 < len(name.strip()) <= LONGEST_NAME
        or not name.isprintable()
    ):
        raise UsageError(f"A run's name is 1 to {LONGEST_NAME} characters, not {name!r:.80}.")
    return name.strip()


async def _runs() -> Folder:
    return await (await Folder.root()).folder("runs")


def _entry(name: str) -> str:
    return _PREFIX + quote(name, safe="")


async def run_names() -> list[str]:
    entries = await (await _runs()).names()
    return [unquote(entry[len(_PREFIX) :]) for entry in entries if entry.startswith(_PREFIX)]


class RunFiles:
    """Reading, which needs no lock."""

    def __init__(self, name: str, folder: Folder) -> None:
        self.name, self.folder = name, folder

    @classmethod
    async def open(cls, name: str) -> "RunFiles":
        return RunFiles(name, await (await _runs()).folder(_entry(name)))

    async def checkpoints(self) -> tuple[list[tuple[str, Checkpoint]], list[Error]]:
        """The slots whose headers can be read, newest first, and the errors of the others."""
        found = []
        errors: list[Error] = []
        for slot in SLOTS:
            if file := await self.folder.file(slot):
                try:
                    source = BlobSource(file, f"{slot} of the run {self.name!r}")
                    found.append((slot, await Checkpoint.open(source)))
                except (FormatError, SourceError) as error:  # a save may just have replaced it
                    errors.append(error)
        return sorted(found, key=lambda each: -each[1].summary["sequence"]), errors

    async def latest(self) -> tuple[str, Checkpoint] | None:
        """The newest whole checkpoint and its slot, or None if the run was never saved."""
        found, errors = await self.checkpoints()
        for slot, candidate in found:
            try:
                await candidate.verify()
            except FormatError as error:
                errors.append(error)
                continue
            if errors:
                step = candidate.summary["step"]
                warnings.warn(f"{errors[0]} Going on from step {step:,}.", stacklevel=1)
            return slot, candidate
        if errors:
            raise FormatError(f"{errors[0]} No whole checkpoint remains: delete or import the run.")
        return None

    async def blobs(self) -> list[JsValue]:
        found: list[JsValue] = []
        while file := await self.folder.file(f"data-{len(found)}"):
            found.append(file)
        return found

    async def is_empty(self) -> bool:
        with contextlib.suppress(StorageError):  # it may just have been deleted
            return not await self.folder.names()
        return True


class RunStore(RunFiles):
    """Writing, by one tab at a time."""

    def __init__(self, name: str, folder: Folder, release: Callable[[], Awaitable[None]]) -> None:
        super().__init__(name, folder)
        self._release = weakref.finalize(self, release)
        self._good_slot: str | None = None
        self._sequence = 0
        self._has_blobs = False
        self._saving = asyncio.Lock()

    @classmethod
    async def open(cls, name: str) -> Self:
        await _runs()  # without storage there are no locks either, and this says why
        release = await locks.acquire(f"tablm run {name}")
        if not release:
            raise StorageError(f"The run {name!r} is open in another tab. Close it there first.")
        try:
            store = cls(name, (await RunFiles.open(name)).folder, release)
            await store._clear_leftovers()
        except BaseException:
            release()
            raise
        return store

    async def close(self) -> None:
        """The lock is kept until a save in progress has ended."""
        async with self._saving:
            try:
                if self._release.alive:
                    await self._clear_leftovers()
                    if await self.is_empty():
                        await self.delete()
            except StorageError:
                pass  # it has been deleted, or `saved_runs` lists what remains
            finally:
                if released := self._release():
                    await released

    async def resume(self) -> Checkpoint | None:
        """The checkpoint that later saves will follow."""
        if not (latest := await self.latest()):
            return None
        self._good_slot, found = latest
        self._sequence = found.summary["sequence"]
        return found

    async def save(
        self, snapshot: Snapshot[Any], tensors: Mapping[str, Tensor], arena: gpu.Arena
    ) -> None:
        async with self._saving:
            arena.check()  # a run that is closed has given up its lock
            if not self._has_blobs:
                await self.keep_blobs(_kept_data(snapshot))
            slot = SLOTS[self._good_slot == SLOTS[0]]
            async with self.folder.writing_bytes(slot) as send:
                await checkpoint.write(send, self._sequence + 1, snapshot, tensors, arena)
            self._good_slot, self._sequence = slot, self._sequence + 1

    async def keep_blobs(self, blobs: list[JsValue]) -> None:
        for index, blob in enumerate(blobs):
            # Written over itself, a File would become unreadable to the dataset that holds it.
            if not _same_file(blob, await self.folder.file(f"data-{index}")):
                async with self.folder.writing(f"data-{index}") as stream:
                    await stream.write(blob)
        self._has_blobs = True

    async def delete(self) -> None:
        await (await _runs()).remove(_entry(self.name))

    async def _clear_leftovers(self) -> None:
        """Of saves that were cut short. They count against the quota."""
        was_saved = any([await self.folder.file(slot) for slot in SLOTS])
        for entry in await self.folder.names():
            of_no_checkpoint = not was_saved and entry.startswith((*SLOTS, "data-"))
            if of_no_checkpoint or entry.endswith((DRAFT_SUFFIX, _SWAP_SUFFIX)):
                with contextlib.suppress(StorageError):  # a dead tab holds on for a moment
                    await self.folder.remove(entry)


async def in_memory(
    snapshot: Snapshot[Any], tensors: Mapping[str, Tensor], arena: gpu.Arena
) -> list[JsValue]:
    """A checkpoint and then the data, as Blobs, which take none of the storage's room."""
    chunks = []

    async def keep(chunk: JsValue) -> None:
        chunks.append(browser.blob([chunk]))

    await checkpoint.write(keep, 1, snapshot, tensors, arena)
    return [browser.blob(chunks), *_kept_data(snapshot)]


def _kept_data(snapshot: Snapshot[Any]) -> list[JsValue]:
    return snapshot.blobs if sum(blob.size for blob in snapshot.blobs) <= MOST_DATA_BYTES else []


def _same_file(blob: JsValue, file: JsValue | None) -> bool:
    marks = ("name", "size", "lastModified")
    return file is not None and all(getattr(blob, m, None) == getattr(file, m) for m in marks)
