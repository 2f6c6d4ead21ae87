"""Trying variants on one job: their answers against NumPy's first, and only then their speed."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tablm import fusion, gpu, ops
from tablm.errors import GPUError, OutOfMemoryError, UnsupportedError
from tablm.ops import Tensor, matvec, naive, variants
from tablm.tasks import together
from tablm.tuning.measuring import random_tensor, seconds_of_kernels, warm_up
from tablm.tuning.watch import Watch

CHECKED = 24  # rows of x, and rows of w
# Rounding to bytes costs under 1e-2, and a wrong kernel is off by far more.
GATES = {"exact": 1e-5, "other": 2e-2}
LEAST_BITS = {"quantized": 8, "dense": 16, "exact": 32}

# Rows of x, outputs and inputs. Decoding gets enough matrices that a cache does not hold them all.
TIMED = {"matvec": [(1, 6144, 1536), (1, 1536, 6144)] * 5, "other": [(512, 3072, 1536)]}
SMALL = {"matvec": [(1, 72, 256)], "other": [(40, 72, 256)]}


@dataclass
class Trial:
    job: str
    variant: str
    problem: str | None = None
    seconds: float | None = None


def candidates(job: str) -> list[str]:
    """Those that the tuner times and chooses from."""
    if job in naive.UNTUNED_JOBS:
        return []
    return list(matvec.STYLES if job == "matvec" else variants.VARIANTS)


def pinnable(job: str) -> list[str]:
    return list(dict.fromkeys([*(candidates(job) or [naive.FAST]), naive.NAIVE]))


def obstacle(job: str, variant: str, device: gpu.Device) -> str | None:
    """Why the variant cannot do this job on this device, if it cannot."""
    if variant not in pinnable(job):
        return f"There is no variant {variant!r:.40}. Choose from {', '.join(pinnable(job))}."
    if variant not in candidates(job):
        return None
    try:
        if job == "matvec":
            matvec.style(variant, device)
        elif variants.tilings(variant, device)[0].bits < LEAST_BITS[job]:
            return f"The variant {variant!r} rounds too much for the job {job!r}."
    except UnsupportedError as reason:
        return str(reason)
    return None


async def attempt(
    job: str,
    entrants: Sequence[str],
    device: gpu.Device,
    keep: Callable[[Trial], None],
    *,
    timed: bool,
    watch: Watch | None = None,
) -> None:
    """Hand each trial to `keep` as it ends, since the `watch` may cut the rest short.

    All are compiled before any is timed, so that the GPU does not rest between them.
    """
    trials = [Trial(job, variant) for variant in entrants]
    shapes = TIMED if timed and not device.is_software else SMALL
    dtype = "Q4_K" if job in ("matvec", "quantized") else "F32"
    with contextlib.ExitStack() as stack:
        # One for each variant, since a fault spoils a whole arena.
        shared, *arenas = (stack.enter_context(gpu.Arena(device)) for _ in range(1 + len(trials)))
        for arena in shared, *arenas:
            arena.replayer.isTrial = timed
        pairs = [
            (random_tensor(shared, (m, k)), random_tensor(shared, (n, k), dtype))
            for m, n, k in shapes.get(job, shapes["other"])
        ]
        x, w = pairs[-1]
        rows, columns = (np.linspace(0, t.rows - 1, CHECKED, dtype=np.uint32) for t in (x, w))
        expected = await _rows_of(x, rows, shared) @ (await _rows_of(w, columns, shared)).T

        async def checked(trial: Trial, arena: gpu.Arena) -> gpu.Program | None:
            arena.variants = {job: trial.variant}
            with _noting_failure(trial, device, watch):
                with gpu.Trace(arena, exact=job == "exact") as trace:
                    results = [ops.matmul(*pair) for pair in pairs]
                program = await fusion.build(trace, results)
                program.run()
                found = (await arena.read(results[-1]))[np.ix_(rows, columns)]
                error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
                if error < GATES.get(job, GATES["other"]):
                    return program
                trial.problem = (
                    f"The variant {trial.variant!r} gave a wrong answer, off by {error:.0e}."
                )
            return None

        programs, warm = await together(*map(checked, trials, arenas)), False
        for trial, program in zip(trials, programs, strict=True):
            if timed and program:
                if watch and warm:  # however slow the GPU, each attempt gets somewhere
                    watch.check_time()
                with _noting_failure(trial, device, watch):
                    if not warm:
                        await warm_up(program, watch)
                        warm = True
                    trial.seconds = await seconds_of_kernels(
                        program.dispatches, program.arena, watch
                    )
            keep(trial)


@contextlib.contextmanager
def _noting_failure(trial: Trial, device: gpu.Device, watch: Watch | None) -> Iterator[None]:
    """One variant's fault must not end the trials of the others."""
    try:
        yield
    except GPUError as failure:
        # Beside a model, a want of memory says nothing about the variant.
        if device.lost or (watch and isinstance(failure, OutOfMemoryError)):
            raise
        trial.problem = f"The variant {trial.variant!r} failed: {failure!s:.300}"


async def _rows_of(matrix: Tensor, rows: np.ndarray, arena: gpu.Arena) -> np.ndarray:
    with gpu.Trace(arena) as trace:
        values = ops.embed(Tensor.constant(rows), matrix)
    (await gpu.Program.build(trace, [values])).run()
    return np.asarray(await arena.read(values), np.float64)
