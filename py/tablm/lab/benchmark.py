"""Speed and memory, measured through the public interface."""

import importlib
import math
import random
import statistics
import time
from collections import Counter
from typing import Any

from tablm.arguments import StageProgress
from tablm.errors import ContextFullError, check_range
from tablm.generation import Model, stepping
from tablm.lab.common import check_model, checked_progress
from tablm.lab.traffic import Traffic, memory_bandwidth
from tablm.tuning.measuring import WARM_UP_SECONDS


async def bench(
    model: Model,
    *,
    prefill: int = 512,
    decode: int = 128,
    runs: int = 3,
    progress: StageProgress | None = None,
) -> dict[str, Any]:
    """Time a prompt of `prefill` tokens to its first token, and `decode` tokens after a short one.

    Figures are medians of `runs` runs after a warm-up, and `spread` has the runs behind each. No
    run finds its prompt in the cache.
    """
    check_model(model)
    show = checked_progress(progress)
    for name, value, least in (("prefill", prefill, 1), ("decode", decode, 2), ("runs", runs, 1)):
        check_range(name, value, least, math.inf, whole=True)
    if max(prefill + 1, decode + 2) > model.context:
        raise ContextFullError(f"Ask for fewer tokens: the context is {model.context:,}.")
    vocabulary, choices = range(model.tokenizer.vocab_size), random.Random(0)
    first_token, tally = 0, Counter[str]()

    def prompt(length: int) -> list[int]:
        nonlocal first_token
        first_token = (first_token + 1) % len(vocabulary)
        return [first_token, *choices.choices(vocabulary, k=length - 1)]

    async def decode_rate(draft: object = None, **options: Any) -> float:
        options |= {"max_tokens": decode, "ignore_eos": True, "draft": draft}
        stats = (await model.generate(prompt(2), **options)).stats
        tally.update(drafted_tokens=stats.drafted_tokens, accepted_tokens=stats.accepted_tokens)
        return float(stats.decode_tokens_per_second)

    async def one_run(number: int) -> dict[str, float]:
        show(f"run {number} of {runs}" if number else "warming up", number, runs + 2)
        model.engine.cache.forget()  # an earlier bench drew the same prompts
        tokens, start = prompt(prefill), time.perf_counter()
        await model.generate(tokens, max_tokens=1, temperature=0, ignore_eos=True)
        seconds = time.perf_counter() - start
        return {
            "first_token_seconds": seconds,
            "prefill_tokens_per_second": prefill / seconds,
            "decode_tokens_per_second": await decode_rate(temperature=0),
            "sampled_tokens_per_second": await decode_rate(seed=0),
            "speculative_tokens_per_second": await decode_rate(model.draft, seed=0),
        }

    await one_run(0)  # it may have to compile, while the GPU rests
    device, rested = model.engine.arena.device, time.perf_counter()
    while not device.is_software and time.perf_counter() - rested < WARM_UP_SECONDS:
        await one_run(0)
    tally.clear()
    results = [await one_run(number) for number in range(1, 1 + runs)]
    samples = {name: [result[name] for result in results] for name in results[0]}
    medians = {name: statistics.median(values) for name, values in samples.items()}
    show("measuring the memory's bandwidth", runs + 1, runs + 2)
    token_bytes = await _bytes_per_token(model, 2 + decode // 2)
    bandwidth = await memory_bandwidth(device)
    reached = token_bytes * medians["decode_tokens_per_second"]
    return {
        "adapter": device.description,
        "model": model.name,
        "context": model.context,
        "prefill": prefill,
        "decode": decode,
        "load_seconds": model.load_seconds,
        **medians,
        **tally,
        "spread": {name: _spread(values) for name, values in samples.items()},
        "bytes_per_token": token_bytes,
        "memory_bytes_per_second": bandwidth,
        "bandwidth_share": reached / bandwidth if bandwidth else None,
        "gpu_bytes": model.gpu_bytes,
        "python_heap_bytes": _heap_bytes(),
    }


def _spread(values: list[float]) -> dict[str, Any]:
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"runs": values, "min": min(values), "max": max(values), "stdev": deviation}


async def _bytes_per_token(model: Model, length: int) -> int:
    """The weights and the cache that one decode step goes through."""
    async with model.alone() as engine:
        steps = (await stepping.decode_program(engine)).program.dispatches
        traffic = Traffic(engine.cache.room, 1, length)
        return sum(traffic.of(step, lasting_only=True) for step in steps)


def _heap_bytes() -> int:
    """WebAssembly memory never shrinks, so this is also the most that Python has ever needed."""
    return int(importlib.import_module("pyodide_js")._module.HEAPU8.length)
