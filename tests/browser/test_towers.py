"""Pictures in a prompt, on the models of tests/oracles/towers.py, against transformers."""

import asyncio
import shutil

import numpy as np
import pytest

import tablm
from tablm import fusion, gpu
from tablm.vision.runner import Runner
from tests.browser.remote import Remote, picked
from tests.browser.support import error, golden
from tests.browser.test_cache import FULL_DISK, failing
from tests.oracles import adapter_cases, towers

GATE, F16_GATE = 1e-4, 8e-3  # as in test_models.py
GREEDY = {"temperature": 0, "ignore_eos": True, "max_tokens": towers.STEPS}
POINTS = "pixels", "embed", "layer.1", "output"
WIDE, TALL = towers.pictures()
pytestmark = pytest.mark.targets("core")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    from tests.oracles import drafters, goldens

    folder = tmp_path_factory.mktemp("towers")
    for name in towers.CASES:
        towers.write(name, folder)
    (others := folder / "drafters").mkdir()
    drafters.fill(others)
    shutil.copy(goldens.path("towers"), folder)
    return folder


@pytest.fixture
def served(hub, fake_hub, files, monkeypatch):
    monkeypatch.setattr(fake_hub, "library", files)
    return hub


async def loaded(files, name, form="gguf", **options):
    options = {"precision": "exact", "cache": False, **options}
    if form == "folder":
        return await tablm.load(f"{files}{name}/", **options)
    options.setdefault("mmproj", f"{files}mmproj-{name}.gguf")
    return await tablm.load(f"{files}{name}.gguf", **options)


async def expected_of(files, name):
    found = await golden(files, "towers")
    return {k.removeprefix(f"{name}."): v for k, v in found.items() if k.startswith(f"{name}.")}


def last_turn(model, name, **options):
    """The reply to the oracle's conversation."""
    bound = {"image_tokens": towers.CASES[name].image_tokens}
    return (
        model._turns([], {})
        .begin(towers.conversation(WIDE, TALL), GREEDY | bound | options)
        .finish()
    )


async def check_conversation(model, name, expected, gate=GATE):
    steps = []
    out = await last_turn(model, name, processor=lambda _, logits: steps.append(logits + 0))
    assert out.stats.prompt_tokens == expected["prompt_tokens"]
    assert error(np.stack(steps)[:, towers.COLUMNS], expected["steps"]) < gate
    assert out.tokens == expected["greedy"].tolist()


def count_tiles(monkeypatch):
    tiles, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda self, *given: tiles.append(1) or run(self, *given))
    return tiles


@pytest.mark.parametrize("form", ["folder", "gguf"])
@pytest.mark.parametrize("name", [name for name in towers.CASES if name != "gemma4-280"])
async def test_against_transformers(files, name, form):
    model, expected = await loaded(files, name, form), await expected_of(files, name)
    assert model.notes == ()
    shown = {"images": [WIDE, TALL], "image_tokens": towers.CASES[name].image_tokens}
    keep = [f"vision.{point}" for point in POINTS]
    found = await model.activations(towers.TEXT, keep=keep, **shown)
    for point in POINTS:
        assert error(towers.sample(found[f"vision.{point}"]), expected[point]) < GATE, point
    logits = await model.logits(towers.TEXT, last=towers.ROWS, **shown)
    assert error(logits[:, towers.COLUMNS], expected["logits"]) < GATE
    await check_conversation(model, name, expected)
    model.close()


async def test_gemma_4_at_its_usual_280_tokens(files):
    """The second picture lies across the end of a pass."""
    model = await loaded(files, "gemma4-280")
    await check_conversation(model, "gemma4-280", await expected_of(files, "gemma4-280"))
    model.close()


@pytest.mark.targets("dawn")
@pytest.mark.parametrize("name", ["gemma4-large", "qwen35"])
async def test_fast_with_the_merged_kernels_of_a_real_gpu(files, name, monkeypatch):
    monkeypatch.setattr(fusion, "pays_on", lambda _: True)
    model = await loaded(files, name, precision="fast")
    await check_conversation(model, name, await expected_of(files, name), F16_GATE)
    model.close()


