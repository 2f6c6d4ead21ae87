"""Time decoding beside the bare replay of a step, which is all that the GPU needs for a token.

tablm run tests/benchmarks/decoding.py --files DIR files/MODEL.gguf
"""

import random
import statistics
import sys
import time

import tablm
from tablm.generation import stepping
from tablm.tuning.measuring import seconds_per_run

TOKENS = 128
GREEDY = {"max_tokens": TOKENS, "temperature": 0, "ignore_eos": True}
SAMPLED = {"max_tokens": TOKENS, "seed": 0, "ignore_eos": True}
choices = random.Random(0)


def prompt():
    return choices.choices(range(1000, 9000), k=8)


async def generate(**options):
    return (await model.generate(prompt(), **options)).stats.decode_tokens_per_second


async def chat():
    stream = model.chat().stream("Tell me about ravens.", **GREEDY)
    assert [text async for text in stream]
    return stream.completion.stats.decode_tokens_per_second


async def whole_call():
    start = time.perf_counter()
    await generate(**GREEDY)
    return TOKENS / (time.perf_counter() - start)


async def report(label, measure):
    rates = [await measure() for _ in range(5)]
    print(f"{label}: {statistics.median(rates):,.0f} tokens/s, from", *map(round, rates))


async def check():
    """With a processor, each step is queued alone, and its token is chosen here from its logits."""
    start, likeliest = prompt(), []
    out = await model.generate(start, **GREEDY)
    await model.generate(start, processor=lambda _, x: likeliest.append(int(x.argmax())), **GREEDY)
    assert out.tokens == likeliest
    print(f"{len(likeliest)} tokens, of which {len(set(likeliest))} differ, are the likeliest.")


model = await tablm.load(sys.argv[1], cache=False)
model.draft = None  # random weights repeat themselves, which n-grams would foretell
await check()
begun = time.perf_counter()
while time.perf_counter() - begun < 1:  # an idle GPU lowers its clock
    await generate(**GREEDY)
await report("greedy", lambda: generate(**GREEDY))
async with model.alone() as engine:
    step = (await stepping.decode_program(engine)).program
    seconds = await seconds_per_run(step, 0.3, stepping.STEP_DISPATCHES_PER_SUBMIT)
    engine.cache.forget()
print(f"the bare step: {1 / seconds:,.0f} a second, of {len(step.dispatches)} dispatches")
await report("greedy, from the call to its end", whole_call)
await report("greedy, as a chat's stream", chat)
await report("the model's own sampling", lambda: generate(**SAMPLED))
await report('the same with draft="auto"', lambda: generate(draft="auto", **SAMPLED))
