"""A training loop of one's own: jit, value_and_grad, optimizers, and a loss given to a run."""

import gc

import numpy as np
import pytest

import tablm
from tablm import gpu, nn, ops
from tests.browser.runs import started, state_bytes, text_data
from tests.browser.support import error, fetch, golden, normal, pretend, shared_model
from tests.oracles import training_cases as cases

pytestmark = pytest.mark.targets("core")

X, Y = normal(9, 5), normal(9, 3)


async def nanogpt(training):
    from pyodide.code import eval_code_async

    source = (await fetch(training + "nanogpt.py")).decode()
    await eval_code_async(source, names := {"__name__": __name__})
    return names


@pytest.mark.parametrize(
    ("precision", "software", "gate"),
    [("f32", True, 1e-4), ("mixed", True, 1e-2), ("f32", False, 1e-4)],
)
async def test_nanogpt_follows_pytorch(training, precision, software, gate, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    example, expected = await nanogpt(training), (await golden(training, "nanogpt"))["losses"]
    gpt = example["GPT"](example["Config"](**cases.NANOGPT, dropout=0))
    weights = await tablm.trainable(gpt, precision=precision)
    weights.assign(cases.seeded_weights({name: w.shape for name, w in weights.items()}))
    steps = example["train"](gpt, weights, await text_data(training), cases.STEPS, 4, 1e-2)
    count = cases.STEPS if software else 2  # a software GPU is slow at a real one's kernels
    losses = [await anext(steps) for _ in range(count)]
    np.testing.assert_allclose(losses, expected[:count], rtol=gate)
    assert precision == "f32" or abs(losses[0] - expected[0]) > 1e-6
    assert not software or len(await example["sample"](gpt, [5] * 19, 3)) == 22


class Lion(tablm.Optimizer):
    slots = ("momentum",)

    def rule(self, weight, gradient, rate, momentum):
        direction = ops.formula("sign({0})", 0.9 * momentum + 0.1 * gradient)
        return weight - rate * direction, 0.99 * momentum + 0.01 * gradient


RULES = {
    "SGD": (
        lambda weights: tablm.SGD(weights, 1, momentum=0.5, clip=0.3),
        lambda g, m: (0.5 * m + g, 0.5 * m + g),
    ),
    "own": (
        lambda weights: Lion(weights, 1, clip=0.3),
        lambda g, m: (np.sign(0.9 * m + 0.1 * g), 0.99 * m + 0.01 * g),
    ),
}


async def regression():
    line = nn.BiasedLinear(5, 3, nn.normal(1))
    weights = await tablm.trainable(line)
    return weights, tablm.value_and_grad(lambda x, y: ((line(x) - y) ** 2).mean(), weights)


def slopes(w, x=X):
    dy = 2 * (x @ w["weight"].T + w["bias"] - Y) / Y.size
    return {"weight": dy.T @ x, "bias": dy.sum(0)}


@pytest.mark.parametrize("name", RULES)
async def test_optimizers_against_numpy(name):
    (make, rule), (weights, differentiate) = RULES[name], await regression()
    optimizer, recorded = make(weights), []

    @tablm.jit
    def step(x, y):
        recorded.append(x)
        _, gradients = differentiate(x, y)
        optimizer.update(gradients)
        return gradients

    w, kept = await weights.numpy(), dict.fromkeys(weights, 0)
    for rate in 0.1, 0.3, 0.2:
        optimizer.learning_rate, expected = rate, slopes(w)
        found, norm = await step(X, y=Y), np.sqrt(sum((g**2).sum() for g in expected.values()))
        await step(X * np.inf, y=Y)  # which must change nothing
        for key, gradient in expected.items():
            assert error(found[key], gradient) < 1e-5
            direction, kept[key] = rule(gradient * 0.3 / norm, kept[key])
            w[key] = w[key] - rate * direction
            assert error(await weights[key].numpy(), w[key]) < 1e-5
    assert len(recorded) == 1


async def test_two_updates_in_one_recording_and_calls_that_read_nothing():
    weights, differentiate = await regression()

    @tablm.jit
    def twice(x, y, rate):
        for scale in 1, 2:
            for name, gradient in differentiate(x * scale, y)[1].items():
                weights[name].assign(weights[name] - rate * gradient)

    w = await weights.numpy()
    for rate in 0.1, 0.05, 0:
        assert await twice(X, Y, rate) is None
        for scale in 1, 2:
            w = {name: w[name] - rate * slope for name, slope in slopes(w, X * scale).items()}
    for name, values in (await weights.numpy()).items():
        assert error(values, w[name]) < 1e-5


@pytest.mark.parametrize("is_loaded", [False, True])
async def test_the_gradient_of_one_weight_among_those_of_its_buffer(models, is_loaded):
    if is_loaded:
        weights = (await shared_model(models, "llama")).engine.network.parameters()
        frozen, wanted = (weights[f"blk.0.{name}_norm.weight"] for name in ("attn", "ffn"))
    else:
        pair = nn.Module()
        pair.lines = [nn.Linear(5, 3) for _ in range(2)]
        frozen, wanted = (await tablm.trainable(pair)).values()
    assert frozen.storage is wanted.storage
    slope = tablm.value_and_grad(lambda: (wanted * (frozen * 2)).sum(), {"w": wanted})
    _, gradients = await tablm.jit(slope)()
    assert error(gradients["w"], 2 * await frozen.numpy()) < 1e-6


async def test_dropout_acts_in_training_alone_and_alike_both_ways():
    def both(x):
        def total():
            first, second = ops.dropout(x, 0.25), ops.dropout(x, 0.25)
            return first.sum(), first, second

        (_, first, second), gradients = tablm.value_and_grad(total, {"x": x})()
        return first, second, gradients["x"], ops.dropout(x, 0.25)

    ones, function = np.ones((200, 201)), tablm.jit(both)
    first, second, gradient, outside = await function(ones)
    np.testing.assert_array_equal(gradient, first)
    np.testing.assert_array_equal(outside, ones)
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3], rtol=1e-6)
    np.testing.assert_array_equal((await tablm.jit(both)(ones))[0], first)
    others = [second, (await function(ones))[0], (await tablm.jit(both, seed=1)(ones))[0]]
    for other in *others, np.roll(first, 1, 0), np.roll(first, 1, 1), np.roll(first, 4, 1):
        assert ((first == 0) & (other == 0)).mean() == pytest.approx(1 / 16, abs=0.005)


