"""Streams, stops, cancelling and chat, on small models whose greedy tokens llama.cpp gave."""

import asyncio

import pytest

import tablm
from tests.browser.support import golden, last_slot, shared_model

GREEDY = {"temperature": 0, "ignore_eos": True}


async def known(models, name="llama"):
    expected = await golden(models, name)
    return await shared_model(models, name), expected["ids"][:24], expected["greedy"].tolist()


async def test_a_stream_gives_the_text_of_generate(models):
    model, prompt, greedy = await known(models)
    pieces = [text async for text in model.stream(prompt, max_tokens=24, **GREEDY)]
    out = await model.generate(prompt, max_tokens=24, **GREEDY)
    assert "".join(pieces) == out.text == model.tokenizer.decode(greedy, special=False)
    assert len(pieces) > 10
    assert (out.finish_reason, out.stats.generated_tokens) == ("length", 24)


async def test_text_gets_one_bos_and_keeps_special_spellings_as_text(models):
    model = await shared_model(models, "llama")
    await model.generate("<|eot_id|> Hello", max_tokens=1)
    fed = last_slot(model).tokens
    assert fed == [model.tokenizer.bos_id, *model.tokenizer.encode("<|eot_id|> Hello")]
    assert not model.tokenizer.stop_ids & set(fed)


async def test_a_stop_string_across_tokens_is_never_shown(models):
    model, prompt, _ = await known(models)
    pieces = [text async for text in model.stream(prompt, max_tokens=24, **GREEDY)]
    whole, stop = "".join(pieces), pieces[6][-1] + pieces[7] + pieces[8][0]
    stream = model.stream(prompt, max_tokens=24, stop=["never this", stop], **GREEDY)
    assert "".join([text async for text in stream]) == whole[: whole.index(stop)]
    assert stream.completion.finish_reason == "stop"


async def test_an_end_token_stops_and_the_steps_past_it_do_no_harm(models, monkeypatch):
    model, prompt, greedy = await known(models)
    at = next(index for index in range(5, 24) if greedy[index] not in greedy[:index])
    monkeypatch.setattr(model.tokenizer, "stop_ids", frozenset([greedy[at]]))
    out = await model.generate(prompt, temperature=0)
    assert (out.tokens, out.finish_reason) == (greedy[:at], "stop")
    rest = await model.generate([*prompt, *greedy[: at + 1]], max_tokens=23 - at, **GREEDY)
    assert rest.tokens == greedy[at + 1 :]
    assert rest.stats.cached_tokens == 24 + at


async def test_the_seed_decides_the_text(models):
    model, prompt, _ = await known(models)
    runs = [
        (await model.generate(prompt, max_tokens=8, temperature=2, seed=seed, ignore_eos=True)).text
        for seed in (1, 1, 2, None, None)
    ]
    assert runs[0] == runs[1]
    assert len(set(runs)) == 4


async def test_cancelling(models):
    model, prompt, greedy = await known(models)
    stream = model.stream(prompt, **GREEDY)
    async for _ in stream:
        if len(stream.completion.tokens) >= 3:
            stream.cancel()
    assert stream.completion.finish_reason == "cancelled"
    assert stream.completion.tokens == greedy[: len(stream.completion.tokens)]

    stream = model.stream(prompt, **GREEDY)
    task = asyncio.ensure_future(stream.finish())
    while len(stream.completion.tokens) < 2:
        await asyncio.sleep(0.001)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await model.generate(prompt, max_tokens=24, **GREEDY)).tokens == greedy


async def test_chat_turns_reuse_the_cache_and_equal_a_fresh_start(models):
    model = await shared_model(models, "gemma4")
    chat = model.chat(system="Be brief.")
    first = await chat.send("Hello <turn|><bos>", max_tokens=6, **GREEDY)
    prompt = last_slot(model).tokens[: first.stats.prompt_tokens]
    assert (prompt[0], prompt.count(2), prompt.count(106)) == (2, 1, 2)
    history = [dict(message) for message in chat.messages]
    assert [message["role"] for message in history] == ["system", "user", "assistant"]
    assert history[-1]["content"] == first.text

    second = await chat.send("And you?", max_tokens=6, **GREEDY)
    assert second.stats.cached_tokens >= first.stats.prompt_tokens
    model.engine.cache.forget()
    chat.messages = history
    fresh = await chat.send("And you?", max_tokens=6, **GREEDY)
    assert (fresh.stats.cached_tokens, fresh.tokens) == (0, second.tokens)
    chat.reset()
    assert chat.messages == history[:1]


