"""Whole models against llama.cpp and transformers. tests/oracles/goldens.py has the details."""

import numpy as np
import pytest

import tablm
from tablm import fusion, nn, ops
from tablm.generation import inspection, stepping
from tests.browser.support import error, golden, pretend, shared_model

GEMMA_GATE = 2e-3  # llama.cpp's own floor is its f16 table for GELU
F32_GATE = 1e-4
F16_GATE = 8e-3
BYTE_GATE = 3e-2  # as for the full-size models: rounding to bytes costs up to 2e-2
REFUSED_SETTINGS = {
    ("qwen35.ssm.conv_kernel", 3): "convolves 3 tokens",
    ("qwen35.ssm.group_count", 4): "key_heads=4.*not supported",
    ("qwen35.ssm.inner_size", 97): "inner_size cannot be 97",
    ("qwen35.nextn_predict_layers", 4): "nextn_predict_layers cannot be 4",
    ("prism.hadamard.version", 1): "Hadamard",
}


async def check(model, expected, gate):
    ids, rows = expected["ids"], len(expected["logits"])
    logits = await model.logits(ids, last=min(len(ids), 75))
    assert error(logits[-rows:], expected["logits"]) < gate
    clear = expected["argmax_margin"][-len(logits) :] >= 0.05
    np.testing.assert_array_equal(
        logits.argmax(1)[clear], expected["argmax"][-len(logits) :][clear]
    )
    out = await model.generate(ids[:24], max_tokens=24, temperature=0, ignore_eos=True)
    assert out.tokens == expected["greedy"].tolist()
    return logits[-rows:]


async def check_exact(model, expected):
    logits = await check(model, expected, GEMMA_GATE if "gemma" in model.name else F32_GATE)
    assert error(logits, expected["transformers_logits"]) < F32_GATE


@pytest.mark.parametrize(
    "name",
    [
        "gemma3",
        "gemma4",
        "gemma4-loud",
        "gemma4-long",
        "llama",
        "llama-mix",
        "qwen2",
        "qwen3",
        "qwen35",
    ],
)
async def test_exact(models, name):
    await check_exact(await shared_model(models, name), await golden(models, name))


@pytest.mark.targets("core", "firefox")
async def test_the_published_mix_of_types(models, target, monkeypatch):
    monkeypatch.setattr(fusion, "pays_on", lambda _: target != "core")
    model = await tablm.load(f"{models}gemma4-mix.gguf", precision="exact")
    await check_exact(model, await golden(models, "gemma4-mix"))


@pytest.mark.targets("dawn")
@pytest.mark.parametrize("name", ["gemma4-mix", "qwen35-mix"])
async def test_with_merged_kernels_byte_activations_and_an_f16_cache(models, name, monkeypatch):
    """What users get on a real GPU."""

    async def in_bytes(_, wait=True):
        return {"matvec": "dot8", "quantized": "dot8", "dense": "tile", "exact": "tile"}

    await pretend(monkeypatch, is_software=False)
    monkeypatch.setattr(tablm.tuning, "variants_for", in_bytes)
    model, expected = await tablm.load(f"{models}{name}.gguf"), await golden(models, name)
    seen = []
    await model.generate(expected["ids"], max_tokens=1, processor=lambda _, x: seen.append(x + 0))
    assert 1e-3 < error(seen[0], expected["logits"][-1]) < BYTE_GATE
    step = (await stepping.decode_program(model.engine)).program.dispatches
    assert any(each.parts for each in step)
    assert any(each.prologue for each in step)
    assert model.engine.cache.room.dtype == "F16"
    model.close()


