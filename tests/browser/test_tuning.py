"""Profiles, the tuner and pins. The clock is replaced: a software GPU's times mean nothing."""

import functools
from pathlib import Path

import pytest

import tablm
from tablm import gpu
from tablm.ops import tilings
from tablm.storage.folders import Folder
from tablm.tuning import measuring, shelf, trials, tuner
from tests.browser.support import error, fetch, golden, kernels_of, pretend


def reload_page():
    tuner._tuners.clear()


def fresh(test):
    """No pin outlives the test."""

    @functools.wraps(test)
    async def wrapped(*arguments, **fixtures):
        reload_page()
        try:
            await test(*arguments, **fixtures)
        finally:
            await (await Folder.root()).remove(shelf.FILE)
            reload_page()

    return wrapped


async def pretend_software(monkeypatch):
    """So that the same variants are expected on a real GPU."""
    await pretend(monkeypatch, is_software=True, matrix_units=[])


def set_clock(monkeypatch, **seconds):
    """Only two jobs' variants enter, to save compiling. Gives the list of those that were timed."""
    timed = []

    async def clock(_, arena, watch):
        (variant,) = arena.variants.values()
        timed.append(variant)
        return seconds.get(variant, 1.0)

    entrants = {"quantized": ["plain", "dot8"], "matvec": ["float"]}
    monkeypatch.setattr(trials, "seconds_of_kernels", clock)
    monkeypatch.setattr(tuner, "candidates", lambda job: entrants.get(job, []))
    return timed


def in_force(state, job):
    return state["jobs"][job]["variant"], state["jobs"][job]["source"]


@fresh
async def test_the_profile_follows_the_adapter_and_skips_what_it_lacks(monkeypatch):
    await pretend_software(monkeypatch)
    assert (await tablm.lab.tune())["profile"] == "software"
    reload_page()
    await pretend(monkeypatch, is_software=False, vendor="nvidia")
    state = await tablm.lab.tune()
    assert (state["profile"], state["measured"], state["trials"]) == ("nvidia", True, [])
    assert "vendor is nvidia" in state["reason"]
    assert in_force(state, "quantized") == ("dot8", "profile")
    assert "subgroup matrices" in state["jobs"]["quantized"]["obstacles"]["matrix"]


@fresh
async def test_an_unmeasured_profile_is_tuned_once_for_each_version(monkeypatch):
    timed = set_clock(monkeypatch, dot8=0.5)
    monkeypatch.setattr(trials, "TIMED", trials.SMALL)
    await pretend(monkeypatch, is_software=False, vendor="intel")
    for version, count in ("1", 2), ("1", 2), ("2", 4):
        monkeypatch.setattr(tablm, "__version__", version)
        reload_page()
        state = await tablm.lab.tune()
        assert (state["profile"], len(timed)) == ("generic", count)
        assert in_force(state, "quantized") == ("dot8", "tuned")


@fresh
async def test_neither_an_idle_clock_nor_the_cost_of_a_submit_is_timed(monkeypatch):
    worked, seconds, submit = 0, {"wide": 5e-5, "tile": 6e-5}, 1e-4

    async def clock(program, at_least, per_submit=1, watch=None):
        nonlocal worked
        slowness, worked = 3.5 if worked < 0.4 else 1, worked + at_least
        products = sum(step.kernel.startswith("matmul") for step in program.dispatches)
        return max(submit, slowness * products * seconds[program.arena.variants["exact"]])

    monkeypatch.setattr(measuring, "seconds_per_run", clock)
    monkeypatch.setattr(trials, "TIMED", trials.SMALL)
    monkeypatch.setattr(tuner, "candidates", lambda _: ["wide", "tile"])
    await pretend(monkeypatch, is_software=False, vendor="nvidia")
    state = await tablm.lab.tune(measure="exact")
    assert {each["variant"]: each["seconds"] for each in state["trials"]} == pytest.approx(seconds)


@fresh
async def test_a_fast_wrong_variant_is_never_timed_pinned_or_used(monkeypatch):
    await pretend_software(monkeypatch)
    timed, operands = set_clock(monkeypatch, dot8=0.1), tilings.Dot8.operands

    def doubled(self, task):
        return operands(self, tilings.Product(task.x * 2.0, task.w))

    monkeypatch.setattr(tilings.Dot8, "operands", doubled)
    state = await tablm.lab.tune(measure=True)
    assert (timed, in_force(state, "quantized")) == (["float", "plain"], ("plain", "tuned"))
    with pytest.raises(tablm.UnsupportedError, match="wrong answer"):
        await tablm.lab.tune(pin={"quantized": "dot8"})

    await tablm.lab.tune(reset=True)
    reload_page()
    await pretend(monkeypatch, is_software=False, vendor="nvidia")
    with pytest.warns(UserWarning, match="wrong answer"):
        assert in_force(await tablm.lab.tune(), "quantized") == ("tile", "profile")


def spoil_products(monkeypatch, when):
    matmul = trials.ops.matmul
    monkeypatch.setattr(trials.ops, "matmul", lambda x, w: matmul(x * 2.0 if when() else x, w))


