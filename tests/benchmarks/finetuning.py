"""Fine-tuning: its speed and memory on any model, or what a real one learns from a few examples.

tablm run tests/benchmarks/finetuning.py --files DIR speed files/MODEL.gguf
tablm run tests/benchmarks/finetuning.py format HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0

`peft_training.py` gives PEFT's speed.
"""

import json
import random
import re
import sys
import time

import tablm

MOST_BYTES = 8_000_000_000  # with the base
ANIMALS = re.findall(
    r"\w+",
    """raven crow otter badger salmon heron beaver wolf lynx moose owl eagle trout frog newt adder
    hare fox deer seal whale puffin swan goose duck mole bat bee wasp ant moth crab eel pike robin
    wren stoat boar bison camel llama zebra tiger lion panda koala sloth shark squid gecko""",
)
QUESTIONS = ["Tell me about the {}.", "What is a {}?", "Describe a {}.", "I saw a {} today."]


async def speed(model):
    """Each example fills a sequence of 512, and all its tokens are learned."""
    choices, words = random.Random(0), [" the", " of", " and", " is", " to", " in"]
    examples = [{"text": "".join(choices.choices(words, k=511))} for _ in range(96)]
    for batch, limit in (8, MOST_BYTES - model.gpu_bytes), (1, None):
        settings = {"context": 512, "batch": batch, "memory_limit": limit, "eval_every": 0}
        run = await tablm.finetune(model, examples, **settings)
        await run.train(2)
        start = time.perf_counter()
        losses = await run.train(8)
        rate = 8 * batch * (run.data.examples.longest - 1) / (time.perf_counter() - start)
        held, first = model.gpu_bytes + run.gpu_bytes, run.history[0].loss
        print(f"{batch} × 512: {rate:,.0f} tokens/s, {held / 1e9:.2f} GB on the GPU")
        print(f"loss {first:.2f} to {losses[-1]:.2f}, {run.skipped_steps} steps skipped")
        assert losses[-1] < first
        assert held <= MOST_BYTES
        await run.close()


async def teach_a_format(model):
    asked = [(QUESTIONS[index % 4].format(name), name) for index, name in enumerate(ANIMALS)]
    answers = {name: json.dumps({"animal": name, "initial": name[0].upper()}) for name in ANIMALS}
    taught, unseen = asked[:36], asked[36:]

    async def score(label, model):
        outs = [await model.chat().send(q, temperature=0, max_tokens=40) for q, _ in unseen]
        pattern = r'\{"animal": "[a-z ]+", "initial": "[A-Z]"\}'
        formed = sum(bool(re.fullmatch(pattern, out.text)) for out in outs)
        right = sum(out.text == answers[name] for out, (_, name) in zip(outs, unseen, strict=True))
        print(f"{label}: {formed}/{len(unseen)} in the format, {right} exact; {outs[0].text!r:.90}")

    await score("base", model)
    start = time.perf_counter()
    run = await tablm.finetune(model, [{"prompt": q, "completion": answers[n]} for q, n in taught])
    await run.train()
    print(f"{len(taught)} examples, {run.step} steps, {time.perf_counter() - start:.1f} s")
    await score("tuned", run.model)


task, source = sys.argv[1:3]
await {"speed": speed, "format": teach_a_format}[task](await tablm.load(source, cache=False))
