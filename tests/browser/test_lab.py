"""`tablm.lab` against transformers' activations and the `gguf` package. tests/page has the rest."""

import json

import numpy as np
import pytest

import tablm
from tablm.lab import checks
from tests.browser.support import golden, pretend, shared_model


@pytest.fixture(scope="module")
def references():
    from tests.oracles import goldens

    return goldens.FOLDER


@pytest.fixture(scope="module")
def weight_bytes():
    """Of the small Llama: all but the table, of which a token reads a row, and RoPE's factors."""
    from tests.oracles import small_models

    sizes = {name: each.data.nbytes for name, each in small_models.build("llama").tensors.items()}
    return sum(sizes.values()) - sizes["token_embd.weight"] - sizes["rope_freqs.weight"]


@pytest.mark.parametrize(
    ("name", "layer", "steps"), [("llama", 1, 13), ("gemma4", 0, 20), ("qwen35", 0, 9)]
)
async def test_a_sound_model_matches_at_every_step(models, references, name, layer, steps):
    model, reference = await shared_model(models, name), f"{references}{name}.reference.npz"
    result = await tablm.lab.diff(model, reference, layer=layer, tolerance=1e-4)
    names = [row["name"] for row in result["layers"]]
    assert names == ["embed", *(f"layer.{n}" for n in range(len(names) - 2)), "final"]
    assert (result["first_divergence"], result["inside"]["first_divergence"]) == (None, None)
    assert len(result["inside"]["steps"]) == steps
    assert result["logits"]["kl"] < 1e-8 and result["logits"]["top_k_agreement"] == 1


async def test_a_reference_of_another_model_is_refused(models, references):
    model = await shared_model(models, "llama")
    with pytest.raises(
        tablm.UsageError, match=r"another model than llama\.gguf: it has a layer 29"
    ):
        await tablm.lab.diff(model)
    with pytest.raises(tablm.UsageError, match="its embed has 3 numbers, and the model's 128"):
        await tablm.lab.diff(model, {"tokens": [1], "embed_pos0": [1, 2, 3]})


@pytest.mark.parametrize(("job", "timestamps"), [("decode", False), ("prefill", True)])
async def test_profile_leaves_the_model_right(models, job, timestamps, monkeypatch):
    model, expected = await shared_model(models, "llama"), await golden(models, "llama")
    await pretend(monkeypatch, has_timestamps=timestamps)
    stream = model.stream(expected["ids"][:24], max_tokens=6, temperature=0)
    await anext(stream)
    result = await tablm.lab.profile(model, job, tokens=16, wgsl=True)
    assert (await stream.finish()).tokens == expected["greedy"][:6].tolist()
    assert result["method"] == ("timestamps" if timestamps else "replay")
    assert sum(row["dispatches"] for row in result["kernels"]) == result["dispatches"]
    assert result["kernels"][0]["seconds"] > 0 and 0 < result["python_share"] < 1
    json.dumps(result, allow_nan=False)
    for row in result["kernels"]:
        compiled = [await model.engine.arena.device._pipelines[source] for source in row["wgsl"]]
        assert {pipeline.handle.label for pipeline in compiled} == {row["kernel"].split()[0]}


async def test_bench_counts_the_bytes_of_a_token(models, weight_bytes):
    result = await tablm.lab.bench(await shared_model(models, "llama"), prefill=4, decode=2, runs=3)
    # Three layers of keys and values, of 64 floats each: 3 positions are read and 1 is written.
    cache, row = 3 * 2 * 64 * 4 * (3 + 1), 128 * 4
    tables = result["bytes_per_token"] - weight_bytes - cache - row  # positions, angles, sampler
    assert 0 <= tables < 0.05 * weight_bytes
    runs = result["spread"]["decode_tokens_per_second"]
    assert sorted(runs["runs"]) == [runs["min"], result["decode_tokens_per_second"], runs["max"]]


async def test_probe_finds_a_weight_that_changed_on_the_gpu(models):
    model, name = await shared_model(models, "llama"), "blk.2.ffn_up.weight"
    row = model.engine.network.parameters()[name].row_range(158, 1)
    before = await model.engine.arena.read(row)
    try:
        model.engine.arena.write(row, np.float32([*before[0, :5], 7]))
        result = await tablm.lab.probe(model, name, rows="-4:", columns=(3, 9))
    finally:
        model.engine.arena.write(row, before)
    assert result["comparison"]["first_differing"] == [[158, 5]]
    assert (result["gpu"][2][2], result["cpu"][2][2]) == (7, before[0, 5])
    for options, message in [
        ({"tensor": "blk.2.ffn_upp"}, f"Did you mean {name}"),
        ({"tensor": name, "rows": 160}, "from 0 to 159"),
        ({"tensor": name, "columns": "1,2"}, "columns must be like"),
    ]:
        with pytest.raises(tablm.UsageError, match=message):
            await tablm.lab.probe(model, **options)


async def test_the_self_test_fails_when_the_gpu_and_numpy_disagree(monkeypatch):
    decode = checks.dequantize

    def with_a_slip(data, kind):
        return decode(data, kind) * (1.05 if kind == "Q6_K" else 1)

    monkeypatch.setattr(checks, "dequantize", with_a_slip)
    failed = [row["name"] for row in await tablm.lab.self_test() if not row["passed"]]
    assert failed == ["Q6_K mat-vec", "Q6_K matmul"]