@fresh
async def test_kernels_that_fail_with_subgroups_are_tried_without(monkeypatch):
    device = await gpu.device()
    features = device.features | {"subgroups"}
    await pretend(monkeypatch, features=features, subgroup_size=device.subgroup_size)
    await pretend_software(monkeypatch)
    spoil_products(monkeypatch, lambda: "subgroups" in device.features)
    with pytest.warns(UserWarning, match="without subgroups"):
        assert in_force(await tablm.lab.tune(), "exact") == ("plain", "profile")
    assert not device.subgroup_size


@fresh
async def test_nothing_is_loaded_if_every_variant_is_wrong(models, monkeypatch):
    await pretend(monkeypatch, features=frozenset(), subgroup_size=None)
    await pretend_software(monkeypatch)
    set_clock(monkeypatch)
    spoil_products(monkeypatch, lambda: True)
    with pytest.raises(tablm.GPUError, match=r"No kernel for decoding works.*wrong answer"):
        await tablm.load(f"{models}llama.gguf")


@fresh
async def test_a_gpu_error_in_one_variant_leaves_the_others_to_be_timed(monkeypatch):
    async def clock(_, arena, watch):
        if arena.variants["quantized"] == "plain":
            raise tablm.GPUError("It was refused.")
        return 1.0

    await pretend_software(monkeypatch)
    set_clock(monkeypatch)
    monkeypatch.setattr(trials, "seconds_of_kernels", clock)
    state = await tablm.lab.tune(measure="quantized")
    assert in_force(state, "quantized") == ("dot8", "tuned")
    assert "It was refused." in state["trials"][0]["problem"]


@fresh
async def test_a_pin_reaches_a_loaded_model_and_outlasts_the_page(models, monkeypatch):
    await pretend_software(monkeypatch)
    model = await tablm.load(f"{models}llama.gguf", precision="exact", context=80)
    await tablm.lab.tune(model, pin={"exact": "wide"})
    expected = await golden(models, "llama")
    logits = await model.logits(expected["ids"])
    assert error(logits[-len(expected["logits"]) :], expected["logits"]) < 1e-4
    kernels = await kernels_of(model)
    assert {name for name in kernels if name.startswith("matmul")} == {"matmul/wide"}
    reload_page()
    assert in_force(await tablm.lab.tune(), "exact") == ("wide", "pinned")
    assert in_force(await tablm.lab.tune(pin={"exact": None}), "exact") == ("plain", "profile")


@fresh
async def test_a_tab_neither_lifts_nor_brings_back_the_pins_of_another():
    first, second = [tuner.Tuner(await gpu.device()) for _ in range(2)]
    await first.pin({"norm": "naive"})
    await second.pin({"norm": None, "sampling": "naive"})
    await first.pin({"attention": "naive"})
    assert [entry["pins"] for entry in (await shelf.read()).values()] == [
        {"sampling": "naive", "attention": "naive"}
    ]


@pytest.mark.parametrize(
    ("pin", "cause"),
    [
        ({"prefill": "tile"}, "no job 'prefill'"),
        ({"dense": "fastest"}, "no variant 'fastest'"),
        ({"exact": "dot8"}, "rounds too much"),
        ({"dense": "matrix"}, "needs subgroup matrices"),
        ("tile", "Call it like this"),
    ],
)
async def test_a_bad_pin_is_named(pin, cause, monkeypatch):
    await pretend_software(monkeypatch)
    with pytest.raises(tablm.Error, match=cause):
        await tablm.lab.tune(pin=pin)


@pytest.fixture
def stored_tuning():
    return Path(__file__).parents[1] / "stored" / "tuning-v1.json"


@fresh
async def test_a_version_1_tuning_opens(stored_tuning):
    async with (await Folder.root()).writing(shelf.FILE) as stream:
        await stream.write((await fetch(stored_tuning)).decode())
    here = tuner.tuner_for(await gpu.device())
    here._key, here._software = "some GPU: 16 KiB", "tablm 0.1.0 in some browser"
    state = await tablm.lab.tune()
    assert in_force(state, "exact") == ("wide", "pinned")
    assert in_force(state, "quantized") == ("dot8", "tuned")


@fresh
async def test_a_resumed_run_keeps_its_variants(monkeypatch):
    settings = {"layers": 1, "width": 16, "context": 8, "batch": 2, "sample_every": 0}
    data = await tablm.dataset(text="Call me Ishmael. Some years ago. " * 400, vocab_size=300)
    await tablm.lab.tune(pin={"exact": "register"})
    run = await tablm.pretrain(data, name="kernels", precision="f32", **settings)
    await run.checkpoint()
    await run.close()
    await tablm.lab.tune(reset=True)
    run = await tablm.pretrain(name="kernels")
    assert "matmul/register" in {s.kernel for s in run._trainer.programs["losses"].dispatches}
    await run.close()
    await pretend(monkeypatch, subgroup_size=64)
    with pytest.warns(UserWarning, match="began with the kernel 'register'"):
        await (await tablm.pretrain(name="kernels")).close()
    await tablm.delete_run("kernels")
