"""Every op's value and gradients against PyTorch's, at sizes that Hypothesis chose."""

import numpy as np
import pytest

import tablm
from tablm import ops
from tests.browser.support import golden, pretend
from tests.oracles import gradient_cases as cases

pytestmark = pytest.mark.targets("core")


async def value_and_gradients(function, sizes, arrays):
    @tablm.jit
    def differentiate(*tensors):
        def weighted():
            value = function(sizes, *tensors)
            return (value * ops.Tensor.constant(cases.upstream(value.shape))).sum(), value

        wanted = {str(at): x for at, x in enumerate(tensors) if x.dtype == "F32"}
        (_, value), gradients = tablm.value_and_grad(weighted, wanted)()
        return [value, *(gradients[name] for name in wanted)]

    return await differentiate(*arrays)


@pytest.mark.parametrize("name", cases.OPS)
async def test_an_op_matches_pytorch(training, name, monkeypatch):
    expected, (letters, function) = await golden(training, "gradients"), cases.OPS[name]
    for at, numbers in enumerate(expected[f"sizes/{name}"].tolist()):
        await pretend(monkeypatch, is_software=at % 2 == 0)
        sizes = cases.Sizes(*numbers)
        found = await value_and_gradients(function, sizes, cases.inputs(letters, sizes))
        for actual, wanted in zip(map(cases.sketch, found), expected[name][at], strict=True):
            # Some are exactly zero, as the gradient of a softmax over one number is.
            assert np.linalg.norm(actual - wanted) < 2e-5 * (1 + np.linalg.norm(wanted)), sizes


def test_no_op_is_left_out():
    elsewhere = {"append", "convolve", "delta_rule", "dropout"}  # each has tests of its own
    inside_others = {"batched_matmul", "matmul"}
    functions = {name for name in ops.__all__ if name.islower()}
    assert functions - cases.OPS.keys() == elsewhere | inside_others
