"""A state that cannot be rewound is reused where it can be, and never where it cannot."""

import asyncio

import pytest

from tablm.generation import stepping
from tests.browser.support import error, golden, last_slot, shared_model

GREEDY = {"temperature": 0, "ignore_eos": True}


async def known(models):
    """The model with nothing in its cache, a prompt, and llama.cpp's tokens after it."""
    model, expected = await shared_model(models, "qwen35"), await golden(models, "qwen35")
    model.engine.cache.forget()
    return model, expected["ids"][:24].tolist(), expected["greedy"].tolist()


async def assert_state_is_fresh(model):
    """Logits show a slightly wrong state, which tokens may hide."""
    ids = [*last_slot(model).tokens, 7]
    assert model.engine.cache.rewind(last_slot(model), ids) == len(ids) - 1
    continued = await model.logits(ids, last=1)
    model.engine.cache.forget()
    assert error(continued, await model.logits(ids, last=1)) < 2e-5


async def test_steps_past_an_end_token_are_taken_back(models, monkeypatch):
    model, prompt, greedy = await known(models)
    at = next(index for index in range(8, 24) if greedy[index] not in greedy[:index])
    monkeypatch.setattr(model.tokenizer, "stop_ids", frozenset([greedy[at]]))
    queued, step = [], stepping.step
    monkeypatch.setattr(stepping, "step", lambda *args: queued.extend(args[2]) or step(*args))
    assert (await model.generate(prompt, temperature=0)).tokens == greedy[:at]
    assert queued[-1].end > len(last_slot(model).tokens)
    await assert_state_is_fresh(model)


@pytest.mark.parametrize("how", ["stream", "task"])
async def test_cancelling_keeps_the_state_of_what_was_read(models, how):
    model, prompt, greedy = await known(models)
    stream = model.stream(prompt, **GREEDY)
    task = asyncio.ensure_future(stream.finish())
    while len(stream.completion.tokens) < 8:
        await asyncio.sleep(0.001)
    (stream if how == "stream" else task).cancel()
    await asyncio.wait([task])
    read = len(stream.completion.tokens)
    rest = await model.generate(prompt + greedy[:read], max_tokens=24 - read, **GREEDY)
    assert (rest.tokens, rest.stats.cached_tokens) == (greedy[read:], 23 + read)


async def test_a_prompt_outlasts_its_reply_and_an_earlier_point_starts_over(models):
    model, prompt, greedy = await known(models)
    for length, cached in (0, 0), (0, 23), (5, 23), (9, 28), (2, 0):
        out = await model.generate(prompt + greedy[:length], max_tokens=12, **GREEDY)
        assert (out.tokens, out.stats.cached_tokens) == (greedy[length:][:12], cached)


@pytest.mark.parametrize("thinking", [True, False])
async def test_a_chat_goes_on_from_where_its_template_rewrites_the_last_reply(models, thinking):
    model, *_ = await known(models)
    chat = model.chat(system="Be brief.", thinking=thinking)
    first = await chat.send("Hello", max_tokens=9, **GREEDY)
    tokens = last_slot(model).tokens
    before_reply = tokens.index(model.tokenizer.encode("<think>", special=True)[0])
    before_reply -= len(model.tokenizer.encode("<|im_start|>assistant\n", special=True))
    history = list(chat.messages)

    second = await chat.send("And you?", max_tokens=9, **GREEDY)
    assert 0 < second.stats.cached_tokens == before_reply < first.stats.prompt_tokens
    chat.messages = list(history)
    edited = await chat.send("And they?", max_tokens=9, **GREEDY)
    assert edited.stats.cached_tokens == before_reply
    await assert_state_is_fresh(model)

    model.engine.cache.forget()
    chat.messages = history
    fresh = await chat.send("And you?", max_tokens=9, **GREEDY)
    assert (fresh.stats.cached_tokens, fresh.tokens) == (0, second.tokens)
