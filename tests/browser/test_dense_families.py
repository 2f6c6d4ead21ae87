"""The models of tests/oracles/dense.py against llama.cpp, transformers and PEFT."""

import asyncio
import shutil

import numpy as np
import pytest

import tablm
from tablm import fusion
from tablm.formats.adapter_files import Pair
from tests.browser.runs import read
from tests.browser.support import error, golden
from tests.oracles import adapter_cases, dense

GATE, GEMMA_GATE, F16_GATE = 1e-4, 2e-3, 8e-3  # as in test_models.py
pytestmark = pytest.mark.targets("core")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    from tests.oracles import goldens

    folder = tmp_path_factory.mktemp("dense")
    for name in dense.CASES:
        dense.write(name, folder)
        shutil.copy(goldens.path(f"dense-{name}"), folder)
    return folder


async def loaded(files, name, ending=".gguf", precision="exact"):
    context = dense.CASES[name].context
    source = files + name + ending
    model = await tablm.load(source, precision=precision, context=context, cache=False)
    assert model.notes == ()
    return model, await golden(files, f"dense-{name}")


async def decoded(model, ids, steps=6):
    """The last logits, where the last tokens come one at a time."""
    seen = []

    def force(_, logits):
        seen.append(logits + 0)
        logits[ids[(len(seen) - 1 - steps) % len(ids)]] = 1e9
        return logits

    await model.generate(ids[:-steps], max_tokens=steps + 1, temperature=0, processor=force)
    return np.stack(seen[-dense.ROWS :])


@pytest.mark.parametrize("name", dense.CASES)
async def test_logits(files, name):
    for ending in ("/",) if name == "mistral-window" else (".gguf", "/"):  # no GGUF can say it
        model, expected = await loaded(files, name, ending)
        ids = expected["ids"].tolist()
        for logits in await decoded(model, ids), await model.logits(ids, last=dense.ROWS):
            assert error(logits, expected["transformers"]) < GATE
            if dense.CASES[name].in_llama_cpp:
                gate = GEMMA_GATE if "gemma" in name else GATE
                assert error(logits, expected["llama_cpp"]) < gate
        model.close()


@pytest.mark.targets("dawn")
@pytest.mark.parametrize("name", ["lfm2", "phi3-long", "mistral3", "gemma4"])
async def test_with_the_merged_kernels_of_a_real_gpu(files, name, monkeypatch):
    monkeypatch.setattr(fusion, "pays_on", lambda _: True)
    model, expected = await loaded(files, name, precision="fast")
    assert (
        error(await decoded(model, expected["ids"].tolist()), expected["transformers"]) < F16_GATE
    )
    model.close()


async def test_convolutions_of_several_requests_stay_apart(files):
    model, expected = await loaded(files, "lfm2")
    ids = expected["ids"].tolist()
    greedy = {"max_tokens": 5, "temperature": 0, "repetition_penalty": 1, "ignore_eos": True}
    prompts = [ids[:40], ids[7:8], ids[:42], ids[20:22]]
    together = await asyncio.gather(*(model.generate(each, **greedy) for each in prompts))
    for prompt, out in zip(prompts, together, strict=True):
        model.engine.cache.forget()
        logits = await model.logits(prompt + out.tokens[:-1], last=5)
        assert out.tokens == logits.argmax(1).tolist()
    model.close()


async def test_long_rope_starts_with_its_original_context(files):
    model = await tablm.load(f"{files}phi3-long.gguf", precision="exact")
    assert model.context == 64
    model.close()


@pytest.mark.parametrize("name", dense.TUNED)
async def test_gradients_match_peft(files, name):
    model, expected = await loaded(files, name)
    settings = {"rank": adapter_cases.RANK, "alpha": adapter_cases.ALPHA, "context": 128}
    run = await tablm.finetune(model, [dense.TEXT], learning_rate=0, held_out=0, **settings)
    assert run.data.examples.lessons[0].tokens.tolist() == expected["tokens"].tolist()
    network, trainer = model.engine.network, run._trainer

    def in_own_order(pairs):
        return tablm.Adapter("theirs", network, pairs, 1, interleaved=False).pairs_for(network)

    first = in_own_order(dense.first_pairs(name))
    assert {key[:-2] for key in trainer.weights} == first.keys()
    for layer, pair in first.items():
        for half, values in zip("ab", pair, strict=True):
            trainer.arena.write(trainer.weights[f"{layer}.{half}"], values)
    assert await run.train(1) == pytest.approx([float(expected["loss"])], rel=1e-4)
    gradients = await read(run, "gradients")
    layers = {key[len("gradient/") : -2] for key in expected if key.startswith("gradient/")}
    assert len(layers) >= 4
    theirs = {n: Pair(*(expected[f"gradient/{n}.{half}"] for half in "ab")) for n in layers}
    for layer, pair in in_own_order(theirs).items():
        for half, wanted in zip("ab", pair, strict=True):
            assert error(gradients[f"{layer}.{half}"], wanted) < 1e-3, layer
    await run.close()
    model.close()
