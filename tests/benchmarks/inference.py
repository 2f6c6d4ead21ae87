"""Measure load, prefill, decode and memory, and check the model's logits against llama.cpp's.

tablm run tests/benchmarks/inference.py --files DIR MODEL.gguf MODEL.golden.npz [--precision exact]
"""

import argparse
import io

import numpy as np
from pyodide.http import pyfetch
from rates import GATES, GREEDY, Rates, report

import tablm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("golden")
parser.add_argument("--precision", choices=GATES, default="fast")
parser.add_argument("--only-check", action="store_true")
parser.add_argument("--long", type=int, default=8192, help="the context to decode after")
options = parser.parse_args()
url = f"files/{options.model}"
golden = np.load(io.BytesIO(await (await pyfetch(f"files/{options.golden}")).bytes()))


async def check():
    """A wrong answer is often a fast one, so both prefill and decode kernels are checked."""
    ids, expected = golden["ids"].tolist(), golden["logits"]
    logits = (await model.logits(ids, last=len(expected)))[:, golden["columns"]]
    error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
    gate, lead = GATES[options.precision]
    clear = [at for at in range(len(ids) - 64, len(ids)) if golden["argmax_margin"][at] >= lead]
    outs = [await model.generate(ids[: at + 1], max_tokens=1, **GREEDY) for at in clear]
    agreed = sum(out.tokens == [golden["argmax"][at]] for out, at in zip(outs, clear, strict=True))
    print(f"logits {error:.1e} from llama.cpp's; {agreed}/{len(clear)} tokens agree")
    assert error < gate and 0 < agreed == len(clear)


async def chat(**sampling):
    stream = model.chat().stream("Tell me about ravens.", max_tokens=128, **sampling)
    assert [text async for text in stream]
    return stream.completion.stats.decode_tokens_per_second


async def measure():
    size = int((await pyfetch(url, method="HEAD")).headers["content-length"])
    print(f"load {model.load_seconds:.1f} s; GPU memory {model.gpu_bytes / size:.3f} × the file")
    await report("prefill 512", lambda: rates.prefill(512))
    await report("prefill 2,048", lambda: rates.prefill(2048))
    await report("chat, greedy", lambda: chat(**GREEDY))
    await report("chat, sampled", lambda: chat(seed=0, ignore_eos=True))
    profile = await tablm.lab.profile(model, tokens=64)
    print({key: value for key, value in profile.items() if key != "kernels"})
    print(*profile["kernels"], sep="\n")
    long = rates.prompt(options.long)
    await report(f"greedy after {options.long:,}", lambda: rates.decode_after(long))
    await report("8 prompts at once, with their prefill", rates.eight_at_once)
    print(f"Python's heap: {tablm.lab.benchmark._heap_bytes() / 1e6:,.0f} MB")


model = await tablm.load(url, precision=options.precision, cache=False)
model.draft = None  # random weights repeat themselves, which n-grams would foretell
rates = Rates(model, model.tokenizer.vocab_size)
print({job: each["variant"] for job, each in (await tablm.lab.tune(model))["jobs"].items()})
if not options.only_check:
    await measure()
await check()
