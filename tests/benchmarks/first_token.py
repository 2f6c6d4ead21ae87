"""Print a table of seconds to the first token, for each variant of the matmul and each prompt.

tablm run tests/benchmarks/first_token.py --files DIR files/MODEL.gguf [--tokens 256 512]
"""

import argparse
import json
import random
import time

import tablm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
parser.add_argument("--tokens", type=int, nargs="+", default=[256, 512, 1024, 2048, 4096, 8192])
parser.add_argument("--variants", nargs="+", default=["wide", "register", "dot8", "matrix-large"])
options = parser.parse_args()
model, choices = await tablm.load(options.url, cache=False), random.Random(0)
model.draft = None  # random weights repeat themselves, which n-grams would foretell
print(json.dumps(await tablm.lab.bench(model, prefill=1024, runs=2)))


async def seconds(length: int) -> float:
    prompt = choices.choices(range(model.tokenizer.vocab_size), k=length)
    start = time.perf_counter()
    out = await model.generate(prompt, max_tokens=1, temperature=0, ignore_eos=True)
    assert (out.stats.cached_tokens, len(out.tokens)) == (0, 1)
    return time.perf_counter() - start


await seconds(max(options.tokens))  # the cache grows now, and not while it is timed
print("| Prompt tokens |", *(f"{length:,} |" for length in options.tokens))
print("|---" * (1 + len(options.tokens)) + "|")
for variant in options.variants:
    await tablm.lab.tune(model, pin={"quantized": variant})
    for _ in range(3):  # the first compiles, and the GPU's clock falls meanwhile
        await seconds(256)
    print(f"| `{variant}` |", end="")
    for length in options.tokens:
        print(f" {await seconds(length):.2f} |", end="", flush=True)
    print()
await tablm.lab.tune(pin={"quantized": None})
