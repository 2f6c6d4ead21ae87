"""DeltaNet's kernels against NumPy in float64."""

import numpy as np
import pytest

from tablm import autograd, gpu, ops
from tablm.errors import UnsupportedError
from tablm.ops import delta_net
from tablm.ops.delta_net import NO_SLOT, Plan
from tablm.ops.tape import Tape
from tests.browser.support import error, normal, pretend, run

pytestmark = pytest.mark.targets("core", "firefox")

EPS = 1e-6


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def reference(heads, x, taps, beta, alpha, bias, rate, history, matrices):
    """The outputs, and the state after each row. `matrices` is [head, key, value]."""
    inputs, s, outputs, states = np.concatenate([history, x]).astype(float), matrices, [], []
    key_of = np.arange(heads.value_heads) % heads.key_heads
    for row in range(len(x)):
        mixed = (inputs[row : row + 4] * taps.T).sum(0)
        qk, v = np.split(mixed * sigmoid(mixed), [-heads.value_width])
        qk = qk.reshape(2, heads.key_heads, -1)[:, key_of]
        q, k = qk / np.sqrt((qk**2).sum(-1, keepdims=True) + EPS)
        s = s * np.exp(rate * np.logaddexp(0, alpha[row] + bias.astype(float)))[:, None, None]
        missing = v.reshape(heads.value_heads, -1) - np.einsum("hk,hkv->hv", k, s)
        s = s + np.einsum("hk,h,hv->hkv", k, sigmoid(beta[row].astype(float)), missing)
        outputs.append(np.einsum("hk,hkv->hv", q, s) / np.sqrt(heads.key_size))
        states.append((inputs[row + 1 : row + 4], s))
    return np.stack(outputs), states


async def check(heads, rows, route, loudness=1):
    count, real = heads.value_heads, route.rows
    x, gates = normal(rows, heads.channels), loudness * normal(rows, 2 * count)
    x[real:] = gates[real:] = np.nan  # padding
    taps, bias, rate = normal(heads.channels, 4), normal(count) - 2, -abs(normal(count, seed=1))
    history = np.full((4, 3, heads.channels), np.nan, np.float32)
    matrices = np.full((4, count, heads.value_size, heads.key_size), np.nan, np.float32)
    before = np.zeros(history.shape[1:]), np.zeros(matrices.shape[1:])
    if route.source != NO_SLOT:
        before = normal(*history.shape[1:]), normal(*matrices.shape[1:])
        history[route.source], matrices[route.source] = before

    def layer(x, taps, gates, bias, rate, history, matrices, route):
        state = ops.DeltaState(heads, history, matrices, route)
        beta, alpha = gates.columns(0, count), gates.columns(count, count)
        y = ops.delta_rule(ops.convolve(x, taps, state), beta, alpha, bias, rate, state, EPS)
        return y, history, matrices

    arrays = x, taps, gates, bias, rate, history, matrices, np.array(route, np.int64)
    y, new_history, new_matrices = await run(layer, *arrays, share=real / rows)
    beta, alpha = np.split(gates, 2, axis=1)
    expected, states = reference(
        heads, x[:real], taps, beta, alpha, bias, rate, before[0], before[1].swapaxes(1, 2)
    )
    assert error(y[:real], expected) < 1e-5
    written = {route.target: real, route.snapshot: route.snapshot_rows}
    for slot in range(4):
        if slot in written:
            inputs, s = states[written[slot] - 1]
            np.testing.assert_array_equal(new_history[slot], inputs)
            assert error(new_matrices[slot], s.swapaxes(1, 2)) < 1e-5
        else:
            np.testing.assert_array_equal(new_history[slot], history[slot])
            np.testing.assert_array_equal(new_matrices[slot], matrices[slot])