async def test_first_values():
    module = nn.Module()
    module.plain, module.norm = nn.BiasedLinear(100, 80), nn.LayerNorm(4)
    module.table = nn.Embedding(80, 100, nn.uniform(3))
    module.given = [nn.parameter(2, 2, init=np.eye(2)), nn.parameter(3, init=0.5)]
    w = await (await tablm.trainable(module)).numpy()
    spreads = [w["plain.weight"].std(), w["table.weight"].std()]
    assert spreads == pytest.approx([0.02, 3**0.5], rel=0.03)
    assert (w["given.0"].tolist(), w["given.1"].tolist()) == ([[1, 0], [0, 1]], [0.5] * 3)
    assert (w["norm.weight"].tolist(), w["plain.bias"].any()) == ([1] * 4, False)


async def test_weights_last_with_their_module_and_new_ones_are_noticed():
    held = {"line": nn.Linear(5, 3, init=1)}
    await tablm.trainable(held["line"])
    gc.collect()
    apply = tablm.jit(lambda x: held["line"](x).sum())
    assert await apply(X) == pytest.approx(3 * X.sum(), rel=1e-5)
    held["line"] = nn.Linear(5, 3, init=2)
    weights = await tablm.trainable(held["line"])
    assert await apply(X) == pytest.approx(6 * X.sum(), rel=1e-5)
    weights.close()
    with pytest.raises(tablm.UsageError, match="closed"):
        await apply(X)


async def test_a_loaded_model_runs_under_jit_and_cannot_be_overwritten(models):
    model, ids = await shared_model(models, "llama"), [5, 9, 7, 300]
    network = model.engine.network
    logits = await tablm.jit(lambda ids, at: network(ids, nn.Batch(at)))(ids, range(4))
    assert error(logits, await model.logits(ids)) < 1e-5
    with pytest.raises(tablm.UsageError, match="placed already"):
        await tablm.trainable(network)


async def test_a_shape_mistake_names_the_line_and_both_shapes():
    def mistaken(x, y):
        return ops.matmul(x, y)

    line = mistaken.__code__.co_firstlineno + 1
    told = rf"(?s)\[9, 5\].*\[9, 3\].*test_own_loops.py, line {line}: return ops.matmul\(x, y\)"
    with pytest.raises(tablm.UsageError, match=told):
        await tablm.jit(mistaken)(X, Y)


