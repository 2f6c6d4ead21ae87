"""A row's results are the same to the bit in a step of 1 to 8 rows, under a real GPU's plans.

Drafts rely on it: rounding to bytes would make a last bit large enough to change the text.
"""

import numpy as np
import pytest

import tablm
from tablm import gpu, nn, ops
from tablm.generation import stepping
from tablm.ops import matvec
from tests.browser.support import build, error, normal, place, pretend
from tests.browser.test_matmul import some_types
from tests.browser.test_merging import norm
from tests.browser.test_mixtures import files  # noqa: F401 (a fixture)

# Limits at which a matrix of 64 × 1280 counts as tiny, as middling and as large.
SIZES = {"tiny": {}, "middling": {"TINY": 0}, "large": {"TINY": 0, "LARGE": 1}}


async def check_block(matrix, style, size, widths, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    monkeypatch.setattr(matvec, "FEW_OUTPUTS", 4 * 64)  # so that 2 and 3 rows fold, and more do not
    for name, limit in SIZES[size].items():
        monkeypatch.setattr(matvec, name, limit)
    values = normal(8, 1280), normal(8, 1280, seed=1), normal(1280), matrix, matrix, normal(20, 64)

    def block(x, branch, weight, gate, up, down):
        x = x + ops.rms_norm(branch, weight, 1e-6)
        h = ops.rms_norm(x, weight, 1e-6)
        neurons = ops.relu_squared(ops.matmul(h, gate)) * ops.matmul(h, up)
        return x, ops.matmul(branch, gate), ops.matmul(neurons, down)

    found = {}
    with gpu.Arena(await gpu.device()) as arena:
        arena.variants = {"matvec": style}
        x, branch, *weights = [await place(arena, value) for value in values]
        for rows in widths:
            last = (tensor.row_range(8 - rows, rows) for tensor in (x, branch))
            program, outputs = await build(arena, block, *last, *weights)
            program.run()
            found[rows] = np.hstack([await arena.read(output) for output in outputs])
    widest = found[widths[-1]]
    for rows, each in found.items():
        np.testing.assert_array_equal(each, widest[-rows:])
    product = (
        norm(values[0] + norm(values[1].astype(float), values[2]), values[2]) @ matrix.values.T
    )
    expected = (np.maximum(product, 0) ** 2 * product) @ values[5].T
    assert error(widest[:, -20:], expected[-len(widest) :]) < (1e-5 if style == "float" else 3e-2)


@pytest.mark.targets("dawn")
@some_types(("Q4_K", 64, 1280))
@pytest.mark.parametrize(
    ("style", "size", "widths"),
    [
        ("dot8-wide", "tiny", (1, 3, 4)),
        ("dot8-wide", "middling", (1, 8)),
        ("dot8-wide", "large", (1, 3)),
        ("float", "tiny", (1, 4)),
    ],
)
async def test_norms_and_products(matrix, style, size, widths, monkeypatch):
    await check_block(matrix, style, size, widths, monkeypatch)


@pytest.mark.targets("firefox")
@some_types(("Q4_K", 64, 1280))
@pytest.mark.parametrize(("style", "rows"), [("dot8-wide", 3), ("float", 2)])
async def test_without_subgroups(matrix, style, rows, monkeypatch):
    await check_block(matrix, style, "large", (1, rows), monkeypatch)


def step(network, batch):
    trace = gpu.Trace.current()
    trace.is_step, trace.step_rows = True, batch.tokens.width
    return stepping.logits(network, batch)


async def check_model(url, widths, monkeypatch, **options):
    async def as_for_nvidia(_, wait=True):
        return {"matvec": "dot8-wide", "quantized": "dot8", "dense": "tile", "exact": "tile"}

    async def no_prompts(_):
        """Their kernels are slow to compile, and not needed."""

    await pretend(monkeypatch, is_software=False)
    monkeypatch.setattr(tablm.tuning, "variants_for", as_for_nvidia)
    monkeypatch.setattr(stepping, "prepare", no_prompts)
    model, ids, found = await tablm.load(url, **options), list(range(5, 21)), []
    async with model.alone() as engine:
        for rows in widths:
            recording, slot, logits = await engine.program(step, rows), engine.cache.take([]), []
            for start in range(0, len(ids), rows):
                span = nn.Span(slot.index, start, start + rows)
                await engine.run(recording, [span], ids[start : start + rows])
                logits.append((await recording.read(rows))["logits"])
            found.append(np.concatenate(logits))
    model.close()
    assert np.isfinite(found[0]).all()
    assert len(np.unique(found[0], axis=0)) == len(ids)
    for logits in found[1:]:
        np.testing.assert_array_equal(logits, found[0])


@pytest.mark.targets("dawn")
@pytest.mark.parametrize(("name", "rows"), [("gemma4-mix", 4), ("qwen35-mix", 8)])
async def test_logits(models, name, rows, monkeypatch):
    monkeypatch.setattr(matvec, "FEW_OUTPUTS", 2048)  # some products fold, as at full size
    await check_model(f"{models}{name}.gguf", (1, rows), monkeypatch)


@pytest.mark.targets("dawn")
@pytest.mark.parametrize("name", ["gemma4", "qwen35moe"])
async def test_logits_with_experts(files, name, monkeypatch):  # noqa: F811
    monkeypatch.setattr(matvec, "FEW_OUTPUTS", 0)
    await check_model(f"{files}{name}.gguf", (1, 2), monkeypatch, cache=False, quantize="Q8_0")
