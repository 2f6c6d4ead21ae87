"""A GGUF with an adapter merged into it, against the adapter itself. test_gpt2.py has PEFT's."""

import tablm
from tablm.generation import inspection
from tests.browser.runs import downloaded, picked
from tests.browser.support import error


async def saved_and_loaded(model, **options):
    name, content = await downloaded(model.save("merged.gguf", **options))
    return await tablm.load(picked(content, name), precision="exact", context=32)


async def test_a_run_on_quantized_weights_keeps_what_it_learned(models, monkeypatch):
    monkeypatch.setattr(inspection, "WEIGHT_NUMBERS", 30_000)
    model, ids = await tablm.load(f"{models}llama-mix.gguf", precision="exact"), [5, 9, 200, 31]
    settings = {"rank": 2, "context": 16, "learning_rate": 0.02, "targets": ["q_proj", "ffn_down"]}
    run = await tablm.finetune(model, ["the cat sat"], **settings)
    await run.train(6)
    base, tuned = await model.logits(ids), await run.model.logits(ids)
    merged = await saved_and_loaded(run.model)
    assert error(await merged.logits(ids) - base, tuned - base) < 0.1
    assert (merged.chat_template, merged.notes) == (model.chat_template, ())
    assert merged.engine.network.blk[0].attention.attn_q.weight.dtype == "Q8_0"
    await run.close()


async def test_a_change_far_smaller_than_a_step_of_q8_0_is_not_rounded_away(models):
    model = await tablm.load(f"{models}llama-mix.gguf", precision="exact")
    settings = {"rank": 2, "context": 16, "learning_rate": 1e-4, "targets": ["attn_v"]}
    run = await tablm.finetune(model, ["the cat sat"], **settings)
    await run.train(6)
    a, b = (await run.adapter()).pairs["blk.0.attn_v"]
    merged, name = await saved_and_loaded(run.model), "blk.0.attn_v.weight"
    base, change = await model.weight(name), b @ a
    assert model.engine.network.parameters()[name].dtype == "Q8_0"
    assert change.std() < 0.1 * base.std() * 2 / 127  # a tenth of a step
    kept = ((await merged.weight(name) - base) * change).sum() / (change**2).sum()
    assert 0.8 < kept < 1.2
    await run.close()
