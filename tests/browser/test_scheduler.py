"""Several requests at once, and a cache that grows, against llama.cpp's greedy tokens."""

import asyncio
import gc
import random
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import tablm
from tablm import browser, nn
from tablm.engine import cache, engine
from tablm.generation import scheduler, stepping
from tablm.lab.benchmark import _heap_bytes
from tests.browser.support import error, golden, in_bursts, shared_model

GREEDY = {"temperature": 0, "ignore_eos": True}
STATEFUL = pytest.mark.parametrize("name", ["gemma4", "qwen35"])


async def known(models, name, **options):
    model = await shared_model(models, name, context=128, **options)
    expected = await golden(models, name)
    return model, expected["ids"][:24].tolist(), expected["greedy"].tolist()


@STATEFUL
async def test_prompts_share_steps_and_equal_one_at_a_time(models, name, monkeypatch):
    model, prompt, greedy = await known(models, name)
    monkeypatch.setattr(stepping, "most_sequences", lambda _: 4)
    bursts, starts = in_bursts(monkeypatch, 2), [0, 9, 3, 14, 1, 6]
    outs = await model.generate([prompt + greedy[:n] for n in starts], max_tokens=8, **GREEDY)
    assert [out.tokens for out in outs] == [greedy[n : n + 8] for n in starts]
    widths = [len(spans) for spans, count in bursts for _ in range(count)]
    assert (max(widths), sum(widths)) == (4, 48)
    assert max(count for _, count in bursts) == {"gemma4": 2, "qwen35": 1}[name]


@pytest.mark.parametrize("how", ["end token", "stop string", "cancel"])
async def test_an_end_inside_a_burst_leaves_a_cache_to_go_on_from(models, how, monkeypatch):
    model, prompt, greedy = await known(models, "gemma4")
    at = next(index for index in range(12, 24) if greedy[index] not in greedy[:index])
    bursts, spelled = in_bursts(monkeypatch, 6), model.tokenizer.decode
    ends = [greedy[at]] if how == "end token" else []
    monkeypatch.setattr(model.tokenizer, "stop_ids", frozenset(ends))
    stop = spelled(greedy[: at + 1])[2:] if how == "stop string" else None
    stream = model.stream(prompt, temperature=0, stop=stop)
    while not stream.finish_reason:
        await stream.advance()
        if how == "cancel" and len(stream.completion.tokens) == at:
            stream.cancel()
    assert stream.completion.tokens == greedy[: at + bool(stop)]
    assert any(span.start < 23 + at < span.end - 1 for (span,), _ in bursts)
    rest = await model.generate(prompt + greedy[:at], max_tokens=24 - at, **GREEDY)
    assert (rest.tokens, rest.stats.cached_tokens) == (greedy[at:], 23 + at)


