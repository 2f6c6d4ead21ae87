"""Capped scores and sinks in the backward pass and in patterns, against NumPy in float64."""

import numpy as np
import pytest

from tablm import nn, ops
from tablm.ops import patterns
from tablm.ops.attention import Scoring
from tests.browser.support import error, normal, run
from tests.browser.test_attention import reference
from tests.browser.test_backward import gradients

pytestmark = pytest.mark.targets("core", "firefox")

ROWS, SCALE, WINDOW, CAP = 9, 0.8, 5, 2.0
Q, K, V, SINKS = normal(ROWS, 6, 8), normal(ROWS, 2, 8), normal(ROWS, 2, 8, seed=1), normal(6)


async def test_gradients_are_the_slopes_of_the_reference():
    dy, values = normal(*Q.shape, seed=2), [x.astype(float) for x in (Q, K, V, SINKS)]

    def attend(q, k, v, sinks, positions):
        batch = nn.Batch(positions)
        batch.store(0, k, v, WINDOW)
        return batch.attend(0, q, SCALE, cap=CAP, sinks=sinks)

    def moved(x, at, step):
        x[at] += step
        y = reference(*values[:3], SCALE, WINDOW, CAP, values[3])
        x[at] -= step
        return (y * dy).sum()

    for x, actual in zip(
        values, await gradients(attend, dy, *values, np.arange(ROWS)), strict=True
    ):
        slopes = [(moved(x, at, 1e-5) - moved(x, at, -1e-5)) / 2e-5 for at in np.ndindex(x.shape)]
        assert error(actual, np.reshape(slopes, x.shape)) < 1e-5


async def test_a_pattern_leaves_the_sink_its_share():
    def through_the_pattern(q, k, v, sinks, positions):
        kv = ops.KeyValues(k, v, WINDOW, cached=False)
        pattern = patterns.of(q, kv, positions, Scoring(SCALE, CAP, sinks), 16)
        return patterns.mix(pattern, kv, positions)

    actual = await run(through_the_pattern, Q, K, V, SINKS, np.arange(ROWS))
    assert error(actual, reference(Q, K, V, SCALE, WINDOW, CAP, SINKS)) < 1e-5
