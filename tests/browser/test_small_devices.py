"""Estimates, refusals, the low-memory mode, and a GPU that is lost."""

import asyncio
from dataclasses import replace

import pytest

import tablm
from tablm import browser, gpu
from tablm.loading import pools
from tests.browser.remote import Remote, distance, loads_right, picked
from tests.browser.runs import started, state_bytes
from tests.browser.support import golden
from tests.browser.test_cache import FULL_DISK, failing
from tests.browser.test_loading import replace_in_js

GEMMA = {"own/gemma/gemma.gguf": "gemma4.gguf"}
TABLE_BYTES = 640 * 7 * 32 * 4  # in low-memory mode there is room for 512 of its 640 rows
OPTIONS = {"precision": "exact"}


async def test_an_estimate_is_what_the_load_takes_and_a_limit_is_kept(hub, models, monkeypatch):
    remote = await Remote.open(hub, monkeypatch, GEMMA)
    estimate = await tablm.estimate("own/gemma", **OPTIONS)
    assert estimate.gpu_bytes - estimate.low_memory_gpu_bytes == TABLE_BYTES // 5 - 512 * 4
    await remote.set()
    figures = r"needs [\d.]+ MB of GPU memory.* MB of weights.*memory_limit is [\d.]+ MB\. "
    for options, advice in [
        (
            {"memory_limit": estimate.gpu_bytes - 1, "low_memory": False},
            r"Try .*low_memory=True \(",
        ),
        ({"memory_limit": estimate.low_memory_gpu_bytes - 1}, r'Try quantize="Q8_0" \('),
        ({"memory_limit": 100_000}, "Choose a smaller model"),
    ]:
        with pytest.raises(tablm.OutOfMemoryError, match=figures + advice):
            await tablm.load("own/gemma", **OPTIONS, **options)
        assert await remote.sent() < 600_000, "only the header was read"
    assert not await tablm.cached_models()

    whole = await tablm.load("own/gemma", **OPTIONS, memory_limit=estimate.gpu_bytes)
    assert (whole.gpu_bytes, whole.low_memory) == (estimate.gpu_bytes, False)
    with pytest.warns(UserWarning, match="low-memory mode.*memory_limit"):
        small = await tablm.load("own/gemma", **OPTIONS, memory_limit=estimate.gpu_bytes - 1)
    assert (small.gpu_bytes, small.low_memory) == (estimate.low_memory_gpu_bytes, True)
    assert await distance(small, models, "gemma4") < 1e-4
    with pytest.raises(tablm.StorageError, match="low-memory mode"):
        await tablm.delete_cached_model("gemma.gguf")
    small.close()
    await tablm.delete_cached_model("gemma.gguf")


async def test_a_refused_load_falls_to_low_memory_mode(hub, models, monkeypatch):
    remote, device = await Remote.open(hub, monkeypatch, GEMMA), await gpu.device()
    monkeypatch.setattr(pools, "POOL_BYTES", TABLE_BYTES - 1)  # as a real table has its own buffer
    size = f"asked.size === {TABLE_BYTES} ? 2 ** 40 : asked.size"
    refusing = f"real => (asked) => real({{ ...asked, size: {size} }})"
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="ran out of mem"):
        replace_in_js(patch, device.handle, "createBuffer", refusing)
        model = await loads_right("own/gemma", models, "gemma4")
    assert model.low_memory
    await remote.set(down=True)
    expected = await golden(models, "gemma4")
    text = [*expected["ids"][:24].tolist(), *expected["greedy"].tolist()]
    alone = await model.generate(text[:24], max_tokens=6, temperature=0)
    together = await model.generate([text[:30], text[:36]], max_tokens=6, temperature=0)
    assert [token for out in (alone, *together) for token in out.tokens] == text[24:42]
    assert not await remote.set(), "the rows come from the disk"
    with pytest.warns(UserWarning, match="from the cache"):
        assert not (await loads_right("own/gemma", models, "gemma4")).low_memory


async def test_low_memory_mode_without_a_cache(hub, library, models, monkeypatch):
    await Remote.open(hub, monkeypatch, GEMMA)
    options = {"low_memory": True}
    await loads_right(await picked(library, "gemma4.gguf"), models, "gemma4", **options)
    await loads_right("own/gemma", models, "gemma4", **options, cache=False)
    failing(monkeypatch, *FULL_DISK)
    with pytest.warns(UserWarning, match="could not be cached"):
        await loads_right("own/gemma", models, "gemma4", **options)


