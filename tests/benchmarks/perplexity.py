"""Compare a real model's perplexity on Moby Dick in exact and in fast precision, for each variant.

tablm run tests/benchmarks/perplexity.py HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0 [TOKENS]
"""

import gzip
import statistics
import sys

from pyodide.http import pyfetch

import tablm
from tablm.generation import scoring

source, count = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 4096
text = gzip.decompress(await (await pyfetch("corpus/moby-dick.txt.gz")).bytes()).decode()


async def perplexity(model):
    ids = model.tokenizer.encode(text[50_000:][: 8 * count])[:count]
    model.engine.cache.forget()
    windows = await model.perplexity([ids[start : start + 512] for start in range(0, count, 512)])
    return statistics.geometric_mean(windows)


async def compare(label, model):
    found = await perplexity(model)
    print(f"{label}: {found:.3f} ({found / exact - 1:+.2%})")
    assert abs(found / exact - 1) < 0.005


exact = await perplexity(await tablm.load(source, precision="exact", cache=False))
print(f"exact: {exact:.3f}")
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
