"""Putting a model on the GPU: at the load, and again after the GPU was lost."""

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any

from tablm import gpu, nn, tuning
from tablm.browser import JsValue
from tablm.engine.engine import MOST_ROWS, Engine
from tablm.errors import UnsupportedError
from tablm.formats.gguf import TensorInfo
from tablm.generation import stepping
from tablm.loading import weights
from tablm.loading.disk_rows import DiskRows
from tablm.ops import SlicedTensor, Tensor
from tablm.storage.model_files import ModelFiles
from tablm.storage.sources import Source
from tablm.tasks import together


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

    def type_of(self, name: str) -> str:
        """On the GPU. As in llama.cpp, routers and the experts' biases are never quantized."""
        stays = "ffn_gate_inp" in name or name.endswith("_exps.bias")
        return weights.type_on_gpu(self.tensors[name], None if stays else self.quantize)

    async def reserve(self, arena: gpu.Arena) -> tuple[Engine, DiskRows | None]:
        """Give the network its buffers, which are still empty."""
        # Before the download, which would disturb the tuner's timings.
        arena.variants = await tuning.variants_for(await gpu.device())
        on_disk, rows = self.network.disk_table if self.low_memory else None, None
        if on_disk:
            most_rows = min(MOST_ROWS, self.context)
            rows = DiskRows(arena, self.tensors[on_disk], most_rows, self.file)

        def supply(name: str, _: Tensor) -> Tensor:
            if rows and name == on_disk:
                return rows.table
            return SlicedTensor.allocate(arena, self.tensors[name].shape, self.type_of(name))

        self.network.bind(supply)
        engine = Engine(self.network, arena, self.context, exact=self.exact, kv=self.kv)
        engine.origin, engine.stage = self, rows.stage if rows else None
        return engine, rows

    async def place(
        self,
        progress: weights.Progress | None = None,
        *meanwhile: Callable[[], Coroutine[Any, Any, None]],
    ) -> Engine:
        arena, engine = gpu.Arena(await gpu.device()), None
        try:
            engine, rows = await self.reserve(arena)
            await arena.settle()  # a refused allocation is reported before the download, not after
            await self.files.keep()
            # Kernels compile while the weights are on their way.
            parameters = self.network.parameters()
            download = weights.fill(parameters, self.tensors, self.file, arena, progress)
            _, table, *_ = await together(
                stepping.prepare(engine), download, *(job() for job in meanwhile)
            )
            if rows:
                await rows.attach(table)
        except BaseException:
            (engine or arena).close()
            raise
        finally:
            await self.files.pause()
        return engine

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

    def close(self) -> None:
        self.files.close()