@STATEFUL
async def test_many_with_shared_starts_and_cancels_equal_one_at_a_time(models, name, monkeypatch):
    model, choices = await shared_model(models, name, context=128), random.Random(0)
    start = choices.choices(range(300), k=70)
    prompts = [start[: (70, 40, 70, 5)[n // 3]] + [n] * (n % 4) for n in range(12)]
    options = {"max_tokens": 6, "seed": 1, "logprobs": 1, "ignore_eos": True}
    streams = [model.stream(prompt, **options) for prompt in prompts]

    async def two_tokens(stream):
        for _ in range(2):
            await stream.advance()
        stream.cancel()
        return stream.completion

    queue = model.engine.queue

    def cancelling(*args, **options):  # while the others wait for its start
        streams[0].cancel()
        queue(*args, **options)

    monkeypatch.setattr(model.engine, "queue", cancelling)
    model.engine.cache.forget()
    reads = (two_tokens(each) if n == 5 else each.finish() for n, each in enumerate(streams))
    outs = await asyncio.gather(*reads)
    assert sum(out.stats.cached_tokens for out in outs) > sum(map(len, prompts)) / 2
    assert [len(out.tokens) for out in outs] == [0, 6, 6, 6, 6, 2, *[6] * 6]
    for prompt, out in zip(prompts, outs, strict=True):
        model.engine.cache.forget()
        alone = (await model.generate(prompt, **options)).logprobs[: len(out.tokens)]
        assert out.tokens == [each.token for each in alone]
        found, expected = ([each.logprob for each in x] for x in (out.logprobs, alone))
        assert found == pytest.approx(expected, abs=2e-4)


async def test_n_replies_differ_share_their_prompt_and_follow_the_seed(models):
    model, prompt, _ = await known(models, "qwen35")
    model.engine.cache.forget()
    options, told = {"max_tokens": 5, "temperature": 3, "seed": 1, "ignore_eos": True}, []
    outs = await model.generate(prompt, n=3, progress=lambda *pair: told.append(pair), **options)
    tokens = [out.tokens for out in outs]
    assert len(set(map(tuple, tokens))) == 3
    assert [out.stats.cached_tokens for out in outs] == [0, 23, 23]
    assert told == [(1, 3), (2, 3), (3, 3)]
    assert (await model.generate(prompt, **options)).tokens == tokens[0]
    again, other = await model.generate([prompt, prompt[:3]], n=2, **options)
    assert ([out.tokens for out in again], len(other)) == (tokens[:2], 2)


async def test_prompts_share_the_attention_and_sampler_of_a_real_gpu(models, monkeypatch):
    for name in "attention", "launch", "sample":
        monkeypatch.setattr(sys.modules[f"tablm.ops.{name}"], "on_software", lambda: False)
    model, prompt, greedy = await known(models, "llama", cache=False)
    outs = await model.generate([prompt + greedy[:n] for n in (0, 9)], max_tokens=8, **GREEDY)
    assert [out.tokens for out in outs] == [greedy[:8], greedy[9:17]]
    kernels = {
        step.kernel for step in (await stepping.decode_program(model.engine, 2)).program.dispatches
    }
    assert not {"attention/plain", "sample/plain"} & kernels


@STATEFUL
async def test_calls_that_come_and_go_do_not_disturb_each_other(models, name):
    model, prompt, greedy = await known(models, name)
    paused, dropped = (model.stream(prompt, max_tokens=24, **GREEDY) for _ in range(2))
    await anext(paused)

    async def late_and_cancelling():
        while len(dropped.completion.tokens) < 3:
            await asyncio.sleep(0.005)  # any sooner, and Pyodide's loop starves the GPU's answers
        dropped.cancel()
        return await model.generate(prompt + greedy[:2], max_tokens=6, **GREEDY)

    long, _, logits, late = await asyncio.gather(
        model.generate(prompt + greedy[:9], max_tokens=15, **GREEDY),
        dropped.finish(),
        model.logits(prompt, last=1),
        late_and_cancelling(),
    )
    assert (long.tokens, logits.argmax(), late.tokens) == (greedy[9:], greedy[0], greedy[2:8])
    assert (await paused.finish()).tokens == greedy


@STATEFUL
async def test_streams_that_take_turns(models, name):
    model, prompt, greedy = await known(models, name)
    streams = [model.stream(prompt + greedy[:n], max_tokens=12, **GREEDY) for n in (0, 7)]
    for stream in streams * 2:
        for _ in range(2):
            await anext(stream)
        await model.logits([*prompt, 5], last=1)
    assert [(await each.finish()).tokens for each in streams] == [greedy[:12], greedy[7:19]]


async def test_a_seed_gives_one_text_whatever_the_depth_and_the_company(models, monkeypatch):
    model, prompt, _ = await known(models, "gemma4")
    options = {"max_tokens": 10, "temperature": 2, "repetition_penalty": 1.5, "ignore_eos": True}
    options |= {"presence_penalty": -30, "frequency_penalty": 11.1, "logit_bias": {9: 6.5}}
    in_bursts(monkeypatch, 3)
    deep = await model.generate(prompt, seed=1, **options)
    other, shared = await asyncio.gather(
        *(model.generate(prompt, seed=seed, **options) for seed in (2, 1))
    )
    monkeypatch.setattr(scheduler, "STEPS_IN_FLIGHT", 1)
    in_bursts(monkeypatch, 1)
    shallow = await model.generate(prompt, seed=1, **options)
    # With a processor, the sampler's counts are made anew in Python for each token.
    counted = await model.generate(prompt, seed=1, processor=lambda *_: None, **options)
    assert deep.tokens == shallow.tokens == shared.tokens == counted.tokens != other.tokens
    assert len(set(deep.tokens)) < 10


async def test_the_cache_grows_inside_a_reply_and_a_refusal_loses_nothing(models, monkeypatch):
    monkeypatch.setattr(cache, "FIRST_TOKENS", 32)
    monkeypatch.setattr(engine, "MOST_ROWS", 16)
    model, prompt, greedy = await known(models, "llama", kv="F32")  # which no other test shares
    model.draft = None  # on a real GPU, n-grams would be the first to ask for more memory
    assert (await model.generate(prompt, max_tokens=4, **GREEDY)).tokens == greedy[:4]
    with monkeypatch.context() as small:
        small.setattr(model.engine.arena.device, "binding_limit", 256)
        with pytest.raises(tablm.OutOfMemoryError, match="cache of 64 tokens"):
            await model.generate(prompt, max_tokens=24, **GREEDY)
    kernels = len(model.engine.arena.device._pipelines)
    out = await model.generate(prompt, max_tokens=24, **GREEDY)
    assert (out.tokens, out.stats.cached_tokens) == (greedy, 23)
    assert len(model.engine.cache.room.states[0].pool) == 2
    assert len(model.engine.arena.device._pipelines) == kernels


REFUSING = """(device, most) => {
  const create = (d) => GPUDevice.prototype.createBuffer.call(device, d);
  device.createBuffer = (d) => create(d.size > most ? { ...d, size: 2 ** 50 } : d);
  return () => delete device.createBuffer;
}"""


async def test_a_gpu_that_refuses_a_wide_pass_gets_narrower_ones(models):
    model = await tablm.load(f"{models}llama.gguf", precision="exact", context=128)
    expected, device = await golden(models, "llama"), model.engine.arena.device
    prompt, greedy = expected["ids"][:24].tolist(), expected["greedy"][:3].tolist()
    await model.engine.cache.make_room([nn.Span(n, 0, 32) for n in range(64)])
    restore = browser.evaluate(REFUSING)(device.handle, 40 * 4 * model.tokenizer.vocab_size)
    try:
        outs = await model.generate(prompt, n=40, max_tokens=3, **GREEDY)
        (score,) = await model.score([(prompt, greedy)])
    finally:
        restore()
    assert [out.tokens for out in outs] == [greedy] * 40
    assert score.greedy
    assert sorted({each.rows for each in model.engine._recordings.values()}) == [1, 32, 128]
    model.close()


async def test_a_cache_in_q8_0_is_half_as_large_and_nearly_right(models):
    expected, sizes = await golden(models, "llama"), []
    for kv in "F16", "q8_0":
        model = await tablm.load(f"{models}llama.gguf", precision="exact", context=128, kv=kv)
        sizes.append(model.engine.cache.bytes_held)
    assert sizes[1] < 0.65 * sizes[0]
    assert 1e-4 < error(await model.logits(expected["ids"], last=8), expected["logits"]) < 3e-2
    outs = await model.generate(expected["ids"][:24], n=2, max_tokens=4, **GREEDY)
    assert [out.tokens for out in outs] == [expected["greedy"][:4].tolist()] * 2


@pytest.fixture(scope="module")
def speck():
    """A model so small that 10,000 tokens take seconds on a software GPU."""
    return Path(__file__).parents[1] / "stored" / "gpt-v1.safetensors"


COUNTER = """(() => {
  const live = new Set(), [made, ended] = [GPUDevice.prototype, GPUBuffer.prototype];
  const [create, destroy] = [made.createBuffer, ended.destroy];
  made.createBuffer = function (d) { const b = create.call(this, d); live.add(b); return b; };
  ended.destroy = function () { live.delete(this); destroy.call(this); };
  return { live, restore() { made.createBuffer = create; ended.destroy = destroy; } };
})()"""


@pytest.mark.targets("dawn")
async def test_many_tokens_and_loads_leave_buffers_proxies_and_heap_flat(speck):
    from pyodide_js import _module as runtime

    async def holdings():
        await asyncio.sleep(0.05)
        gc.collect()
        proxies = runtime._hiwire_num_refs() + runtime.pyproxy_alloc_map.size
        return np.array([counter.live.size, proxies, len(gc.get_objects())])

    async def write(model, count):
        while count > 0:
            count -= sum(len(out.tokens) for out in await model.generate([[1]] * 8, **GREEDY))

    async def load_and_close():
        model = await tablm.load(speck)
        await model.generate([1], max_tokens=2)
        model.close()

    # Undoing another test's patch leaves a property that would hide the prototype's.
    browser.evaluate("(device) => delete device.createBuffer")((await tablm.gpu.device()).handle)
    counter = browser.evaluate(COUNTER)
    runtime.enable_pyproxy_allocation_tracing()
    try:
        await load_and_close()
        model = await tablm.load(speck)
        await write(model, 200)
        before, heap = await holdings(), _heap_bytes()
        for _ in range(20):
            await load_and_close()
        await write(model, 10_000)
        buffers, proxies, objects = await holdings() - before
    finally:
        counter.restore()
        runtime.disable_pyproxy_allocation_tracing()
    assert before[0] > 20
    assert (buffers, _heap_bytes()) == (0, heap)
    assert proxies < 10
    assert objects < 200


async def test_what_was_let_go_of_is_gone_before_more_is_loaded(speck):
    async def used_tokenizer():
        model = await tablm.load(speck)
        await model.generate([1], max_tokens=2)
        model.close()
        return weakref.ref(model.tokenizer)

    async def used_dataset():
        data = await tablm.dataset(text="Call me Ishmael. " * 99, vocab_size=257)
        data.itself = data  # as when a traceback holds it
        return weakref.ref(data)

    gc.disable()
    try:
        for use in used_tokenizer, used_dataset:
            first = await use()
            await use()
            assert first() is None
    finally:
        gc.enable()
