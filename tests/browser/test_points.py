"""Keeping and editing on every architecture, against NumPy, and against steering."""

import asyncio

import numpy as np
import pytest

import tablm
from tablm.generation import inspection
from tests.browser.support import error, golden, normal, shared_model
from tests.browser.test_own_networks import pretrain

GREEDY = {"temperature": 0, "ignore_eos": True}
IDS = [*range(5, 45)]


async def with_short_passes(models, name, monkeypatch):
    """So that a prompt takes several."""
    monkeypatch.setattr(inspection, "FEW_LOGITS", 0)
    monkeypatch.setattr(inspection, "INSPECT_ROWS", 16)
    return await shared_model(models, name, context=128)


def spread(x, heads):
    return np.repeat(x.astype(float), heads // x.shape[1], axis=1)


@pytest.mark.parametrize("name", ["llama-mix", "gemma3", "gemma4", "qwen3", "qwen35"])
async def test_patterns_explain_the_heads_and_editing_one_changes_them(models, name, monkeypatch):
    model = await with_short_passes(models, name, monkeypatch)
    layer = next(each for each in model.points if each.endswith(".pattern")).removesuffix("pattern")
    seen = await model.activations(IDS, keep=["layer.*.*", "logits"])
    pattern, q, k, v, heads = (seen[layer + part] for part in ("pattern", "q", "k", "v", "heads"))
    assert list(seen) == [each for each in model.points if each in seen]
    count = model.config.heads
    assert pattern.shape == (count, 40, 40)
    assert error(np.einsum("hqk,khd->qhd", pattern, spread(v, count)), heads) < 1e-5
    assert not np.triu(pattern, 1).any()
    # Within a row, the logarithms of the weights are the scores, but for a scale and a shift.
    scores = np.einsum("hd,khd->hk", q[-1], spread(k, count))[0, -4:]
    assert np.corrcoef(scores, np.log(pattern[0, -1, -4:]))[0, 1] > 0.9999
    assert error(seen["logits"], await model.logits(IDS)) < 1e-5

    def only_itself(pattern):
        pattern[1] = np.eye(40)

    edited = await model.activations(
        IDS, keep=layer + "heads", edit={layer + "pattern": only_itself}
    )
    heads[:, 1] = spread(v, count)[:, 1]
    assert error(edited[layer + "heads"], heads) < 1e-5


@pytest.mark.parametrize("name", ["gemma4", "qwen35"])
async def test_an_edit_on_the_gpu_one_in_python_and_steering_agree(models, name, monkeypatch):
    model, calls = await with_short_passes(models, name, monkeypatch), []
    vector, plain = 2 * normal(model.config.width), await model.logits(IDS, last=3)

    def unread(x):
        calls.append(len(x))
        return x + vector

    def read(x):
        return np.array(x) + vector

    def asks(edit):
        options = {} if edit is None else {"edit": {"layer.1": edit}}
        return asyncio.gather(
            model.logits(IDS, last=3, **options),
            model.score([(IDS[:30], IDS[30:])], top=2, **options),
            model.generate(IDS, max_tokens=5, logprobs=1, **GREEDY, **options),
        )

    await model.steer({1: vector})
    logits, (score,), out = await asks(None)
    await model.steer(None)
    assert error(logits, plain) > 0.05
    for edit in unread, read:
        found, (scored,), written = await asks(edit)
        assert error(found, logits) < 1e-4
        assert scored.logprobs == pytest.approx(score.logprobs, abs=1e-3)
        assert [top[1][0] for top in scored.top] == [top[1][0] for top in score.top]
        assert written.tokens == out.tokens
        assert written.logprobs[-1].logprob == pytest.approx(out.logprobs[-1].logprob, abs=1e-3)
    assert calls == [40, 39, 40, 41, 42, 43, 44]
    assert error(await model.logits(IDS, last=3), plain) < 1e-5  # it has left nothing behind


async def test_an_edit_that_reads_sees_the_edits_before_it_and_every_token(models):
    model, seen = await shared_model(models, "llama", context=128), []
    expected = await golden(models, "llama")
    prompt, greedy = expected["ids"][:24], expected["greedy"].tolist()

    def halve(x):
        x[3] *= 0.5

    def look(x):
        seen.append(x.copy())

    await model.logits(prompt, last=1, edit={"layer.2.mid": look, "layer.0.neurons": halve})
    kept = await model.activations(prompt, keep="layer.2.mid", edit={"layer.0.neurons": halve})
    assert len(seen) == 1 and error(seen[0], kept["layer.2.mid"]) < 1e-6

    def late_look(x):
        return look(x) if x.shape[1] > 25 else None

    pieces = model.stream(prompt, max_tokens=4, edit={"layer.1.pattern": late_look}, **GREEDY)
    out, beside = await asyncio.gather(
        pieces.finish(), model.generate(prompt, max_tokens=9, **GREEDY)
    )
    assert (out.tokens, beside.tokens) == (greedy[:4], greedy[:9])
    whole = await model.activations([*prompt, *greedy[:3]], keep="layer.1.pattern")
    assert error(seen[-1], whole["layer.1.pattern"]) < 1e-5
    chosen = await model.generate(prompt, schema=["a long way", "b"], edit={"embed": halve}, seed=0)
    assert chosen.value in ("a long way", "b")


async def test_a_network_of_ones_own_has_points():
    def call(net, x, batch):
        batch.store(0, x.heads(8), x.heads(8))
        return net.embed.as_head(batch.attend(0, x.heads(8), 1.0))

    def silence(heads):
        heads[2] = 0

    run = await pretrain(call)
    assert run.model.points["layer.0.pattern"] == (2, "queries", "keys")
    logits = await run.model.logits([1, 2, 3, 4], edit={"layer.0.heads": silence})
    assert [bool(row.any()) for row in logits] == [True, True, False, True]
    await run.close()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": ["layer.9.heads"]}, "no point 'layer.9.heads'"),
        ({"edit": {"layer.0": lambda x: np.ones(3)}}, r"given \(2, 128\), and gave \(3,\)"),
        ({"edit": {"layer.0": lambda x: x * np.nan}}, "NaN"),
        ({"edit": {"layer.*": np.sin, "layer.0": np.cos}}, "two functions for layer.0"),
        ({"edit": {"layer.0": 0}}, "must be a plain function"),
    ],
)
async def test_a_refusal_names_its_cause(models, options, cause):
    with pytest.raises(tablm.UsageError, match=cause):
        await (await shared_model(models, "llama", context=128)).activations([1, 2], **options)


@pytest.fixture(scope="module")
def stored():
    from tests.oracles import small_models

    tensors = small_models.build("llama-mix").tensors
    return {
        name: tensors[name].values() for name in ("token_embd.weight", "blk.0.attn_norm.weight")
    }


async def test_weights_as_the_gguf_package_decodes_them(models, stored, monkeypatch):
    monkeypatch.setattr(inspection, "WEIGHT_NUMBERS", 30_000)
    model = await shared_model(models, "llama-mix", context=128)
    for name, values in stored.items():
        assert error(await model.weight(name), values) < 1e-6
