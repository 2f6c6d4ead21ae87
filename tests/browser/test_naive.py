"""The naive kernels against NumPy in float64, and what pinning them does."""

import numpy as np
import pytest

import tablm
from tablm import Sampling, gpu, ops
from tablm.engine.sampling import Sampler, SamplerConfig
from tablm.gpu import templates
from tablm.ops import Tensor, variants
from tablm.ops.matmul import product
from tablm.ops.sample import NO_TOKEN
from tablm.tuning import tuner
from tablm.tuning.profiles import JOBS
from tests.browser.support import build, error, golden, normal, place, pretend
from tests.browser.test_attention import reference
from tests.browser.test_library import MATMUL
from tests.browser.test_matmul import some_types
from tests.browser.test_sampler import exact
from tests.browser.test_tuning import fresh, in_force, reload_page

ALL = dict.fromkeys(JOBS, "naive")
both_compilers = pytest.mark.targets("core", "firefox")


async def run(kernel, function, *values):
    with gpu.Arena(await gpu.device()) as arena:
        arena.variants = ALL
        program, (y,) = await build(arena, function, *[await place(arena, v) for v in values])
        assert {step.kernel for step in program.dispatches} == {f"naive/{kernel}"}
        program.run()
        return await arena.read(y)


def test_they_are_plain_wgsl():
    sources = [path.read_text("utf-8") for path in (templates.folder() / "naive").iterdir()]
    assert len(sources) == 5
    assert not [mark for source in sources for mark in ("{{", "{%", "{#") if mark in source]


@both_compilers
@some_types(("Q4_K", 150, 256), ("F16", 70, 91))
async def test_products(matrix, monkeypatch):
    await pretend(monkeypatch, binding_limit=12_000)  # so that the matrix is in slices
    for kernel, rows in ("matvec", 3), ("matmul", 11):
        x = normal(rows, matrix.values.shape[1])
        assert error(await run(kernel, ops.matmul, x, matrix), x @ matrix.values.T) < 5e-6


async def test_a_transposed_matrix():
    def times(x, w):
        return product(x, w, Tensor.empty((5, 6)), w_transposed=True)

    x, w = normal(5, 9), normal(9, 6)
    assert error(await run("matmul", times, x, w), x.astype(float) @ w) < 5e-6


@both_compilers
@pytest.mark.parametrize(("shape", "weighted"), [((3, 91), True), ((2, 3, 8), False)])
async def test_norm(shape, weighted):
    def norm(x, weight):
        return ops.rms_norm(x, weight if weighted else None, 0.5)

    x, weight = normal(*shape), normal(shape[-1])
    expected = x / np.sqrt(np.mean(x.astype(float) ** 2, -1, keepdims=True) + 0.5)
    assert error(await run("norm", norm, x, weight), expected * weight**weighted) < 5e-6


def attend(q, k, v, positions, **options):
    return ops.attention(q, ops.KeyValues(k, v, 9, cached=True), positions, 12.0, **options)


@both_compilers
async def test_attention_with_shared_keys_a_window_and_large_scores():
    q, (k, v) = normal(3, 4, 16), normal(2, 20, 2, 16).astype(np.float16)
    found = await run("attention", attend, q, k, v, np.arange(17, 20))
    assert error(found, reference(q, k, v, 12.0, 9)) < 2e-5


async def draw(logits, sampling, count, pins=ALL):
    with gpu.Arena(await gpu.device()) as arena:
        arena.variants = pins
        sampler, position = Sampler(arena, len(logits)), Tensor.zeros(arena, (1,), "U32")
        row, reads = await place(arena, logits[None]), []
        program, _ = await build(arena, lambda: sampler(row, position) or [])
        assert any(step.kernel == "naive/sample" for step in program.dispatches) == bool(pins)
        for index in range(count):
            await sampler.configure(0, SamplerConfig(sampling, 0), [0], 1)
            arena.write(position, np.array([index], np.uint32))
            program.run()
            reads.append(sampler.report.read(ranked=False))
        return [int((await read)[0, 0]) for read in reads]


