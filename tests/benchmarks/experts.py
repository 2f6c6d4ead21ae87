"""Measure a mixture of experts, and check its fast kernels against those of exact precision.

tablm run tests/benchmarks/experts.py --files DIR files/MODEL.gguf
"""

import random
import statistics
import sys
import time

import numpy as np

import tablm
from tablm import ops

GREEDY = {"temperature": 0, "ignore_eos": True}
GATE = 3e-2  # as in inference.py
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
    print(
        f"a step: {profile['dispatches']} dispatches, {profile['gpu_seconds']:.5f} s, {read:.2f} GB"
    )


async def show_spread():
    """Tokens that all chose alike would make a prompt look faster than it is."""
    name = f"layer.{len(model.engine.network.blk) - 1}.router"
    logits = (await model.activations(prompt(512), keep=name))[name]
    counts = np.bincount(np.argsort(-logits)[:, :8].ravel(), minlength=logits.shape[1])
    print(
        "of 512 tokens, the last experts' least, median and most:",
        np.percentile(counts, [0, 50, 100]),
    )


def pin_routes():
    """Rounding tips the choice between close experts, which would hide an error of a kernel. So
    from now on each router reads the token's embedding, which is the same in any precision.
    """
    network, embedded = model.engine.network, []
    embed = network.embed

    def remember(tokens):
        embedded.append(x := embed(tokens))
        return x

    network.embed = remember
    for block in network.blk:
        layer = getattr(block, "experts", block.mlp)
        layer.route = lambda _, own=layer.route: own(ops.rms_norm(embedded[-1], None, 1e-6))


async def distances(label):
    """Prints those of the median row from exact precision, and gives the largest."""
    model.engine.exact = False
    model.engine.discard_programs()
    model.engine.cache.forget()
    ids, stepped = prompt(48), []
    out = await model.generate(
        ids, max_tokens=16, processor=lambda _, x: stepped.append(x + 0), **GREEDY
    )
    ids += out.tokens[:-1]
    grouped = await model.logits(ids, last=16)
    model.engine.exact = True
    model.engine.discard_programs()
    exact = await model.logits(ids, last=16)
    errors = np.linalg.norm([stepped, grouped] - exact, axis=2) / np.linalg.norm(exact, axis=1)
    in_steps, in_a_prompt = np.median(errors, axis=1)
    print(f"{label}: steps are {in_steps:.1e} from exact precision, a prompt {in_a_prompt:.1e}")
    return errors.max()


model = await tablm.load(sys.argv[1], cache=False)
model.draft = None  # random weights repeat themselves, which n-grams would foretell
print(model.engine.arena.variants, f"{model.gpu_bytes / 1e9:.1f} GB")
await show_spread()
await measure()
await distances("free routes")
pin_routes()
assert await distances("pinned routes") < GATE
