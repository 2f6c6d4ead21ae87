"""Time the first token after a fresh picture, and check the fast tower against the exact one.

tablm run tests/benchmarks/pictures.py --files DIR files/MODEL.gguf files/MMPROJ.gguf
"""

import argparse
import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

import tablm
from tablm import browser, gpu
from tablm.tuning.measuring import warm_up
from tablm.vision.runner import Runner

PROMPT, GATE = "What is in this picture?", 2e-2
SMALL = 1000, 700  # which Gemma 4 shrinks to exactly 280 tokens

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
parser.add_argument("mmproj")
parser.add_argument("--tokens", type=int, default=280)
parser.add_argument("--runs", type=int, default=5)
options = parser.parse_args()
model = await tablm.load(options.url, mmproj=options.mmproj, cache=False, drafter=None)
model.draft, seeds = None, itertools.count()
await model.load_tower()
vision = model._vision
tower, runner = vision.runner.tower, vision.runner


def photo(width: int, height: int) -> np.ndarray:
    """Blurred shapes and grain, which compress about as a photo does. Each call gives another."""
    rng = np.random.default_rng(next(seeds))
    coarse = rng.integers(0, 240, (height // 48 + 1, width // 48 + 1, 3), np.uint8)
    shapes = coarse.repeat(48, 0).repeat(48, 1)[:height, :width]
    return shapes + rng.integers(0, 16, (height, width, 1), np.uint8)


async def jpegs(width: int, height: int) -> Iterator[object]:
    """Bytes after its end make each file new to the caches."""
    scope, pixels = browser.scope(), np.full((height, width, 4), 255, np.uint8)
    pixels[..., :3] = photo(width, height)
    data = scope.Uint8ClampedArray.new(browser.to_js(pixels.reshape(-1)).buffer)
    canvas = scope.OffscreenCanvas.new(width, height)
    canvas.getContext("2d").putImageData(scope.ImageData.new(data, width, height), 0, 0)
    file = await canvas.convertToBlob(browser.to_js({"type": "image/jpeg", "quality": 0.9}))
    return (browser.blob([file, b"%d" % seed]) for seed in seeds)


async def arrays(width: int, height: int) -> Iterator[np.ndarray]:
    return (photo(width, height) for _ in itertools.count())


async def raise_clock() -> None:
    program, _ = next(iter(runner._programs.values()))
    await warm_up(program)


async def first_token(source: object) -> tablm.Completion:
    return await model.generate(PROMPT, images=[source], image_tokens=options.tokens, max_tokens=1)


async def whole(source: object) -> float:
    start = time.perf_counter()
    out = await first_token(source)
    assert out.stats.cached_tokens < 8
    return time.perf_counter() - start


async def parts(source: object) -> np.ndarray:
    """Each waits for the GPU, so together they take longer than the whole."""
    times = [time.perf_counter()]
    picture = await tablm.Picture(source).open()
    times.append(time.perf_counter())
    tiles = await tower.tiles(picture, tower.layout(picture.width, picture.height, options.tokens))
    times.append(time.perf_counter())
    for tile in tiles:
        await runner.run(tile)
    await runner.arena.finish()
    times.append(time.perf_counter())
    await first_token(picture)  # which keeps its vectors
    model.engine.cache.forget()
    return np.append(np.diff(times), await whole(picture))


print((await gpu.device()).description, "in milliseconds, as medians")
print(
    "| | Tokens | First token | Decoding and digest | Resizing | Tower | Prompt | After a pause |"
)
print("|---" * 8 + "|")
for make, size in (arrays, SMALL), (jpegs, SMALL), (jpegs, (1600, 1200)), (jpegs, (4032, 3024)):
    sources, times = await make(*size), []
    await whole(next(sources))  # the first compiles
    for _ in range(options.runs):
        first, second = next(sources), next(sources)
        await raise_clock()
        times.append([await whole(first), *await parts(second)])
    await asyncio.sleep(2)
    figures = (f"{1e3 * s:.0f} |" for s in (*np.median(times, 0), await whole(next(sources))))
    tokens = tower.layout(*size, options.tokens).tokens
    print(f"| {make.__name__}, {size[0]} × {size[1]} | {tokens} |", *figures, flush=True)

await raise_clock()
(program, _), seconds = next(iter(runner._programs.values())), Counter()
has_clock = runner.arena.device.has_timestamps
timed = await program.time_dispatches() if has_clock else [0] * len(program.dispatches)
for step, own in zip(program.dispatches, timed, strict=True):
    seconds[step.kernel] += own
print(
    "The tower's kernels, on a full bucket:", {k: f"{1e3 * s:.2f} ms" for k, s in seconds.items()}
)

picture = await tablm.Picture(photo(1024, 768)).open()
tile, *_ = await tower.tiles(picture, tower.layout(1024, 768, options.tokens))
outputs = []
for each in runner, (exact := Runner(tower, runner.arena, exact=True)):
    (output,) = (await each.run(tile)).values()
    outputs.append(await runner.arena.read(output))
apart = np.linalg.norm(outputs[0] - outputs[1]) / np.linalg.norm(outputs[1])
print(f"The fast tower is {apart:.1e} from the exact one.")
assert apart < GATE