async def test_sampling():
    logits, sampling = np.float32([2, 1, 0, -1, 1.5, -0.5, 2]), Sampling(2, repetition_penalty=3)
    drawn, expected = await draw(logits, sampling, 300), 300 * exact(logits, sampling, [0])
    # χ² of 6 degrees passes this 1 in 2,000.
    assert ((np.bincount(drawn) - expected) ** 2 / expected).sum() < 24
    assert drawn[:20] == await draw(logits, sampling, 20, pins={})
    assert await draw(logits, Sampling(temperature=0, top_k=3), 2) == [0, 0]
    logits[3] = np.nan
    assert await draw(logits, sampling, 1) == [NO_TOKEN]


async def test_what_they_cannot_do_is_refused(monkeypatch):
    operands = normal(1, 4, 16), *normal(2, 20, 2, 16), np.arange(1)
    with pytest.raises(tablm.UnsupportedError, match="'attention' cannot cap its scores"):
        await run("attention", lambda *each: attend(*each, cap=30), *operands)
    for sampling in Sampling(top_k=3), Sampling(top_p=0.9), Sampling(min_p=0.1):
        with pytest.raises(tablm.UnsupportedError, match="cannot follow top_k, top_p or min_p"):
            await draw(normal(7), sampling, 1)
    await pretend(monkeypatch, is_software=True, vendor="mesa")
    with pytest.raises(tablm.UnsupportedError, match="cuts long loops short"):
        await draw(normal(70_000), Sampling(), 1)


@fresh
async def test_a_model_runs_on_them_alone(models):
    model = await tablm.load(f"{models}llama.gguf", precision="exact", context=80)
    expected = await golden(models, "llama")
    under_way = model.stream([1, 2], max_tokens=60, temperature=1, top_k=5, ignore_eos=True)
    await anext(under_way)
    await tablm.lab.tune(model, pin=ALL)
    with pytest.raises(tablm.UnsupportedError, match=r"pin=\{'sampling': None\}"):
        await under_way.finish()
    assert error(await model.logits(expected["ids"], last=8), expected["logits"]) < 1e-4
    reply = await model.generate(expected["ids"][:24], max_tokens=6, temperature=0)
    assert reply.tokens == expected["greedy"][:6].tolist()
    model.close()
    reload_page()
    state = await tablm.lab.tune(pin={"norm": None})
    assert in_force(state, "attention") == ("naive", "pinned")
    assert in_force(state, "norm") == ("fast", "profile")


@pytest.fixture
def mixture(tmp_path):
    from tests.oracles import mixtures

    mixtures.write("qwen3moe", tmp_path)
    return tmp_path / "qwen3moe.gguf"


@fresh
async def test_training_and_experts_refuse_them(mixture):
    await tablm.lab.tune(pin={"sampling": "naive"})
    data = await tablm.dataset(text="Call me Ishmael. Some years ago. " * 400, vocab_size=300)
    with pytest.raises(tablm.UnsupportedError, match="'sampling' cannot be used in training"):
        await tablm.pretrain(data, layers=1, width=16, context=8, batch=2)
    for job in "matvec", "exact":
        await tablm.lab.tune(pin={"matvec": None, job: "naive"})
        with pytest.raises(tablm.UnsupportedError, match=f"'{job}' cannot run a mixture"):
            await tablm.load(mixture, precision="exact", context=80)


@fresh
async def test_the_tuner_spends_no_time_on_them(monkeypatch):
    entered = {}

    async def attempt(job, entrants, *_, **__):
        entered[job] = entrants

    monkeypatch.setattr(tuner, "attempt", attempt)
    await tuner.tuner_for(await gpu.device()).measure()
    assert [*entered] == ["matvec", "quantized", "dense", "exact"]
    assert not any("naive" in entrants for entrants in entered.values())
    with pytest.raises(tablm.UsageError, match="does not time 'norm'"):
        await tablm.lab.tune(measure="norm")


@fresh
async def test_a_users_variant_may_have_their_name():
    try:
        await tablm.lab.register_variant("naive", MATMUL, tile=(8, 32))
        with gpu.Arena(await gpu.device()) as arena, gpu.Trace(arena) as trace:
            arena.variants = ALL
            ops.rms_norm(ops.matmul(Tensor.empty((40, 8)), Tensor.empty((8, 8))), None, 1e-5)
        assert [step.kernel for step in trace.dispatches] == ["matmul/custom", "naive/norm"]
    finally:
        variants.VARIANTS.pop("naive", None)
        variants.CUSTOM.discard("naive")
