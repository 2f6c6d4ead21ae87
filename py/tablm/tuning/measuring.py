"""Made-up tensors to try a kernel on, and the clock."""

import math
import time
from collections.abc import Sequence

import numpy as np

from tablm import browser, gpu
from tablm.gpu.program import DISPATCHES_PER_SUBMIT
from tablm.ops import Tensor
from tablm.tuning.watch import Watch

PATTERN_BYTES = 4 * 1_000_003  # a prime number of words, so that no two rows are alike
SPELL_SECONDS = 0.04
WARM_UP_SECONDS = 0.5  # an idle H100 is 3.5 times slower for its first 0.4 s of work
LEAST_SUBMIT_SECONDS = 2e-3  # a submit costs up to 0.1 ms, more than many kernels take


def random_tensor(arena: gpu.Arena, shape: tuple[int, ...], dtype: str = "F32") -> Tensor:
    """Zeros would hide wrong answers, and GPUs multiply them faster."""
    tensor, random = Tensor.zeros(arena, shape, dtype), np.random.default_rng(shape)
    size = min(tensor.storage.size, PATTERN_BYTES)
    if gpu.layout(dtype).quantized:  # every two bytes are a small f16, wherever the scales may lie
        pattern = (random.integers(0, 1 << 16, size // 2, np.uint16) & 0x87FF | 0x1000).tobytes()
    else:
        values = random.standard_normal(size // gpu.layout(dtype).block_bytes, np.float32)
        pattern = values.astype({"F32": np.float32, "F16": np.float16}[dtype]).tobytes()
    data = browser.to_js(pattern)
    for start in range(0, tensor.storage.size, size):
        part = data.subarray(0, tensor.storage.size - start)
        arena.replayer.write(tensor.storage.buffer, start, part)
    return tensor


async def warm_up(program: gpu.Program, watch: Watch | None = None) -> None:
    """An idle GPU lowers its clock, so whatever is timed first would look slow."""
    if program.arena.device.is_software:
        return
    if not watch:
        await seconds_per_run(program, WARM_UP_SECONDS)
        return
    end = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < end:  # in short spells, which no reply has to wait long for
        await seconds_per_run(program, SPELL_SECONDS)
        watch.was_disturbed()


async def seconds_per_run(
    program: gpu.Program,
    at_least: float = 0.1,
    per_submit: int = DISPATCHES_PER_SUBMIT,
    *,
    watch: Watch | None = None,
) -> float:
    """Wall time of back-to-back runs. Short bursts read slow, so it repeats for `at_least`."""

    async def elapsed(runs: int) -> float:
        while True:
            start = time.perf_counter()
            for _ in range(runs):
                program.run(1, per_submit)
            await program.arena.finish()
            seconds = time.perf_counter() - start
            if not (watch and watch.was_disturbed()):
                return max(seconds, 1e-4)
            await program.arena.finish()  # the other work may be queued behind its own

    runs, seconds = 1, await elapsed(1)  # the first run also sets up the buffers
    while True:
        runs = math.ceil(runs * min(1.3 * at_least / seconds, 100))
        if (seconds := await elapsed(runs)) >= at_least:
            return seconds / runs


async def seconds_of_kernels(
    dispatches: Sequence[gpu.Dispatch], arena: gpu.Arena, watch: Watch | None = None
) -> float:
    """Of one pass through them. They repeat within a submit, so that its cost is spread thin."""
    once = await gpu.Program.link(dispatches, arena)
    repeats = math.ceil(LEAST_SUBMIT_SECONDS / await seconds_per_run(once, 0.01, watch=watch))
    repeated = await gpu.Program.link([*dispatches] * repeats, arena)
    return (
        await seconds_per_run(repeated, SPELL_SECONDS, len(repeated.dispatches), watch=watch)
        / repeats
    )