@pytest.fixture(scope="module")
def qwens(tmp_path_factory):
    """Files made from the small Qwen3.5 models."""
    from tests.oracles import small_models
    from tests.oracles.model_file import Tensor

    folder, changes = tmp_path_factory.mktemp("qwens"), {}
    tensors = small_models.build("qwen35-mix").tensors
    for merged, parts in {
        "attn_qkv_gate": ("attn_qkv", "attn_gate"),
        "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    }.items():
        names = [f"blk.0.{part}.weight" for part in parts]
        rows = np.concatenate([tensors[name].data for name in names])
        changes |= {f"blk.0.{merged}.weight": Tensor(rows, tensors[names[0]].type)}
        changes |= dict.fromkeys(names)
    changes |= {f"blk.2.{name[6:]}": t for name, t in tensors.items() if name.startswith("blk.1.")}
    changes["blk.2.nextn.enorm.weight"] = np.ones(256)
    draft = {"qwen35.block_count": 3, "qwen35.nextn_predict_layers": 1}
    small_models.write("qwen35-mix", folder / "merged.gguf", draft, changes)
    for key, value in REFUSED_SETTINGS:
        small_models.write("qwen35", folder / f"{key}.gguf", {key: value})
    return folder


@pytest.mark.targets("firefox")
async def test_qwen35_with_merged_tensors_and_a_draft_block(models, qwens, monkeypatch):
    monkeypatch.setattr(fusion, "pays_on", lambda _: True)
    model = await tablm.load(f"{qwens}merged.gguf", precision="exact")
    await check_exact(model, await golden(models, "qwen35-mix"))


@pytest.mark.targets("core")
async def test_qwen35_fast(models):
    model = await tablm.load(f"{models}qwen35.gguf")
    await check(model, await golden(models, "qwen35"), F16_GATE)


async def test_qwen35_settings_that_cannot_be_run(qwens):
    for (key, _), cause in REFUSED_SETTINGS.items():
        with pytest.raises(tablm.Error, match=cause):
            await tablm.load(f"{qwens}{key}.gguf")


async def test_fast_stays_right_with_large_activations(models):
    model = await tablm.load(f"{models}gemma4-loud.gguf")
    await check(model, await golden(models, "gemma4-loud"), F16_GATE)


async def test_weights_past_the_binding_limit(models, monkeypatch):
    await pretend(monkeypatch, binding_limit=200_000)
    monkeypatch.setattr(inspection, "FEW_LOGITS", 0)  # so that the logits come in two batches
    model = await tablm.load(f"{models}llama.gguf", precision="exact", context=80)
    assert len(list(model.engine.network.token_embd.weight.slices())) == 2
    await check_exact(model, await golden(models, "llama"))


@pytest.mark.parametrize("name", ["gemma4", "llama"])
async def test_activations(models, name):
    model, expected = await shared_model(models, name), await golden(models, name)
    hidden = await model.activations(expected["ids"])
    layers = [key for key in expected if key.startswith("layer.")]
    assert list(hidden) == ["embed", *layers, "final", "logits"]
    for key in "embed", *layers, "final":
        assert len(hidden[key]) == len(expected["ids"])
        assert error(hidden[key][-4:], expected[key]) < F32_GATE, key


async def gemma_error(models, *, fuse=True):
    model = await tablm.load(f"{models}gemma4.gguf", precision="exact")
    model.engine.fuse = fuse
    expected = await golden(models, "gemma4")
    return error((await model.logits(expected["ids"]))[-8:], expected["logits"])


async def test_without_fusion(models):
    assert await gemma_error(models, fuse=False) < GEMMA_GATE


async def test_the_gate_catches_a_missing_v_norm(models, monkeypatch):
    norm = ops.rms_norm
    monkeypatch.setattr(ops, "rms_norm", lambda x, w, eps: norm(x, w, eps) if w else x)
    assert await gemma_error(models) > 10 * GEMMA_GATE


async def test_the_gate_catches_scaled_scores(models, monkeypatch):
    attend = nn.Cache.attend
    monkeypatch.setattr(
        nn.Cache,
        "attend",
        lambda self, layer, q, scale, **more: attend(self, layer, q, q.shape[-1] ** -0.5, **more),
    )
    assert await gemma_error(models) > 10 * GEMMA_GATE


async def test_prefill_runs_no_layer_that_writes_no_keys(models):
    gemma = (await shared_model(models, "gemma4")).engine
    prefill = await gemma.program(stepping.fill_cache, gemma.most_rows)
    read = {v.place for step in prefill.program.dispatches for v in step.inputs()}
    used = [name for name, w in gemma.network.parameters().items() if w.place in read]
    assert "blk.3.attn_k.weight" in used
    assert not [name for name in used if name.startswith(("blk.3.ffn", "blk.4", "blk.6", "output"))]


async def test_sliding_layers_keep_a_window_and_survive_any_rewind(models):
    model, expected = await shared_model(models, "gemma4-long"), await golden(models, "gemma4-long")
    assert [len(state.pool) for state in model.engine.cache.room.states] == [
        1024 // 32 + 2,
        2048 // 32,
    ]
    for length, reusable in (1301, None), (1000, True), (600, False):
        while expected["argmax_margin"][length - 1] < 0.05:
            length -= 1
        out = await model.generate(
            expected["ids"][:length], max_tokens=1, temperature=0, ignore_eos=True
        )
        assert out.tokens == [expected["argmax"][length - 1]]
        if reusable is not None:
            assert out.stats.cached_tokens == (length - 1 if reusable else 0)


async def test_the_real_smollm2(smollm2):
    model = await tablm.load(f"{smollm2}model.gguf", precision="exact", context=64)
    expected = await golden(smollm2, "model")
    assert error(await model.logits(expected["ids"], last=1), expected["logits"]) < F32_GATE
    out = await model.generate(expected["ids"][:24], max_tokens=7, temperature=0)
    assert out.tokens == expected["greedy"][:7].tolist()
    assert out.text == "The capital of France is Paris."
    against_transformers = await tablm.lab.diff(model)  # its reference comes with tablm
    assert against_transformers["first_divergence"] is None
    assert against_transformers["logits"]["top"][0]["text"] == " Tokyo"
