"""Fine-tuning against transformers with PEFT, and its files against what the peers read."""

import io
import json
import zipfile

import numpy as np
import pytest

import tablm
from tablm.formats.adapter_files import Pair
from tablm.training.lora import FinetuneConfig, finetuning, trainer
from tablm.training.lora import run as lora_run
from tests.browser.runs import delete_all_runs, downloaded, picked, read, state_bytes
from tests.browser.support import error, golden, shared_model
from tests.oracles import adapter_cases as cases

SMALL = {"rank": cases.RANK, "alpha": cases.ALPHA, "context": 128, "held_out": 0}
each_model = pytest.mark.parametrize("name", cases.NAMES)


def in_own_order(network, pairs):
    return tablm.Adapter("theirs", network, pairs, 1, interleaved=False).pairs_for(network)


async def check_gradients(model, expected, gate, **settings):
    run = await tablm.finetune(model, cases.EXAMPLES, learning_rate=0, **SMALL | settings)
    for index, lesson in enumerate(run.data.examples.lessons):
        assert lesson.tokens.tolist() == expected[f"tokens.{index}"].tolist()
        assert lesson.learned.tolist() == expected[f"learned.{index}"].tolist()
    network, arena = model.engine.network, run._trainer.arena
    shapes = {name: layer.weight.shape for name, layer in network.linears().items()}
    for name, (a, b) in in_own_order(network, first := cases.first_pairs(shapes)).items():
        arena.write(run._trainer.weights[f"{name}.a"], a)
        arena.write(run._trainer.weights[f"{name}.b"], b)
    assert await run.train(1) == pytest.approx([float(expected["loss"])], rel=gate)
    gradients = await read(run, "gradients")
    assert {f"gradient/{key}" for key in gradients} == {k for k in expected if "gradient" in k}
    theirs = {n: Pair(*(expected[f"gradient/{n}.{half}"] for half in "ab")) for n in first}
    theirs = in_own_order(network, theirs)
    for key, gradient in gradients.items():
        wanted = getattr(theirs[key[:-2]], key[-1])
        assert error(gradient, wanted) < gate, key
    await run.close()
    return run


@each_model
async def test_gradients_match_peft(models, adapters, name, monkeypatch):
    monkeypatch.setattr(trainer, "CHUNK_LOGITS", 1)  # so that the examples span two chunks
    monkeypatch.setattr(lora_run, "USUAL_SPARE_BYTES", 0)
    model = await shared_model(models, name)
    expected = await golden(adapters, f"adapter-{name}")
    run = await check_gradients(model, expected, 1e-3, targets=["all", "in_proj_a", "in_proj_b"])
    steps = run._trainer.programs["gradients"].dispatches
    mixed = sum(
        "softmax" in step.writes or step.kernel == "delta_net/packed/gates" for step in steps
    )
    assert mixed == 2 * len(model.engine.network.blk)  # each layer is computed again
    assert max(step.reads["logits"].rows for step in steps if "logits" in step.reads) == 64


async def test_spare_memory_saves_recomputing(models, adapters, monkeypatch):
    model, held, products = await shared_model(models, "llama"), [], []

    async def reserve(limit=None):
        config = FinetuneConfig(rank=cases.RANK, context=128, precision="f32", memory_limit=limit)
        each = await lora_run.reserve(model, config, {}, None)
        held.append(each.arena.bytes_held)
        products.append(sum("k" in step.constants for step in each._plans["gradients"]))
        each.arena.close()

    await reserve()
    monkeypatch.setattr(lora_run, "USUAL_SPARE_BYTES", 0)
    await reserve()
    await reserve(limit := held[1] + 300_000)
    assert held[1] < held[2] <= limit < held[0]
    assert products[1] > products[2] > products[0]
    await check_gradients(model, await golden(adapters, "adapter-llama"), 1e-3, memory_limit=limit)
    with pytest.raises(tablm.OutOfMemoryError, match=r"This would, in [1-9] MB: context=64"):
        await reserve(held[1] - 1)


