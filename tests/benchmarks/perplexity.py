"""Compare a real model's perplexity on Moby Dick in exact and in fast precision, for each variant.

tablm run tests/benchmarks/perplexity.py HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0 [TOKENS]
"""

import gzip
import sys

import numpy as np
from pyodide.http import pyfetch

import tablm
from tablm.generation import scoring

source, count = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 4096
text = gzip.decompress(await (await pyfetch("corpus/moby-dick.txt.gz")).bytes()).decode()


async def losses(model):
    ids = model.tokenizer.encode(text[50_000:][: 8 * count])[:count]
    model.engine.cache.forget()
    windows = [ids[start : start + 512] for start in range(0, count, 512)]
    return np.log(await model.perplexity(windows))


async def compare(label, model):
    extra = await losses(model) - exact
    change, spread = np.expm1(extra.mean()), extra.std() / len(extra) ** 0.5
    print(f"{label}: {change:+.2%} ± {spread:.2%}")
    assert abs(change) < 0.005


exact = await losses(await tablm.load(source, precision="exact", cache=False))
print(f"exact: {np.exp(exact.mean()):.3f}")
await compare(
    "a cache in Q8_0", await tablm.load(source, precision="exact", kv="Q8_0", cache=False)
)
jobs, model = (await tablm.lab.tune())["jobs"], await tablm.load(source, cache=False)
for job, variant in ("quantized", "matrix-large"), ("quantized", "dot8"), ("matvec", "dot8-wide"):
    if not jobs[job]["obstacles"][variant]:
        if job == "matvec":  # so few rows take the decode kernels
            scoring.LOGIT_BYTES = 8 * 4 * model.tokenizer.vocab_size
        await tablm.lab.tune(model, pin={job: variant})
        await compare(f"fast, {job} as {variant}", model)
await tablm.lab.tune(reset=True)
