"""A checkpoint file: safetensors that holds a whole run, and ends in a checksum."""

import asyncio
import hashlib
import json
import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Generic, TypeVar

from tablm import browser, gpu
from tablm.browser import JsValue
from tablm.errors import FormatError
from tablm.formats import safetensors
from tablm.formats.gguf import Header
from tablm.formats.stamp import check_stamp, stamp
from tablm.loading import weights
from tablm.ops import Tensor
from tablm.storage.folders import Send
from tablm.storage.sources import Source
from tablm.storage.threads import Scratch, Script
from tablm.tasks import together
from tablm.training.history import Accuracy, Evaluation, History, Sample, Step
from tablm.training.schedule import Schedule
from tablm.training.settings import Settings

CHUNK_BYTES = 16 << 20
_HASHERS = [Script("digests.js", slowness=4) for _ in range(4)]

S = TypeVar("S", bound=Settings)


@dataclass
class Snapshot(Generic[S]):
    """The part of a run that is not on the GPU."""

    config: S
    history: History
    finish_from: int | None
    tokenizer_json: str
    data: dict[str, Any]  # from `Dataset.describe`
    blobs: list[JsValue] = field(default_factory=list)  # these are kept beside the checkpoints
    variants: dict[str, str] = field(default_factory=dict)  # a job with none has the portable one
    task: str = "pretrain"  # or "finetune": the call that resumes it
    loss: str | None = None  # the name of the user's own function, which cannot be stored


class _Checksum:
    """SHA-256 of the SHA-256s of the header and of each chunk of each tensor."""

    def __init__(self) -> None:
        self._sum = hashlib.sha256()

    async def add(self, chunk: JsValue) -> None:
        self.add_digest(await _HASHERS[0].here.sha256(chunk))

    def add_digest(self, digest: JsValue) -> None:
        self._sum.update(digest.to_bytes())

    def value(self) -> bytes:
        return self._sum.digest()


def _chunks(size: int) -> Iterator[tuple[int, int]]:
    return ((start, min(CHUNK_BYTES, size - start)) for start in range(0, size, CHUNK_BYTES))


async def write(
    send: Send,
    sequence: int,
    snapshot: Snapshot[Any],
    tensors: Mapping[str, Tensor],
    arena: gpu.Arena,
) -> None:
    """No step may be queued meanwhile. A chunk's memory is used again once it has been sent."""
    # The largest come first, so that no small chunk waits behind one.
    tensors = dict(sorted(tensors.items(), key=lambda named: -named[1].extent))
    history, config = snapshot.history, snapshot.config
    record = {
        "config": asdict(config),
        "finish_from": snapshot.finish_from,
        "evaluations": history.evaluations,
        "samples": history.samples,
        "data": snapshot.data,
        "variants": snapshot.variants,
        "loss": snapshot.loss,
    }
    summary = {
        "sequence": sequence,
        "step": len(history.steps),
        "total_steps": Schedule(config, snapshot.finish_from).total_steps,
        "data": snapshot.data["name"],
        "saved_at": time.time(),
        "task": snapshot.task,
    }
    texts = {"record": json.dumps(record).encode(), "tokenizer": snapshot.tokenizer_json.encode()}
    contents = {
        "history": ("F64", (len(history.steps), len(Step._fields))),
        **{name: ("F32", tensor.shape) for name, tensor in tensors.items()},
        **{name: ("U8", (len(text),)) for name, text in texts.items()},
        "checksum": ("U8", (32,)),
    }
    checksum = _Checksum()

    async def put(chunk: JsValue) -> None:
        await checksum.add(chunk)
        await send(chunk)

    async def put_bytes(data: bytes | bytearray) -> None:
        for start, size in _chunks(len(data)):
            await put(browser.to_js(data[start : start + size]))

    metadata = {**stamp("checkpoint"), "summary": json.dumps(summary)}
    await put_bytes(safetensors.header_bytes(contents, metadata))
    await put_bytes(history.table)
    await _send_tensors(send, tensors.values(), arena, checksum)
    for text in texts.values():
        await put_bytes(text)
    await send(browser.to_js(checksum.value()))


