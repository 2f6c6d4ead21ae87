"""Ablate each head of a model on one prompt, and check the result against an edit in Python.

tablm run tests/benchmarks/ablation.py gpt2
"""

import sys
import time

import numpy as np

import tablm

PROMPT = "When Mary and John went to the store, John gave a drink to"

model = await tablm.load(sys.argv[1], cache=False)
config, (mary, john) = model.config, (model.tokenizer.encode(n)[0] for n in (" Mary", " John"))


async def lead(layer, head, *, reads=False):
    def ablate(heads):
        heads = heads.copy() if reads else heads
        heads[:, head] = 0
        return heads

    logits = await model.logits(PROMPT, last=1, edit={f"layer.{layer}.heads": ablate})
    return logits[0, mary] - logits[0, john]


for label in "with compiling", "again", "again":
    start = time.perf_counter()
    leads = [[await lead(at, head) for head in range(config.heads)] for at in range(config.layers)]
    print(f"{np.size(leads)} heads, {label}: {time.perf_counter() - start:.2f} s")
weakest = np.unravel_index(np.argmin(leads), np.shape(leads))
print(f"Mary's lead falls from {np.median(leads):.2f} to {np.min(leads):.2f} without", *weakest)
assert abs(await lead(*weakest, reads=True) - np.min(leads)) < 0.02 < np.ptp(leads)
