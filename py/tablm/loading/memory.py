"""How much GPU memory a model needs, and what to do when there is less.

WebGPU does not tell how much there is. So the limit is the user's, or the GPU's own refusal.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from tablm import browser, gpu
from tablm.engine import Engine
from tablm.errors import OutOfMemoryError
from tablm.gpu.dry import DryDevice
from tablm.loading.placement import Placement, prepare
from tablm.ops import Tensor
from tablm.ops.repack import QUANTIZED_AT_LOAD
from tablm.ops.tensor import as_matrix

Place = Callable[[Placement], Awaitable[Engine]]

SHORT_CONTEXT = 512
SMALL_DEVICE_GIB = 8  # browsers may report no more than this, whatever there is


@dataclass(frozen=True)
class Estimate:
    """Made by `tablm.estimate`. All are in bytes."""

    name: str
    file_bytes: int
    download_bytes: int  # what is not in the cache, at most
    gpu_bytes: int  # just after the load: the weights, the first cache and the working buffers
    weight_bytes: int
    low_memory_gpu_bytes: int | None  # None for a model that has no such mode


def size(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:,.{int(count < 1e7)}f} MB"


async def gpu_bytes(placement: Placement) -> int:
    """By going through a load that allocates nothing."""
    with gpu.Arena(DryDevice(await gpu.device())) as arena:
        engine, _ = await placement.reserve(arena)
        await prepare(engine)
        return engine.gpu_bytes


def weight_bytes(placement: Placement) -> int:
    on_disk = placement.network.disk_table if placement.low_memory else None
    own = placement.network.parameters()
    held = [(weight.shape, placement.type_of(n)) for n, weight in own.items() if n != on_disk]
    if drafter := placement.drafter:
        held += [(drafter.tensors[n].shape, kind) for n, kind in placement.drafter_types().items()]
    return sum(Tensor.empty(as_matrix(shape), kind).storage.size for shape, kind in held)


async def fit(
    placement: Placement, low_memory: bool | None, limit: int | None, place: Place
) -> tuple[Placement, Engine]:
    """The model with its drafter if they fit. One that nobody asked for is the first to go."""
    if not (drafter := placement.drafter):
        return await _fit_model(placement, low_memory, limit, place)
    crowded = _crowded_memory(placement) if low_memory is None and drafter.optional else None
    if low_memory and placement.network.disk_table:
        cause = "Low-memory mode takes none."
    elif crowded:
        cause = f"This device has about {crowded:g} GiB of memory."
    else:
        try:
            return placement, await _within(limit, placement, place)
        except OutOfMemoryError as refusal:
            if not drafter.optional:
                raise OutOfMemoryError(await _refusal(placement, refusal.cause, limit)) from None
            cause = refusal.cause
    placement.files.note_no_drafter(cause)
    return await _fit_model(replace(placement, drafter=None), low_memory, limit, place)


async def _within(limit: int | None, placement: Placement, place: Place) -> Engine:
    if limit and await gpu_bytes(placement) > limit:
        raise OutOfMemoryError(f"The memory_limit is {size(limit)}.")
    return await place(placement)


async def _fit_model(
    placement: Placement, low_memory: bool | None, limit: int | None, place: Place
) -> tuple[Placement, Engine]:
    """The whole model if it fits, and else its low-memory mode, unless `low_memory` decides."""
    options, causes = [placement], []
    if placement.network.disk_table and low_memory is not False:
        small = placement.in_low_memory()
        if low_memory is None and (memory := _crowded_memory(placement)):
            causes.append(f"This device has about {memory:g} GiB of memory.")
        options = [small] if low_memory or causes else [placement, small]
    for option in options:
        try:
            engine = await _within(limit, option, place)
        except OutOfMemoryError as refusal:
            causes.append(refusal.cause)
            continue
        if causes:
            placement.files.notes.append(
                f"{placement.files.name} runs in low-memory mode, which is slower. Its weights "
                f"would take {size(weight_bytes(placement))} of GPU memory. {causes[0]}"
            )
        return option, engine
    raise OutOfMemoryError(await _refusal(options[-1], causes[-1], limit))


def _crowded_memory(placement: Placement) -> float | None:
    """A GPU that shares a small memory grants what is not there, and then the tab is killed."""
    memory = getattr(browser.scope().navigator, "deviceMemory", SMALL_DEVICE_GIB)
    crowded = memory < SMALL_DEVICE_GIB and weight_bytes(placement) > memory * 2**30 / 2
    return float(memory) if crowded else None


async def _refusal(placement: Placement, cause: str, limit: int | None) -> str:
    needed, weights = await gpu_bytes(placement), weight_bytes(placement)
    changes = {
        f'quantize="{kind}"': replace(placement, quantize=kind) for kind in QUANTIZED_AT_LOAD
    }
    if placement.network.disk_table:
        changes["low_memory=True"] = placement.in_low_memory()
    if placement.drafter:
        changes["drafter=None"] = replace(placement, drafter=None)
    sizes = {text: needed - weights + weight_bytes(other) for text, other in changes.items()}
    if placement.context > SHORT_CONTEXT:
        sizes[f"context={SHORT_CONTEXT}"] = await gpu_bytes(
            replace(placement, context=SHORT_CONTEXT)
        )
    most = limit if limit and limit < needed else 0.9 * needed
    helpful = [f"{text} ({size(count)})" for text, count in sizes.items() if count <= most]
    advice = f"Try {', or '.join(helpful)}" if helpful else "Choose a smaller model or quantization"
    return (
        f"{placement.files.name} needs {size(needed)} of GPU memory"
        f"{' in low-memory mode' if placement.low_memory else ''}: {size(weights)} of weights, and "
        f"{size(needed - weights)} for its context and its work. {cause} "
        f"{advice}{'' if limit else ', or close other models and tabs'}."
    )
