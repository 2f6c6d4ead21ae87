"""Tokens a second, for the benchmarks in this folder. `tablm run` lets them import it."""

import random
import statistics
import time

# The relative error of the logits, and the lead from which the likeliest token must agree.
# Rounding activations to bytes, as llama.cpp also does for short batches, costs up to 2e-2.
GATES = {"exact": (2e-3, 0.05), "fast": (3e-2, 0.5)}
GREEDY = {"temperature": 0, "ignore_eos": True}
WARM_UP_SECONDS = 1  # an idle GPU lowers its clock, and one short run does not raise it


async def report(label, measure, plain=None):
    """Prints and gives the median of three rates, also as a share of the rate `plain`."""
    start = time.perf_counter()
    while time.perf_counter() - start < WARM_UP_SECONDS:
        await measure()
    rate = statistics.median(rates := [await measure() for _ in range(3)])
    share = f" ({rate / plain:.0%} of plain)" if plain else ""
    print(f"{label}: {rate:,.0f} tokens/s{share}, from", *map(round, rates))
    return rate


class Rates:
    """Of a model, on seeded random prompts of ids below `vocab_size`."""

    def __init__(self, model, vocab_size):
        self._model, self._ids, self._random = model, range(vocab_size), random.Random(0)

    def prompt(self, length):
        return self._random.choices(self._ids, k=length)

    async def prefill(self, length):
        tokens, start = self.prompt(length), time.perf_counter()
        await self._model.generate(tokens, max_tokens=1, **GREEDY)
        return length / (time.perf_counter() - start)

    async def decode_after(self, tokens):
        out = await self._model.generate(tokens, max_tokens=128, **GREEDY)
        return out.stats.decode_tokens_per_second

    async def eight_at_once(self):
        prompts, start = [self.prompt(4) for _ in range(8)], time.perf_counter()
        outs = await self._model.generate(prompts, max_tokens=128, **GREEDY)
        return sum(len(out.tokens) for out in outs) / (time.perf_counter() - start)
