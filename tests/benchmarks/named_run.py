"""Time a default named run, with its evaluations, samples and save, beside its steps alone.

tablm run tests/benchmarks/named_run.py [--steps N] [--preset NAME] [--corpus URL]
"""

import argparse
import time

import tablm
from tablm.training import PRESETS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1500)
parser.add_argument("--preset", default="tabgpt")
parser.add_argument("--corpus", default="moby-dick")
options = parser.parse_args()
data = await tablm.dataset(options.corpus, vocab_size=PRESETS[options.preset].vocab_size)


async def rate(run, steps):
    start = time.perf_counter()
    await run.train(steps)
    return steps * run.config.step_tokens / (time.perf_counter() - start)


start = time.perf_counter()
run = await tablm.pretrain(data, preset=options.preset, name="benchmark")
print(f"{(await tablm.gpu.device()).description}: ready in {time.perf_counter() - start:.1f} s")
whole = await rate(run, options.steps)
assert len(run.evaluations) == options.steps // run.config.eval_every
assert len(run.samples) == options.steps // run.config.sample_every

bare = await tablm.pretrain(data, preset=options.preset, eval_every=0, sample_every=0)
await bare.train(options.steps // 20)  # a warm-up
alone = await rate(bare, options.steps // 8)
print(f"{whole:,.0f} tokens/s, {whole / alone:.3f} times the {alone:,.0f} of its steps alone")
assert [step.loss for step in bare.history] == [step.loss for step in run.history[: bare.step]]
await bare.discard()

evaluation = await run.evaluate()
await run.discard()
resumed = await tablm.pretrain(data, name="benchmark")
assert await resumed.evaluate() == evaluation
print(f"It resumes at step {resumed.step:,}, with the same validation loss: {evaluation.loss:.3f}")
await tablm.delete_run("benchmark")
