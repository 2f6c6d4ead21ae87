"""Time the first token after a fresh picture, and check the fast tower against the exact one.

tablm run tests/benchmarks/pictures.py --files DIR files/MODEL.gguf files/MMPROJ.gguf
"""

import argparse
import itertools
import statistics
import time
from collections import Counter

import numpy as np

import tablm
from tablm import browser, gpu
from tablm.vision.runner import Runner

PROMPT, GATE = "What is in this picture?", 2e-2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
parser.add_argument("mmproj")
parser.add_argument("--tokens", type=int, default=280)
parser.add_argument("--runs", type=int, default=7)
parser.add_argument("--size", type=int, nargs=2, default=[4032, 3024], help="of the photo")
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


async def jpeg(width: int, height: int) -> object:
    scope, pixels = browser.scope(), np.full((height, width, 4), 255, np.uint8)
    pixels[..., :3] = photo(width, height)
    data = scope.Uint8ClampedArray.new(browser.to_js(pixels.reshape(-1)).buffer)
    canvas = scope.OffscreenCanvas.new(width, height)
    canvas.getContext("2d").putImageData(scope.ImageData.new(data, width, height), 0, 0)
    return await canvas.convertToBlob(browser.to_js({"type": "image/jpeg", "quality": 0.9}))


async def array(width: int, height: int) -> np.ndarray:
    return photo(width, height)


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


layout = tower.layout(*options.size, options.tokens)
print(f"{(await gpu.device()).description}: {layout.tokens} tokens at {layout.sizes[-1]}")
print("| Median milliseconds | First token | Decoding and digest | Resizing | Tower | Prompt |")
print("|---" * 6 + "|")
for make, size in (jpeg, options.size), (jpeg, (1600, 1200)), (array, (1024, 768)):
    for _ in range(3):  # the first compiles, and the GPU's clock falls meanwhile
        await whole(await make(*size))
    sources = [await make(*size) for _ in range(2 * options.runs)]
    total = statistics.median([await whole(each) for each in sources[::2]])
    split = np.median([await parts(each) for each in sources[1::2]], 0)
    print(
        f"| {make.__name__}, {size[0]} × {size[1]} |",
        *(f"{1e3 * s:.1f} |" for s in (total, *split)),
    )

(program, _), seconds = next(iter(runner._programs.values())), Counter()
has_clock = "timestamp-query" in runner.arena.device.features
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
