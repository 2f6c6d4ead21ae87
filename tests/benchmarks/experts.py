"""Measure a mixture of experts, and check its fast kernels against those of exact precision.

tablm run tests/benchmarks/experts.py --files DIR files/MODEL.gguf
"""

import random
import statistics
import sys
import time

import numpy as np

import tablm

GREEDY = {"temperature": 0, "ignore_eos": True}
GATE = 3e-2  # of the median row: in a few, rounding tips the choice between two close experts
choices = random.Random(0)


def prompt(length):
    return choices.choices(range(100_000), k=length)


async def report(label, measure):
    start = time.perf_counter()
    while time.perf_counter() - start < 1:  # an idle GPU lowers its clock
        await measure()
    rates = [await measure() for _ in range(3)]
    print(f"{label}: {statistics.median(rates):,.0f} tokens/s, from", *map(round, rates))


async def prefill(length):
    tokens, start = prompt(length), time.perf_counter()
    await model.generate(tokens, max_tokens=1, **GREEDY)
    return length / (time.perf_counter() - start)


async def decode():
    out = await model.generate(prompt(8), max_tokens=128, **GREEDY)
    return out.stats.decode_tokens_per_second


async def eight_at_once():
    prompts, start = [prompt(4) for _ in range(8)], time.perf_counter()
    outs = await model.generate(prompts, max_tokens=128, **GREEDY)
    return sum(len(out.tokens) for out in outs) / (time.perf_counter() - start)


async def measure():
    await report("decode", decode)
    await report("prefill 2,048", lambda: prefill(2048))
    await report("8 prompts at once", eight_at_once)
    profile = await tablm.lab.profile(model, tokens=64)
    read = sum(kernel["bytes"] for kernel in profile["kernels"]) / 1e9
    print(f"a step: {profile['dispatches']} dispatches, {profile['gpu_seconds']:.5f} s, {read:.2f} GB")


async def show_spread():
    """Tokens that all chose alike would make a prompt look faster than it is."""
    name = f"layer.{len(model.engine.network.blk) - 1}.router"
    logits = (await model.activations(prompt(512), keep=name))[name]
    counts = np.bincount(np.argsort(-logits)[:, :8].ravel(), minlength=logits.shape[1])
    print("of 512 tokens, the last experts' least, median and most:", np.percentile(counts, [0, 50, 100]))


async def check():
    ids, stepped = prompt(48), []
    out = await model.generate(ids, max_tokens=16, processor=lambda _, x: stepped.append(x + 0), **GREEDY)
    ids += out.tokens[:-1]
    grouped = await model.logits(ids, last=16)
    model.engine.exact = True
    model.engine.discard_programs()
    exact = await model.logits(ids, last=16)
    for label, logits in ("steps", np.stack(stepped)), ("a prompt", grouped):
        errors = np.linalg.norm(logits - exact, axis=1) / np.linalg.norm(exact, axis=1)
        print(f"{label}: {np.median(errors):.1e} from exact precision, at most {errors.max():.1e}")
        assert np.median(errors) < GATE


model = await tablm.load(sys.argv[1], cache=False)
print(model.engine.arena.variants, f"{model.gpu_bytes / 1e9:.1f} GB")
await show_spread()
await measure()
await check()
