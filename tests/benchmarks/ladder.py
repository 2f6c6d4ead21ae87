"""Time each naive kernel beside the fast one, at a small model's sizes, and compare their answers.

tablm run tests/benchmarks/ladder.py
"""

import numpy as np

from tablm import Sampling, fusion, gpu, ops, tuning
from tablm.engine.sampling import Sampler, SamplerConfig
from tablm.nn.pages import PAGE
from tablm.ops import Tensor, table
from tablm.tuning.measuring import random_tensor, seconds_of_kernels, warm_up

device = await gpu.device()
arena, fast = gpu.Arena(device), await tuning.variants_for(device, wait=False)
TOKENS, WIDTH, VOCABULARY = (96, 512, 4096) if device.is_software else (512, 2048, 131072)
HEADS, KEY_HEADS, SIZE = WIDTH // 128, WIDTH // 512, 128


def tensor(values, dtype):
    made = Tensor.zeros(arena, values.shape, dtype)
    arena.write(made, values)
    return made


def product(rows, outputs):
    x, w = random_tensor(arena, (rows, WIDTH)), random_tensor(arena, (outputs, WIDTH), "Q4_K")
    return lambda: ops.matmul(x, w)


def attention(rows):
    """The last `rows` of a sequence of `TOKENS`."""
    count, random = TOKENS // PAGE, np.random.default_rng(0)
    pools = [Tensor.growing(arena, (PAGE, KEY_HEADS, SIZE), "F16", count) for _ in range(2)]
    for pool in pools:
        arena.write(pool, random.standard_normal(TOKENS * pool.width).astype(np.float16))
    pages = tensor(np.arange(count, dtype=np.uint32)[None], "U32")
    kv = ops.KeyValues(*pools, None, cached=True, apart=rows == 1, pages=pages)
    positions = tensor(table.fill([table.Span(0, TOKENS - rows, TOKENS)], rows, cached=True), "U32")
    q = random_tensor(arena, (rows, HEADS, SIZE))
    return lambda: ops.attention(q, kv, positions, SIZE**-0.5)


def norm(rows):
    x, weight = random_tensor(arena, (rows, WIDTH)), random_tensor(arena, (WIDTH,))
    return lambda: ops.rms_norm(x, weight, 1e-6)


async def sampling():
    """With the penalties' kernel before it, and the one that takes the token after it."""
    sampler, logits = Sampler(arena, VOCABULARY), random_tensor(arena, (1, VOCABULARY))
    position = Tensor.zeros(arena, (1,), "U32")
    await sampler.configure(0, SamplerConfig(Sampling(), 0), [0], 1)
    return lambda: sampler(logits, position) or sampler.report.tokens.row_range(0, 1)


cases = [
    ("matmul, prompt", "quantized", product(TOKENS, WIDTH)),
    ("mat-vec, decode", "matvec", product(1, 4 * WIDTH)),
    ("attention, prompt", "attention", attention(TOKENS)),
    ("attention, decode", "attention", attention(1)),
    ("norm, prompt", "norm", norm(TOKENS)),
    ("norm, decode", "norm", norm(1)),
    ("sampling", "sampling", await sampling()),
]
print(f"{device.description}: {TOKENS} tokens, width {WIDTH}, Q4_K, vocabulary {VOCABULARY}")
for name, job, record in cases:
    seconds, answers = [], []
    for variant in fast[job], "naive":
        arena.variants = fast | {job: variant}
        with gpu.Trace(arena, exact=False) as trace:
            result = record()
        program = await fusion.build(trace, [result])
        program.run()
        answers.append((await arena.read(result.row_range(result.rows - 1, 1))).astype(float))
        if name == cases[0][0] and not seconds:
            await warm_up(program)
        seconds.append(await seconds_of_kernels(program.dispatches, arena))
        if variant != "naive":
            kernels = ", ".join(step.kernel for step in program.dispatches)
    error = np.linalg.norm(answers[0] - answers[1]) / np.linalg.norm(answers[1])
    assert error <= (0 if job == "sampling" else 2e-2), f"{name}: they differ by {error:.1e}"
    print(
        f"{name:18} naive {seconds[1] * 1e6:9.1f} µs, fast {seconds[0] * 1e6:8.1f} µs,",
        f"{seconds[1] / seconds[0]:6.1f} times ({kernels})",
    )
