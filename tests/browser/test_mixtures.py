"""The models of tests/oracles/mixtures.py against llama.cpp, transformers and PEFT."""

import shutil

import pytest

import tablm
from tablm import fusion
from tablm.formats.adapter_files import Pair
from tablm.generation import stepping
from tablm.loading import pools
from tests.browser.runs import read
from tests.browser.support import error, golden
from tests.browser.test_dense_families import F16_GATE, GATE, GEMMA_GATE, decoded
from tests.oracles import adapter_cases, dense, mixtures

pytestmark = pytest.mark.targets("core")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    from tests.oracles import goldens

    folder = tmp_path_factory.mktemp("mixtures")
    for name in mixtures.CASES:
        mixtures.write(name, folder)
        shutil.copy(goldens.path(f"experts-{name}"), folder)
    return folder


async def loaded(files, name, ending=".gguf", precision="exact", **options):
    model = await tablm.load(files + name + ending, precision=precision, cache=False, **options)
    assert model.notes == ()
    return model, await golden(files, f"experts-{name}")


async def check(model, expected):
    ids = expected["ids"].tolist()
    for logits in await decoded(model, ids), await model.logits(ids, last=dense.ROWS):
        assert error(logits, expected["transformers"]) < GATE
        if "llama_cpp" in expected:
            gate = GEMMA_GATE if "gemma" in model.name else GATE
            assert error(logits, expected["llama_cpp"]) < gate
    model.close()


@pytest.mark.parametrize("name", mixtures.CASES)
async def test_logits(files, name):
    for ending in (".gguf", "/") if mixtures.CASES[name].in_llama_cpp else ("/",):
        await check(*await loaded(files, name, ending))


@pytest.mark.targets("firefox")
@pytest.mark.parametrize("name", ["qwen35moe", "gemma4", "gpt-oss"])
async def test_with_the_merged_kernels_of_a_real_gpu(files, name, monkeypatch):
    monkeypatch.setattr(fusion, "pays_on", lambda _: True)
    model, expected = await loaded(files, name, precision="fast")
    logits = await decoded(model, expected["ids"].tolist())
    assert error(logits, expected["transformers"]) < F16_GATE
    step = (await stepping.decode_program(model.engine)).program.dispatches
    if name == "gemma4":  # in floats, Qwen's shared MLP joins the router instead
        assert any(each.parts and "routes" in each.writes for each in step)
    if name == "qwen35moe":
        assert any(len(each.parts) == 4 and each.constants.get("chained") for each in step)
    model.close()


@pytest.mark.parametrize("name", ["qwen3moe", "gpt-oss"])
async def test_a_folders_experts_past_the_binding_limit(files, name, monkeypatch):
    allocate = tablm.ops.SlicedTensor.allocate

    def three_at_most(arena, shape, dtype):
        with monkeypatch.context() as limited:
            if len(shape) == 3:
                limited.setattr(arena.device, "binding_limit", 3 * 4 * shape[1] * shape[2])
            return allocate(arena, shape, dtype)

    monkeypatch.setattr(pools, "POOL_BYTES", 0)
    monkeypatch.setattr(tablm.ops.SlicedTensor, "allocate", three_at_most)
    model, expected = await loaded(files, name, "/")
    assert len(model.engine.network.blk[0].mlp.ffn_down_exps.weight.parts) == 3
    await check(model, expected)


async def test_quantizing_at_load_spares_the_router_and_the_biases(files):
    model, _ = await loaded(files, "gpt-oss", "/", quantize="Q8_0")
    types = {name[6:]: w.dtype for name, w in model.engine.network.parameters().items()}
    assert types["ffn_gate_up_exps.weight"] == "Q8_0"
    assert types["ffn_gate_inp.weight"] == types["ffn_down_exps.bias"] == "F32"
    twin, _ = await loaded(files, "gpt-oss")
    both = await model.weight("blk.1.ffn_gate_up_exps.weight")
    for half, part in enumerate(("gate", "up")):
        whole = await twin.weight(f"blk.1.ffn_{part}_exps.weight")
        rounded = both.reshape(mixtures.EXPERTS, 2, -1)[:, half].reshape(whole.shape)
        assert 1e-3 < error(rounded, whole) < 1e-2  # a byte for each costs 4e-3
    twin.close()
    model.close()


@pytest.mark.parametrize(
    ("name", "precision"), [*((name, "f32") for name in mixtures.TUNED), ("qwen35moe", "mixed")]
)
async def test_gradients_match_peft(files, name, precision):
    model, expected = await loaded(files, name)
    settings = {"rank": adapter_cases.RANK, "alpha": adapter_cases.ALPHA, "context": 128}
    settings |= {"learning_rate": 0, "held_out": 0, "targets": "attention", "precision": precision}
    run = await tablm.finetune(model, [dense.TEXT], **settings)
    assert run.data.examples.lessons[0].tokens.tolist() == expected["tokens"].tolist()
    network, trainer, gate = (
        model.engine.network,
        run._trainer,
        1e-3 if precision == "f32" else 2e-2,
    )

    def in_own_order(pairs):
        return tablm.Adapter("theirs", network, pairs, 1, interleaved=False).pairs_for(network)

    first = mixtures.first_pairs(name)
    for layer, pair in in_own_order(first).items():
        for half, values in zip("ab", pair, strict=True):
            trainer.arena.write(trainer.weights[f"{layer}.{half}"], values)
    assert await run.train(1) == pytest.approx([float(expected["loss"])], rel=gate / 10)
    gradients = await read(run, "gradients")
    theirs = {n: Pair(*(expected[f"gradient/{n}.{half}"] for half in "ab")) for n in first}
    assert len(theirs) >= 2
    for layer, pair in in_own_order(theirs).items():
        for half, wanted in zip("ab", pair, strict=True):
            assert error(gradients[f"{layer}.{half}"], wanted) < gate, layer
    await run.close()
    model.close()
