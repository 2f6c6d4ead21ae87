"""Tuning beside a download and between replies, with a pretended clock."""

import asyncio
from types import SimpleNamespace

import pytest

import tablm
from tablm import gpu, nn, ops
from tablm.generation import stepping
from tablm.loading import retuning, weights
from tablm.tuning import measuring, trials, tuner, watch
from tablm.tuning.profiles import SOFTWARE, Profile
from tests.browser.support import build, normal, place
from tests.browser.test_tuning import fresh, pretend_software, reload_page

GREEDY = {"temperature": 0, "max_tokens": 6, "ignore_eos": True, "draft": None}


async def pretend_untuned(monkeypatch, each_timing=None):
    """A GPU with no measured profile, on which "wide" beats "plain". A timing takes 1 s."""
    await pretend_software(monkeypatch)
    timed, guess = [], Profile("generic", False, SOFTWARE.preferences)

    async def clock(_, arena, watching):
        if each_timing:
            await each_timing(watching)
        (variant,) = arena.variants.values()
        timed.append(variant)
        return {"plain": 2.0, "wide": 1.0}[variant]

    monkeypatch.setattr(trials, "seconds_of_kernels", clock)
    monkeypatch.setattr(trials, "TIMED", trials.SMALL)
    monkeypatch.setattr(watch, "time", SimpleNamespace(perf_counter=lambda: len(timed)))
    monkeypatch.setattr(tuner, "profile_for", lambda _: (guess, ""))
    monkeypatch.setattr(tuner, "candidates", lambda job: ["wide", "plain"] * (job == "exact"))
    monkeypatch.setattr(retuning, "IDLE_SECONDS", 0.01)
    return timed


def load(models):
    return tablm.load(f"{models}llama.gguf", precision="exact", context=80)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def closed(model):
    model.close()
    await asyncio.gather(*retuning._tasks)


async def prompt_kernels(model):
    recording = await model.engine.program(stepping.fill_cache, model.engine.most_rows)
    return {step.kernel for step in recording.program.dispatches}


@fresh
async def test_a_long_download_hides_the_tuning(models, monkeypatch):
    timed, fill = await pretend_untuned(monkeypatch), weights.fill

    async def slow_fill(own, tensors, source, arena, progress):
        await until(lambda: arena.variants.get("exact") == "wide")
        return await fill(own, tensors, source, arena, progress)

    monkeypatch.setattr(weights, "fill", slow_fill)
    model = await load(models)
    assert model.engine.recorded(stepping.fill_cache, model.engine.most_rows)
    assert (timed, "matmul/wide" in await prompt_kernels(model)) == (["plain", "wide"], True)
    await closed(model)


@fresh
async def test_a_chat_begins_on_the_defaults_and_a_reply_keeps_its_kernels(models, monkeypatch):
    may_time = asyncio.Event()
    timed = await pretend_untuned(monkeypatch, lambda _: may_time.wait())
    model = await load(models)  # though no timing can end
    expected = await model.generate([5, 6, 7], **GREEDY)
    held = await model.engine.program(stepping.fill_cache, model.engine.most_rows)

    stream, looks, between = model.stream([5, 6, 7], **GREEDY), [], retuning._between_replies
    await stream.advance()
    monkeypatch.setattr(retuning, "_between_replies", lambda *a: looks.append(1) or between(*a))
    may_time.set()
    await until(lambda: len(looks) > 1 or not retuning._tasks)
    assert (timed, model.engine.arena.variants["exact"]) == (["plain", "wide"], "plain")
    assert (await stream.finish()).tokens == expected.tokens

    await asyncio.gather(*retuning._tasks)
    assert "matmul/wide" in await prompt_kernels(model)
    model.engine.cache.forget()
    assert (await model.generate([5, 6, 7], **GREEDY)).tokens == expected.tokens
    async with model.alone() as engine:  # a recording that a script holds still runs
        await engine.run(held, [nn.Span(engine.cache.take([]).index, 0, 2)], [5, 6])
    model.close()


@fresh
async def test_a_tuning_that_ran_out_of_time_goes_on_at_the_next_visit(monkeypatch):
    timed, device = await pretend_untuned(monkeypatch), await gpu.device()
    for expected, unfinished in (["plain"], True), *[(["plain", "wide"], False)] * 2:
        reload_page()
        await tuner.tuner_for(device).go_on(0.5, gives_way=False)
        assert (timed, tuner.tuner_for(device).unfinished) == (expected, unfinished)
    assert (await tablm.tuning.variants_for(device))["exact"] == "wide"


@fresh
async def test_a_want_of_memory_is_not_held_against_a_variant(monkeypatch):
    async def refuse(_):
        raise tablm.OutOfMemoryError("It is full.")

    await pretend_untuned(monkeypatch, refuse)
    here = tuner.tuner_for(await gpu.device())
    with pytest.raises(tablm.OutOfMemoryError):
        await here.go_on(9, gives_way=False)
    assert (here.trials, here.unfinished) == ([], True)


@pytest.mark.parametrize("gives_way", [False, True])
async def test_a_timing_that_other_work_disturbed_does_not_count(gives_way, monkeypatch):
    device, now, runs = await gpu.device(), 0.0, 0
    monkeypatch.setattr(measuring, "time", SimpleNamespace(perf_counter=lambda: now))
    with gpu.Arena(device) as own, gpu.Arena(device) as other:
        own.replayer.isTrial = True
        x, upload = await place(own, normal(2, 8)), await place(other, normal(2, 8))
        program, _ = await build(own, lambda x: ops.matmul(x, x), x)
        run = program.run

        def slow_run(*given):
            nonlocal now, runs
            now, runs = now + 1, runs + 1
            run(*given)
            if runs == 2:
                now += 50
                other.write(upload, normal(2, 8))

        program.run = slow_run
        timing = measuring.seconds_per_run(
            program, watch=watch.Watch(device, 1e6, gives_way=gives_way)
        )
        if gives_way:
            with pytest.raises(watch.CutShortError):
                await timing
        else:
            assert await timing == 1
