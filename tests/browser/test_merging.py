"""Dispatches that are joined, as on a real GPU, against NumPy. test_models.py has whole models."""

import numpy as np
import pytest

from tablm import gpu, ops
from tablm.ops import matvec
from tests.browser.support import build, error, normal, place, pretend, run
from tests.browser.test_matmul import rounded, some_types


def norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


@pytest.mark.targets("dawn", "firefox")
@some_types(("Q4_K", 37, 256))
@pytest.mark.parametrize(("rows", "dispatches"), [(1, 1), (3, 2)])
@pytest.mark.parametrize("rounds", [False, True])
async def test_norms_before_a_gated_product(matrix, rows, dispatches, rounds, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    monkeypatch.setattr(matvec, "choose_matvec", lambda *_: matvec.MatVec(8, 4, 2, rounds))
    values = normal(rows, 256), normal(rows, 256, seed=1), normal(256), matrix, matrix

    def block(x, branch, weight, gate, up):
        x = x + ops.rms_norm(branch, weight, 1e-6)
        h = ops.rms_norm(x, weight, 1e-6)
        return x, ops.relu_squared(ops.matmul(h, gate)) * ops.matmul(h, up)

    with gpu.Arena(await gpu.device()) as arena:
        program, outputs = await build(arena, block, *[await place(arena, v) for v in values])
        assert len(program.dispatches) == dispatches
        program.run()
        residual, gated = [await arena.read(output) for output in outputs]
    x = values[0] + norm(values[1].astype(float), values[2])
    h = norm(x, values[2])
    product = (rounded(h) if rounds else h) @ matrix.values.T
    assert error(residual, x) < 1e-6
    assert error(gated, np.maximum(product, 0) ** 2 * product) < 1e-5


@pytest.mark.targets("dawn")
@some_types(("Q4_K", 37, 256))
async def test_a_norm_of_heads_joins_its_rounding(matrix, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    monkeypatch.setattr(matvec, "choose_matvec", lambda *_: matvec.MatVec(8, 4, 4, True, True, 2))
    x, weight, w = normal(1, 256), normal(64), matrix.values

    def block(x, weight, w):
        h = ops.rms_norm(x.heads(64), weight, 1e-6) * x
        return (ops.matmul(h, w),)

    with gpu.Arena(await gpu.device()) as arena:
        tensors = [await place(arena, value) for value in (x, weight, matrix)]
        program, (y,) = await build(arena, block, *tensors)
        assert len(program.dispatches) == 2
        program.run()
        h = norm(x.reshape(4, 64).astype(float), weight).reshape(1, 256) * x
        assert error(await arena.read(y), rounded(h) @ w.T) < 1e-5


@pytest.mark.targets("core")
async def test_a_norm_that_the_epilogue_needs_is_not_folded(monkeypatch):
    await pretend(monkeypatch, is_software=False)
    x, w = normal(1, 96), normal(96, 96)

    def skip(x, w):
        h = ops.rms_norm(x, None, 1e-6)
        return ops.matmul(h, w) + h

    h = norm(x.astype(float), 1)
    assert error(await run(skip, x, w), h @ w.T + h) < 1e-6
