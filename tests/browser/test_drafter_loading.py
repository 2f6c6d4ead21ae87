"""Finding a trained drafter, and doing without one."""

import numpy as np
import pytest

import tablm
from tablm import gpu
from tests.browser.remote import Remote, picked
from tests.browser.test_draft_heads import check, load

OPTIONS = {"precision": "exact", "context": 64}
REPOSITORY = {
    "own/g/g-Q4_K_M.gguf": "gemma4.gguf",
    "own/g/mtp-g.gguf": "mtp-gemma4.gguf",
    "own/g/mtp-other.gguf": "mtp-qwen35.gguf",
}


@pytest.fixture
def served(hub, fake_hub, drafters, monkeypatch):
    """The Hub, with the drafters as its library."""
    monkeypatch.setattr(fake_hub, "library", drafters)
    return hub


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    from tests.oracles import drafters

    folder, assistant = tmp_path_factory.mktemp("spoilt-drafters"), drafters.assistant()
    for name, (key, value) in {
        "width": ("embedding_length_out", 64),
        "heads": ("attention.key_length_swa", 48),
        "rope": ("rope.dimension_count_swa", 64),
        "window": ("attention.sliding_window", 32),
    }.items():
        assistant.changed({f"gemma4-assistant.{key}": value}, {}).write(folder / f"{name}.gguf")
    for name, tensors in {
        "vocabulary": {"token_embd.weight": np.ones((64, drafters.WIDTH))},
        "surplus": {"blk.0.attn_q.bias": np.ones(96)},
        "mtp-gemma4": {"output_norm.weight": None},
    }.items():
        assistant.changed({}, tensors).write(folder / f"{name}.gguf")
    order = {"masked_embedding.token_ordering": np.zeros(640, np.int64)}
    drafters.write_assistant(folder / "order", centroids=True, **order)
    return folder


def went_without(model, cause):
    (note,) = (note for note in model.notes if "without its drafter" in note)
    return model.engine.draft_head is None and cause in note


@pytest.mark.parametrize("source", ["own/g", "own/g/resolve/main/g-Q4_K_M.gguf"])
async def test_one_beside_the_model_is_cached_with_it(served, drafters, source, monkeypatch):
    remote = await Remote.open(served, monkeypatch, REPOSITORY)
    source = source if source == "own/g" else f"{served}/{source}"
    assert (await tablm.load(source, **OPTIONS)).engine.draft_head
    assert (await tablm.load(source, drafter=None, **OPTIONS)).engine.draft_head is None
    (cached,) = await tablm.cached_models()
    await remote.set(down=True)
    assert (await tablm.load(cached, **OPTIONS)).engine.draft_head
    await check(await tablm.load(source, **OPTIONS), drafters, "assistant")


async def test_only_the_block_of_a_file_is_downloaded(served, drafters, monkeypatch):
    from tablm.formats import gguf
    from tablm.loading import weights

    files = {"own/q/q-Q8_0.gguf": "qwen35-bare.gguf", "own/q/MTP/q-Q8_0.gguf": "mtp-qwen35.gguf"}
    await Remote.open(served, monkeypatch, files)
    monkeypatch.setattr(weights, "LARGEST_GAP", 64)
    monkeypatch.setattr(gguf, "READ_AHEAD", 16384)
    model = await tablm.load("own/q", **OPTIONS)
    (cached,) = await tablm.cached_models()
    assert cached.complete
    assert cached.stored_bytes < cached.size - 512 * 64 * 4  # the file's own table, or its head
    await check(model, drafters, "qwen35")


async def test_a_copy_that_was_cached_without_its_block(served, drafters, monkeypatch):
    from tablm.formats import gguf

    remote = await Remote.open(served, monkeypatch, {"own/q/q.gguf": "qwen35.gguf"})
    monkeypatch.setattr(gguf, "READ_AHEAD", 16384)
    await tablm.load("own/q", drafter=None, **OPTIONS)
    await remote.set(down=True)
    model = await tablm.load("own/q", **OPTIONS)
    assert went_without(model, "")
    plain = await load(drafters, "qwen35-bare.gguf")
    assert (await model.logits([5, 6, 7]) == await plain.logits([5, 6, 7])).all()
    await remote.set(down=False)
    assert (await tablm.load("own/q", **OPTIONS)).notes == ()
    await remote.set(down=True)
    await check(await tablm.load("own/q", **OPTIONS), drafters, "qwen35")