@each_model
async def test_peers_read_the_adapter_and_give_our_logits(models, adapters, name):
    model, expected = await shared_model(models, name), await golden(adapters, f"adapter-{name}")
    ids, adapter = expected["tokens.0"], cases.adapter(model.engine.network)
    plain = await model.logits(ids, last=cases.LOGIT_ROWS)
    for kind, peer, gate in ("zip", "peft", 1e-4), ("gguf", "llama_cpp", 2e-3):
        file_name, content = await downloaded(adapter.save(f"mine.{kind}"))
        assert cases.digest(content) == expected[f"digest.{kind}"]
        await tablm.load_adapter(model, picked(content, file_name))
        logits = await model.logits(ids, last=cases.LOGIT_ROWS)
        assert error(logits, expected[f"{peer}_logits"]) < gate
    out = await model.generate(ids[:-1], max_tokens=1, temperature=0, ignore_eos=True)
    assert out.tokens == [logits[-2].argmax()]
    await model.use_adapter(None)
    np.testing.assert_array_equal(await model.logits(ids, last=cases.LOGIT_ROWS), plain)


@pytest.mark.parametrize("kind", cases.EXPORTS)
async def test_peers_read_a_pretrained_model_and_give_our_logits(adapters, kind):
    model = await tablm.load(f"{adapters}pretrained.safetensors", precision="exact", cache=False)
    expected, quantize = await golden(adapters, "exports"), cases.EXPORTS[kind]
    saving = model.save("mine.gguf" if quantize else "mine.zip", quantize=quantize)
    file_name, content = await downloaded(saving)
    assert cases.digest(content) == expected[f"digest.{kind}"]
    if quantize:  # which rounds the weights, so it is the file that is compared
        model = await tablm.load(picked(content, file_name), precision="exact")
    ids = model.tokenizer.encode(cases.EXPORT_TEXT)
    assert ids == expected[f"ids.{kind}"].tolist()
    logits = await model.logits(ids, last=cases.LOGIT_ROWS)
    # With these types llama.cpp also rounds its activations: to f16, and to bytes.
    assert (
        error(logits, expected[f"logits.{kind}"]) < {"zip": 1e-4, "F16": 2e-3, "Q8_0": 2e-2}[kind]
    )
    assert error(logits, expected["logits.zip"]) < {"zip": 1e-4, "F16": 2e-3, "Q8_0": 5e-2}[kind]


WORDS = ["the", "and", "of", "to", "is", "in", "cat", "dog", "sun", "map", "red", "box"]


async def test_it_learns_a_format_and_resumes_exactly(models):
    """The weights are random, so the format is one that needs no knowledge."""
    await delete_all_runs()
    model, greedy = await shared_model(models, "llama"), {"max_tokens": 6, "temperature": 0}
    taught = [{"prompt": word, "completion": "[ok]"} for word in WORDS[:9]]
    settings = SMALL | {"learning_rate": 0.03, "held_out": 0.2, "total_tokens": 24 * 128}
    whole = await tablm.finetune(model, taught, **settings)
    await whole.train()
    assert (await whole.evaluate()).loss < whole.history[0].loss / 4

    await (first := await tablm.finetune(model, taught, name="format", **settings)).train(21)
    await first.close()
    assert [(each.step, each.task) for each in await tablm.saved_runs()] == [(21, "finetune")]
    with pytest.raises(tablm.UsageError, match=r"goes on with tablm\.finetune"):
        await tablm.pretrain(name="format")
    with pytest.raises(tablm.UsageError, match="other examples"):
        await tablm.finetune(model, taught[1:], name="format")
    with pytest.raises(tablm.UsageError, match="other weights"):
        await tablm.finetune(await shared_model(models, "gemma4"), name="format")
    run = await tablm.finetune(model, name="format")
    await run.train()
    assert await state_bytes(run) == await state_bytes(whole)

    async def replies(model):
        return [(await model.chat().send(word, **greedy)).text for word in WORDS[9:]]

    assert await replies(run.model) == ["[ok]"] * 3
    assert "[ok]" not in await replies(model)
    await model.use_adapter(await run.adapter())
    await whole.close()
    await delete_all_runs()
    assert await replies(model) == ["[ok]"] * 3
    await model.use_adapter(None)


