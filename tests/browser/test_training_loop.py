"""The loop: its schedule, its pace, how it stops, and what it refuses."""

import asyncio
import math
import re

import numpy as np
import pytest

import tablm
from tablm import models
from tablm.training import PRESETS, Config, fit
from tablm.training.pretrainer import Pretrainer
from tests.browser.runs import read, started, state_bytes, text_data
from tests.browser.support import error, golden
from tests.oracles.training_cases import settings

pytestmark = pytest.mark.targets("core")


async def saved_step(step):
    """Python closes a loop that was left by `break` a little later."""
    for _ in range(500):
        if [saved.step for saved in await tablm.saved_runs()] == [step]:
            return True
        await asyncio.sleep(0.02)
    return False


async def test_an_overflow_is_skipped_and_counted_until_the_loss_scale_fits(training):
    async with started(training, precision="mixed") as run:
        run._trainer.optimizer.set_state(loss_scale=2.0**30)
        before = await state_bytes(run)
        await run.train(2)
        after = await state_bytes(run)
        assert [name for name in before if before[name] != after[name]] == ["optimizer"]
        assert (run.skipped_steps, run.history[-1].loss_scale) == (2, 2.0**28)
        await run.train(20)
        assert not run.history[-1].skipped
        assert run.history[-1].loss_scale == 2.0 ** (30 - run.skipped_steps)
        assert all(np.isfinite(w).all() for w in (await read(run, "weights")).values())


async def test_a_run_that_gives_only_nan_is_stopped(training):
    async with started(training) as run:
        run._trainer.arena.write(run._trainer.network.lnf.weight, np.float32([np.nan]))
        with pytest.raises(tablm.DivergedError, match="lower learning_rate"):
            await run.train()
        assert run.skipped_steps == 40


async def test_finish_now_winds_the_rate_down_and_survives_a_reload(training):
    async with started(training, name="short", schedule="wsd") as run:
        await run.train(20)
        run.finish_now()
        await run.train(1)
        again = await tablm.pretrain(name="short")
        assert again.total_steps == 24
        await again.train()
        shares = [step.learning_rate / run.config.learning_rate for step in again.history[19:]]
        assert shares == pytest.approx(np.linspace(1, 0.05, 5))


async def test_only_quick_steps_that_nobody_watches_are_queued_far_ahead(training, monkeypatch):
    async def watch(run):
        return [step.loss async for step in run.steps(9)]

    outcomes = []
    for queued_seconds, train, expected in (
        (0, lambda run: run.train(9), [1, 2, 2, 2, 2, 2, 1, 2, 2]),
        (1e9, watch, [1, 2, 2, 2, 2, 2, 1, 2, 2]),
        (1e9, lambda run: run.train(9), [1, 2, 2, 3, 4, 5, 1, 2, 3]),
    ):
        monkeypatch.setattr("tablm.training.run.QUEUED_SECONDS", queued_seconds)
        async with started(training, eval_every=6) as run:
            in_flight = []

            def watched(*arguments, run=run, real=run._trainer.queue_step, in_flight=in_flight):
                in_flight.append(len(in_flight) + 1 - len(run.history))
                return real(*arguments)

            monkeypatch.setattr(run._trainer, "queue_step", watched)
            outcomes.append((await train(run), run.evaluations))
            assert (in_flight, run.step, run.evaluations[0].step) == (expected, 9, 6)
    assert outcomes[0] == outcomes[1] == outcomes[2]


async def test_a_timed_save_behind_queued_steps_keeps_the_last_evaluation(training, monkeypatch):
    monkeypatch.setattr("tablm.training.run.QUEUED_SECONDS", 1e9)
    async with started(training, name="queued", eval_every=4) as run:

        def then_due(*arguments, real=run._trainer.queue_step):
            if run.step == 3:
                run._saved_at = -math.inf
            return real(*arguments)

        monkeypatch.setattr(run._trainer, "queue_step", then_due)
        await run.train(4)
        await run.discard()
        again = await tablm.pretrain(name="queued")
        await again.discard()
        assert [each.step for each in again.evaluations] == [4]


async def test_break_saves(training):
    async with started(training, name="left") as run:
        async for step in run.steps():
            if step.step == 3:
                break
        assert run.step in (3, 4)
        assert await saved_step(run.step)


@pytest.mark.parametrize(
    "busy_with",
    [{}, {"eval_every": 1}, {"sample_every": 1}, {"checkpoint_seconds": 0}],
    ids=["steps", "evaluations", "samples", "saves"],
)
async def test_cancel_saves_and_harms_nothing(training, busy_with):
    async with started(training, name="cancelled", sample_tokens=2, **busy_with) as run:
        for delay in (0.005, 0.02):
            task, first = asyncio.ensure_future(run.train(10**6)), run.step
            while len(run.history) == first and not task.done():
                await asyncio.sleep(0.005)  # Pyodide spins through a shorter sleep
            await asyncio.sleep(delay)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert [saved.step for saved in await tablm.saved_runs()] == [run.step]
        expected = (await golden(training, "training-gpt"))["losses"][: run.step]
        np.testing.assert_allclose([step.loss for step in run.history], expected, atol=1e-3)


