"""Running ops on NumPy arrays, and fetching models, inside the browser."""

import io
from typing import NamedTuple

import numpy as np

import tablm
from tablm import browser, fusion, gpu, nn
from tablm.formats.gguf import TensorInfo
from tablm.generation import stepping
from tablm.generation.draft_lengths import DraftLengths
from tablm.loading import weights
from tablm.ops import Tensor
from tablm.storage.sources import BlobSource

DTYPES = {"float64": "F32", "float32": "F32", "float16": "F16", "int64": "U32", "int32": "U32"}


class Stored(NamedTuple):
    """A matrix as a GGUF file holds it, with the values that the `gguf` package reads from it."""

    type: str
    data: bytes
    values: np.ndarray


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


async def pretend(monkeypatch, **properties):
    """Change what the device says of itself, such as is_software=False for a real GPU's plans."""
    device = await gpu.device()
    for name, value in properties.items():
        monkeypatch.setattr(device, name, value)


def in_bursts(monkeypatch, most):
    """Steps count as so short that `most` fit a burst. Gives the spans and the count of each."""
    step, bursts = stepping.step, []

    def noted(engine, recording, spans, options, count=1, *more):
        bursts.append((spans, count))
        return step(engine, recording, spans, options, count, *more)

    monkeypatch.setattr(DraftLengths, "steps_in", lambda *_: most)
    monkeypatch.setattr(stepping, "step", noted)
    return bursts


async def place(arena, value):
    if isinstance(value, Stored):
        holder = nn.Linear(value.values.shape[1], value.values.shape[0])
        info = {"weight": TensorInfo("weight", value.values.shape, value.type, 0)}
        weights.allocate(holder, info, arena)
        file = BlobSource(browser.blob([value.data]), "test")
        await weights.fill(holder.parameters(), info, file, arena)
        return holder.weight
    tensor = Tensor.zeros(arena, value.shape, DTYPES[value.dtype.name])
    arena.write(tensor, value.astype(gpu.arena.NUMPY_TYPES[tensor.dtype]))
    return tensor


async def build(arena, function, *tensors, fuse=True):
    with gpu.Trace(arena, exact=not arena.variants) as trace:
        result = function(*tensors)
    outputs = result if isinstance(result, tuple | list) else [result]
    program = await fusion.build(trace, outputs, fuse=fuse)
    for storage in arena.scratch:  # so that whatever a kernel leaves unwritten shows
        poison = Tensor(storage, (storage.size // 4,), "F32", 0, storage.size)
        arena.write(poison, np.full(poison.shape, np.nan, np.float32))
    return program, outputs


async def run(function, *values, fuse=True, share=1, variant=None):
    """function(*tensors) on the GPU: an array, or a list if it returns several."""
    with gpu.Arena(await gpu.device()) as arena:
        arena.variants = dict.fromkeys(("quantized", "dense"), variant) if variant else {}
        tensors = [await place(arena, value) for value in values]
        program, outputs = await build(arena, function, *tensors, fuse=fuse)
        program.run(share)
        arrays = [await arena.read(output) for output in outputs]
        return arrays if len(arrays) > 1 else arrays[0]


async def kernels_of(model):
    """Those of the program behind `model.logits`."""
    recording = await model.engine.program(stepping.logits, model.engine.most_rows)
    return {step.kernel for step in recording.program.dispatches}


async def fetch(url):
    from pyodide.http import pyfetch

    return await (await pyfetch(url)).bytes()


async def golden(folder, name):
    return dict(np.load(io.BytesIO(await fetch(f"{folder}{name}.golden.npz"))))


_loaded = {}


async def shared_model(folder, name, **options):
    """A model that stays loaded for later tests."""
    key = (name, *options.items())
    if key not in _loaded:
        _loaded[key] = await tablm.load(f"{folder}{name}.gguf", **{"precision": "exact", **options})
    return _loaded[key]


def last_slot(model):
    return max(model.engine.cache.slots, key=lambda slot: slot.turn)