async def test_the_cache_knows_a_picture_by_its_contents(files, monkeypatch):
    model, tiles = await loaded(files, "qwen35"), count_tiles(monkeypatch)
    chat, options = model.chat(), GREEDY | {"image_tokens": 12, "logprobs": 0}
    first = await chat.send("Hello", images=[WIDE], **options)
    assert [part["type"] for part in chat.messages[0]["content"]] == ["image", "text"]
    with monkeypatch.context() as patch:
        patch.setattr(tablm.Picture, "pixels", None)
        second = await chat.send("and you", **GREEDY)
    assert second.stats.cached_tokens >= first.stats.prompt_tokens - 4
    again = await model.chat().send("Hello", images=[WIDE.copy()], **options)
    assert (again.tokens, len(tiles)) == (first.tokens, 1)
    other = await model.chat().send("Hello", images=[255 - WIDE], **options)
    assert (other.stats.prompt_tokens, len(tiles)) == (first.stats.prompt_tokens, 2)
    assert other.stats.cached_tokens < 6
    assert other.logprobs[0] != first.logprobs[0]
    model.engine.cache.forget()  # the vectors are kept apart from the keys
    del chat.messages[-2:]
    assert ((await chat.send("and you", **GREEDY)).tokens, len(tiles)) == (second.tokens, 2)
    model.close()


@pytest.mark.parametrize("name", ["gemma3", "qwen35"])
async def test_a_batch_with_pictures_across_the_ends_of_passes(files, name, monkeypatch):
    monkeypatch.setattr(tablm.engine.engine, "MOST_ROWS", 16)
    model, expected = await loaded(files, name), await expected_of(files, name)

    def others():
        own = (model.generate("Hello", images=images, **GREEDY) for images in ([], [TALL]))
        return asyncio.gather(*own)

    alone = [out.tokens for out in await others()]
    model.engine.cache.forget()
    beside, *outs = await asyncio.gather(others(), last_turn(model, name), last_turn(model, name))
    assert [out.tokens for out in outs] == 2 * [expected["greedy"].tolist()]
    assert [out.tokens for out in beside] == alone
    for edit in None, {"layer.0": lambda x: x + 0}:
        logits = await model.logits(towers.TEXT, last=40, images=[WIDE, TALL], edit=edit)
        assert error(logits[-towers.ROWS :, towers.COLUMNS], expected["logits"]) < GATE
    edited = await last_turn(model, name, edit={"layer.0": lambda x: x * 1})
    assert edited.tokens == expected["greedy"].tolist()
    model.close()


@pytest.mark.parametrize(("name", "drafter"), [("qwen35", "mtp-qwen35/"), ("gemma4", "assistant/")])
async def test_drafts_give_the_same_tokens(files, name, drafter):
    model = await loaded(files, name, drafter=f"{files}drafters/{drafter}")
    options = {
        "images": [TALL],
        "image_tokens": 20,
        "max_tokens": 12,
        "seed": 3,
        "ignore_eos": True,
    }
    options |= {"repetition_penalty": 1.2, "presence_penalty": 0.5}
    plain = await model.generate(towers.TEXT, draft=None, **options)

    class Knowing:
        def propose(self, tokens, count):
            assert all(type(id) is int and 0 <= id < model.tokenizer.vocab_size for id in tokens)
            return [*plain.tokens[len(tokens) - plain.stats.prompt_tokens :][: count - 1], 7]

    for draft in "head", "ngram", Knowing():
        model.engine.cache.forget()
        out = await model.generate(towers.TEXT, draft=draft, draft_tokens=3, **options)
        assert out.tokens == plain.tokens
    assert 0 < out.stats.accepted_tokens < out.stats.drafted_tokens
    model.close()


async def test_an_adapter_and_a_cancelled_reply_leave_nothing_behind(files, monkeypatch):
    model, tiles = await loaded(files, "qwen35"), count_tiles(monkeypatch)
    expected, logits = await expected_of(files, "qwen35"), []
    await check_conversation(model, "qwen35", expected)
    await model.use_adapter(adapter_cases.adapter(model.engine.network))
    await last_turn(model, "qwen35", max_tokens=1, processor=lambda _, own: logits.append(own + 0))
    assert error(logits[0][towers.COLUMNS], expected["steps"][0]) > 0.01
    await model.use_adapter(None)
    stream, run = model._turns([], {}).begin(towers.conversation(WIDE, 255 - TALL), {}), Runner.run
    with monkeypatch.context() as patch:
        patch.setattr(Runner, "run", lambda *given: stream.cancel() or run(*given))
        assert (await stream.finish()).finish_reason == "cancelled"
    await check_conversation(model, "qwen35", expected)
    assert len(tiles) == 3
    model.close()