@pytest.fixture(scope="module")
def quantized_table(tmp_path_factory):
    """A table of a type that has to be repacked on the GPU."""
    import gguf

    from tests.oracles import small_models
    from tests.oracles.model_file import Tensor

    name, kind = "per_layer_token_embd.weight", gguf.GGMLQuantizationType.Q5_0
    table = Tensor(gguf.quantize(small_models.build("gemma4").tensors[name].data, kind), kind)
    return small_models.write("gemma4", tmp_path_factory.mktemp("t") / "t.gguf", {}, {name: table})


async def test_a_repacked_table_gives_the_same_logits(quantized_table):
    ids = [639, 0, *range(300, 370)]
    whole, small = [
        await tablm.load(quantized_table, **OPTIONS, low_memory=x) for x in (False, True)
    ]
    assert small.low_memory
    assert (await small.logits(ids, last=3) == await whole.logits(ids, last=3)).all()


async def test_a_device_with_little_memory_chooses_low_memory_mode(models):
    browser.evaluate(
        "Object.defineProperty(navigator, 'deviceMemory', {value: 2 ** -9, configurable: true})"
    )
    try:
        with pytest.warns(UserWarning, match="GiB of memory"):
            assert (await tablm.load(f"{models}gemma4.gguf", **OPTIONS)).low_memory
    finally:
        browser.evaluate("delete navigator.deviceMemory")


async def lose_the_device():
    device = await gpu.device()
    device.handle.destroy()
    await device.handle.lost
    await asyncio.sleep(0)


async def test_after_a_lost_device_the_chat_goes_on_from_the_cache(hub, models, monkeypatch):
    monkeypatch.setattr(gpu.adapter, "_choice", gpu.adapter._Choice())
    remote = await Remote.open(hub, monkeypatch, {"own/tiny/tiny.gguf": "llama.gguf"})
    device = await gpu.device()
    with pytest.raises(tablm.GPUError, match="GPU was lost"):
        await tablm.load("own/tiny", progress=lambda *_: device.handle.destroy())
    model, options = await tablm.load("own/tiny", **OPTIONS), {"max_tokens": 4, "temperature": 0}
    chat, twin = model.chat(), model.chat()
    await chat.send("Hello", **options)
    twin.messages = list(chat.messages)
    expected = await twin.send("And?", **options)
    await remote.set(down=True)

    pending = model.stream("Hello", max_tokens=50, ignore_eos=True)
    await anext(pending)
    reading = asyncio.ensure_future(pending.finish())
    (await gpu.device()).handle.destroy()
    with pytest.raises(tablm.GPUError, match=r"GPU was lost.*Try again"):
        await reading
    assert (await chat.send("And?", **options)).tokens == expected.tokens
    assert chat.messages == twin.messages

    await lose_the_device()  # while nothing is running, so that nobody sees an error
    assert await distance(model, models) < 1e-4
    assert not await remote.set()
    model.close()
    await lose_the_device()
    with pytest.raises(tablm.UsageError, match="closed"):
        await model.generate("Hello")


@pytest.mark.targets("core")
async def test_after_a_lost_device_training_goes_on_from_its_checkpoint(training, monkeypatch):
    async with started(training) as whole:
        losses, expected = await whole.train(6), await state_bytes(whole)
    monkeypatch.setattr(gpu.adapter, "_choice", replace(gpu.adapter._choice, request=None))
    async with started(training) as unnamed, started(training, name="lost") as run:
        await run.train(2)
        with pytest.raises(tablm.GPUError, match="GPU was lost"):
            async for step in run.steps(9):
                if step.step == 4:
                    (await gpu.device()).handle.destroy()
        with pytest.warns(UserWarning, match="Going on from step 2"):
            assert await run.train(4) == losses[2:]
        assert await state_bytes(run) == expected
        assert [saved.step for saved in await tablm.saved_runs()] == [6]
        with pytest.raises(tablm.GPUError, match="had no checkpoint"):
            await unnamed.train(1)