async def test_stopping_loses_no_step_evaluation_or_sample(training):
    async with started(training, eval_every=3, sample_every=3, sample_tokens=2) as run:
        steps = run.steps()
        await anext(steps), await anext(steps)
        await steps.aclose()  # while the third is in flight
        assert len(run.history) == run.step == 3
        await run.train(3)
        assert [each.step for each in run.evaluations] == [3, 6]
        assert [each.step for each in run.samples] == [3, 6]


async def test_the_timer_saves_in_the_middle_of_a_loop(training):
    async with started(training, name="timed", checkpoint_seconds=0) as run:
        async for step in run.steps(2):
            assert [saved.step for saved in await tablm.saved_runs()] == [step.step]


async def test_the_model_follows_the_weights_and_the_held_out_set_is_fixed(training):
    async with started(training) as run:
        rows = await run.data.held_out(run.config.eval_rows, run.config.context)
        for _ in range(2):
            logits = np.array([await run.model.logits(row[:-1].tolist()) for row in rows], float)
            chosen = np.take_along_axis(logits, rows[:, 1:, None].astype(int), 2)[..., 0]
            nats = np.log(np.exp(logits).sum(-1)) - chosen
            size = sum(len(run.data.tokenizer.token_bytes(id)) for id in rows[:, 1:].ravel())
            expected = (run.step, nats.mean(), nats.sum() / math.log(2) / size)
            assert await run.evaluate() == pytest.approx(expected, rel=1e-5)
            await run.train(5)


async def test_a_seed_decides_the_first_weights(training):
    data, firsts = await text_data(training), []
    for seed in (1, 1, 2):
        run = await tablm.pretrain(data, **settings("gpt", seed=seed))
        firsts.append(await read(run, "weights"))
        await run.discard()
    tables = [weights["wte.weight"] for weights in firsts]
    assert error(tables[1], tables[0]) == 0 < error(tables[2], tables[0])
    assert tables[0].std() == pytest.approx(0.02, rel=0.05)
    zeros = {name for name, values in firsts[0].items() if not values.any()}
    assert zeros == {f"h.{n}.{part}.proj.weight" for n in (0, 1) for part in ("attn", "mlp")}


async def test_a_run_that_does_not_fit_is_refused_with_one_that_does(training):
    asked = settings("gpt", batch=96, memory_limit=2_000_000)
    with pytest.raises(tablm.OutOfMemoryError, match="limit of 2 MB") as refusal:
        await tablm.pretrain(await text_data(training), **asked)
    advice = re.search(r"This would, .*: batch=(\d+), accumulation=(\d+)\.", str(refusal.value))
    batch, accumulation = map(int, advice.groups())
    assert batch * accumulation == 96
    config = Config(**asked).changed({"batch": batch, "accumulation": accumulation})
    with (await fit.reserve(config, {}, Pretrainer)).arena as arena:
        assert arena.bytes_held <= 2_000_000


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"batch": 100_000}, tablm.OutOfMemoryError, "does not fit.*This would"),
        ({"memory_limit": 1000}, tablm.OutOfMemoryError, "Not even the smallest"),
        ({"learningrate": 1}, tablm.UsageError, "Try one of: learning_rate"),
        ({"preset": "huge"}, tablm.UsageError, "Choose from tiny"),
        ({"heads": 5}, tablm.UsageError, "multiple of 4 × heads"),
        ({"batch": 0}, tablm.UsageError, "batch must be a whole number"),
        ({"learning_rate": math.nan}, tablm.UsageError, "learning_rate must be"),
        ({"vocab_size": 300}, tablm.UsageError, "the data one of 260"),
        ({"context": 4096}, tablm.UsageError, "too short"),
        ({"architecture": "gemma4"}, tablm.UnsupportedError, "trains the architectures"),
        ({"name": " "}, tablm.UsageError, "A run's name"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
async def test_bad_settings_are_refused(training, changes, kind, message):
    with pytest.raises(kind, match=message):
        await tablm.pretrain(await text_data(training), **settings("gpt", **changes))


def test_the_tabgpt_preset_has_tabgpts_parameters():
    weights = models.from_shape(PRESETS["tabgpt"].shape).parameters().values()
    assert sum(math.prod(weight.shape) for weight in weights) == 23_994_240


async def test_the_tiny_preset_soon_knows_more_than_how_common_each_token_is():
    data = await tablm.dataset("moby-dick", vocab_size=PRESETS["tiny"].vocab_size)
    run = await tablm.pretrain(data, preset="tiny", eval_every=0, sample_every=0)
    try:
        await run.train(100)
        loss = (await run.evaluate()).loss
    finally:
        await run.discard()
    context = run.config.context
    counts = np.bincount((await data.batch(0, 0, 4000, context)).ravel().astype(np.intp)) + 1
    targets = (await data.held_out(run.config.eval_rows, context))[:, 1:]
    assert loss < -np.log(counts[targets] / counts.sum()).mean() - 0.4
