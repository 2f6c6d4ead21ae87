"""Check and time each weight type against Q4_K, in the feed-forward matrices of Qwen3.8-27B.

tablm run tests/benchmarks/weight_types.py [--types IQ3_S MXFP4] [--matvec float-wide]
"""

import argparse

import numpy as np

from tablm import browser, fusion, gpu, ops, tuning
from tablm.formats.gguf import TensorInfo
from tablm.lab.dequantize import dequantize
from tablm.loading import weights
from tablm.ops import Tensor, matvec
from tablm.storage.sources import BlobSource
from tablm.tasks import together
from tablm.tuning.measuring import random_tensor, seconds_of_kernels, warm_up

TYPES = [name for name in gpu.weight_types() if gpu.layout(name).grid]
TYPES += ["MXFP4", "Q1_0", "Q2_0"]
DISTINCT_ROWS, GATE = 256, 2e-2  # rows recur, so that NumPy can afford the answer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES)
parser.add_argument("--widths", type=int, nargs=2, default=[5120, 17408])
parser.add_argument("--rows", type=int, default=512, help="of a prompt")
parser.add_argument("--megabytes", type=float, default=200, help="of each type: past any cache")
parser.add_argument("--matvec", choices=matvec.STYLES)
options = parser.parse_args()
device, rng = await gpu.device(), np.random.default_rng(0)
variants = dict(await tuning.variants_for(device))
variants["matvec"] = options.matvec or variants["matvec"]


async def random_matrices(arena, kind, shape):
    """Copies of one matrix, and its first rows as floats."""
    layout = gpu.layout(kind)
    size = DISTINCT_ROWS * layout.file_bytes(shape[1])
    blocks = rng.integers(0, 256, size, np.uint8).reshape(-1, layout.block_bytes)
    # Only the scales are tamed, since a lookup's time depends on how the indexes scatter.
    if kind == "MXFP4":
        blocks[:, 0] = blocks[:, 0] % 4 + 120
    elif kind == "IQ1_M":
        blocks[:, 55] = blocks[:, 55] & 0x8F | 0x10
    else:
        tops = [1, 3] if kind == "Q4_K" else [1]
        blocks[:, tops] = blocks[:, tops] & 0x87 | 0x10
    laps = -(-shape[0] // DISTINCT_ROWS)
    file = BlobSource(browser.blob([browser.blob([blocks.ravel()])] * laps), "weights")
    count = int(options.megabytes * 1e6 / 2 / (size * laps)) + 1
    matrices = [Tensor.zeros(arena, shape, kind) for _ in range(count)]
    for w in matrices:
        await weights.fill({"w": w}, {"w": TensorInfo("w", shape, kind, 0)}, file, arena)
    return matrices, dequantize(blocks.tobytes(), kind).reshape(DISTINCT_ROWS, -1)


def record(arena, pairs):
    with gpu.Trace(arena, exact=False) as trace:
        results = [ops.matmul(x, w) for x, w, _ in pairs]
    return trace, results


async def check(program, pairs, results):
    for y in results:  # the programs share these buffers
        program.arena.write(y.row_range(y.rows - 1, 1), np.zeros(y.width, np.float32))
    program.run()
    for (x, _, values), y in ((pairs[0], results[0]), (pairs[-1], results[-1])):
        row, found = [await program.arena.read(t.row_range(t.rows - 1, 1)) for t in (x, y)]
        expected = np.resize(values @ row[0].astype(np.float64), y.width)
        error = np.linalg.norm(found[0] - expected) / np.linalg.norm(expected)
        assert error < GATE, f"{pairs[0][1]} is off by {error:.1e}"


async def measure(kind):
    """The seconds for one matrix, with one token and with a prompt."""
    with gpu.Arena(device) as arena:
        arena.variants, steps, prompts = variants, [], []
        for shape in (tuple(options.widths), tuple(options.widths[::-1])):
            matrices, values = await random_matrices(arena, kind, shape)
            # An x of its own keeps each product a dispatch of its own.
            steps += [(random_tensor(arena, (1, shape[1])), w, values) for w in matrices]
            prompts.append((random_tensor(arena, (options.rows, shape[1])), matrices[0], values))
        jobs = {"decode": steps, "prompt": prompts[:1]}
        recorded = [record(arena, pairs) for pairs in jobs.values()]
        programs, seconds = await together(*(fusion.build(*each) for each in recorded)), {}
        for job, (_, results), program in zip(jobs.values(), recorded, programs, strict=True):
            await check(program, job, results)
        await warm_up(programs[0])
        for (name, pairs), program in zip(jobs.items(), programs, strict=True):
            seconds[name] = await seconds_of_kernels(program.dispatches, arena) / len(pairs)
        return seconds


print(f"{device.description}: {variants['matvec']}, and {variants['quantized']} for prompts")
print("For one matrix, in microseconds and as a speed beside Q4_K's:")
base = await measure("Q4_K")
for kind in ["Q4_K", *options.types]:
    seconds = base if kind == "Q4_K" else await measure(kind)
    cells = (f"{name} {time * 1e6:.1f} ({base[name] / time:.2f})" for name, time in seconds.items())
    print(f"{kind:8}", *cells, sep="   ", flush=True)