async def test_a_version_1_fine_tuning_run_opens(models, adapters):
    await delete_all_runs()
    name = await tablm.import_run(f"{adapters}finetune-v1.tablm")
    run = await tablm.finetune(await shared_model(models, "llama"), name=name)
    assert (run.step, len(run.data.examples), run.config.targets) == (2, 2, ("attn_k",))
    assert (await run.train(1))[0] < run.history[1].loss < run.history[0].loss
    await delete_all_runs()


async def test_a_version_2_fine_tuning_run_opens(models, adapters):
    await delete_all_runs()
    name = await tablm.import_run(f"{adapters}finetune-v2.tablm")
    run = await tablm.finetune(await shared_model(models, "llama"), name=name)
    assert (run.step, [each.text for each in run.data.held_out_examples]) == (2, ["to the"])
    assert (await run.evaluate()).loss == pytest.approx(run.evaluations[-1].loss, rel=1e-4)
    await delete_all_runs()


@each_model
async def test_it_goes_on_from_an_adapter_at_pefts_loss(models, adapters, name):
    model, expected = await shared_model(models, name), await golden(adapters, f"adapter-{name}")
    adapter, loss = cases.adapter(model.engine.network), float(expected["loss"])
    file = picked(b"".join(adapter.file_parts("a.gguf")), "a.gguf")
    settings = {"start_from": file, "context": 128, "validation": cases.EXAMPLES}
    run = await tablm.finetune(model, [{"text": "to the"}], **settings)
    assert (run.config.rank, model.adapter) == (cases.RANK, None)
    assert (await run.evaluate()).loss == pytest.approx(loss, rel=1e-3)
    await run.close()


async def test_an_adapter_can_grow_but_not_shrink(models):
    model = await shared_model(models, "llama")
    first = await tablm.finetune(model, cases.EXAMPLES, targets="k_proj", **SMALL)
    adapter = cases.adapter(model.engine.network)
    for refused, cause in ({"rank": 1}, "a rank of 2"), ({"targets": "mlp"}, "changes blk.0.attn"):
        with pytest.raises(tablm.UsageError, match=cause):
            await tablm.finetune(model, cases.EXAMPLES, start_from=adapter, **refused)
    before = await first.evaluate(cases.EXAMPLES)
    await first.train(3)
    after, settings = await first.evaluate(cases.EXAMPLES), SMALL | {"rank": 4, "targets": "all"}
    grown = await tablm.finetune(
        model, cases.EXAMPLES, start_from=await first.adapter(), **settings
    )
    kept = await grown.evaluate(cases.EXAMPLES)
    assert abs(kept.loss - after.loss) < (before.loss - after.loss) / 20
    assert first.evaluations == grown.evaluations == []
    with pytest.raises(tablm.UsageError, match=r"item 0 \(302 tokens\)"):
        await first.evaluate([{"text": "x" * 300}])
    await first.close()
    await grown.close()


async def test_all_of_a_validation_set_is_evaluated_and_stored(models):
    await delete_all_runs()
    model, held = await shared_model(models, "llama"), [{"text": "x" * n} for n in range(9, 31)]
    settings = {"rank": cases.RANK, "context": 32, "name": "own", "targets": "k_proj"}
    with pytest.raises(tablm.UsageError, match="takes the place of held_out"):
        await tablm.finetune(model, held[:2], validation=held, held_out=0.5)
    run = await tablm.finetune(model, held[:1] * 10, validation=held, **settings)
    assert (run.data.row_count, run.config.eval_rows > 16) == (4, True)  # all ten are trained on
    assert 20 < run.config.eval_every <= run.total_steps
    ids = [lesson.tokens.tolist() for lesson in run.data.validation.lessons]
    scores = await model.score([(each[:1], each[1:]) for each in ids])
    mean = -np.concatenate([each.logprobs for each in scores]).mean()
    assert (await run.evaluate()).loss == pytest.approx(mean, rel=1e-4)
    await run.train(1)
    loss = (await run.evaluate()).loss
    await run.close()
    with pytest.raises(tablm.UsageError, match="evaluated on other examples"):
        await tablm.finetune(model, name="own", validation=held[1:])
    assert (await (await tablm.finetune(model, name="own")).evaluate()).loss == loss
    await delete_all_runs()