@pytest.mark.targets("chromium")
async def test_low_memory_mode(files):
    model = await loaded(files, "gemma4", low_memory=True)
    assert model.low_memory
    await check_conversation(model, "gemma4", await expected_of(files, "gemma4"))
    model.close()


@pytest.mark.parametrize("name", ["gemma4", "qwen35"])
async def test_a_picture_of_one_row_or_one_column(files, name):
    model = await loaded(files, name)
    shown = {"images": [WIDE[:1], TALL[:, :1]], "image_tokens": 16, "last": 1}
    found = await model.activations("Hello", keep=["vision.output", "logits"], **shown)
    assert len(found["vision.output"]) == 32
    assert np.isfinite(found["logits"]).all()
    model.close()


async def test_edits_reach_into_the_tower(files):
    model, name = await loaded(files, "smolvlm"), "vision.layer.0"
    own, theirs = WIDE, 255 - WIDE
    found = await model.activations(
        "Hello", images=[theirs], keep=["vision.layer.*", "logits"], last=1
    )
    assert list(found) == [name, "vision.layer.1", "logits"]
    before = await model.logits("Hello", images=[own], last=1)
    edit = {name: lambda _: found[name]}
    assert (
        error(await model.logits("Hello", images=[own], last=1, edit=edit), found["logits"]) < GATE
    )
    assert error(before, found["logits"]) > 0.01
    assert error(await model.logits("Hello", images=[own], last=1), before) < 1e-6
    edited = await model.generate("Hello", images=[own], edit=edit, **GREEDY)
    assert edited.tokens == (await model.generate("Hello", images=[theirs], **GREEDY)).tokens
    with pytest.raises(tablm.UsageError, match="N up to 1"):
        await model.activations("Hello", images=[own], keep="vision.layer.2")
    with pytest.raises(tablm.UsageError, match="needs images="):
        await model.logits("Hello", edit=edit)
    model.close()


async def test_only_an_id_marks_a_place(files):
    model = await loaded(files, "smolvlm")
    shown, encode = {"images": TALL, "image_tokens": 16}, model.tokenizer.encode
    plain, spelt = [
        (await model.chat().send(text, max_tokens=0, **shown)).stats.prompt_tokens
        for text in ("", "<image>")
    ]
    assert spelt - plain == len(encode("<image>")) > 1
    ids = encode("<image>Hello", bos=True, special=True)
    assert (await model.logits(ids, **shown) == await model.logits("Hello", **shown)).all()
    with pytest.raises(tablm.UsageError, match="There are 0 of those for 1"):
        await model.logits(encode("<image>Hello"), **shown)
    (chat := model.chat()).messages.append({"role": "user", "content": [{"type": "image_url"}]})
    with pytest.raises(tablm.UsageError, match="image_url is for chat_completion"):
        await chat.send("Hello")
    model.close()


async def test_refusals_lose_nothing(files, monkeypatch):
    for name, options, sent, cause in [
        ("gemma3", {}, {"image_tokens": 8}, "Gemma 3 needs 9 tokens"),
        ("gemma3", {"mmproj": "auto"}, {}, "no vision tower was found"),
        ("gemma3", {"mmproj": None}, {}, "mmproj=None"),
        ("gemma3", {"mmproj": f"{files}mmproj-qwen35.gguf"}, {}, "kind 'qwen3vl_merger'"),
        ("gemma3", {"mmproj": f"{files}gemma3.gguf"}, {}, "is no mmproj file"),
        ("gemma3", {}, {"images": [b"no picture"]}, "picture"),
        ("gemma4-large", {}, {}, "which is 80 tokens. This picture takes 264"),
        ("smolvlm", {"context": 100}, {}, "112 of them for pictures"),
        ("drafters/qwen35", {"form": "folder"}, {}, "takes only text"),
    ]:
        model = await loaded(files, name, **options)
        chat = model.chat("Hello")
        with pytest.raises(tablm.Error, match=cause):
            await chat.send("Hello", **{"images": [WIDE], **sent})
        assert len(chat.messages) == 1
        assert await model.sees() == (
            "only text" not in cause and options.get("mmproj", "") not in ("auto", None)
        )
        model.close()


