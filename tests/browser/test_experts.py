"""Routing and the products with experts, against NumPy in float64."""

import numpy as np
import pytest

from tablm import gpu
from tablm.gpu.view import round_up
from tablm.ops import SlicedTensor, experts
from tablm.ops.experts import Stack
from tests.browser.support import build, error, normal, place, pretend, run

EXPERTS, USED, ROWS = 7, 3, 36
pytestmark = pytest.mark.targets("core")


def stacks(*types):
    cases = [(name, EXPERTS * ROWS, round_up(96, gpu.layout(name).block_weights)) for name in types]
    return pytest.mark.parametrize("matrix", cases, indirect=True, ids=str)


def chosen(logits, used=USED):
    ids = np.argsort(-logits, axis=1, kind="stable")[:, :used]
    weights = np.exp(np.take_along_axis(logits, ids, 1).astype(float))
    return ids, weights / weights.sum(1, keepdims=True)


def both_products(logits, x, slots, w):
    routes, stack = experts.route(logits, USED), Stack(EXPERTS, ROWS, ROWS)
    return experts.spread(x, w, stack, routes), experts.join(slots, w, stack, routes)


def inputs(matrix, tokens):
    """One expert gets every token, and one none."""
    width, logits = matrix.values.shape[1], normal(tokens, EXPERTS)
    logits[:, 2], logits[:, 4] = 3, -9
    return logits, normal(tokens, width), normal(tokens, USED * width)


def check(found, matrix, tokens, gate, live=None):
    logits, x, slots = inputs(matrix, tokens)
    ids, weights = chosen(logits)
    own = matrix.values.reshape(EXPERTS, ROWS, -1).astype(float)[ids]
    spread = np.einsum("tk,tsnk->tsn", x, own).reshape(tokens, -1)
    joined = np.einsum("ts,tsk,tsnk->tn", weights, slots.reshape(tokens, USED, -1), own)
    for actual, expected in zip(found, (spread, joined), strict=True):
        assert error(actual[:live], expected[:live]) < gate


@pytest.mark.targets("core", "firefox")
@pytest.mark.parametrize(("count", "used"), [(EXPERTS, USED), (301, 10)])
async def test_routes_take_the_earlier_of_equals_and_survive_nan(count, used):
    logits = np.round(2 * normal(5, count))
    logits[logits == 0], logits[-1, 1:] = 0, np.nan
    table = await run(lambda x: experts.route(x, used).table, logits)
    ids, weights = chosen(logits[:-1], used)
    np.testing.assert_array_equal(table[:-1, ::4], ids)
    np.testing.assert_allclose(table[:-1, 1::4], weights, rtol=1e-5)
    assert len({*table[-1, ::4]} & {*range(count)}) == used


@stacks(*gpu.weight_types())
async def test_every_type_in_a_step_and_in_a_prompt(matrix):
    for tokens in 2, 21:
        check(await run(both_products, *inputs(matrix, tokens), matrix), matrix, tokens, 5e-6)


@pytest.mark.targets("dawn")
@pytest.mark.parametrize(
    ("matrix", "variant", "style", "gate"),
    [
        (("F16", EXPERTS * ROWS, 96), "tile", "float", 5e-6),
        (("Q4_K", EXPERTS * ROWS, 256), "dot8", "dot8-wide", 1e-2),
        (("Q5_0", EXPERTS * ROWS, 96), "matrix-large", "float-wide", 1e-3),
    ],
    indirect=["matrix"],
    ids=str,
)
async def test_the_kernels_of_a_real_gpu(matrix, variant, style, gate, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    for tokens, live in (1, 1), (75, 41):
        with gpu.Arena(await gpu.device()) as arena:
            arena.variants = {"quantized": variant, "dense": variant, "matvec": style}
            tensors = [await place(arena, value) for value in (*inputs(matrix, tokens), matrix)]
            program, outputs = await build(arena, both_products, *tensors)
            program.run(live / tokens)
            check([await arena.read(each) for each in outputs], matrix, tokens, gate, live)


@pytest.mark.targets("core", "firefox")
@stacks("F32")
async def test_experts_past_the_binding_limit(matrix, monkeypatch):
    for tokens in 2, 21:
        with gpu.Arena(await gpu.device()) as arena:
            with monkeypatch.context() as limited:
                await pretend(limited, binding_limit=50_000)
                w = SlicedTensor.allocate(arena, (EXPERTS, ROWS, 96), "F32")
            assert [part.rows // ROWS for _, part in w.slices()] == [3, 3, 1]
            for first, part in w.slices():
                arena.write(part, matrix.values[first : first + part.rows].astype("f4"))
            tensors = [await place(arena, value) for value in inputs(matrix, tokens)]
            program, outputs = await build(arena, both_products, *tensors, w)
            program.run()
            check([await arena.read(each) for each in outputs], matrix, tokens, 5e-6)