@pytest.mark.parametrize(
    ("mistake", "argument", "cause"),
    [
        (ops.cross_entropy, [1] * 8, r"Each row of .*\[9, 5\].*\[8\]"),
        (ops.cross_entropy, [5] * 9, "from 0 to 4, not 5"),
        (ops.gather, [-100] * 9, "not -100"),
        (ops.gather, Y, "whole numbers"),
        (lambda x, y: x * y, [1] * 5, "holds ids"),
        (lambda x, y: x, "text", "takes arrays and numbers"),
        (lambda x, y: x, np.ones((2, 3, 5)), r"cannot be \[2, 3, 5\]"),
        (lambda x, y: 3, Y, "gives tensors"),
        (lambda x, y: x.reshape(2, -1), Y, r"\[9, 5\]> cannot be reshaped to \[2, -1\]"),
        (lambda x, y: x.columns(3, 4), Y, "no 4 columns from column 3"),
        (lambda x, y: ops.batched_matmul(x, y, 4), Y, r"\[9, 5\].*multiplied by .*\[9, 3\]"),
        (lambda x, y: ops.masked_fill(x, y, 0), Y, r"\[9, 3\].*the mask of .*\[9, 5\]"),
        (lambda x, y: tablm.value_and_grad(lambda: x, {"x": x})(), Y, "one number"),
        (lambda x, y: (x + 1).numpy(), Y, "no values that Python can reach"),
        (lambda x, y: x.assign(X), Y, "assign a tensor"),
        (lambda x, y: nn.Linear(5, 2)(x), Y, "tablm.trainable"),
        (lambda x, y: nn.Linear(5, 2)(X), Y, "not ndarray.*tablm.jit"),
        (lambda x, y: ops.relu(X), Y, "not ndarray.*tablm.jit"),
    ],
)
async def test_mistakes_are_named(mistake, argument, cause):
    with pytest.raises(tablm.UsageError, match=cause):
        await tablm.jit(mistake)(X, argument)


def smoothed(logits, targets):
    spread = -ops.log_softmax(logits).mean(-1)
    return (1 - cases.SMOOTHING) * ops.cross_entropy(logits, targets) + cases.SMOOTHING * spread


async def test_pretraining_with_a_loss_of_ones_own(training):
    expected = (await golden(training, "nanogpt"))["smoothed"]
    async with started(training, loss=smoothed, name="own") as run:
        losses = await run.train(20)
        await run.close()
        with pytest.raises(tablm.UsageError, match="with loss=smoothed"):
            await tablm.pretrain(name="own")
        again = await tablm.pretrain(name="own", loss=smoothed)
        np.testing.assert_allclose(losses + await again.train(), expected, atol=1e-3)
        await again.close()
    with pytest.raises(tablm.UsageError, match=r"must give a tensor of \[76, 1\]"):
        async with started(training, loss=lambda logits, targets: logits.mean()):
            pass


async def test_a_run_with_dropout_resumes_exactly_and_evaluates_without(training):
    @tablm.architecture("dropping")
    class Dropping(nn.Network):
        def __init__(self, shape):
            self.table = nn.Embedding(shape.vocab_size, 16, nn.normal(1))

        def __call__(self, tokens, batch):
            return self.table.as_head(ops.dropout(self.table(tokens), 0.5))

    data, ends = await text_data(training), []
    settings = {"architecture": "dropping", "batch": 1, "accumulation": 2, "context": 16}
    for name, counts in ("whole", [4]), ("broken", [2, 2]):
        for count in counts:
            await (run := await tablm.pretrain(data, name=name, **settings)).train(count)
        ends.append(await state_bytes(run))
    assert ends[0] == ends[1]
    rows = await data.held_out(run.config.eval_rows, 16)
    scores = await run.model.score([(rows[0, :1], rows[0, 1:3])])
    table = (await run.model.weight("table.weight")).astype(float)
    logits = table[rows[:, :-1].ravel()] @ table.T
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), rows[:, 1:].ravel()]
    assert (await run.evaluate()).loss == pytest.approx(losses.mean(), rel=1e-2)
    assert scores[0].logprobs[0] == pytest.approx(-losses[0], abs=1e-2)
    for name in "whole", "broken":
        await tablm.delete_run(name)


@pytest.mark.targets("dawn")
async def test_a_weight_that_is_assigned_is_rounded_again():
    line = nn.Linear(16, 16, init=1)
    weights = await tablm.trainable(line, precision="mixed")
    value = tablm.value_and_grad(lambda x: line(x).mean() / 1024, weights)

    @tablm.jit
    def before_and_after(x):
        gpu.Trace.current().arena.variants = {"dense": "matrix"}
        first, _ = value(x)
        line.weight.assign(line.weight * 3)
        return first, value(x)[0]

    assert await before_and_after(np.ones((16, 16))) == (1 / 64, 3 / 64)
