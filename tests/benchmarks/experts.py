"""Measure a mixture of experts, and check its fast kernels against those of exact precision.

tablm run tests/benchmarks/experts.py --files DIR files/MODEL.gguf
"""

import sys

import numpy as np
from rates import GATES, GREEDY, Rates, report

import tablm
from tablm import ops


async def measure():
    await report("decode", lambda: rates.decode_after(rates.prompt(8)))
    await report("prefill 2,048", lambda: rates.prefill(2048))
    await report("8 prompts at once", rates.eight_at_once)
    profile = await tablm.lab.profile(model, tokens=64)
    read = sum(kernel["bytes"] for kernel in profile["kernels"]) / 1e9
    print(
        f"a step: {profile['dispatches']} dispatches, {profile['gpu_seconds']:.5f} s, {read:.2f} GB"
    )
    for kernel in profile["kernels"]:
        each = kernel["seconds"] / kernel["dispatches"] * 1e6
        print(f"{kernel['dispatches']:4} of {each:5.1f} µs  {kernel['kernel']}")


async def show_spread():
    """Tokens that all chose alike would make a prompt look faster than it is."""
    name = f"layer.{len(model.engine.network.blk) - 1}.router"
    logits = (await model.activations(rates.prompt(512), keep=name))[name]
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
    ids, stepped = rates.prompt(48), []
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
    print(f"  the worst row: {errors.max():.1e}")
    return errors.max()


model = await tablm.load(sys.argv[1], cache=False)
model.draft = None  # random weights repeat themselves, which n-grams would foretell
rates = Rates(model, 100_000)
print(model.engine.arena.variants, f"{model.gpu_bytes / 1e9:.1f} GB")
await show_spread()
await measure()
await distances("free routes")
pin_routes()
assert await distances("pinned routes") < GATES["fast"][0]
