"""Mat-vec, matmul and embedding, for every weight type, against NumPy in float64."""

import numpy as np
import pytest

from tablm import gpu, ops
from tablm.ops import matvec as plans
from tablm.ops.matvec import MatVec
from tablm.tuning import subnormals
from tests.browser.support import error, normal, pretend, run

pytestmark = pytest.mark.targets("core", "firefox")


def type_cases(rows, quantized=False):
    """An odd number of blocks, or for plain floats a width that is no multiple of 4."""
    sizes = {name: gpu.layout(name).block_weights for name in gpu.weight_types()}
    widths = {1: 91, 32: 288, 64: 320, 128: 384, 256: 768}
    cases = [(name, rows, widths[size]) for name, size in sizes.items()]
    cases += [(name, rows, 92) for name, size in sizes.items() if size == 1]
    return [case for case in cases if sizes[case[0]] > 1 or not quantized]


def every_type(rows, quantized=False):
    return some_types(*type_cases(rows, quantized))


def some_types(*cases):
    return pytest.mark.parametrize("matrix", cases, indirect=True, ids=str)


@every_type(rows=37)
async def test_embedding_decodes_each_weight(matrix):
    tokens = np.array([36, 0, 17, 17, *range(37)])
    rows = await run(ops.embed, tokens, matrix)
    np.testing.assert_allclose(rows, matrix.values[tokens], rtol=1e-6, atol=1e-7)


@every_type(rows=37)
async def test_matvec(matrix, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    x = normal(1, matrix.values.shape[1])
    assert error(await run(ops.matmul, x, matrix), x @ matrix.values.T) < 5e-6


def rounded(x):
    """As the 8-bit kernels see it: each 32 numbers are whole multiples of their peak / 127."""
    blocks = x.astype(float).reshape(-1, 32)
    steps = np.abs(blocks).max(1, keepdims=True) / 127
    return (np.rint(blocks / steps) * steps).reshape(x.shape)


@pytest.mark.targets("firefox")
@every_type(rows=37, quantized=True)
async def test_matvec_of_bytes(matrix, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    monkeypatch.setattr(plans, "choose_matvec", lambda *_: MatVec(4, 2, 2, True, w_rows=2, ahead=0))
    x = normal(2, matrix.values.shape[1])
    assert error(await run(ops.matmul, x, matrix), rounded(x) @ matrix.values.T) < 5e-6


@pytest.mark.targets("chromium", "firefox")
@some_types(("Q4_K", 37, 768))
async def test_tiny_scales_are_right_whatever_the_probe_finds(matrix, monkeypatch):
    await pretend(monkeypatch, keeps_subnormals=None)
    await subnormals.probe(device := await gpu.device())
    assert device.keeps_subnormals is not None
    x = normal(1, matrix.values.shape[1])
    assert error(await run(ops.matmul, x, matrix), x @ matrix.values.T) < 5e-6


@some_types(("Q4_K", 37, 768), ("F32", 37, 91))
@pytest.mark.parametrize(
    "plan", [MatVec(1, 16), MatVec(7, 3, 2, w_rows=2, ahead=1), MatVec(101, 2, ahead=0)], ids=str
)
async def test_matvec_with_any_team(matrix, plan, monkeypatch):
    monkeypatch.setattr(plans, "choose_matvec", lambda *_: plan)
    x = normal(1, matrix.values.shape[1])
    assert error(await run(ops.matmul, x, matrix), x @ matrix.values.T) < 5e-6


@pytest.mark.targets("dawn")
@some_types(("Q6_K", 37, 768), ("Q5_K", 37, 768), ("Q4_0", 37, 320))
@pytest.mark.parametrize(
    ("plan", "rows"), [(MatVec(8, 4, 2), 3), (MatVec(16, 2, 4, rounds=True, w_rows=1), 2)], ids=str
)
async def test_matvec_with_subgroup_sums(matrix, plan, rows, monkeypatch):
    monkeypatch.setattr(plans, "choose_matvec", lambda *_: plan)
    x = normal(rows, matrix.values.shape[1])
    seen = rounded(x) if plan.rounds else x
    assert error(await run(ops.matmul, x, matrix), seen @ matrix.values.T) < 5e-6


async def test_matvec_with_more_workgroups_than_one_axis_allows(monkeypatch):
    monkeypatch.setattr(plans, "choose_matvec", lambda *_: MatVec(1, 1))
    x, w = normal(1, 4), normal(4 * 65536 + 5, 4)
    assert error(await run(ops.matmul, x, w), x.astype(float) @ w.T) < 1e-6


@some_types(("Q5_0", 133, 96))
@pytest.mark.parametrize("rows", [1, 10])
async def test_a_matrix_past_the_binding_limit_is_sliced(matrix, rows, monkeypatch):
    await pretend(monkeypatch, binding_limit=5400)
    x, bias, tokens = normal(rows, 96), normal(133), np.array([132, 0, 47, 48, 100] * 2)[:rows]

    def both(x, w, bias, tokens):
        assert len(list(w.slices())) == 3
        return ops.matmul(x, w) * bias, ops.embed(tokens, w) * 2.0

    product, embedded = await run(both, x, matrix, bias, tokens)
    assert error(product, x @ matrix.values.T * bias) < 5e-6
    assert error(embedded, 2 * matrix.values[tokens]) < 1e-6