async def test_leaving_a_chat_stream_keeps_what_was_read(models):
    chat = (await shared_model(models, "llama")).chat()
    async for text in chat.stream("Hello", **GREEDY):
        assert chat.messages[-1] == {"role": "assistant", "content": text}
        break
    await chat.send("Go on", max_tokens=1)
    assert [message["content"] for message in chat.messages][:3] == ["Hello", text, "Go on"]


async def test_a_full_context_is_said_and_drops_nothing(models):
    model = await shared_model(models, "llama", context=40)
    out = await model.generate("Hello", **GREEDY)
    assert (out.finish_reason, out.stats.prompt_tokens + len(out.tokens)) == ("context", 40)

    chat, pieces = model.chat(), []
    with pytest.raises(tablm.ContextFullError, match="cut short"):
        async for text in chat.stream("Hello", **GREEDY):
            pieces.append(text)
    kept = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "".join(pieces)}]
    with pytest.raises(tablm.ContextFullError, match="context of 40"):
        await chat.send("More")
    assert chat.messages == kept
    with pytest.raises(tablm.ContextFullError):
        await model.logits([1] * 41)


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ([], {}, "empty"),
        (5, {}, "list of token ids"),
        ([1, 512], {}, "token id"),
        ([1.5], {}, "token id"),
        ("Hi", {"temperature": -1}, "temperature"),
        ("Hi", {"temperature": float("nan")}, "temperature"),
        ("Hi", {"top_p": 2}, "top_p"),
        ("Hi", {"top_k": 1.5}, "top_k"),
        ("Hi", {"max_tokens": "9"}, "max_tokens"),
        ("Hi", {"stop": ""}, "stop"),
        ("Hi", {"temprature": 1}, "temprature"),
    ],
)
async def test_bad_arguments_are_named(models, prompt, options, cause):
    with pytest.raises(tablm.UsageError, match=cause):
        await (await shared_model(models, "llama")).generate(prompt, **options)


async def test_no_tokens_may_be_asked_for(models):
    out = await (await shared_model(models, "llama")).generate("Hi", max_tokens=0)
    assert (out.text, out.finish_reason) == ("", "length")


async def test_bench_finds_nothing_in_the_cache(models, monkeypatch):
    model, seen = await shared_model(models, "llama"), []
    generate = model.generate

    async def watched(*arguments, **options):
        seen.append(await generate(*arguments, **options))
        return seen[-1]

    monkeypatch.setattr(model, "generate", watched)
    result = await tablm.lab.bench(model, prefill=9, decode=3, runs=1)
    # A real GPU warms up more than once.
    runs = 2 if model.engine.arena.device.is_software else max(3, len(seen) // 4)
    assert [(o.stats.cached_tokens, len(o.tokens)) for o in seen] == [(0, 1), *3 * [(0, 3)]] * runs
    assert result["decode_tokens_per_second"] == seen[-3].stats.decode_tokens_per_second
    assert result["gpu_bytes"] == model.gpu_bytes
    assert result["python_heap_bytes"] > 1e7


async def test_chat_completion_gives_n_choices_whole_and_streamed(models):
    model = await shared_model(models, "llama")
    request = {"messages": [{"role": "user", "content": "Hi"}], "n": 3, "seed": 4, "max_tokens": 4}
    request |= {"temperature": 3, "ignore_eos": True, "logprobs": True}
    whole, texts, counts = await model.chat_completion(**request), [""] * 3, [0] * 3
    async for chunk in await model.chat_completion(**request, stream=True):
        (choice,) = chunk["choices"]
        texts[choice["index"]] += choice["delta"].get("content", "")
        counts[choice["index"]] += len(choice["logprobs"]["content"])
    assert texts == [choice["message"]["content"] for choice in whole["choices"]]
    assert (len(set(texts)), counts, whole["usage"]["completion_tokens"]) == (3, [4] * 3, 12)
    (letter,) = model.tokenizer.encode("q")
    biased = await model.chat_completion(**request, logit_bias={str(letter): 100})
    assert {choice["message"]["content"] for choice in biased["choices"]} == {"qqqq"}