async def test_a_quantized_base_keeps_the_digest_that_saved_runs_hold(models):
    """It is taken from the GPU, so a new way to repack a type would strand those runs."""
    found = await finetuning._identity(await shared_model(models, "llama-mix"))
    assert found["digest"] == "25460f802b9e8f99f82afa647c5becf4e14d06a79e033babc6595998eada35a2"


async def test_long_examples_are_reported_and_never_cut(models):
    model, long = await shared_model(models, "llama"), {"text": "x" * 300}
    with pytest.raises(tablm.UsageError, match=r"item 2 \(302 tokens\).*context=302"):
        await tablm.finetune(model, [*cases.EXAMPLES, long], **SMALL)
    with pytest.warns(UserWarning, match="item 2.*left out"):
        run = await tablm.finetune(model, [*cases.EXAMPLES, long], skip_long=True, **SMALL)
    assert run.data.row_count == 1
    assert [text for text, learned in run.data.examples.preview(0) if learned] == [
        "to you and<|eot_id|>",
        "is in<|eot_id|>",
    ]
    await run.close()


async def test_refusals_name_their_cause(models):
    llama, gemma = [await shared_model(models, name) for name in ("llama", "gemma4")]
    with pytest.raises(tablm.UsageError, match="targets must be"):
        await tablm.finetune(llama, cases.EXAMPLES, targets="everything")
    with pytest.raises(tablm.UsageError, match="another model: a llama, not a gemma4"):
        await gemma.use_adapter(adapter := cases.adapter(llama.engine.network))
    with pytest.raises(tablm.FormatError, match="a model, not an adapter"):
        await tablm.load_adapter(llama, f"{models}llama.gguf")
    (content,) = adapter.file_parts("a.zip")
    with pytest.raises(tablm.FormatError, match="truncated"):
        await tablm.load_adapter(llama, picked(content[:-99], "a.zip"))
    archive = zipfile.ZipFile(io.BytesIO(content))
    config = json.loads(archive.read("adapter_config.json"))
    weights = picked(archive.read("adapter_model.safetensors"), "adapter_model.safetensors")

    def folder(**changes):
        return [picked(json.dumps(config | changes).encode(), "adapter_config.json"), weights]

    with pytest.raises(tablm.UnsupportedError, match="DoRA"):
        await tablm.load_adapter(llama, folder(use_dora=True))
    assert llama.adapter is None
    root = await tablm.load_adapter(llama, folder(use_rslora=True))
    await llama.use_adapter(None)
    assert error(root.pairs["blk.0.attn_q"].b, 2**0.5 * adapter.pairs["blk.0.attn_q"].b) < 1e-6


@pytest.mark.targets("dawn")
async def test_a_quantized_base_in_fast_precision(models):
    """No peer trains on quantized weights, so the yardstick is the same base in exact precision."""
    model, found = await tablm.load(f"{models}llama.gguf", precision="exact", quantize="Q4_0"), []
    model.engine.arena.variants |= {"quantized": "dot8"}
    for precision in "f32", "mixed":
        settings = SMALL | {"context": 64, "batch": 1, "targets": "q_proj", "precision": precision}
        run = await tablm.finetune(model, cases.EXAMPLES[1:], **settings)
        await run.train(1)
        found.append((await read(run, "gradients"))["blk.0.attn_q.b"])
        await run.close()
    assert 1e-4 < error(found[1], found[0]) < 0.1
