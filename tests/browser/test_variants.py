"""Every variant of the matrix product against NumPy in float64, on a GPU that has its feature."""

from dataclasses import replace
from itertools import cycle

import pytest

import tablm
from tablm import gpu, ops
from tablm.ops import Tensor, variants
from tablm.ops.matmul import launch, product
from tablm.ops.tilings import Product
from tests.browser.support import error, normal, pretend, run
from tests.browser.test_matmul import every_type, rounded, some_types, type_cases

# Rounding to f16 costs 3e-4, and rounding 32 normal numbers to bytes 5e-3, or 8e-3 on both sides.
GATES = {"dot8": 1e-2, "matrix": 6e-4, "matrix-large": 6e-4}


def gate(variant):
    return GATES.get(variant, 2e-6)


# These see a weight only as its type decodes it, so the types are dealt out among them.
# Lavapipe takes about a second to compile each subgroup product, of which "matrix" has 64. It is
# run once, and otherwise "matrix-large" stands for both, with the small tiles of a small product.
DECODING = [name for name in variants.VARIANTS if name not in ("dot8", "matrix")]


@pytest.mark.targets("dawn")
@pytest.mark.parametrize(
    ("matrix", "variant"),
    [*zip(type_cases(133), cycle(DECODING)), (("Q4_0", 133, 288), "matrix")],
    indirect=["matrix"],
    ids=str,
)
async def test_every_weight_type(variant, matrix):
    x = normal(19, matrix.values.shape[1])
    actual = await run(ops.matmul, x, matrix, variant=variant)
    assert error(actual, x @ matrix.values.T) < gate(variant)


@pytest.mark.targets("firefox")
@every_type(rows=70, quantized=True)
async def test_the_bytes_of_every_quantized_type(matrix):
    x = normal(19, matrix.values.shape[1])
    seen = x if matrix.type == "Q2_K" else rounded(x)  # that one goes to the portable kernel
    assert error(await run(ops.matmul, x, matrix, variant="dot8"), seen @ matrix.values.T) < 5e-6


@pytest.mark.targets("core", "firefox")
@some_types(("Q6_K", 133, 256), ("F16", 133, 91))
@pytest.mark.parametrize("variant", ["plain", "wide", "tile", "dot8"])
async def test_with_no_feature_at_the_default_limits(variant, matrix):
    x = normal(70, matrix.values.shape[1])
    assert error(await run(ops.matmul, x, matrix, variant=variant), x @ matrix.values.T) < gate(
        variant
    )


@some_types(("Q4_K", 70, 256))
async def test_the_register_tile_with_subgroups_of_four(matrix):
    x = normal(19, 256)
    assert error(await run(ops.matmul, x, matrix, variant="register"), x @ matrix.values.T) < 2e-6


@pytest.mark.targets("dawn")
@some_types(("Q5_0", 261, 224), ("F16", 261, 200))
@pytest.mark.parametrize("variant", [v for v in variants.VARIANTS if v not in ("plain", "matrix")])
async def test_tilings_with_several_tiles_and_uneven_splits(variant, matrix):
    x, bias = normal(131, matrix.values.shape[1]), normal(261)
    tilings = variants.tilings(variant, await gpu.device())
    if variant == "matrix-large":  # quick to compile, and its threads cannot share w out evenly
        m, n, _ = tilings[0].unit
        tilings = [replace(tilings[0], tile_m=4 * m, tile_n=6 * n, depth=32)]
    for tiling in tilings:

        def split_product(x, w, bias, tiling=tiling):
            y = Tensor.empty((131, 261))
            launch(Product(x, w), tiling, 3, y)
            return y + bias

        actual = await run(split_product, x, matrix, bias)
        assert error(actual - bias, x @ matrix.values.T) < gate(variant), tiling


@pytest.mark.targets("dawn")
@pytest.mark.parametrize("variant", ["tile", "matrix-large", "dot8"])
@pytest.mark.parametrize(("m", "n", "k"), [(72, 136, 40), (21, 70, 45)])
async def test_transposed_operands(variant, m, n, k):
    x, w = normal(k, m), normal(k, n)

    def both(x, w):
        return product(x, w, Tensor.empty((m, n)), x_transposed=True, w_transposed=True)

    assert error(await run(both, x, w, variant=variant), x.astype(float).T @ w) < gate(variant)


def backwards(x, w):
    return product(x, w, Tensor.empty((x.rows, w.width)), w_transposed=True)


@pytest.mark.targets("core")
@every_type(rows=45, quantized=True)
async def test_a_gradient_passes_through_every_quantized_type(matrix):
    x = normal(19, 45)
    assert error(await run(backwards, x, matrix), x @ matrix.values) < 2e-6


@pytest.mark.targets("dawn")
@some_types(("Q4_K", 45, 256))
async def test_matrices_with_transposed_quantized_weights(matrix):
    x = normal(19, 45)
    assert error(await run(backwards, x, matrix, variant="matrix-large"), x @ matrix.values) < 6e-4


@pytest.mark.targets("dawn")
@pytest.mark.parametrize("variant", ["dot8", "matrix-large"])
async def test_a_short_batch_converts_all_of_the_weights(variant):
    x, w = normal(256, 64), normal(40, 64)
    actual = await run(ops.matmul, x, w, variant=variant, share=1 / 4)
    assert error(actual[:64], x[:64].astype(float) @ w.T) < gate(variant)


@pytest.mark.parametrize(
    ("size", "reason"), [(None, "needs subgroups"), (64, "32 or fewer, not 64")]
)
async def test_the_register_tile_is_refused_where_it_would_be_wrong(size, reason, monkeypatch):
    await pretend(monkeypatch, subgroup_size=size)
    with pytest.raises(tablm.UnsupportedError, match=reason):
        await run(ops.matmul, normal(19, 32), normal(8, 32), variant="register")
