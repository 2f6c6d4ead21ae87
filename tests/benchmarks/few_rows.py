"""Time a pass over 1, 2, 4 and 8 tokens of one sequence, and check that their logits are equal.

tablm run tests/benchmarks/few_rows.py --files DIR files/MODEL.gguf [--after 512]
"""

import argparse
import random

import numpy as np

import tablm
from tablm import gpu, nn
from tablm.generation import stepping
from tablm.generation.feeding import Feed
from tablm.tasks import together
from tablm.tuning.measuring import seconds_per_run, warm_up

WIDTHS = 1, 2, 4, 8
CHECKED = 16  # tokens
GATE = 5e-2  # against a prompt's kernels, unless rounding to 8 bits moves those further still

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("--after", type=int, default=256, help="tokens in the cache")
parser.add_argument("--precision", choices=("fast", "exact"), default="fast")
options = parser.parse_args()
model = await tablm.load(options.model, precision=options.precision, cache=False)
ids = random.Random(0).choices(range(model.tokenizer.vocab_size), k=options.after + CHECKED)


def step(network, batch):
    trace = gpu.Trace.current()
    trace.is_step, trace.step_rows = True, batch.tokens.width
    return stepping.logits(network, batch)


async def logits_of(engine, recording):
    """Those of the last tokens. The program is left aimed at its last pass."""
    engine.cache.forget()
    slot, found = engine.cache.take([]), []
    await stepping.prefill(engine, [Feed(slot, ids[: options.after])])
    for start in range(options.after, len(ids), recording.rows):
        end = start + recording.rows
        await engine.run(recording, [nn.Span(slot.index, start, end)], ids[start:end])
        found.append((await recording.read(recording.rows))["logits"])
    return np.concatenate(found)


async def prompt_logits(variants):
    async with model.alone() as engine:
        engine.use_variants(variants)
        engine.cache.forget()
    return await model.logits(ids, last=CHECKED)


def error_of(logits):
    return np.linalg.norm(logits - expected) / np.linalg.norm(expected)


usual = model.engine.arena.variants
rounded = await prompt_logits(usual | {"quantized": "dot8"})
expected = await prompt_logits(usual)
async with model.alone() as engine:
    recordings = await together(*(engine.program(step, rows) for rows in WIDTHS))
    alone, *wider = [await logits_of(engine, recording) for recording in recordings]
    print(
        f"{engine.arena.device.description}: the logits are {error_of(alone):.1e} from a prompt's, "
        f"and those of a prompt in 8 bits {error_of(rounded):.1e}"
    )

    await warm_up(recordings[0].program)
    seconds = []
    for recording, logits in zip(recordings, (alone, *wider), strict=True):
        await logits_of(engine, recording)
        program = recording.program
        seconds.append(await seconds_per_run(program, 0.3, stepping.STEP_DISPATCHES_PER_SUBMIT))
        print(
            f"{recording.rows} rows: {seconds[-1] * 1e3:.2f} ms, {seconds[-1] / seconds[0]:.2f} "
            f"times one; {len(program.dispatches)} dispatches; "
            f"{np.count_nonzero(logits != alone)} logits differ from those of one row"
        )
assert error_of(alone) < max(GATE, error_of(rounded))
assert all(np.array_equal(logits, alone) for logits in wider)
