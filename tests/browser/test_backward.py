"""Every op's backward pass, against NumPy in float64."""

import numpy as np
import pytest

from tablm import autograd, fusion, gpu, nn, ops
from tablm.errors import UnsupportedError
from tablm.ops import Tensor, packed_attention
from tablm.ops.embed import SortedTokens
from tablm.ops.tape import Tape
from tests.browser.support import error, normal, place, pretend, run

pytestmark = pytest.mark.targets("core")

# What is stored as f16 keeps 11 bits.
TOLERANCE = {False: 1e-5, True: 2e-3}
both_plans = pytest.mark.parametrize("software", [False, True], ids=["hardware", "software"])
both_precisions = pytest.mark.parametrize("mixed", [False, True], ids=["f32", "mixed"])
also_in_firefox = pytest.mark.targets("core", "firefox")


def stored(x, mixed):
    """As an earlier op would have left it."""
    return x.astype(np.float16) if mixed and x.shape[-1] % 4 == 0 else x


async def gradients(function, dy, *values, mixed=False, variant=None):
    """The gradients of sum(function(*values) · dy), for each value that holds floats."""
    with gpu.Arena(await gpu.device()) as arena:
        arena.variants = {"dense": variant} if variant else {}
        seed, *tensors = [await place(arena, value) for value in (dy, *values)]
        wanted = {str(i): tensor for i, tensor in enumerate(tensors) if tensor.dtype != "U32"}
        with Tape(arena, mixed=mixed) as tape:
            found = dict(autograd.gradients(tape, function(*tensors), seed, wanted))
        program = await fusion.build(tape, found.values())
        assert not variant or any(step.constants.get("unit") for step in program.dispatches)
        for storage in arena.scratch:  # so that whatever a kernel leaves unwritten shows
            poison = Tensor(storage, (storage.size // 4,), "F32", 0, storage.size)
            arena.write(poison, np.full(poison.shape, np.nan, np.float32))
        program.run()
        return [(await arena.read(found[name])).reshape(x.shape) for name, x in wanted.items()]


def check(actual, expected, mixed=False):
    errors = [error(a.astype(float), e) for a, e in zip(actual, expected, strict=True)]
    assert all(each < TOLERANCE[mixed] for each in errors), errors


@both_plans
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "mixed"),
    [(1, 36, 20, False), (67, 91, 133, False), (531, 20, 36, False), (70, 132, 516, True)],
)
async def test_matmul(rows, inputs, outputs, mixed, software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    x, dy = stored(normal(rows, inputs), mixed), stored(normal(rows, outputs), mixed)
    w = normal(outputs, inputs)
    expected = dy.astype(float) @ w, dy.astype(float).T @ x
    check(await gradients(ops.matmul, dy, x, w, mixed=mixed), expected, mixed)


@also_in_firefox
@both_precisions
async def test_matmul_in_whole_tiles(mixed, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    x, dy, w = stored(normal(256, 128), mixed), stored(normal(256, 384), mixed), normal(384, 128)
    expected = dy.astype(float) @ w, dy.astype(float).T @ x
    check(await gradients(ops.matmul, dy, x, w, mixed=mixed), expected, mixed)


def attention_gradients(q, k, v, dy, scale, window):
    """For one sequence."""
    q, k, v, dy = (x.astype(float).swapaxes(0, 1) for x in (q, k, v, dy))
    distance = np.arange(q.shape[1])[:, None] - np.arange(q.shape[1])
    seen = (distance >= 0) & (distance < (window or q.shape[1]))
    dq, dk, dv = map(np.zeros_like, (q, k, v))
    for head in range(len(q)):
        shared = head // (len(q) // len(k))
        scores = np.where(seen, scale * q[head] @ k[shared].T, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        shares /= shares.sum(-1, keepdims=True)
        d_shares = dy[head] @ v[shared].T
        d_scores = scale * shares * (d_shares - (shares * d_shares).sum(-1, keepdims=True))
        dq[head] = d_scores @ k[shared]
        dk[shared] += d_scores.T @ q[head]
        dv[shared] += shares.T @ dy[head]
    return [x.swapaxes(0, 1) for x in (dq, dk, dv)]


async def check_attention(lengths, heads, key_heads, size, window, mixed, variant=None):
    rows, scale = sum(lengths), 2 / size**0.5
    q, dy = (stored(normal(rows, heads, size, seed=seed), mixed) for seed in (0, 1))
    k, v = (stored(normal(rows, key_heads, size, seed=seed), mixed) for seed in (2, 3))
    positions = np.concatenate([np.arange(length) for length in lengths])

    def attend(q, k, v, positions):
        cache = nn.Cache(positions, max(lengths))
        cache.store(0, k, v, window)
        return cache.attend(0, q, scale)

    sequences = zip(*(np.split(x, np.cumsum(lengths)[:-1]) for x in (q, k, v, dy)), strict=True)
    parts = [attention_gradients(*sequence, scale, window) for sequence in sequences]
    expected = [np.concatenate(each) for each in zip(*parts, strict=True)]
    found = await gradients(attend, dy, q, k, v, positions, mixed=mixed, variant=variant)
    check(found, expected, mixed)


@both_plans
@pytest.mark.parametrize(
    ("lengths", "heads", "key_heads", "size", "window", "mixed"),
    [
        pytest.param([70, 1, 6], 2, 2, 20, None, False, id="ragged"),
        pytest.param([67, 67], 6, 2, 36, None, False, id="shared-keys"),
        pytest.param([83, 5, 30], 3, 1, 8, 9, False, id="window"),
        pytest.param([37, 37], 4, 2, 64, 21, True, id="mixed"),
    ],
)
async def test_attention(lengths, heads, key_heads, size, window, mixed, software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    await check_attention(lengths, heads, key_heads, size, window, mixed)


@also_in_firefox
@both_precisions
async def test_attention_as_the_tabgpt_preset_has_it(mixed, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    await check_attention([128, 128], 2, 2, 48, None, mixed)


@pytest.mark.targets("dawn")
async def test_attention_on_matrix_units(monkeypatch):
    # So that a small head has two chunks, each in two subgroups. A large one is slow to compile.
    await pretend(monkeypatch, is_software=False, workgroup_memory=9000)
    monkeypatch.setattr(packed_attention, "MOST_SUMS", 16)
    await check_attention([11, 62], 4, 2, 32, window=40, mixed=True, variant="matrix")


@both_plans
async def test_attention_over_2048_tokens(software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    await check_attention([2048], 1, 1, 8, None, mixed=False)


@both_plans
@pytest.mark.parametrize(
    ("shape", "weighted", "mixed"),
    [((67, 263), True, False), ((5, 7, 24), False, False), ((70, 3, 12), True, True)],
    ids=str,
)
async def test_rms_norm(shape, weighted, mixed, software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    x, dy, eps = stored(3 * normal(*shape), mixed), stored(normal(*shape, seed=1), mixed), 0.5
    weights = [normal(shape[-1])] if weighted else []
    scale = (np.square(x, dtype=float).mean(-1, keepdims=True) + eps) ** -0.5
    unit, d_unit = x * scale, dy.astype(float) * (weights[0] if weighted else 1)
    expected = [scale * (d_unit - unit * (unit * d_unit).mean(-1, keepdims=True))]
    expected += [(dy * unit).reshape(-1, shape[-1]).sum(0) for _ in weights]

    def norm(x, weight=None):
        return ops.rms_norm(x, weight, eps)

    check(await gradients(norm, dy, x, *weights, mixed=mixed), expected, mixed)


@both_precisions
@pytest.mark.parametrize(("interleaved", "rows"), [(False, 5), (True, 5), (True, 70)])
async def test_rope(interleaved, rows, mixed):
    x, dy = (stored(normal(rows, 3, 36, seed=seed), mixed) for seed in (0, 1))
    positions = np.resize([0, 1, 7, 511, 2047], rows)
    angles = positions[:, None, None] * 1e4 ** (-np.arange(12) / 12)
    halves = slice(0, 12), slice(12, 24)
    real, imaginary = (slice(0, 24, 2), slice(1, 24, 2)) if interleaved else halves
    dx = dy.astype(float)
    pairs = (dx[..., real] + 1j * dx[..., imaginary]) * np.exp(-1j * angles)
    dx[..., real], dx[..., imaginary] = pairs.real, pairs.imag

    def rotate(x, positions):
        return ops.rope(x, positions, ops.Rotation(24, 1e4, interleaved))

    check(await gradients(rotate, dy, x, positions, mixed=mixed), [dx], mixed)


@both_precisions
@pytest.mark.parametrize(
    ("op", "reference"),
    [
        (ops.gelu, lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
        (ops.silu, lambda x: x / 2 * (1 + np.tanh(x / 2))),
        (ops.relu_squared, lambda x: np.maximum(x, 0) ** 2),
        (lambda x: ops.softcap(x, 5), lambda x: 5 * np.tanh(x / 5)),
        (lambda x: x * x + x * -0.5, lambda x: x * x - x / 2),
    ],
    ids=["gelu", "silu", "relu_squared", "softcap", "arithmetic"],
)
async def test_functions(op, reference, mixed):
    shape = (3, 260 if mixed else 263)
    x, dy = stored(3 * normal(*shape), mixed), stored(normal(*shape, seed=1), mixed)
    x[0, :3] = 0, 90, -90
    slope = (reference(x.astype(float) + 1e-7) - reference(x.astype(float) - 1e-7)) / 2e-7
    check(await gradients(op, dy, x, mixed=mixed), [dy * slope], mixed)


@both_plans
async def test_a_broadcast_operand_gets_a_sum(software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    x, row, number, dy = normal(37, 7), normal(7), normal(1), normal(37, 7, seed=1)
    dx = dy.astype(float) * number
    expected = dx, dx.sum(0), (dy * (x.astype(float) + row)).sum().reshape(1)
    check(await gradients(lambda x, a, b: (x + a) * b, dy, x, row, number), expected)


@both_precisions
async def test_columns_are_joined_with_zeros_between(mixed):
    x, dy = stored(normal(5, 100), mixed), stored(normal(5, 12), mixed)
    dx = np.zeros(x.shape)
    dx[:, 8:20], dx[:, 64:76] = dy * x[:, 64:76].astype(float), dy * x[:, 8:20].astype(float)
    actual = await gradients(lambda x: x.columns(64, 12) * x.columns(8, 12), dy, x, mixed=mixed)
    check(actual, [dx], mixed)


@both_plans
@pytest.mark.parametrize(("vocab_size", "mixed"), [(7, False), (1031, False), (1028, True)])
async def test_cross_entropy(vocab_size, mixed, software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    logits, dy = stored(4 * normal(5, vocab_size), mixed), normal(5, 1)
    logits[1] += 100  # which would overflow a plain exponential
    targets = np.array([0, vocab_size - 1, 3, 3, 5])
    chances = np.exp(logits.astype(float))
    chances /= chances.sum(-1, keepdims=True)
    chances[np.arange(5), targets] -= 1
    actual = await gradients(ops.cross_entropy, dy, logits, targets, mixed=mixed)
    check(actual, [chances * dy], mixed)


@both_precisions
async def test_a_table_that_is_embedding_and_head_gets_both_gradients(mixed):
    ids = np.array([36, 0, 17, 17, 5, 36, 17, *range(0, 30, 2)])
    table, dy = normal(37, 20), normal(len(ids), 37)
    expected = dy.astype(float).T @ table[ids]
    np.add.at(expected, ids, dy.astype(float) @ table)

    def embed_and_score(table):
        arena = gpu.Trace.current().arena
        tokens = SortedTokens.allocate(arena, len(ids), table.rows)
        tokens.write(arena, ids)
        return ops.matmul(ops.embed(tokens, table), table)

    check(await gradients(embed_and_score, dy, table, mixed=mixed), [expected], mixed)


async def test_a_weight_that_nothing_uses_is_refused():
    x = normal(3, 8)
    with pytest.raises(UnsupportedError, match="No gradient reaches 1"):
        await gradients(lambda x, _: ops.silu(x), x, x, x)


@both_plans
@pytest.mark.parametrize("shape", [(5, 37), (3, 2, 1200)], ids=str)
async def test_softmax_and_centering(shape, software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    x, dy = 30 * normal(*shape) + 100, normal(*shape, seed=1)
    odds = np.exp(x.astype(float) - x.max(-1, keepdims=True))
    y = odds / odds.sum(-1, keepdims=True)
    check([await run(ops.softmax, x)], [y])
    check([await run(ops.centered, x)], [x - x.mean(-1, float, keepdims=True)])
    check(await gradients(ops.centered, dy, x), [dy - dy.mean(-1, float, keepdims=True)])
    x /= 30
    y = np.exp(x.astype(float)) / np.exp(x.astype(float)).sum(-1, keepdims=True)
    check(await gradients(ops.softmax, dy, x), [y * (dy - (y * dy).sum(-1, keepdims=True))])
