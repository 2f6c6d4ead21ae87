"""A whole model in the types of few bits, against llama.cpp and transformers.

test_matmul.py and test_variants.py have each kernel with each type.
"""

import numpy as np
import pytest

import tablm
from tablm import ops
from tests.browser.support import error, golden, normal, pretend, run, shared_model
from tests.browser.test_matmul import some_types
from tests.browser.test_merged_models import saved_and_loaded
from tests.browser.test_models import BYTE_GATE, check_exact

NAME = "llama-low-bits"


@pytest.fixture(scope="module")
def low_bits(tmp_path_factory):
    from tests.oracles import goldens, weight_types

    folder = tmp_path_factory.mktemp("low-bits")
    goldens.install(NAME, weight_types.build(), folder / f"{NAME}.gguf")
    return folder


@pytest.fixture(scope="module")
def first_rows():
    from tests.oracles import weight_types

    return {name: t.values()[:2] for name, t in weight_types.build().tensors.items()}


@pytest.mark.targets("core")
async def test_exact_at_the_default_limits(low_bits):
    await check_exact(await shared_model(low_bits, NAME), await golden(low_bits, NAME))


@pytest.mark.targets("dawn")
async def test_with_the_merged_kernels_of_a_real_gpu(low_bits, monkeypatch):
    async def in_bytes(_, wait=True):
        return {"matvec": "dot8", "quantized": "plain", "dense": "plain", "exact": "plain"}

    await pretend(monkeypatch, is_software=False, binding_count=8)
    monkeypatch.setattr(tablm.tuning, "variants_for", in_bytes)
    model, expected = await tablm.load(f"{low_bits}{NAME}.gguf"), await golden(low_bits, NAME)
    seen = []
    await model.generate(expected["ids"], max_tokens=1, processor=lambda _, x: seen.append(x + 0))
    assert 1e-3 < error(seen[0], expected["logits"][-1]) < BYTE_GATE
    model.close()


@pytest.mark.targets("core")
async def test_weights_as_arrays(low_bits, first_rows):
    model = await shared_model(low_bits, NAME)
    for name in model.weights:
        np.testing.assert_allclose((await model.weight(name))[:2], first_rows[name], atol=1e-6)


@pytest.mark.targets("core")
async def test_an_adapter_learns_and_is_merged(low_bits):
    model, ids = await shared_model(low_bits, NAME), [5, 9, 200, 31]
    settings = {"rank": 2, "context": 16, "learning_rate": 0.02, "targets": ["ffn_down"]}
    training = await tablm.finetune(model, ["the cat sat"], **settings)
    await training.train(6)
    base, tuned = await model.logits(ids), await training.model.logits(ids)
    merged = await saved_and_loaded(training.model)
    assert error(await merged.logits(ids) - base, tuned - base) < 0.1
    merged.close()
    await training.close()


@pytest.mark.targets("core")
async def test_the_self_test_knows_these_types(low_bits):
    rows = await tablm.lab.self_test(await shared_model(low_bits, NAME))
    assert len(rows) == 2 + 2 * 10
    assert [row for row in rows if not row["passed"]] == []


@pytest.mark.targets("core")
@some_types(("IQ3_S", 37, 768))
async def test_a_grid_counts_among_the_bindings(matrix):
    x, biases = normal(1, 768), [normal(37, seed=seed) for seed in range(5)]

    def biased(x, w, *biases):
        return sum(biases, ops.matmul(x, w))

    assert error(await run(biased, x, matrix, *biases), x @ matrix.values.T + sum(biases)) < 5e-6
