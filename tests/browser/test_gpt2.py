"""GPT-2 against transformers with hooks, and against PEFT."""

import numpy as np
import pytest

import tablm
from tests.browser.remote import Remote
from tests.browser.runs import downloaded, picked, read
from tests.browser.support import error
from tests.browser.test_merged_models import saved_and_loaded

CLEAN, CORRUPT = "Mary met John. John saw", "Mary met John. Mary saw"
GATE = 1e-4


@pytest.fixture(scope="module")
def expected():
    from tests.oracles import goldens

    return dict(np.load(goldens.path("gpt2")))


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    from tests.oracles import gpt2

    gpt2.write_real(folder := tmp_path_factory.mktemp("gpt2"))
    return folder


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    from tests.oracles import gpt2

    gpt2.write_tiny(folder := tmp_path_factory.mktemp("tiny-gpt2"))
    return folder


async def last_logits(model, prompt, edit=None):
    return (await model.logits(prompt, last=1, edit=edit))[0, ::25]


async def test_the_real_gpt2_its_patterns_an_ablation_and_a_patch(real, expected):
    model = await tablm.load(real, precision="exact", context=8, cache=False)
    seen = await model.activations(
        CLEAN, keep=["layer.*.pattern", "layer.2", "*.3.neurons", "logits"]
    )
    patterns = np.array([seen[f"layer.{layer}.pattern"] for layer in range(12)])
    assert error(patterns, expected["patterns"]) < GATE
    assert error(seen["layer.3.neurons"][-1], expected["neurons"]) < GATE
    assert error(seen["logits"][-1, ::25], expected["logits"]) < GATE

    def ablate(heads):
        heads[:, 9] = 0
        return heads

    def patch(residual):
        residual[4] = seen["layer.2"][4]

    for key, prompt, edit in (
        ("ablated", CLEAN, {"layer.9.heads": ablate}),
        ("patched", CORRUPT, {"layer.2": patch}),
    ):
        change = await last_logits(model, prompt, edit) - expected["logits"]
        assert error(change, expected[key] - expected["logits"]) < 2e-3
    config = model.config
    assert (config.layers, config.heads, config.head_size, config.ffn_width) == (12, 12, 64, 3072)
    model.close()


@pytest.mark.parametrize("file", ["", "tiny.gguf"])
async def test_from_a_folder_and_from_a_gguf_and_with_an_adapter(tiny, file, expected):
    model = await tablm.load(tiny + file, precision="exact", cache=False)
    assert error(await last_logits(model, CLEAN), expected["tiny"]) < GATE
    outs = await model.generate([CLEAN, "A"], max_tokens=8, temperature=0)
    assert (outs[0].tokens, model.notes) == (expected["greedy"].tolist(), ())
    assert (await tablm.load_adapter(model, tiny + "adapter/")).name == "adapter"
    assert error(await last_logits(model, CLEAN), expected["adapted"]) < GATE
    model.close()


@pytest.fixture(scope="module")
def on_the_hub(library):
    from tests.oracles import gpt2

    (library / "gpt2").mkdir(exist_ok=True)
    gpt2.write_tiny(library / "gpt2")
    return {f"{gpt2.REPOSITORY}/{name}": f"gpt2/{name}" for name in gpt2.FILES}


async def test_by_its_short_name(hub, on_the_hub, expected, monkeypatch):
    await Remote.open(hub, monkeypatch, on_the_hub)
    model = await tablm.load("gpt2", precision="exact", cache=False)
    assert error(await last_logits(model, CLEAN), expected["tiny"]) < GATE


async def test_a_folders_matrices_are_turned_before_they_are_quantized(tiny):
    floats, rounded = [
        await tablm.load(tiny, quantize=kind, cache=False) for kind in (None, "Q8_0")
    ]
    found = [await model.weight("blk.1.ffn_up.weight") for model in (rounded, floats)]
    assert found[0].shape == floats.weights["blk.1.ffn_up.weight"] == (128, 32)
    assert 1e-4 < error(*found) < 1e-2


async def test_the_heads_outliers_are_not_rounded_to_bytes(tiny):
    model = await tablm.load(tiny, quantize="Q8_0", cache=False)
    x = np.ones((1, 32), np.float32)
    x[0, 0] = 300  # beside which the others would round to 0
    async with model.alone() as engine:
        engine.use_variants(engine.arena.variants | {"matvec": "dot8"})
        head = await engine.program(lambda net, _, x: {"y": net.head(x)}, 1, 32, cached=False)
        await engine.run(head, [tablm.nn.Span(0, 0, 1)], [0], x)
        found = (await head.read(1))["y"]
    assert error(found, x @ (await model.weight("token_embd.weight")).T) < 1e-5


async def test_lora_learns_and_its_adapter_reads_back(tiny):
    model = await tablm.load(tiny, precision="exact", cache=False)
    with pytest.raises(tablm.UsageError, match="in one matrix"):
        await tablm.finetune(model, [CLEAN], targets=["q_proj"])
    run = await tablm.finetune(model, [CLEAN], rank=2, context=8, learning_rate=0.02)
    losses = await run.train(8)
    assert losses[-1] < losses[0] - 0.5
    tuned, adapter = await last_logits(run.model, CLEAN), await run.adapter()
    assert len(adapter.pairs) == 8
    name, content = await downloaded(adapter.save("mine.zip"))
    await tablm.load_adapter(model, picked(content, name))
    assert error(await last_logits(model, CLEAN), tuned) < GATE
    await run.close()


async def test_loras_gradients_match_peft(tiny, expected):
    model = await tablm.load(tiny, precision="exact", cache=False)
    settings = {"start_from": tiny + "adapter/", "context": 8, "learning_rate": 0}
    with pytest.raises(tablm.UsageError, match="context must be a number from 2 to 48"):
        await tablm.finetune(model, [CLEAN], context=64)
    run = await tablm.finetune(model, [CLEAN], **settings)
    await run.train(1)
    gradients = await read(run, "gradients")
    await run.close()
    assert {f"gradient/{key}" for key in gradients} == {k for k in expected if "gradient" in k}
    for key, gradient in gradients.items():
        assert error(gradient, expected[f"gradient/{key}"]) < 1e-3, key


async def test_a_merged_adapter_gives_pefts_logits(tiny, expected):
    model = await tablm.load(tiny + "tiny.gguf", cache=False)
    await tablm.load_adapter(model, tiny + "adapter/")
    merged = await saved_and_loaded(model, quantize="F32")
    assert error(await last_logits(merged, CLEAN), expected["adapted"]) < 1e-4
    folder = await tablm.load(tiny, cache=False)
    await tablm.load_adapter(folder, tiny + "adapter/")
    with pytest.raises(tablm.UnsupportedError, match="only into a GGUF"):
        await folder.save("merged.gguf")