async def _send_tensors(
    send: Send, tensors: Iterable[Tensor], arena: gpu.Arena, checksum: _Checksum
) -> None:
    """Several chunks are read and hashed at once, and they are sent in order."""
    chunks = (
        replace(tensor, shape=(size // 4,), offset=tensor.offset + start)
        for tensor in tensors
        for start, size in _chunks(tensor.extent)
    )
    latest: asyncio.Event | None = None

    async def work(hasher: Script) -> None:
        nonlocal latest
        scratch = Scratch()
        for chunk in chunks:
            earlier, latest = latest, (sent := asyncio.Event())
            await arena.read_into(chunk, scratch.resize(chunk.extent))
            digest = await hasher.call("sha256", scratch)
            if earlier:
                await earlier.wait()
            checksum.add_digest(digest)
            await send(scratch.bytes)
            sent.set()

    await together(*map(work, 2 * _HASHERS))  # one chunk is read while another is hashed


@dataclass
class Checkpoint:
    file: Source
    header: Header
    summary: dict[str, Any]

    @classmethod
    async def open(cls, file: Source) -> "Checkpoint":
        """Reads only the header."""
        header = await safetensors.read_header(file.read, file.size, file.name)
        check_stamp(header.metadata, "checkpoint", file.name)
        try:
            found = json.loads(header.metadata["summary"])
            kinds = {"sequence": int, "step": int, "total_steps": int, "data": str}
            summary = {key: kind(found[key]) for key, kind in {**kinds, "saved_at": float}.items()}
            summary["task"] = str(found.get("task", "pretrain"))
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
            raise FormatError(f"The header of {file.name} is damaged.") from None
        return cls(file, header, summary)

    async def verify(self) -> None:
        checksum, infos = _Checksum(), list(self.header.tensors.values())
        spans = [(t.offset, safetensors.byte_count(t.type, t.shape)) for t in infos[:-1]]
        for offset, length in [(0, infos[0].offset), *spans] if infos else []:
            for start, size in _chunks(length):
                await checksum.add(await self.file.fetch(offset + start, size))
        if checksum.value() != await self._bytes("checksum"):
            raise FormatError(f"{self.file.name} is damaged: its checksum does not match.")

    async def snapshot(self, defaults: S) -> Snapshot[S]:
        try:
            return await self._snapshot(defaults)
        except (
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
            OverflowError,
            RecursionError,
            struct.error,
        ) as error:
            raise FormatError(f"{self.file.name} is damaged: {error!r:.200}") from None

    async def _snapshot(self, defaults: S) -> Snapshot[S]:
        record = json.loads(await self._bytes("record"))
        record["config"].pop("optimizer", None)  # some files name the one that there is
        kind = Evaluation if record["config"].get("method", "sft") == "sft" else Accuracy
        history = History(
            await self._bytes("history"),
            map(kind._make, record["evaluations"]),
            map(Sample._make, record["samples"]),
        )
        config, tokenizer = defaults.changed(record["config"]), await self._bytes("tokenizer")
        return Snapshot(
            config,
            history,
            record["finish_from"],
            tokenizer.decode(),
            record["data"],
            variants=record.get("variants", {}),
            loss=record.get("loss"),
        )

    async def restore(self, tensors: Mapping[str, Tensor], arena: gpu.Arena) -> None:
        await weights.fill(tensors, self.header.tensors, self.file, arena)

    async def _bytes(self, name: str) -> bytes:
        info = self.header.tensors.get(name)
        if not info:
            raise FormatError(f"{self.file.name} is damaged: it has no {name}.")
        return await self.file.read(info.offset, safetensors.byte_count(info.type, info.shape))
