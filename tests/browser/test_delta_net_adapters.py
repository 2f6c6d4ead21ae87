"""Adapters on Qwen3.5's other layouts: a folder's order of heads, and merged matrices."""

import numpy as np
import pytest

import tablm
from tablm import nn
from tablm.training.lora.config import FinetuneConfig, adapted_layers
from tests.browser.runs import picked
from tests.browser.support import error, golden, shared_model
from tests.browser.test_finetuning import SMALL, check_gradients
from tests.oracles import adapter_cases as cases

EVERY_MATRIX = ["all", "ssm_alpha", "ssm_beta"]


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    from tests.oracles import folders, small_models
    from tests.oracles.model_file import Tensor

    folder, changes = tmp_path_factory.mktemp("layouts"), {}
    tensors = small_models.build("qwen35").tensors
    for merged, parts in {
        "blk.0.attn_qkv_gate": ("blk.0.attn_qkv", "blk.0.attn_gate"),
        "blk.1.ssm_beta_alpha": ("blk.1.ssm_beta", "blk.1.ssm_alpha"),
    }.items():
        names = [f"{part}.weight" for part in parts]
        rows = np.concatenate([tensors[name].data for name in names])
        changes |= {f"{merged}.weight": Tensor(rows, tensors[names[0]].type)} | dict.fromkeys(names)
    small_models.write("qwen35", folder / "merged.gguf", {}, changes)
    folders.write("qwen35", folder / "folder")
    return folder


def saved(adapter, kind):
    return picked(b"".join(adapter.file_parts(f"a.{kind}")), f"a.{kind}")


async def logits_with(model, file, ids):
    await tablm.load_adapter(model, file)
    logits = await model.logits(ids, last=cases.LOGIT_ROWS)
    await model.use_adapter(None)
    return logits


async def test_a_folder_has_pefts_gradients_and_reads_both_files(adapters, layouts):
    model = await tablm.load(f"{layouts}folder", precision="exact", cache=False)
    expected = await golden(adapters, "adapter-qwen35")
    adapter = cases.adapter(model.engine.network)
    for kind in "zip", "gguf":
        assert cases.digest(b"".join(adapter.file_parts(f"a.{kind}"))) == expected[f"digest.{kind}"]
        logits = await logits_with(model, saved(adapter, kind), expected["tokens.0"])
        assert error(logits, expected["peft_logits"]) < 1e-4
    await check_gradients(model, expected, 1e-3, targets=EVERY_MATRIX)


async def test_merged_matrices_take_adapters_of_their_parts(models, adapters, layouts):
    usual, expected = await shared_model(models, "qwen35"), await golden(adapters, "adapter-qwen35")
    model, adapter = await shared_model(layouts, "merged"), cases.adapter(usual.engine.network)
    for kind in "zip", "gguf":
        logits = await logits_with(model, saved(adapter, kind), expected["tokens.0"])
        assert error(logits, expected["peft_logits"]) < 1e-4
    adapter.pairs = {"blk.0.attn_gate": adapter.pairs["blk.0.attn_gate"]}
    ours, theirs = [
        await logits_with(each, saved(adapter, "zip"), [5, 6, 7, 8]) for each in (model, usual)
    ]
    assert error(ours, theirs) < 1e-4
    with pytest.raises(tablm.UsageError, match="attn_qkv and attn_gate in one matrix"):
        await tablm.finetune(model, cases.EXAMPLES, targets="in_proj_z", **SMALL)


async def test_what_merged_matrices_learn_is_saved_for_their_parts(models, layouts):
    usual, model = await shared_model(models, "qwen35"), await shared_model(layouts, "merged")
    settings, ids = SMALL | {"targets": EVERY_MATRIX, "learning_rate": 0.01}, [5, 6, 7, 8]
    run = await tablm.finetune(model, cases.EXAMPLES, **settings)
    losses = await run.train(4)
    assert losses[-1] < losses[0]
    adapter, live = await run.adapter(), await run.model.logits(ids, last=cases.LOGIT_ROWS)
    assert {"blk.0.attn_qkv_gate", "blk.1.ssm_beta_alpha"} < adapter.pairs.keys()
    assert error(await logits_with(usual, saved(adapter, "zip"), ids), live) < 1e-4
    assert error(await logits_with(model, saved(adapter, "gguf"), ids), live) < 1e-4
    again = await tablm.finetune(
        model, cases.EXAMPLES, start_from=saved(adapter, "zip"), context=128
    )
    assert (again.config.rank, again.config.targets) == (cases.RANK, run.config.targets)
    before, after = [(await each.evaluate(cases.EXAMPLES)).loss for each in (run, again)]
    assert after == pytest.approx(before, rel=1e-4)
    await run.close()
    await again.close()


@pytest.mark.parametrize(
    ("targets", "kinds"),
    [
        ("attention", "attn_q attn_k attn_v attn_output attn_qkv attn_gate ssm_out"),
        (["q_proj", "v_proj"], "attn_q attn_v"),
        (["q_proj", "k_proj", "v_proj"], "attn_q attn_k attn_v"),
        (["in_proj_qkv", "in_proj_a"], "attn_qkv ssm_alpha"),
    ],
)
async def test_targets(models, targets, kinds):
    layers = (await shared_model(models, "qwen35")).engine.network.linears()
    found = adapted_layers(layers, FinetuneConfig(targets=targets).targets)
    assert {name.rpartition(".")[2] for name in found} == {*kinds.split()}


async def test_spans_with_no_cache_see_only_themselves(models):
    model, ids = await shared_model(models, "qwen35"), list(range(5, 45))
    async with model.alone() as engine:
        recording = await engine.program(
            lambda network, batch: {"logits": network(batch.tokens, batch)}, 128, cached=False
        )
        # RoPE sees only distances, so the second may start at any position.
        await engine.run(recording, [nn.Span(0, 0, 30), nn.Span(1, 9, 49)], ids[10:] + ids)
        logits = (await recording.read(70))["logits"]
    assert error(logits[:30], await model.logits(ids[10:], last=30)) < 1e-4
    assert error(logits[30:], await model.logits(ids, last=40)) < 1e-4
