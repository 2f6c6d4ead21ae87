"""`tablm.lab.profile`: where the time of a step goes."""

import math
import random
import time
from collections import defaultdict
from typing import Any, Literal

from tablm import gpu
from tablm.arguments import StageProgress, flag
from tablm.engine import Engine
from tablm.engine.sampling import SamplerConfig, Sampling
from tablm.errors import UsageError, check_range
from tablm.generation import Model, stepping
from tablm.generation.feeding import Feed
from tablm.generation.stepping import STEP_DISPATCHES_PER_SUBMIT
from tablm.gpu.kernel import specialize
from tablm.gpu.program import DISPATCHES_PER_SUBMIT, source_on
from tablm.lab.common import check_model, checked_progress, usual_sizes
from tablm.lab.python_clock import PythonClock
from tablm.lab.traffic import Traffic
from tablm.nn import Span
from tablm.ops.matvec import MatVec
from tablm.ops.norm import Norm
from tablm.tuning.measuring import seconds_of_kernels, seconds_per_run, warm_up

TIMESTAMP_SECONDS = 1.0  # browsers may round a timestamp to 0.1 ms, which many runs average out
REPLY_TOKENS = 64
METHODS = {
    "timestamps": "The GPU timed each dispatch in its place, in a pass of its own.",
    "replay": "This GPU has no timestamp queries, so each kernel was replayed alone and timed by "
    "the clock. A small one then reads from the GPU's cache, and looks faster than it is.",
}


async def profile(
    model: Model,
    job: Literal["decode", "prefill"] = "decode",
    *,
    tokens: int | None = None,
    wgsl: bool = False,
    progress: StageProgress | None = None,
) -> dict[str, Any]:
    """The time, bytes and rate of each kernel, slowest first, and the share that Python takes.

    job     "decode" is one step after `tokens` tokens, and "prefill" one batch of that many
    tokens  by default 512, or fewer on a software GPU
    wgsl    gives each row the WGSL that was compiled for it, as a list of different sources
    """
    check_model(model)
    wgsl = flag("wgsl", wgsl)
    show = checked_progress(progress)
    if job not in ("decode", "prefill"):
        raise UsageError(f'job must be "decode" or "prefill", not {job!r:.40}.')
    most = model.context - 3 if job == "decode" else min(model.engine.most_rows, model.context - 1)
    tokens = min(usual_sizes(model)["prefill"], most) if tokens is None else tokens
    check_range("tokens", tokens, 1, most, whole=True)
    prompt = random.Random(0).choices(range(model.tokenizer.vocab_size), k=tokens + 1)

    async with model.alone() as engine:
        try:
            show("timing a whole step", 0, 3)
            program, traffic = await _aim(engine, job, prompt, model.sampling)
            per_submit = STEP_DISPATCHES_PER_SUBMIT if job == "decode" else DISPATCHES_PER_SUBMIT
            await warm_up(program)
            step_seconds = await seconds_per_run(program, 0.25, per_submit)
            show("timing each kernel", 1, 3)
            method = "timestamps" if engine.arena.device.has_timestamps else "replay"
            seconds = await (_by_timestamps if method == "timestamps" else _by_replay)(program)
        finally:
            engine.cache.forget()  # the replays have left nonsense in it
    show("timing Python", 2, 3)
    wall, python = await (_time_reply if job == "decode" else _time_prompt)(model, prompt[:-1])
    return {
        "adapter": engine.arena.device.description,
        "model": model.name,
        "job": job,
        "tokens": tokens,
        "method": method,
        "note": METHODS[method],
        "dispatches": len(program.dispatches),
        "gpu_seconds": step_seconds,
        "wall_seconds": wall,
        "python_seconds": python,
        "python_share": python / wall,
        "kernels": _rows(program, seconds, traffic, wgsl),
    }


async def _time_reply(model: Model, prompt: list[int]) -> tuple[float, float]:
    """For one token of a real reply: the time that passes, and that in which Python is busy."""
    count = min(REPLY_TOKENS, usual_sizes(model)["decode"], model.context - len(prompt))
    await model.generate(prompt, max_tokens=2, ignore_eos=True)  # the prompt is now in the cache
    wall, python = await _time_call(model, prompt, count)
    return wall / count, python / count