@pytest.mark.parametrize(
    ("heads", "rows", "route", "software"),
    [
        ((2, 128, 6, 128), 1, (3, 1, 0), False),
        ((1, 128, 2, 128), 40, (1, 21, 3, 11, 0), False),
        ((3, 20, 3, 12), 37, (NO_SLOT, 37, 2, 36, 1), False),
        ((2, 24, 10, 40), 9, (0, 2, 1, 1, 2), False),  # fewer rows than the convolution sees
        ((1, 256, 1, 8), 19, (2, 19, 0), False),
        ((2, 16, 6, 16), 50, (2, 33, 1, 16, 3), True),
        ((2, 16, 6, 16), 1, (NO_SLOT, 1, 1), True),
    ],
)
async def test_outputs_and_slots(heads, rows, route, software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    await check(ops.DeltaHeads(*heads), rows, ops.Route(*route))


async def test_gates_that_would_overflow_an_exponential():
    await check(ops.DeltaHeads(2, 16, 6, 16), 50, ops.Route(2, 50, 1), loudness=200)


@pytest.mark.targets("firefox")
@pytest.mark.parametrize("plan", [(64, 1, 5, 3), (16, 16, 7, 16)])
async def test_other_plans(plan, monkeypatch):
    monkeypatch.setattr(delta_net, "choose_plan", lambda *_: Plan(*plan))
    await check(ops.DeltaHeads(1, 64, 2, 64), 30, ops.Route(0, 23, 1, 6, 2))


def packed_reference(heads, lengths, x, taps, gates, bias, rate):
    """It takes complex numbers, and any leading axes on x and the gates."""
    count, outputs = heads.value_heads, []
    heads_of = np.arange(count)
    key_of = heads_of // (count // heads.key_heads) if heads.grouped else heads_of % heads.key_heads
    lead, betas, times = x.shape[:-2], sigmoid(gates[..., :count]), gates[..., count:] + bias
    decays = np.exp(rate * np.log(1 + np.exp(times)))
    for row, position in enumerate(np.concatenate([np.arange(n) for n in lengths])):
        mixed = sum(x[..., row - n, :] * taps[:, 3 - n] for n in range(min(position, 3) + 1))
        qk, v = np.split(mixed * sigmoid(mixed), [-heads.value_width], axis=-1)
        qk = qk.reshape(*lead, 2, heads.key_heads, -1, 1)[..., key_of, :, :]
        q, k = np.moveaxis(qk / np.sqrt((qk**2).sum(-2, keepdims=True) + EPS), -4, 0)
        if not position:
            s = 0
        s = s * decays[..., row, :, None, None]
        missing = v.reshape(*lead, count, 1, -1) - (k * s).sum(-2, keepdims=True)
        s = s + k * betas[..., row, :, None, None] * missing
        outputs.append((q * s).sum(-2) / np.sqrt(heads.key_size))
    return np.stack(outputs, axis=-3)


async def packed_gradients(heads, positions, dy, *arrays, wanted=("x", "gates"), mixed=False):
    """The output, and the gradients of its product with dy."""

    def layer(positions, dy, x, taps, gates, bias, rate):
        outer, count = gpu.Trace.current(), heads.value_heads
        with Tape(outer.arena, dispatches=outer.dispatches, mixed=mixed) as tape:
            state = ops.DeltaSequences(heads, positions)
            beta, alpha = gates.columns(0, count), gates.columns(count, count)
            y = ops.delta_rule(ops.convolve(x, taps, state), beta, alpha, bias, rate, state, EPS)
            inputs = {"x": x, "gates": gates, "taps": taps, "bias": bias, "rate": rate}
            found = dict(autograd.gradients(tape, y, dy, {name: inputs[name] for name in wanted}))
        return y, *(found[name] for name in wanted)

    return await run(layer, positions, dy, *arrays)


async def check_packed(heads, lengths, loudness=1, gate=2e-5, mixed=False):
    """A tiny imaginary step gives a slope to the last digit. Those along random directions differ
    from ours by about the length of our error.
    """
    rows, count = sum(lengths), heads.value_heads
    x, gates = normal(rows, heads.channels), loudness * normal(rows, 2 * count)
    taps, bias, rate = normal(heads.channels, 4), normal(count) - 2, -abs(normal(count, seed=1))
    positions = np.concatenate([np.arange(n) for n in lengths])
    dy, arrays = normal(rows, count, heads.value_size), (x, taps, gates, bias, rate)
    y, *ours = await packed_gradients(heads, positions, dy, *arrays, mixed=mixed)
    qk_width = heads.channels - heads.value_width
    found = np.concatenate(ours, axis=1).astype(float)
    ends = np.cumsum([qk_width // 2, qk_width // 2, heads.value_width, count, count])
    part_of = np.searchsorted(ends, np.arange(ends[-1]), side="right")  # q, k, v, beta or alpha
    directions = normal(2, 1, *found.shape) * (part_of == np.arange(5)[:, None, None])
    moved_x, moved_gates = np.split(1e-30j * directions.astype(float), [heads.channels], axis=-1)
    moved = packed_reference(heads, lengths, x + moved_x, taps, gates + moved_gates, bias, rate)
    assert error(y, moved[0, 0].real) < gate
    slopes = (moved.imag * 1e30 * dy).sum((-3, -2, -1))
    sizes = np.sqrt(np.bincount(part_of, (found**2).sum(0)))
    errors = abs((directions * found).sum((-2, -1)) - slopes) / sizes
    assert errors.max() < gate, errors


@pytest.mark.targets("core", "firefox", "dawn")
@pytest.mark.parametrize(
    ("heads", "lengths", "software"),
    [
        ((2, 24, 6, 40), (1, 2, 61, 140, 3, 1, 1), False),  # one ends with a tile, one spans two
        ((3, 20, 6, 12, True), (5, 70, 4), True),
    ],
)
async def test_gradients_of_packed_sequences(heads, lengths, software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    await check_packed(ops.DeltaHeads(*heads), lengths)


@pytest.mark.parametrize("software", [False, True])
async def test_gradients_of_full_size_heads(software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    await check_packed(ops.DeltaHeads(1, 128, 2, 128, grouped=True), (6, 3))


@pytest.mark.targets("core")
async def test_gradients_with_loud_gates_and_in_mixed_precision():
    heads, lengths = ops.DeltaHeads(3, 20, 6, 12, grouped=True), (5, 70, 4)
    await check_packed(heads, lengths, loudness=60, gate=1e-4)
    await check_packed(heads, lengths, gate=4e-3, mixed=True)


@pytest.mark.targets("dawn")
async def test_gradients_of_a_long_sequence():
    await check_packed(ops.DeltaHeads(1, 4, 1, 4), (32768,), gate=1e-4)


@pytest.mark.targets("core")
@pytest.mark.parametrize("weight", ["taps", "bias", "rate"])
async def test_its_small_weights_are_refused_a_gradient(weight):
    arrays = normal(2, 12), normal(12, 4), normal(2, 2), normal(1), normal(1)
    with pytest.raises(UnsupportedError, match="DeltaNet gives no gradient"):
        await packed_gradients(
            ops.DeltaHeads(1, 4, 1, 4), np.arange(2), normal(2, 1, 4), *arrays, wanted=[weight]
        )


async def test_halves():
    x = normal(3, 5, 2, 28)
    firsts, seconds = await run(lambda x: ops.halves(x, 28), x.reshape(3, -1))
    np.testing.assert_array_equal(np.stack([firsts, seconds], axis=2), x)
