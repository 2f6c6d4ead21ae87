"""Putting a model on the GPU: at the load, and again after the GPU was lost."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from tablm import gpu, nn, tuning
from tablm.arguments import Progress
from tablm.browser import JsValue
from tablm.engine.engine import MOST_ROWS, Engine
from tablm.errors import Error, FormatError, SourceError, UnsupportedError
from tablm.formats.gguf import TensorInfo
from tablm.generation import stepping
from tablm.loading import pools, retuning, weights
from tablm.loading.disk_rows import DiskRows
from tablm.storage.model_files import ModelFiles
from tablm.storage.sources import Source
from tablm.tasks import together

if TYPE_CHECKING:
    from tablm.loading.towers import TowerFiles

HEAD_START_SECONDS = 0.25  # for the first requests to go out, before Python is busy

Mmproj = Callable[[], Awaitable[ModelFiles]] | Literal["auto"] | None  # how to find the tower


@dataclass(frozen=True)
class Drafter:
    head: nn.DraftHead
    tensors: Mapping[str, TensorInfo]  # by the names of its weights
    file: Source
    files: ModelFiles  # the model's, unless it has a source of its own
    optional: bool = False  # nobody asked for it, so the model goes without it rather than fail
    is_part: bool = False  # of another model, whose cached copy it does not make whole
    may_quantize: bool = True


class _UnreadableDrafterError(Error):
    pass


@dataclass(frozen=True)
class Placement:
    network: nn.Network
    tensors: Mapping[str, TensorInfo]
    file: Source
    files: ModelFiles
    context: int
    exact: bool
    quantize: str | None
    metadata: Mapping[str, Any]
    kv: str | None = None
    low_memory: bool = False
    drafter: Drafter | None = None
    mmproj: Mmproj = None

    def type_of(self, name: str) -> str:
        return _type_on_gpu(name, self.tensors[name], self.quantize)

    def drafter_types(self) -> dict[str, str]:
        if not self.drafter:
            return {}
        kind = self.quantize if self.drafter.may_quantize else None
        return {name: _type_on_gpu(name, info, kind) for name, info in self.drafter.tensors.items()}

    def in_low_memory(self) -> "Placement":
        return replace(self, low_memory=True, drafter=None)

    async def reserve(self, arena: gpu.Arena) -> tuple[Engine, DiskRows | None]:
        """Give the network its buffers, which are still empty."""
        on_disk, rows = self.network.disk_table if self.low_memory else None, None
        if on_disk:
            most_rows = min(MOST_ROWS, self.context)
            rows = DiskRows(arena, self.tensors[on_disk], most_rows, self.file)
        names = [name for name in self.network.parameters() if name != on_disk]
        own = pools.allocate(arena, {n: (self.tensors[n].shape, self.type_of(n)) for n in names})
        self.network.bind(lambda name, _: rows.table if rows and name == on_disk else own[name])
        if drafter := self.drafter:
            infos, types = drafter.tensors, self.drafter_types()
            wanted = {n: (infos[n].shape, types[n]) for n in drafter.head.parameters()}
            drafters = pools.allocate(arena, wanted)
            drafter.head.bind(lambda name, _: drafters[name])
        head = drafter.head if drafter else None
        engine = Engine(
            self.network, arena, self.context, exact=self.exact, kv=self.kv, draft_head=head
        )
        engine.origin, engine.stage = self, rows.stage if rows else None
        return engine, rows

    async def place(
        self,
        progress: Progress | None = None,
        *meanwhile: Callable[[], Coroutine[Any, Any, None]],
    ) -> Engine:
        arena, engine = gpu.Arena(await gpu.device()), None
        try:
            engine, rows = await self.reserve(arena)
            await arena.settle()  # a refused allocation is reported before the download, not after
            for files in self.all_files:
                await files.keep()
            downloaded = asyncio.Event()

            async def download() -> JsValue:
                table = await self._fill(arena, progress)
                downloaded.set()
                return table

            async def get_ready(engine: Engine) -> None:
                """While the weights are on their way. Busy Python would spoil the timings."""
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(downloaded.wait(), HEAD_START_SECONDS)
                await together(prepare(engine), *(job() for job in meanwhile))
                await retuning.during_download(engine, downloaded)

            table, _ = await together(download(), get_ready(engine))
            if rows:
                await rows.attach(table)
        except _UnreadableDrafterError as error:
            (engine or arena).close()
            self.files.note_no_drafter(error.cause)
            return await replace(self, drafter=None).place(progress, *meanwhile)
        except BaseException:
            (engine or arena).close()
            raise
        finally:
            for files in self.all_files:
                await files.pause()
        return engine

    async def _fill(self, arena: gpu.Arena, progress: Progress | None) -> JsValue:
        """The drafter comes first, so that little is lost if the model must go without it."""
        own, before = self.network.parameters(), 0
        total = sum(self.tensors[name].nbytes for name in own)

        def report(done: int, _: int) -> None:
            if progress:
                progress(before + done, total)

        if drafter := self.drafter:
            total += (extra := sum(info.nbytes for info in drafter.tensors.values()))
            try:
                await weights.fill(
                    drafter.head.parameters(), drafter.tensors, drafter.file, arena, report
                )
            except (SourceError, FormatError, UnsupportedError) as error:
                if drafter.optional:
                    raise _UnreadableDrafterError(error.cause) from None
                raise
            before = extra
        return await weights.fill(own, self.tensors, self.file, arena, report)

    @property
    def all_files(self) -> list[ModelFiles]:
        """The drafter's come first, so that the model is the latest in the cache."""
        apart = self.drafter and self.drafter.files is not self.files
        return [self.drafter.files, self.files] if self.drafter and apart else [self.files]

    async def merged(self, engine: Engine, kind: str) -> JsValue:
        from tablm.loading.merging import merged

        if "general.architecture" not in self.metadata or self.quantize:
            raise UnsupportedError(
                "An adapter is merged only into a GGUF that was loaded as it is. Save the adapter "
                'alone: `await model.adapter.save("NAME.zip")`.'
            )
        try:
            main = await self.files.open(self.files.main)
            return await merged(engine, main, self.file, self.tensors, kind)
        finally:
            await self.files.pause()

    def tower(self) -> "TowerFiles":
        from tablm.loading.towers import TowerFiles

        return TowerFiles(self)

    def close(self) -> None:
        for files in self.all_files:
            files.close()


async def prepare(engine: Engine) -> None:
    """Choose its kernels and compile them, for which it needs no weights."""
    engine.arena.variants = await tuning.variants_for(await gpu.device(), wait=False)
    await stepping.prepare(engine)


def _type_on_gpu(name: str, info: TensorInfo, quantize: str | None) -> str:
    """As in llama.cpp, routers and the experts' biases are never quantized."""
    stays = "ffn_gate_inp" in name or name.endswith("_exps.bias")
    return weights.type_on_gpu(info, None if stays else quantize)
