"""examples/nanogpt.py against the built-in model of its size, which is the preset "tabgpt".

tablm run tests/benchmarks/own_loop.py --files examples
"""

import time

import numpy as np
from pyodide.code import eval_code_async
from pyodide.http import pyfetch

import tablm

WARM, TIMED = 30, 200

await eval_code_async(
    await (await pyfetch("files/nanogpt.py")).text(), own := {"__name__": "builtins"}
)
data = await tablm.dataset("moby-dick", vocab_size=8192)
preset = tablm.training.PRESETS["tabgpt"]
sizes = {name: getattr(preset, name) for name in ("context", "layers", "heads", "width")}
print((await tablm.gpu.device()).description)


async def rate(losses):
    for _ in range(WARM):
        first = await anext(losses)
    start = time.perf_counter()
    found = [await anext(losses) for _ in range(TIMED)]
    assert np.mean(found[-20:]) < first
    return TIMED * preset.step_tokens / (time.perf_counter() - start)


for precision in "mixed", "f32":
    quiet = {"eval_every": 0, "sample_every": 0}
    run = await tablm.pretrain(data, preset="tabgpt", precision=precision, **quiet)
    built_in = await rate(step.loss async for step in run.steps())
    await run.close()
    print(f"{precision}: built in, {built_in:,.0f} tokens/s")
    for dropout in 0, 0.1:
        gpt = own["GPT"](own["Config"](data.tokenizer.vocab_size, dropout=dropout, **sizes))
        weights = await tablm.trainable(gpt, precision=precision)
        speed = await rate(own["train"](gpt, weights, data, 1000, preset.batch, 6e-4))
        print(f"  nanoGPT with dropout {dropout}: {speed:,.0f} tokens/s, {speed / built_in:.0%}")
        weights.close()
