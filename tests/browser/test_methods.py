"""DPO against TRL, and classifiers against PEFT."""

import numpy as np
import pytest

import tablm
from tablm import ops
from tablm.formats.adapter_files import Pair
from tests.browser.runs import delete_all_runs, downloaded, picked, read, state_bytes
from tests.browser.support import error, golden, shared_model
from tests.browser.test_finetuning import SMALL, in_own_order
from tests.oracles import adapter_cases as cases

DPO = SMALL | {"method": "dpo", "beta": cases.BETA, "context": 192}
CLASSIFY = SMALL | {"method": "classify"}


async def check_step(run, rows, expected):
    method, network = run.config.method, run.base.engine.network
    loss, accuracy = (float(expected[f"{method}.{key}"]) for key in ("loss", "accuracy"))
    assert await run.evaluate(rows) == pytest.approx((0, loss, accuracy), rel=1e-4)
    assert await run.train(1) == pytest.approx([loss], rel=1e-4)
    gradients = await read(run, "gradients")
    names = [key.split("/")[1] for key in expected if key.startswith(f"{method}.gradient/")]
    assert len(names) >= 14
    layers = {name[:-2] for name in names if name != "score.weight"}
    pairs = {n: Pair(*(expected[f"{method}.gradient/{n}.{half}"] for half in "ab")) for n in layers}
    theirs = {name: expected[f"{method}.gradient/{name}"] for name in names}
    theirs |= {f"{name}.b": pair.b for name, pair in in_own_order(network, pairs).items()}
    for name in names:
        assert error(gradients[name], theirs[name]) < 1e-3, name
    await run.close()


@pytest.mark.parametrize(
    "rows", [{}, {"context": 96, "batch": 2}, {"context": 96, "accumulation": 2}], ids=str
)
async def test_dpo_matches_trl(models, adapters, rows):
    model = await shared_model(models, "llama")
    start = cases.adapter(model.engine.network)
    run = await tablm.finetune(model, cases.PREFERENCES, start_from=start, **DPO | rows)
    assert run.data.row_count == (2 if rows else 1)
    await check_step(run, cases.PREFERENCES, await golden(adapters, "methods"))


async def test_a_loss_of_ones_own_gives_trls_hinge(models, adapters):
    def hinge(chosen, rejected):
        return ops.relu(1 - cases.BETA * (chosen - rejected))

    model, expected = await shared_model(models, "llama"), await golden(adapters, "methods")
    start = cases.adapter(model.engine.network)
    run = await tablm.finetune(model, cases.PREFERENCES, start_from=start, loss=hinge, **DPO)
    assert await run.train(1) == pytest.approx([float(expected["hinge.loss"])], rel=1e-4)
    await run.close()


async def test_cross_entropy_spelled_out_and_doubled_gives_twice_pefts_gradients(models, adapters):
    def doubled(logits, targets):
        return -2 * ops.gather(ops.log_softmax(logits), targets)

    model, expected = await shared_model(models, "llama"), await golden(adapters, "adapter-llama")
    start = cases.adapter(model.engine.network)
    run = await tablm.finetune(model, cases.EXAMPLES, start_from=start, loss=doubled, **SMALL)
    assert (await run.evaluate(cases.EXAMPLES)).loss == pytest.approx(expected["loss"], rel=1e-4)
    assert await run.train(1) == pytest.approx([2 * expected["loss"]], rel=1e-4)
    found = (await read(run, "gradients"))["blk.0.ffn_up.a"]
    assert error(found, 2 * expected["gradient/blk.0.ffn_up.a"]) < 1e-3
    await run.close()


async def test_a_classifier_matches_peft_and_leaves_as_its_folder(models, adapters):
    model, expected = await shared_model(models, "llama"), await golden(adapters, "methods")
    made, texts = cases.classifier(model.engine.network), [row["text"] for row in cases.LABELLED]
    name, content = await downloaded(made.save("mine.zip"))
    assert cases.digest(content) == expected["digest"]
    run = await tablm.finetune(model, cases.LABELLED, start_from=picked(content, name), **CLASSIFY)
    await tablm.load_adapter(model, picked(content, name))
    for each in run.model, model:
        found = await each.classify(texts)
        chances = [[one.probabilities[label] for label in "abc"] for one in found]
        np.testing.assert_allclose(chances, expected["probabilities"], atol=1e-4)
        assert [one.label for one in found] == ["abc"[at] for at in np.argmax(chances, 1)]
    for saved in made, model:
        with pytest.raises(tablm.Error, match=r"NAME\.zip"):
            await saved.save("mine.gguf")
    await model.use_adapter(None)
    with pytest.raises(tablm.UsageError, match="no classifier on"):
        await model.classify("Hello")
    with pytest.raises(tablm.UsageError, match="item 0 has the label 'd'"):
        await run.evaluate([{"text": "the", "label": "d"}])
    await check_step(run, cases.LABELLED, expected)


@pytest.mark.parametrize(
    ("rows", "settings"), [(cases.PREFERENCES, DPO), (cases.LABELLED, CLASSIFY)], ids=["dpo", "cls"]
)
async def test_it_learns_and_resumes_exactly(models, rows, settings):
    await delete_all_runs()
    model, more = await shared_model(models, "llama"), {"learning_rate": 0.02, "validation": rows}
    more |= {"total_tokens": 6 * settings["context"], "sample_every": 6, "sample_tokens": 2}
    whole = await tablm.finetune(model, rows, **settings | more)
    chance = 1 / (len(whole.config.labels) or 2)
    assert (await whole.train())[0] == pytest.approx(-np.log(chance), rel=1e-4)
    assert (await whole.evaluate())[1:] == (pytest.approx(0, abs=0.5), 1)
    await (first := await tablm.finetune(model, rows, name="own", **settings | more)).train(4)
    evaluation = await first.evaluate()
    await first.checkpoint()
    run = await tablm.finetune(model, name="own")
    assert run.evaluations[-1].accuracy == evaluation.accuracy
    await run.train()
    assert (await state_bytes(run), run.samples) == (await state_bytes(whole), whole.samples)
    await whole.close()
    await delete_all_runs()


@pytest.mark.parametrize("method", ["dpo", "classify"])
async def test_a_version_3_fine_tuning_run_opens(models, adapters, method):
    await delete_all_runs()
    name = await tablm.import_run(f"{adapters}finetune-v3-{method}.tablm")
    run = await tablm.finetune(await shared_model(models, "llama"), name=name)
    assert (run.step, run.config.method, len(run.evaluations)) == (2, method, 1)
    found = await run.evaluate(run.data.validation)
    assert found == pytest.approx(run.evaluations[0], rel=1e-4)
    await delete_all_runs()


async def test_what_cannot_be_a_classifier_is_refused(models):
    model = await shared_model(models, "llama")
    with pytest.raises(tablm.UsageError, match="from 2 to 1,000 labels, and the list has 1"):
        await tablm.finetune(model, cases.LABELLED[:1], method="classify")
    with pytest.raises(tablm.UsageError, match="read for method='classify', not 'dpo'"):
        read_already = await tablm.examples(model, cases.LABELLED, method="classify")
        await tablm.finetune(model, read_already, method="dpo")
    with pytest.raises(tablm.UsageError, match="is a classifier"):
        await tablm.finetune(model, ["the"], start_from=cases.classifier(model.engine.network))
