"""A reply that starts with given tokens is the reply that drew them."""

import math

import numpy as np
import pytest

import tablm
from tablm.app.drawn_tokens import DrawnTokens

OPTIONS = {"temperature": 1, "seed": 3, "logprobs": 5}


async def test_going_on_from_any_token_gives_the_same_reply(models):
    model = await tablm.load(models + "llama.gguf", precision="exact")
    for begin in (lambda *a, **k: model.chat().stream(*a, **k), model.stream):
        whole = await begin("Hello", max_tokens=8, **OPTIONS).finish()
        assert len(whole.tokens) == 8
        for count in range(1, 9):
            reply = begin("Hello", max_tokens=8 - count, **OPTIONS)
            pieces = [reply.start_with(whole.tokens[:count])] + [each async for each in reply]
            assert "".join(pieces) == reply.completion.text == whole.text
            assert [each.token for each in reply.draws] == whole.tokens[count:]
    model.close()


async def test_given_tokens_follow_a_prompt_with_a_picture(seers):
    model = await tablm.load(seers + "smolvlm/", precision="exact")
    options = OPTIONS | {"images": [np.full((8, 8, 3), 200, np.uint8)], "ignore_eos": True}
    whole = await model.chat().send("Hello", max_tokens=4, **options)
    reply = model.chat().stream("Hello", max_tokens=2, **options)
    reply.start_with(whole.tokens[:2])
    rest = await reply.finish()
    assert (rest.text, rest.tokens) == (whole.text, whole.tokens[2:])
    assert rest.stats.prompt_tokens == whole.stats.prompt_tokens + 2
    model.close()


async def test_given_tokens_may_end_inside_the_thinking_or_a_character(models):
    model = await tablm.load(models + "llama.gguf", precision="exact")
    tokenizer = model.tokenizer
    byte = {tokenizer.token_bytes(id): id for id in range(tokenizer.vocab_size)}
    reply = model.chat().stream("Hello", max_tokens=1, logit_bias={byte[b"\xa9"]: 1000})
    assert reply.start_with([*tokenizer.encode("<think>Caf"), byte[b"\xc3"]]) == ""
    completion = await reply.finish()
    assert (completion.thinking, completion.text) == ("Café", "")
    with pytest.raises(tablm.UsageError, match="before reading"):
        reply.start_with([5])
    model.close()


async def test_the_end_token_is_drawn_too_and_all_of_it_packs(models):
    model = await tablm.load(models + "llama.gguf", precision="exact")
    end, prompt = min(model.tokenizer.stop_ids), [5, 6, 7]
    stream = model.stream(prompt, logit_bias={end: 1000}, **OPTIONS)
    assert (await stream.finish()).tokens == []
    drawn = DrawnTokens.unpack(DrawnTokens.of(stream.draws, model).pack())
    (place,) = drawn.view()
    logits = (await model.logits(prompt)).reshape(-1, model.engine.network.vocab_size)[-1].tolist()
    total = sum(map(math.exp, logits))
    likeliest = sorted(range(len(logits)), key=lambda token: -logits[token])[:5]
    assert [each["token"] for each in place["choices"]] == [*likeliest, end]
    for each in place["choices"]:
        assert each["probability"] == pytest.approx(math.exp(logits[each["token"]]) / total, 1e-3)
        assert each["taken"] == each["ends"] == (each["token"] == end)
    model.close()
