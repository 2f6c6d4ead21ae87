"""One expression runs on tensors and on NumPy's float64, whose differences give its gradients."""

import types

import numpy as np
import pytest

import tablm
from tablm import nn, ops
from tests.browser.runs import text_data
from tests.browser.support import normal, pretend, run
from tests.browser.test_backward import both_plans, check, gradients, stored

pytestmark = pytest.mark.targets("core")

NUMPY = types.SimpleNamespace(
    exp=np.exp,
    log=np.log,
    sqrt=np.sqrt,
    tanh=np.tanh,
    relu=lambda x: np.maximum(x, 0),
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
)
# Of x, a row and a column.
EXPRESSIONS = {
    "numbers": lambda f, x, r, c: (1 - x) / 4 + np.float32(2) * r - 3 / (c**2 + 1e-01) + (2 + -x),
    "broadcast": lambda f, x, r, c: (r - x) * (c * r) + c / (r * r + 1) + (r + x) - (c - r),
    "powers": lambda f, x, r, c: x**3 + (r**2 + 1) ** -2 + (c * c + 1) ** 0.3 + x**0,
    "functions": lambda f, x, r, c: (
        f.relu(x) * f.tanh(r) + f.sigmoid(x - c) * f.sqrt(f.exp(r)) + f.log(x * x + 1)
    ),
}


class Array(np.ndarray):
    """A tensor's sums keep their axis."""

    def sum(self, axis=None):
        return np.asarray(self).sum(axis, keepdims=True).view(Array)

    def mean(self, axis=None):
        return np.asarray(self).mean(axis, keepdims=True).view(Array)


async def check_expression(expression, *values, mixed=False):
    def exact(at=None, change=0):
        moved = [v.astype(float) + (change if i == at else 0) for i, v in enumerate(values)]
        return np.asarray(expression(NUMPY, *(each.view(Array) for each in moved)))

    def on_tensors(*tensors):
        return expression(ops, *tensors)

    check([await run(on_tensors, *values)], [exact()], mixed)
    dy, slopes = normal(*exact().shape, seed=9), []
    for at, value in enumerate(values):
        steps = 1e-6 * np.eye(value.size).reshape(-1, *value.shape)
        rises = [((exact(at, step) - exact(at, -step)) * dy).sum() for step in steps]
        slopes.append(np.reshape(rises, value.shape) / 2e-6)
    check(await gradients(on_tensors, dy, *values, mixed=mixed), slopes, mixed)


@pytest.mark.parametrize(("rows", "width", "mixed"), [(5, 7, False), (3, 12, True)])
@pytest.mark.parametrize("name", EXPRESSIONS)
async def test_values_and_gradients(name, rows, width, mixed):
    x = stored(normal(rows, width), mixed)
    await check_expression(EXPRESSIONS[name], x, normal(width), normal(rows, 1), mixed=mixed)


@both_plans
@pytest.mark.parametrize("shape", [(9, 21), (1, 6), (7, 1)], ids=str)
async def test_sums(shape, software, monkeypatch):
    def sums(f, x):  # a row's padding holds log(0), which must not be added
        return f.log(x * x).mean(-1) * x.sum(0) + (x - 1).mean() * x.sum(1) + x.mean(0).sum()

    await pretend(monkeypatch, is_software=software)
    await check_expression(sums, normal(*shape))


async def test_sums_of_a_vector_and_of_heads():
    await check_expression(lambda f, x: x * x.sum(0) - x.mean(), normal(6))
    await check_expression(lambda f, x: x * x.sum(0) - x.mean(), normal(3, 2, 4))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda x, y: x - y, r"\[3, 5\].*does not broadcast.*\[3, 2, 4\]"),
        (lambda x, y: x.sum(-1), "or along axis 0"),
        (lambda x, y: y.sum(2), "axis"),
        (lambda x, y: x + np.ones(8), "Expected a tensor or a finite"),
        (lambda x, y: x * -np.inf, "not -inf"),
    ],
)
async def test_mistakes_are_named(mistake, cause):
    with pytest.raises(tablm.UsageError, match=cause):
        await run(mistake, normal(3, 2, 4), normal(3, 5))


@pytest.mark.targets("dawn")
async def test_a_norm_that_is_spelled_out_trains_and_generates_as_the_given_one(training):
    class SpelledOut(nn.LayerNorm):
        def __call__(self, x):
            x = x - x.mean(-1)
            return x / ops.sqrt((x**2).mean(-1) + 1e-5) * self.weight + self.bias

    found = []
    for norm in nn.LayerNorm, SpelledOut:

        @tablm.architecture("normed")
        class Normed(nn.Network):
            def __init__(self, shape, norm=norm):
                self.vocab_size, self.trained_context = shape.vocab_size, shape.context
                self.table, self.norm = nn.Embedding(shape.vocab_size, 16), norm(16)

            def __call__(self, tokens, batch):
                return self.table.as_head(self.norm(self.table(tokens)))

        settings = {"batch": 2, "context": 16, "precision": "f32", "warmup_tokens": 0}
        run = await tablm.pretrain(await text_data(training), architecture="normed", **settings)
        losses = np.array(await run.train(3))
        outs = await run.model.generate([[5], [6, 7, 8]], max_tokens=3, temperature=0, logprobs=0)
        chances = np.array([each.logprob for out in outs for each in out.logprobs])
        found.append([losses, chances, await run.model.logits([5, 6, 7])])
        await run.close()
    check(*found)