async def _time_prompt(model: Model, prompt: list[int]) -> tuple[float, float]:
    await model.generate(prompt, max_tokens=1, ignore_eos=True)
    model.engine.cache.forget()
    return await _time_call(model, prompt, 1)


async def _time_call(model: Model, prompt: list[int], count: int) -> tuple[float, float]:
    start = time.perf_counter()
    with PythonClock() as clock:
        await model.generate(prompt, max_tokens=count, ignore_eos=True, seed=0, draft=None)
    return time.perf_counter() - start, clock.seconds


async def _aim(
    engine: Engine, job: str, prompt: list[int], sampling: Sampling
) -> tuple[gpu.Program, Traffic]:
    """A program that can be run again and again at the same positions."""
    known, new = (prompt[:-1], prompt[-1:]) if job == "decode" else ([], prompt[:-1])
    slot = engine.cache.take([])
    function = stepping.fill_cache if job == "prefill" else stepping.Decode(engine.sampler)
    recording = await engine.program(function, len(new))
    await stepping.prefill(engine, [Feed(slot, known)])
    await engine.sampler.configure(slot.index, SamplerConfig(sampling, 0), prompt, len(prompt))
    await engine.run(recording, [Span(slot.index, len(known), len(known) + len(new))], new)
    return recording.program, Traffic(engine.cache.room, len(new), len(known) + len(new))


async def _by_timestamps(program: gpu.Program) -> dict[str, float]:
    runs: list[list[float]] = []
    start = time.perf_counter()
    while len(runs) < 2 or time.perf_counter() - start < TIMESTAMP_SECONDS:
        runs.append(await program.time_dispatches())
    seconds: defaultdict[str, float] = defaultdict(float)
    for step, *times in zip(program.dispatches, *runs, strict=True):
        seconds[_describe(step)] += math.fsum(times) / len(times)
    return seconds


async def _by_replay(program: gpu.Program) -> dict[str, float]:
    groups = _by_kernel(program).items()
    return {kernel: await seconds_of_kernels(steps, program.arena) for kernel, steps in groups}


def _describe(step: gpu.Dispatch) -> str:
    parts = step.parts or (step,)
    views = [view for part in parts for view in part.reads.values() if view.dtype != "U32"]
    views = [part.reads["w"] for part in parts] if isinstance(step.shader, MatVec) else views[:2]
    shapes = [f"{view.dtype}{list(view.shape)}" for view in views or step.outputs()]
    stages = ["+norm" if isinstance(each.shader, Norm) else "+quantize" for each in step.prologue]
    return " ".join([step.kernel, *shapes, *stages])


def _by_kernel(program: gpu.Program) -> dict[str, list[gpu.Dispatch]]:
    groups: defaultdict[str, list[gpu.Dispatch]] = defaultdict(list)
    for step in program.dispatches:
        groups[_describe(step)].append(step)
    return groups


def _sources(steps: list[gpu.Dispatch], device: gpu.Device) -> list[str]:
    """Dispatches of one shape may still differ, as in the formulas that were fused into them."""
    kernels = dict.fromkeys(specialize(step)[0] for step in steps)
    return [*dict.fromkeys(source_on(device, each) for each in kernels)]


def _rows(
    program: gpu.Program, seconds: dict[str, float], traffic: Traffic, wgsl: bool
) -> list[dict[str, Any]]:
    groups = _by_kernel(program)
    sizes = {kernel: [*map(traffic.of, steps)] for kernel, steps in groups.items()}
    total = sum(seconds.values())
    return [
        {
            "kernel": kernel,
            "dispatches": len(sizes[kernel]),
            "seconds": taken,
            "share": taken / total if total else None,
            "bytes": sum(sizes[kernel]),
            "bytes_per_second": sum(sizes[kernel]) / taken if taken else None,
            **({"wgsl": _sources(groups[kernel], program.arena.device)} if wgsl else {}),
        }
        for kernel, taken in sorted(seconds.items(), key=lambda item: -item[1])
    ]
