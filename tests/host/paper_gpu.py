"""A GPU on paper: programs are planned and their kernels written, but nothing runs."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import numpy as np

from tablm import browser, gpu, models
from tablm.engine import Engine
from tablm.formats.gguf import Header, TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.gpu import arena as arenas
from tablm.gpu.adapter import Device, MatrixUnit, Pipeline
from tablm.loading import weights
from tablm.tuning.profiles import profile_for
from tests.oracles import small_models


class PaperDevice(Device):
    """As an NVIDIA card describes itself, but for `changes`."""

    def __init__(self, **changes):
        self.handle = self.lost = None
        self.features = frozenset({"shader-f16", "subgroups", "subgroup-matrix"})
        self.language = frozenset({"packed_4x8_integer_dot_product", "subgroup_id"})
        self.binding_limit, self.binding_count = 1 << 30, 10
        self.workgroup_memory, self.most_threads = 48 << 10, 1024
        self.subgroup_size, self.matrix_units = 32, [MatrixUnit("f16", (16, 16, 16))]
        self.narrowest_subgroup, self.keeps_subnormals = None, True
        self.vendor, self.description, self.is_software = "nvidia", "paper", False
        vars(self).update(changes)
        self.pace = SimpleNamespace(share=lambda *_: 1, overlong=False)
        self.sources = {}

    async def compile(self, name, source, writable, least_bytes=16):
        self.sources[source] = writable
        return Pipeline(None, None)


class Replayer:
    fault = None

    def __getattr__(self, _):
        return lambda *_: None

    def allocate(self, size):
        return mock.NonCallableMock(["destroy"])

    async def settle(self):
        await asyncio.sleep(0)

    def finish(self):
        return asyncio.ensure_future(self.settle())

    def replay(self, steps, share, batch, options, keys, times=0, buffer=None, offset=0, size=0):
        return self.read(buffer, offset, times * size) if times else None

    def read(self, buffer, offset, size):
        zeros = SimpleNamespace(to_memoryview=lambda: bytearray(size), to_bytes=lambda: bytes(size))
        return asyncio.ensure_future(asyncio.sleep(0, zeros))


def install(monkeypatch):
    replayers = SimpleNamespace(new=lambda *_: Replayer())
    monkeypatch.setattr(arenas, "_replayer_class", lambda: replayers)
    monkeypatch.setattr(browser, "to_js", lambda value: value)


def engine_of(name, device, context=2048):
    """For one of the small models, with the kernels that the device's profile prefers."""
    file = small_models.build(name)
    tensors = {
        key: TensorInfo(key, tensor.values().shape, tensor.type.name, 0)
        for key, tensor in file.tensors.items()
    }
    freqs = file.tensors.get("rope_freqs.weight")
    freqs = np.ravel(freqs.values()).tolist() if freqs else []
    network = models.from_gguf(Hyperparameters(Header(file.metadata, tensors), name, freqs))
    arena = gpu.Arena(device)
    arena.variants = {job: best for job, (best, *_) in profile_for(device)[0].preferences.items()}
    weights.allocate(network, tensors, arena)
    return Engine(network, arena, context, exact=False)
