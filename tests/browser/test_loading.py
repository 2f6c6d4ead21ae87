"""Sources, progress, freeing, and the error for each way in which a load can fail."""

import asyncio

import numpy as np
import pytest

import tablm
from tablm import browser, gpu
from tablm.loading import weights
from tests.browser.support import fetch, golden, pretend


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    from gguf import GGMLQuantizationType as Type

    from tests.oracles.model_file import Tensor
    from tests.oracles.small_models import write

    folder = tmp_path_factory.mktemp("broken")
    nvfp4 = Tensor(np.zeros((128, 72), np.uint8), Type.NVFP4)
    for name, metadata, tensors in [
        ("mamba", {"general.architecture": "mamba"}, {}),
        ("experts", {"llama.expert_count": 8}, {}),
        ("longrope", {"llama.rope.scaling.type": "longrope"}, {}),
        ("no-key", {"llama.embedding_length": None}, {}),
        ("no-heads", {"llama.attention.head_count": 0}, {}),
        ("nvfp4", {}, {"blk.1.attn_q.weight": nvfp4}),
        ("missing", {}, {"blk.2.ffn_up.weight": None}),
        ("shape", {}, {"output_norm.weight": np.ones(127)}),
        ("bias", {}, {"blk.0.attn_q.bias": np.ones(128)}),
        ("scale", {}, {"blk.0.attn_q.scale": np.ones(1)}),
        ("norm", {}, {"blk.1.attn_q_norm.weight": np.ones(32)}),
        ("layer", {"llama.block_count": 2}, {}),
        ("causal", {"llama.attention.causal": False}, {}),
        ("factor", {"llama.rope.scaling.attn_factor": 1.25}, {}),
        ("window", {"llama.attention.sliding_window": 16}, {}),
        (
            "novel",
            {"llama.attention.causal": True, "llama.novel": 1},
            {"v.x": np.ones(8)},
        ),
        ("nan", {}, {"output_norm.weight": np.full(128, np.nan)}),
        ("plain", {"tokenizer.chat_template": None, "general.sampling.top_p": 0.35}, {}),
    ]:
        write("llama", folder / f"{name}.gguf", metadata, tensors)
    (folder / "cut.gguf").write_bytes((folder / "nan.gguf").read_bytes()[:-5000])
    (folder / "empty.gguf").write_bytes(b"")
    return folder


async def gives_the_right_tokens(source, models, **options):
    model, expected = await tablm.load(source, **options), await golden(models, "llama")
    out = await model.generate(expected["ids"][:24], max_tokens=4, temperature=0)
    assert out.tokens == expected["greedy"][:4].tolist()
    return model


def replace_in_js(monkeypatch, owner, name, wrapper):
    """`wrapper` is JavaScript that takes the real function and gives its stand-in."""
    monkeypatch.setattr(owner, name, browser.evaluate(wrapper)(getattr(owner, name).bind(owner)))


@pytest.mark.parametrize(
    ("name", "error", "cause"),
    [
        ("mamba", tablm.UnsupportedError, "'mamba'.*gemma4.*Adding a family"),
        ("experts", tablm.UnsupportedError, "mixture of experts"),
        ("longrope", tablm.UnsupportedError, "longrope"),
        ("nvfp4", tablm.UnsupportedError, r"blk\.1\.attn_q\.weight as NVFP4"),
        ("bias", tablm.UnsupportedError, r"attn_q\.bias"),
        ("scale", tablm.UnsupportedError, r"attn_q\.scale"),
        ("norm", tablm.UnsupportedError, r"blk\.1\.attn_q_norm"),
        ("layer", tablm.UnsupportedError, r"blk\.2\..*would not apply"),
        ("causal", tablm.UnsupportedError, r"attention\.causal to False"),
        ("factor", tablm.UnsupportedError, r"attn_factor to 1\.25"),
        ("window", tablm.UnsupportedError, "sliding_window to 16"),
        ("no-key", tablm.FormatError, "embedding_length is missing"),
        ("no-heads", tablm.FormatError, "head_count cannot be 0"),
        ("missing", tablm.FormatError, r"lacks the tensor blk\.2\.ffn_up"),
        ("shape", tablm.FormatError, r"output_norm.*\(127,\).*\(128,\)"),
        ("cut", tablm.FormatError, "truncated"),
        ("empty", tablm.FormatError, "empty"),
        ("absent", tablm.SourceError, "404"),
    ],
)
async def test_a_bad_file_is_refused_by_its_cause(broken, name, error, cause):
    with pytest.raises(error, match=cause):
        await tablm.load(f"{broken}{name}.gguf")


async def test_an_unknown_key_is_named_and_what_is_harmless_is_not(broken, models):
    with pytest.warns(UserWarning, match=r"does not know.*: llama\.novel\.$"):
        assert len((await gives_the_right_tokens(f"{broken}novel.gguf", models)).notes) == 1


@pytest.mark.parametrize(
    "options", [{"context": 0}, {"context": 2049}, {"precision": "half"}, {"progress": True}]
)
async def test_a_bad_option_is_named(models, options):
    with pytest.raises(tablm.UsageError, match=next(iter(options))):
        await tablm.load(f"{models}llama.gguf", **options)


