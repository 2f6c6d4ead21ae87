"""What an edit does to a stand-in, against what it does to an array."""

import numpy as np
import pytest

import tablm
from tablm.generation.unread import ValuesNeeded, noted

X = np.random.default_rng(0).standard_normal((5, 3, 4)).astype(np.float32)


def function_of(statements):
    exec(f"def edit(x):\n    {statements}", names := {"np": np, "v": X[0] + 1})
    return names["edit"]


@pytest.mark.parametrize(
    "statements",
    [
        "x[:, 1] = 0; return x",
        "x[-1] = v",
        "x[1][2][3] = 7",
        "x[2, 1, 0] += 3",
        "x[:, [0, 2]] *= 0.5",
        "x[np.arange(len(x)) > 2] -= v",
        "part = x[1:3]; part /= 4; part[0] = 1",
        "x[0] = x[0] * 2 + 1",
        "return v + 2 * x",
        "y = x + 1; y[0] = 5",
        "return np.ones(x.shape, x.dtype)",
    ],
)
def test_these_need_no_values(statements):
    edit, scale, shift, array = function_of(statements), np.ones_like(X), np.zeros_like(X), X.copy()
    found, expected = noted(edit, scale, shift), edit(array)
    found = X * scale + shift if found is None else found
    np.testing.assert_allclose(found, array if expected is None else expected, atol=1e-6)


@pytest.mark.parametrize(
    "statements",
    [
        "x[0] = x[1]",
        "return x[::-1]",
        "x[:] = x.mean(0)",
        "x[x > 0] = 0",
        "return x * x",
        "return 1 - x",
        "return np.maximum(x, 0)",
        "return np.zeros_like(x)",
        "return x[0] + np.ones((5, 3, 4))",
        "v[:] = x[0]",
        "w = v.copy(); w += x[0]",
        "print(x)",
        "return [x[0, 0, 0] or 1]",
        "import copy; copy.deepcopy(x)",
        "try: float(x[0, 0, 0])\n    except Exception: pass",
    ],
)
def test_these_ask_for_them(statements):
    with pytest.raises(ValuesNeeded):
        noted(function_of(statements), np.ones_like(X), np.zeros_like(X))


def test_a_stand_in_that_was_kept_says_what_to_do():
    kept = []
    noted(kept.append, np.ones_like(X), np.zeros_like(X))
    with pytest.raises(tablm.UsageError, match=r"keep `values.copy\(\)`"):
        kept[0].mean()