async def test_a_repository_of_drafters_as_the_source(served, drafters, monkeypatch):
    await Remote.open(served, monkeypatch, {"own/d/mtp-g-Q8_0.gguf": "mtp-gemma4.gguf"})
    model = await tablm.load(f"{drafters}gemma4.gguf", drafter="own/d", **OPTIONS)
    assert [(m.name, m.complete) for m in await tablm.cached_models()] == [
        ("gemma4.gguf", True),
        ("mtp-g-Q8_0.gguf", True),
    ]
    await check(model, drafters, "assistant")


async def test_picked_files(drafters, spoilt):
    model, good = await picked(drafters, "gemma4.gguf", "mtp-gemma4.gguf")
    (damaged,) = await picked(spoilt, "mtp-gemma4.gguf")
    assert (await tablm.load([good, model], **OPTIONS)).engine.draft_head
    assert went_without(await tablm.load([damaged, model], **OPTIONS), "lacks the tensor output_n")
    alone = await tablm.load(model, **OPTIONS)
    assert (alone.engine.draft_head, alone.notes) == (None, ())
    assert went_without(await tablm.load([good, model], low_memory=True, **OPTIONS), "Low-memory")


async def test_it_counts_in_memory_and_progress_but_not_among_the_weights(drafters):
    source, calls = f"{drafters}qwen35.gguf", []
    both, alone = [await tablm.estimate(source, drafter=d, **OPTIONS) for d in ("auto", None)]
    model = await tablm.load(source, progress=lambda *call: calls.append(call), **OPTIONS)
    extra = sum(4 * w.rows * w.width for w in model.engine.draft_head.parameters().values())
    assert both.weight_bytes == alone.weight_bytes + extra
    assert both.gpu_bytes == model.engine.gpu_bytes >= alone.gpu_bytes + extra
    assert calls == sorted(calls)
    assert {total for _, total in calls} == {calls[-1][0]} == {both.weight_bytes}

    limit = {"memory_limit": both.gpu_bytes - 1, **OPTIONS}
    tight = await tablm.load(source, **limit)
    assert went_without(tight, "memory_limit")
    assert [*tight.weights] == [*model.weights]
    with pytest.raises(tablm.OutOfMemoryError, match="drafter=None"):
        await tablm.load(source, drafter=f"{drafters}mtp-qwen35.gguf", **limit)


async def test_it_is_quantized_with_its_folder(drafters):
    model = await load(drafters, "qwen35/", quantize="Q8_0")
    assert model.engine.draft_head.nextn.eh_proj.weight.dtype == "Q8_0"


async def test_it_comes_back_after_a_lost_gpu(drafters, monkeypatch):
    monkeypatch.setattr(gpu.adapter, "_choice", gpu.adapter._Choice())
    model = await load(drafters, "qwen35-bare.gguf", "mtp-qwen35/")
    device = await gpu.device()
    device.handle.destroy()
    await device.handle.lost
    await check(model, drafters, "qwen35")


async def test_refusals(drafters, spoilt):
    for model, drafter, cause in [
        ("gemma4", f"{spoilt}width.gguf", "width is 64, and this model's is 96"),
        ("gemma4", f"{spoilt}vocabulary.gguf", "vocabulary size is 64, and this model's is 640"),
        ("gemma4", f"{spoilt}heads.gguf", "head size in sliding layers is 48"),
        ("gemma4", f"{spoilt}rope.gguf", "rope.dimension_count_swa cannot be 64"),
        ("gemma4", f"{spoilt}window.gguf", "window in sliding layers is 32"),
        ("gemma4", f"{spoilt}surplus.gguf", "attn_q.bias, which tablm would not apply"),
        ("gemma4", f"{spoilt}order/", "each token once"),
        ("gemma4", f"{spoilt}absent.gguf", "404"),
        ("gemma4", f"{drafters}mtp-qwen35.gguf", "architecture is qwen35, and this model's is gem"),
        ("gemma4", f"{drafters}gemma4.gguf", "neither Qwen3.5's MTP block nor"),
        ("qwen35", f"{drafters}assistant/", "architecture is gemma4"),
        ("qwen35", f"{drafters}mtp-qwen35moe/", "architecture is qwen35moe"),
        ("qwen35", True, 'must be "auto", None or a source'),
    ]:
        with pytest.raises(tablm.Error, match=cause):
            await tablm.load(f"{drafters}{model}.gguf", drafter=drafter)
    for name in "mtp-gemma4.gguf", "assistant/", "mtp-qwen35.gguf", "mtp-qwen35/":
        with pytest.raises(tablm.UnsupportedError, match=r"a drafter, .* give this as drafter="):
            await tablm.load(drafters + name)
