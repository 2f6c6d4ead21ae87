"""A user's own network trains as it is written, or is refused."""

import numpy as np
import pytest

import tablm
from tablm import nn, ops
from tablm.ops import Tensor
from tests.browser.runs import downloaded, picked, read
from tests.browser.support import error, normal
from tests.browser.test_backward import check, gradients

WIDTH, CONTEXT, VOCABULARY = 16, 8, 260
SETTINGS = {"width": WIDTH, "heads": 1, "context": CONTEXT, "batch": 2, "precision": "f32"}
SETTINGS |= {"sample_every": 0, "init_std": 0.5, "warmup_tokens": 16}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


FORMULAS = {
    "{0} * sigmoid({0}) - {1} / (2.0 + cos({0}))": lambda a, b: (
        a * sigmoid(a) - b / (2 + np.cos(a))
    ),
    "tanh({0}) * exp(-abs({1})) + sin({1})": lambda a, b: np.tanh(a) * np.exp(-abs(b)) + np.sin(b),
    "pow(1.0 + {0} * {0}, {1}) + silu({0})": lambda a, b: (1 + a * a) ** b + a * sigmoid(a),
    "log(sqrt(3.0 + {0} * {0})) * inverseSqrt(9.0 + {1})": lambda a, b: (
        np.log(np.sqrt(3 + a * a)) / np.sqrt(9 + b)
    ),
    "max({0}, {1}) * min({0}, vec4f(0.5)) + select({0}, {1}, {0} > vec4f())": lambda a, b: (
        np.maximum(a, b) * np.minimum(a, 0.5) + np.where(a > 0, b, a)
    ),
}


@pytest.mark.parametrize("expression", FORMULAS)
async def test_the_gradient_of_a_formula(expression):
    a, row, dy = normal(5, 8), normal(8), normal(5, 8, seed=1)
    f, x, y, h = FORMULAS[expression], a.astype(float), row.astype(float), 1e-6
    by_a, by_row = f(x + h, y) - f(x - h, y), f(x, y + h) - f(x, y - h)
    found = await gradients(lambda *each: ops.formula(expression, *each), dy, a, row)
    errors = error(found[0], dy * by_a / (2 * h)), error(found[1], (dy * by_row).sum(0) / (2 * h))
    assert max(errors) < 1e-3  # WGSL allows sin and cos an error of 5e-4


async def test_the_gradient_of_halves():
    def product(x):
        firsts, seconds = ops.halves(x, 4)
        return firsts * seconds

    x, dy = normal(3, 16), normal(3, 8)
    swapped = x.reshape(3, 2, 2, 4)[:, :, ::-1].astype(float)
    check(await gradients(product, dy, x), [(swapped * dy.reshape(3, 2, 1, 4)).reshape(3, 16)])


async def pretrain(call, **layers):
    """A run of a network with an embedding and these layers, each given as a function."""

    @tablm.architecture("own")
    class Own(nn.Network):
        def __init__(self, shape):
            self.embed = nn.Embedding(shape.vocab_size, WIDTH)
            for key, make in layers.items():
                setattr(self, key, make(self))

        def __call__(self, tokens, cache):
            return call(self, self.embed(tokens), cache)

    data = await tablm.dataset(text="Call me Ishmael. Some years ago. " * 99, vocab_size=VOCABULARY)
    return await tablm.pretrain(data, architecture="own", **SETTINGS)


def square(_=None):
    return nn.Linear(WIDTH, WIDTH)


async def test_layers_in_a_dict_or_a_tuple_learn_and_a_tied_one_counts_once():
    def call(net, x, _):
        x = net.again(net.pair[0](net.named["a"](x))) * net.constant
        return net.embed.as_head(x)

    run = await pretrain(
        call,
        named=lambda _: {"a": square()},
        pair=lambda _: (square(), "a note"),
        again=lambda net: net.named["a"],
        constant=lambda _: Tensor.constant(np.full(WIDTH, 0.25, np.float32)),
    )
    before = await read(run, "weights")
    await run.train(2)
    after = await read(run, "weights")
    assert run.parameter_count == (VOCABULARY + 2 * WIDTH) * WIDTH
    assert all((before[name] != after[name]).any() for name in before)
    await run.close()


