"""Whole training steps against PyTorch, and the optimizers against NumPy in float64."""

import numpy as np
import pytest

from tablm import gpu, ops
from tablm.ops import Tensor
from tablm.ops.tape import Tape
from tablm.training import AdamW, Weights, optimizer
from tests.browser.runs import read, started
from tests.browser.support import error, golden, normal, place, pretend
from tests.oracles.training_cases import STEPS

pytestmark = pytest.mark.targets("core")


async def check_first_gradients(run, expected, gate=1e-4):
    await run.train(1)
    gradients = await read(run, "gradients")
    assert len(gradients) == sum(key.startswith("gradient/") for key in expected)
    for name, gradient in gradients.items():
        assert error(gradient, expected[f"gradient/{name}"]) < gate, name


async def check_curve(run, expected):
    await run.train()
    assert run.step == STEPS
    losses, norms = zip(*((step.loss, step.gradient_norm) for step in run.history), strict=True)
    np.testing.assert_allclose(losses, expected["losses"], rtol=0, atol=1e-3)
    np.testing.assert_allclose(norms, expected["gradient_norms"], rtol=1e-3)
    assert (await run.evaluate()).loss == pytest.approx(expected["held_out_loss"], abs=1e-3)


@pytest.mark.parametrize("case", ["gpt", "llama"])
async def test_every_gradient_and_fifty_steps_match_pytorch(training, case):
    expected = await golden(training, f"training-{case}")
    async with started(training, case) as run:
        await check_first_gradients(run, expected)
        await check_curve(run, expected)


async def test_gradients_with_the_plans_of_a_real_gpu(training, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    async with started(training) as run:
        await check_first_gradients(run, await golden(training, "training-gpt"))


async def test_accumulating_two_halves_equals_the_whole_batch(training):
    expected = await golden(training, "training-gpt")
    async with started(training, batch=2, accumulation=2) as run:
        await check_first_gradients(run, expected)
        await check_curve(run, expected)


@pytest.mark.parametrize("case", ["gpt", "llama"])
async def test_mixed_precision_tracks_f32(training, case):
    expected = await golden(training, f"training-{case}")
    async with started(training, case, precision="mixed") as run:
        await check_first_gradients(run, expected, gate=1e-2)
        await run.train()
        losses = [step.loss for step in run.history]
        np.testing.assert_allclose(losses, expected["losses"], rtol=1e-2)
        assert run.skipped_steps == 0
        assert abs(losses[0] - expected["losses"][0]) > 1e-6  # or nothing was rounded


SHAPES = {"tall": (37, 10), "wide": (6, 21), "table": (9, 5), "vector": (7,)}
RATE, DECAY = 0.1, 0.3


class Updates:
    """An optimizer that is handed its gradients."""

    @classmethod
    async def build(cls, arena, precision):
        self = cls()
        weights = Weights(arena, {n: Tensor.empty(shape) for n, shape in SHAPES.items()}, precision)
        weights.assign({name: normal(*shape) for name, shape in SHAPES.items()})
        self.arena = arena
        self.optimizer = AdamW(weights, RATE, betas=(0.9, 0.99), weight_decay=DECAY, clip=1)
        with gpu.Trace(arena) as trace:
            self.optimizer.apply()
        self.program = await gpu.Program.build(trace)
        return self

    async def step(self, gradients):
        for name, slot in self.optimizer.tensors("gradients").items():
            self.arena.write(slot, gradients[name])
        self.program.run()
        return self.optimizer.verdict(await self.arena.read(self.optimizer.state))

    async def read(self):
        return {key: await self.arena.read(x) for key, x in self.optimizer.lasting().items()}


def random_gradients(seed):
    return {name: normal(*shape, seed=seed) for name, shape in SHAPES.items()}


async def test_adamw_clips_and_decays_only_matrices():
    weights = {name: normal(*shape).astype(float) for name, shape in SHAPES.items()}
    means, squares = dict.fromkeys(SHAPES, 0), dict.fromkeys(SHAPES, 0)
    with gpu.Arena(await gpu.device()) as arena:
        updates = await Updates.build(arena, precision="f32")
        for step in (1, 2, 3):
            gradients = random_gradients(step)
            norm = np.sqrt(sum(np.square(g, dtype=float).sum() for g in gradients.values()))
            assert (await updates.step(gradients)).gradient_norm == pytest.approx(norm, rel=1e-5)
            for name, weight in weights.items():
                gradient = gradients[name] / norm
                means[name] = 0.9 * means[name] + 0.1 * gradient
                squares[name] = 0.99 * squares[name] + 0.01 * gradient**2
                spread = np.sqrt(squares[name] / (1 - 0.99**step)) + 1e-8
                direction = means[name] / (1 - 0.9**step) / spread
                weight -= RATE * (direction + (DECAY * weight if weight.ndim == 2 else 0))
        actual = await updates.read()
    for name, weight in weights.items():
        first = normal(*weight.shape)
        assert error(actual[f"weights/{name}"] - first, weight - first) < 1e-4, name


@pytest.mark.targets("core", "firefox")
async def test_a_step_that_is_not_finite_changes_only_the_loss_scale(monkeypatch):
    monkeypatch.setattr(optimizer, "GROWTH_STEPS", 3)
    with gpu.Arena(await gpu.device()) as arena:
        updates = await Updates.build(arena, precision="mixed")
        scale = (await updates.step(random_gradients(1))).loss_scale
        before = await updates.read()
        for name, poison in (("tall", np.nan), ("table", np.inf), ("vector", -np.inf)):
            gradients = random_gradients(2)
            gradients[name].flat[-1] = poison
            verdict, scale = await updates.step(gradients), scale / 2
            assert (verdict.applied, verdict.loss_scale) == (False, scale)
        for key, after in (await updates.read()).items():
            kept = slice(2, 4) if key == "optimizer" else ...  # there, the count of steps
            np.testing.assert_array_equal(after[kept], before[key][kept])
        verdicts = [await updates.step(random_gradients(3)) for _ in range(3)]
        assert [each.loss_scale for each in verdicts] == [scale, scale, 2 * scale]
        assert all(np.isfinite(values).all() for values in (await updates.read()).values())


@pytest.mark.targets("dawn")
async def test_products_read_each_weights_own_f16_copy_and_never_a_stale_one():
    with gpu.Arena(await gpu.device()) as arena:
        arena.variants = {"dense": "matrix"}
        weights = Weights(arena, {name: Tensor.empty((16, 32)) for name in "ab"}, "mixed")
        weights.assign({"a": normal(16, 32), "b": (before := normal(16, 32, seed=1))})
        adamw, x = AdamW(weights, 0.5), normal(20, 32)
        placed = await place(arena, x)
        with Tape(arena, mixed=True) as tape:
            first = ops.matmul(placed, weights["b"])
            adamw.update(dict.fromkeys("ab", placed.row_range(0, 16)))
            second = ops.matmul(placed, weights["b"])
        (await gpu.Program.build(tape, [first, second])).run()
        assert error(after := await weights["b"].numpy(), before) > 0.3
        assert error(await arena.read(first), x @ before.T) < 2e-3
        assert error(await arena.read(second), x @ after.T) < 2e-3
