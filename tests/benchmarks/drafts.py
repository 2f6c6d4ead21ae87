"""Time speculative decoding against plain decoding of the same model.

tablm run tests/benchmarks/drafts.py --files DIR files/MODEL.gguf [--drafter FILE] JOB ...

    failing    text that no drafter foretells, with "auto"
    scripted   the model's draft head runs, but a script decides which of its guesses are right
    editing    a trained model corrects a passage and edits code
"""

import argparse
import gzip
import random
import statistics
import textwrap
import time
from dataclasses import replace

import numpy as np
from pyodide.http import pyfetch

import tablm
from tablm import nn, ops
from tablm.ops import Tensor

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("source")
parser.add_argument("jobs", nargs="+", choices=["failing", "scripted", "editing"])
parser.add_argument("--drafter", default="auto")
parser.add_argument("--smaller", help="a model that also drafts in `editing`")
parser.add_argument("--tokens", type=int, default=256)
parser.add_argument("--runs", type=int, default=3)
options = parser.parse_args()
model = await tablm.load(options.source, drafter=options.drafter, cache=False)
small = options.smaller and await tablm.load(options.smaller, cache=False)
head, FAVOURITE = model.engine.draft_head, 100
SCRIPTS = {
    "70% of drafted tokens": (3, 3, 2, 0, 3, 3, 1, 3, 0, 3),
    "70% of guesses that follow a right one": (3, 0, 1, 3, 0, 2, 0, 3, 1, 2, 3, 0, 0, 3),
}


async def timed(writers, plain=None):
    """The writers take turns, so that a busy host slows all alike. Unless given, the first is
    plain. A warm-up comes before, in which any program that is wanted gets compiled.
    """
    for write in writers.values():
        start = time.perf_counter()
        while time.perf_counter() - start < 1:
            await write()
        for _ in range(2):
            async with model.alone():
                pass
            await write()
    turns = [[await write() for write in writers.values()] for _ in range(options.runs)]
    for label, outs in zip(writers, zip(*turns, strict=True), strict=True):
        rates, stats = [out.stats.decode_tokens_per_second for out in outs], outs[-1].stats
        rate = statistics.median(rates)
        print(f"{label}: {rate:,.1f} tokens/s ({min(rates):,.1f} to {max(rates):,.1f})", end="")
        if plain:
            same = all(out.tokens == plain[1] for out in outs)
            print(f", {rate / plain[0]:.3f} times plain;", end=" ")
            print(f"{stats.accepted_tokens} of {stats.drafted_tokens} accepted;", end=" ")
            print("the same tokens" if same else "OTHER TOKENS", end="")
            differing.extend([] if same else [label])
        print(flush=True)
        plain = plain or (rate, outs[-1].tokens)
    return plain


async def use_head(chosen):
    """Plain decoding is timed without one, as even an idle head keeps its cache."""
    async with model.alone() as engine:
        engine.draft_head = chosen
        engine.discard_programs()
        engine.cache.forget()


def writer(**settings):
    settings |= {"max_tokens": options.tokens, "ignore_eos": True, "seed": 1}
    return lambda: model.generate([5, 6, 7], **settings)


async def failing():
    noise = {"temperature": 50, "top_k": 50, "top_p": 1}
    await use_head(None)
    writers = {"plain": writer(draft=None, **noise), "n-grams that fail": writer(**noise)}
    plain = await timed(writers)
    if head:
        await use_head(head)
        await timed({"a head that fails": writer(**noise)}, plain)


class Scripted(nn.DraftHead):
    """The model can only say FAVOURITE. At the `wrong` positions, the head cannot."""

    def __init__(self):
        self.has_cache, self.width, self.follow = head.has_cache, head.width, head.follow
        self.wrong = Tensor.zeros(model.engine.arena, (options.tokens + 64, 4))
        self.push = Tensor.zeros(model.engine.arena, (1, model.tokenizer.vocab_size))
        self.push.assign(-1e6 * (np.arange(self.push.width)[None] == FAVOURITE))
        self.table, self.guess = None, 0

    def script(self, accepted):
        """Drafts of three then have that many right, in turn."""
        wrong = [at == count < 3 for count in accepted for at in range(count + 1)]
        self.wrong.assign(np.repeat(np.resize(wrong, self.wrong.rows)[:, None], 4, axis=1))

    def __call__(self, network, hidden, batch):
        logits, hidden = head(network, hidden, batch)
        # A head without a cache stays at one position.
        self.guess = self.guess + 1 if batch.positions is self.table else 0
        self.table = batch.positions
        script = self.wrong.row_range(self.guess, self.wrong.rows - self.guess)
        wrong = ops.embed(replace(self.table, shape=(self.table.width,)), script)
        return ops.formula("{0} + {1}.x * {2}", logits, wrong.columns(0, 1), self.push), hidden


async def scripted():
    forced = {"logit_bias": {FAVOURITE: 1e4}, "temperature": 0}
    await use_head(None)
    plain = await timed({"plain": writer(draft=None, **forced)})
    await use_head(script := Scripted())
    for label, accepted in SCRIPTS.items():
        script.script(accepted)
        await timed({f"{label}, drafts of 3": writer(draft_tokens=3, **forced)}, plain)
        await timed({f"{label}, auto": writer(**forced)}, plain)


async def editing():
    book = gzip.decompress(await (await pyfetch("corpus/moby-dick.txt.gz")).bytes()).decode()
    words = book[book.index("Call me Ishmael") :].split()[:200]
    for at in random.Random(0).sample([n for n, word in enumerate(words) if len(word) > 5], 8):
        words[at] = words[at][:2] + words[at][3] + words[at][2] + words[at][4:]
    code = textwrap.dedent(CODE)
    for task, question in {
        "a passage": "Correct the spelling of this text, and change nothing else:\n\n"
        + " ".join(words),
        "code": f"Rename `totals` to `sums` in this code. Show all of it:\n\n```python{code}```",
        "a story": "Write a story about a raven who keeps a lighthouse.",
    }.items():

        def write(draft, length=None, question=question):
            settings = {"temperature": 0, "max_tokens": options.tokens, "draft": draft}
            return lambda: model.chat().send(question, draft_tokens=length, **settings)

        writers = {f"{task}, plain": write(None), f"{task}, auto": write("auto")}
        if small:
            writers[f"{task}, {small.name} drafts"] = write(small)
            writers[f"{task}, the same with drafts of 3"] = write(small, 3)
        _, tokens = await timed(writers)
        print(f"  {len(tokens)} tokens: {model.tokenizer.decode(tokens)!r:.200}")


CODE = """
    import csv
    from collections import defaultdict

    def read_orders(path):
        with open(path, newline="") as file:
            return [row for row in csv.DictReader(file) if row["status"] != "cancelled"]

    def report(orders):
        totals = defaultdict(float)
        for order in orders:
            totals[order["customer"]] += float(order["price"]) * int(order["quantity"])
        for customer in sorted(totals, key=totals.get, reverse=True):
            print(f"{customer:20} {totals[customer]:10.2f}")
        return sum(totals.values())

    if __name__ == "__main__":
        print("In all:", report(read_orders("orders.csv")))
"""
differing = []
print(model.engine.arena.device.description, model, "with a head" if head else "")
for job in options.jobs:
    await globals()[job]()
assert not differing, differing