async def test_a_bias_starts_at_zero_and_a_table_of_positions_learns():
    run = await pretrain(
        lambda net, x, cache: net.out(x + net.places(cache.positions)),
        places=lambda _: nn.Embedding(CONTEXT, WIDTH),
        out=lambda _: nn.BiasedLinear(WIDTH, VOCABULARY),
    )
    weights = {name: values.astype(float) for name, values in (await read(run, "weights")).items()}
    assert not weights["out.bias"].any()
    rows = await run.data.batch(run.config.seed, 0, 2, CONTEXT)
    x = weights["embed.weight"][rows[:, :-1]] + weights["places.weight"]
    logits = x @ weights["out.weight"].T
    found = await run.model.logits(rows[0, :-1].tolist())
    assert error(found, logits[0]) < 1e-5
    slopes = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    slopes -= np.eye(VOCABULARY)[rows[:, 1:]]
    await run.train(1)
    found = (await read(run, "gradients"))["places.weight"]
    assert error(found, (slopes @ weights["out.weight"]).sum(0) / (2 * CONTEXT)) < 1e-4
    await run.close()


def overwriting(net, x, _):
    y = net.layer(x)
    ops.formula("{0} * 2.0", y, into=x)
    return net.embed.as_head(y + x)


REFUSED = {
    "must give 260 logits": lambda net, x, _: net.layer(x),
    "no derivative of floor": lambda net, x, _: net.embed.as_head(
        x + ops.formula("floor({0})", net.layer(x))
    ),
    "written to after its use": overwriting,
    "cut out or put together": lambda net, x, _: net.embed.as_head(
        net.layer(x) + net.layer(x).row_range(0, 1)
    ),
    "No gradient reaches layer": lambda net, x, _: net.embed.as_head(x),
    "make its layer in __init__": lambda net, x, _: net.embed.as_head(square()(net.layer(x))),
}


@pytest.mark.parametrize("cause", REFUSED)
async def test_what_cannot_be_trained_is_refused(cause):
    with pytest.raises(tablm.Error, match=cause):
        await pretrain(REFUSED[cause], layer=square)


async def test_steering_acts_on_what_is_exposed_and_refuses_the_rest():
    vector = normal(WIDTH)
    run = await pretrain(lambda net, x, _: net.embed.as_head(net.layer(x)), layer=square)
    with pytest.raises(tablm.UsageError, match=r"nn\.expose"):
        await run.model.steer({0: vector})
    await run.close()

    run = await pretrain(lambda net, x, _: net.embed.as_head(nn.expose("layer.0", x)))
    table, plain = (await read(run, "weights"))["embed.weight"], await run.model.logits([1, 2])
    await run.model.steer({0: vector})
    assert error(await run.model.logits([1, 2]), plain + table @ vector) < 1e-5
    await run.close()


async def test_a_network_may_call_its_layers_blocks():
    def call(net, x, _):
        return net.embed.as_head(nn.expose("layer.0", net.blocks[0](x)))

    run = await pretrain(call, blocks=lambda _: [square()])
    config = run.model.config
    assert (config.architecture, config.layers, config.width) == ("own", 1, WIDTH)
    plain = await run.model.activations([1, 2], inside=0)
    await run.model.steer({0: normal(WIDTH)})
    steered = await run.model.activations([1, 2])
    assert error(steered["layer.0"], plain["layer.0"] + normal(WIDTH)) < 1e-5
    await run.close()


async def test_a_file_in_which_tied_weights_were_trained_apart_opens_as_it_was_saved():
    """The first release gave each holder of a weight its own copy."""

    def call(net, x, _):
        return net.embed.as_head(net.second(net.first(x)))

    def tied(net):
        layer = square()
        layer.weight = net.first.weight
        return layer

    apart = await pretrain(call, first=square, second=square)
    expected = await apart.model.logits([1, 2, 3])
    name, content = await downloaded(apart.model.save("apart.safetensors"))
    together = await pretrain(call, first=square, second=tied)
    assert together.parameter_count == apart.parameter_count - WIDTH * WIDTH
    model = await tablm.load(picked(content, name), precision="exact")
    assert error(await model.logits([1, 2, 3]), expected) < 1e-6
    for run in apart, together:
        await run.close()