async def test_a_picture_that_fails_late_ends_only_its_request(files, monkeypatch):
    async def fail(*_):
        raise tablm.FormatError("Spoilt.")

    model = await loaded(files, "gemma3")
    await model.load_tower()
    monkeypatch.setattr(tablm.Picture, "pixels", fail)
    requests = (model.generate(towers.TEXT, images=each, **GREEDY) for each in ([WIDE], []))
    failed, out = await asyncio.gather(*requests, return_exceptions=True)
    assert (str(failed), len(out.tokens)) == ("Spoilt.", towers.STEPS)
    model.close()


@pytest.mark.targets("chromium")
@pytest.mark.parametrize("form", ["gguf", "folder"])
async def test_it_is_downloaded_late_and_cached_with_the_model(served, files, form, monkeypatch):
    from tablm.loading import weights

    own = {"g-Q4_K_M.gguf": "gemma3.gguf", "mmproj-F16.gguf": "mmproj-gemma3.gguf"}
    own["mmproj-F32.gguf"] = "mmproj-qwen35.gguf"
    if form == "folder":
        own = {
            n: f"gemma3/{n}"
            for n in ("model.safetensors", *(f"{stem}.json" for stem in towers.DOCUMENTS))
        }
    remote = await Remote.open(served, monkeypatch, {f"own/g/{k}": v for k, v in own.items()})
    monkeypatch.setattr(weights, "LARGEST_GAP", 64)
    model, expected = (
        await tablm.load("own/g", precision="exact"),
        await expected_of(files, "gemma3"),
    )
    held, reports = model.gpu_bytes, []
    assert await model.sees()
    assert not [
        e for e in await remote.set() if "mmproj" in e["path"] or "preprocessor" in e["path"]
    ]
    assert model.gpu_bytes == held
    cancelled = model.stream("Hello", images=[TALL], progress=lambda *_: cancelled.cancel())
    assert (await cancelled.finish()).finish_reason == "cancelled"
    await model.chat().send(
        "Hello", images=[TALL], max_tokens=1, progress=lambda *both: reports.append(both)
    )
    assert reports[0][0] == 0 < reports[-1][0] == reports[-1][1] <= await remote.sent()
    (await tablm.load("own/g", precision="exact")).close()  # which leaves the tower's copy alone
    (cached,) = await tablm.cached_models()
    assert cached.complete
    await remote.set(down=True)
    for source in "own/g", cached:
        await check_conversation(await tablm.load(source, precision="exact"), "gemma3", expected)


@pytest.mark.targets("chromium")
async def test_a_full_disk_is_told_of_and_spares_the_cached_model(served, files, monkeypatch):
    own = {"own/g/g-Q4_K_M.gguf": "gemma3.gguf", "own/g/mmproj-F16.gguf": "mmproj-gemma3.gguf"}
    remote = await Remote.open(served, monkeypatch, own)
    model = await tablm.load("own/g", precision="exact")
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="tower.*storage is full"):
        failing(patch, *FULL_DISK[:3])  # from the first write on
        await model.load_tower()
    await check_conversation(model, "gemma3", await expected_of(files, "gemma3"))
    model.close()
    await remote.set(down=True)
    with pytest.warns(UserWarning, match="from the cache"):
        (await tablm.load("own/g", precision="exact")).close()


@pytest.mark.targets("chromium")
async def test_picked_files_and_a_lost_gpu(files, monkeypatch):
    monkeypatch.setattr(gpu.adapter, "_choice", gpu.adapter._Choice())
    both = await picked(files, "mmproj-gemma3.gguf", "gemma3.gguf")
    model, expected = await tablm.load(both, precision="exact"), await expected_of(files, "gemma3")
    await check_conversation(model, "gemma3", expected)
    (device := await gpu.device()).handle.destroy()
    await device.handle.lost
    await check_conversation(model, "gemma3", expected)
    model.close()
    assert model.gpu_bytes == 0
