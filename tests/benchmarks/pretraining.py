"""The steps alone of the preset "tabgpt", in tokens a second. pytorch_training.py times its peer.

tablm run tests/benchmarks/pretraining.py --files DIR files/TEXT.txt [--without subgroup-matrix]

The text must be long enough for 16,384 tokens, as Moby Dick is. The first losses are checked
against those of a run in f32.
"""

import argparse
import time

import numpy as np

import tablm

CHECKED, WARM, TIMED = 20, 80, 200

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
data = await tablm.dataset(parser.parse_args().url, vocab_size=16384)
quiet = {"total_tokens": 1000 * 2048, "eval_every": 0, "sample_every": 0}
exact = await tablm.pretrain(data, preset="tabgpt", precision="f32", **quiet)
run = await tablm.pretrain(data, preset="tabgpt", **quiet)

expected, found = await exact.train(CHECKED), await run.train(CHECKED)
difference = np.abs(np.divide(found, expected) - 1).max()
assert difference < 1e-2, (found, expected)  # the tests' gate for mixed precision
await run.train(WARM)
start = time.perf_counter()
losses = await run.train(TIMED)
seconds = time.perf_counter() - start
assert np.mean(losses[-20:]) < found[0] - 3, (found[0], losses[-20:])

print(f"{run} on {(await tablm.gpu.device()).description}")
print(f"{TIMED * run.config.step_tokens / seconds:,.0f} tokens/s; {run.gpu_bytes / 1e6:,.0f} MB")
print(f"The first {CHECKED} losses are within {difference:.1e} of those in f32.")
