"""Measure a prompt's tokens a second with and without subgroup matrices, and check its logits.

tablm run tests/benchmarks/prefill.py --files DIR files/MODEL.gguf [--tokens 1024]

The peer's figure is that of llama.cpp's `llama-bench -m MODEL.gguf -ngl 99 -fa 1 -p 1024 -n 0`.
"""

import argparse
import random
import statistics
import time

import numpy as np

import tablm

# Against the variant that rounds nothing. A wrong kernel is off by about 1.
TOLERANCES = {"matrix-large": 0.02, "dot8": 0.2}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
parser.add_argument("--tokens", type=int, default=1024)
parser.add_argument("--variants", nargs="+", default=[*TOLERANCES], choices=TOLERANCES)
options = parser.parse_args()
model, choices = await tablm.load(options.url, cache=False), random.Random(0)
model.draft = None


def prompt() -> list[int]:
    return choices.choices(range(model.tokenizer.vocab_size), k=options.tokens)


async def last_logits(variant: str, tokens: list[int]) -> np.ndarray:
    await tablm.lab.tune(model, pin={"quantized": variant})
    model.engine.cache.forget()
    return await model.logits(tokens, last=1)


async def seconds() -> float:
    tokens, start = prompt(), time.perf_counter()
    out = await model.generate(tokens, max_tokens=1, temperature=0, ignore_eos=True)
    assert (out.stats.cached_tokens, len(out.tokens)) == (0, 1)
    return time.perf_counter() - start


checked = prompt()
expected = await last_logits("tile", checked)
for variant in options.variants:
    found = await last_logits(variant, checked)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    times = [await seconds() for _ in range(5)][2:]  # the first compiles, and the GPU's clock falls
    rate = options.tokens / statistics.median(times)
    print(f"{variant}: {rate:,.0f} tokens/s to the first token; logits off by {error:.1e}")
    assert error < TOLERANCES[variant]
print("on", (await tablm.gpu.device()).description)
await tablm.lab.tune(pin={"quantized": None})
