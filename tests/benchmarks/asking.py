"""Measure every way of asking beside plain decoding, and check what each of them gives.

tablm run tests/benchmarks/asking.py --files DIR files/MODEL.gguf [--long 32768] [--kv Q8_0]

The checks compare with `model.logits`, which inference.py holds against llama.cpp, and with exact
precision. Without subgroup matrices, a prompt's activations are rounded to bytes, hence the gates.
"""

import argparse
import asyncio
import json
import random
import re
import time

import numpy as np
from rates import GREEDY, report

import tablm

LOGIT_GATE = 0.05  # of the logits' spread, on average. Any one may be off by four times that

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("--long", type=int, default=32768)
parser.add_argument("--kv")
options, choices = parser.parse_args(), random.Random(0)
model = await tablm.load(options.model, cache=False, kv=options.kv)
model.draft = None  # random weights repeat themselves, which n-grams would foretell
loaded_bytes, jobs = model.gpu_bytes, (await tablm.lab.tune(model))["jobs"]
print(model.engine.arena.device.description, {job: each["variant"] for job, each in jobs.items()})


def prompt(length):
    return choices.choices(range(model.tokenizer.vocab_size), k=length)


async def log_softmax(context, tokens, judge=model):
    """For the place of each token, from rows of logits. Also the unit of `LOGIT_GATE`."""
    logits = (await judge.logits([*context, *tokens[:-1]], last=len(tokens))).astype(float)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True)), logits.std()


def check_close(what, gaps, spread):
    gaps = np.abs(gaps) / spread
    print(f"  {what}: off by {gaps.mean():.1e} of the logits' spread, at most {gaps.max():.1e}")
    assert gaps.mean() < LOGIT_GATE and gaps.max() < 4 * LOGIT_GATE


async def check_greedy(what, context, out, judge=model):
    scores, spread = await log_softmax(context, out.tokens[:32], judge)
    check_close(what, scores.max(1) - scores[range(len(scores)), out.tokens[:32]], spread)


async def check_logprobs(what, context, tokens, logprobs, judge=model):
    scores, spread = await log_softmax(context, tokens[:32], judge)
    check_close(what, scores[range(len(scores)), tokens[:32]] - logprobs[:32], spread)


async def timed(ids, **more):
    """From the call to the last token, so with whatever the options need first."""
    start = time.perf_counter()
    outs = await model.generate(ids, **{"max_tokens": 128} | more)
    last[:] = ids, outs
    count = sum(len(out.tokens) for out in (outs if isinstance(outs, list) else [outs]))
    return count / (time.perf_counter() - start)


def schema():
    """A new one each time. Its lengths make even random weights write over 128 tokens."""
    text, tag = {"type": "string", "minLength": 200, "maxLength": 240}, choices.getrandbits(20)
    fields = {
        f"name{tag}": {"type": "string", "minLength": 20, "maxLength": 40},
        "year": {"type": "integer", "minimum": 1900, "maximum": 2030},
        "code": {"type": "string", "pattern": "^[A-Z]{3}-[0-9]{4}$"},
        "lives": {"type": "array", "items": text, "minItems": 3, "maxItems": 3},
    }
    return {"type": "object", "properties": fields, "required": list(fields)}


async def constrained(wanted):
    rate = await timed(prompt(4), schema=wanted, temperature=0, max_tokens=None)
    name, year, code, lives = json.loads(last[1].text).values()
    assert 20 <= len(name) <= 40 and 1900 <= year <= 2030 and re.fullmatch(r"[A-Z]{3}-\d{4}", code)
    assert len(lives) == 3 and all(200 <= len(text) <= 240 for text in lives)
    return rate


async def scoring():
    pairs, start = [(prompt(1), prompt(63)) for _ in range(128)], time.perf_counter()
    last[:] = pairs, await model.score(pairs)
    return 128 * 63 / (time.perf_counter() - start)


async def beside_a_schema():
    prompts = [prompt(4) for _ in range(7)]
    other = asyncio.ensure_future(model.generate(prompt(4), schema=schema(), temperature=0))
    rate = await timed(prompts, **GREEDY)
    await other
    return rate


last = []
plain = await report("plain", lambda: timed(prompt(4), **GREEDY))
await report("8 prompts at once", lambda: timed([prompt(4) for _ in range(8)], **GREEDY))
for _ in range(2):
    long, start = prompt(options.long), time.perf_counter()
    await model.generate(long, max_tokens=1, **GREEDY)
    seconds, more = time.perf_counter() - start, (model.gpu_bytes - loaded_bytes) / 1e9
    print(f"first token after {options.long:,}: {seconds:.2f} s, with {more:.2f} GB more memory")
after_long = await model.generate(long, max_tokens=32, logprobs=0, **GREEDY)
await report("a reply that follows those", lambda: timed(long, **GREEDY))

await report("logprobs=5", lambda: timed(prompt(4), logprobs=5, **GREEDY), plain)
ids, out = last
await check_greedy("its tokens", ids, out)
await check_logprobs("their log-probabilities", ids, out.tokens, [e.logprob for e in out.logprobs])
await report("penalties", lambda: timed(prompt(4), presence_penalty=100, **GREEDY), plain)
assert len(set(last[1].tokens)) == 128

rate = await constrained(used := schema())
print(f"the model's first schema: {rate:,.0f} tokens/s, for {len(last[1].tokens)} tokens")
await report("a schema's first use", lambda: constrained(schema()), plain)
await report("a schema used before", lambda: constrained(used), plain)
await report("7 prompts beside a new schema", beside_a_schema)

await report("scoring texts of 64 tokens", scoring)
for (context, tokens), score in list(zip(*last, strict=True))[::63]:
    await check_logprobs("a score", context, tokens, score.logprobs)
for count in 32, 64:
    await report(
        f"{count} prompts at once", lambda n=count: timed([prompt(4) for _ in range(n)], **GREEDY)
    )
    for ids, out in list(zip(*last, strict=True))[:: count - 1]:
        await check_greedy("a reply", ids, out)

model.close()
exact = await tablm.load(options.model, cache=False, precision="exact")
logprobs = [each.logprob for each in after_long.logprobs]
await check_logprobs("after the long prompt", long, after_long.tokens, logprobs, exact)