async def test_nan_weights_give_an_error_and_no_text(broken):
    with pytest.raises(tablm.GPUError, match="NaN"):
        await (await tablm.load(f"{broken}nan.gguf")).generate("Hello", max_tokens=3)


async def test_the_files_own_sampling_and_a_missing_template(broken):
    model = await tablm.load(f"{broken}plain.gguf")
    assert model.sampling == tablm.Sampling(temperature=0.6, top_p=0.35)
    with pytest.raises(tablm.TemplateError, match="no chat template"):
        model.chat()


async def test_a_picked_file_in_many_pieces_with_progress(models, monkeypatch):
    monkeypatch.setattr(weights, "REQUEST_BYTES", 30_000)
    data, calls = await fetch(f"{models}llama.gguf"), []
    file = browser.scope().File.new(browser.to_js([data]), "mine.gguf")
    model = await gives_the_right_tokens(file, models, progress=lambda *call: calls.append(call))
    assert model.name == "mine.gguf"
    assert calls == sorted(calls)
    assert len(calls) > 20
    assert calls[-1][0] == calls[-1][1] > 0.95 * len(data)
    assert (await tablm.load_tokenizer(file)).encode("Hello") == model.tokenizer.encode("Hello")


@pytest.mark.parametrize(
    "server",
    [
        "real => (url) => real(url)",
        """real => async (...request) => {
            const { body, status, headers } = await real(...request);
            const visible = { "Content-Length": headers.get("Content-Length") };
            return new Response(body, { status, headers: visible });
        }""",
    ],
    ids=["ignores Range", "hides Content-Range"],
)
async def test_plain_servers(models, server, monkeypatch):
    replace_in_js(monkeypatch, browser.scope(), "fetch", server)
    monkeypatch.setattr("tablm.storage.threads.WORTH_A_THREAD", 1 << 30)  # it has its own fetch
    await gives_the_right_tokens(f"{models}llama.gguf", models)


def watch_arenas(monkeypatch):
    arenas, real = [], gpu.Arena
    monkeypatch.setattr(gpu, "Arena", lambda device: arenas.append(real(device)) or arenas[-1])
    return arenas


async def test_cancelled_dropped_and_closed_models_free_their_memory(models, monkeypatch):
    arenas, url = watch_arenas(monkeypatch), f"{models}llama.gguf"
    task = asyncio.ensure_future(tablm.load(url, progress=lambda *_: task.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await task
    await gives_the_right_tokens(url, models)
    model = await tablm.load(url)
    assert [arena.bytes_held > 0 for arena in arenas] == [False, False, True]
    model.close()
    assert (model.closed, model.gpu_bytes) == (True, 0)
    with pytest.raises(tablm.UsageError, match="closed"):
        await model.generate("Hello")


@pytest.mark.targets("chromium", "firefox")
async def test_a_refused_allocation(models, monkeypatch):
    arenas, device = watch_arenas(monkeypatch), await gpu.device()
    greedy = "real => (asked) => real(asked.size > 2e5 ? { ...asked, size: 2 ** 40 } : asked)"
    replace_in_js(monkeypatch, device.handle, "createBuffer", greedy)
    with pytest.raises(tablm.OutOfMemoryError, match="ran out of memory"):
        await tablm.load(f"{models}llama.gguf")
    assert arenas[0].bytes_held == 0


async def test_a_context_past_the_binding_limit(models, monkeypatch):
    await pretend(monkeypatch, binding_limit=400_000)
    with pytest.raises(tablm.OutOfMemoryError, match="cache of 2,048 tokens"):
        await tablm.load(f"{models}llama.gguf", precision="exact")


def test_unknown_features_are_refused():
    with pytest.raises(tablm.UsageError, match="'f16'"):
        gpu.configure(without=["f16"])


@pytest.mark.parametrize(
    ("stand_in", "cause"),
    [("undefined", "no WebGPU"), ("{ requestAdapter: async () => null }", "no GPU")],
)
async def test_no_webgpu(models, stand_in, cause, monkeypatch):
    monkeypatch.setattr(gpu.adapter, "_choice", gpu.adapter._Choice())
    browser.evaluate(
        f"Object.defineProperty(navigator, 'gpu', {{ value: {stand_in}, configurable: true }})"
    )
    try:
        with pytest.raises(tablm.NoWebGPUError, match=cause):
            await tablm.load(f"{models}llama.gguf")
    finally:
        browser.evaluate("delete navigator.gpu")


async def test_a_lost_device_is_reported_and_replaced(monkeypatch):
    monkeypatch.setattr(gpu.adapter, "_choice", gpu.adapter._Choice())
    arena = gpu.Arena(await gpu.device())
    tensor = tablm.ops.Tensor.zeros(arena, (4,))
    arena.device.handle.destroy()
    with pytest.raises(tablm.GPUError, match="lost"):
        await arena.read(tensor)
    assert await gpu.device() is not arena.device
