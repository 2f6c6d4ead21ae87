"""`score` and `perplexity` against transformers, llama.cpp and NumPy."""

import asyncio
import json
import random

import numpy as np
import pytest

import tablm
from tablm.engine import cache
from tablm.generation import scoring
from tests.browser.support import golden, shared_model


@pytest.fixture(scope="module")
def from_transformers():
    from tests.oracles import goldens

    return json.loads((goldens.FOLDER / "smollm2-scores.json").read_text())


async def test_the_real_smollm2_equals_transformers(smollm2_folder, from_transformers):
    model = await tablm.load(smollm2_folder, precision="exact", context=32, cache=False)
    scores = await model.score([each["pair"] for each in from_transformers], top=1)
    model.close()
    for score, expected in zip(scores, from_transformers, strict=True):
        assert score.tokens == expected["tokens"]
        assert score.logprobs == pytest.approx(expected["logprobs"], abs=2e-4)
        assert score.logprob == pytest.approx(sum(expected["logprobs"]), abs=5e-4)
        assert [top[0][0] for top in score.top] == expected["likeliest"]
    assert [score.greedy for score in scores] == [True, False, False]


async def expected_logprobs(model, context, continuation):
    """From whole rows of logits, which test_models.py holds against llama.cpp's."""
    model.engine.cache.forget()
    logits = await model.logits((context + continuation)[:-1], last=len(continuation))
    scores = logits - np.logaddexp.reduce(logits.astype(float), axis=1, keepdims=True)
    return pytest.approx(scores[range(len(continuation)), continuation].tolist(), abs=3e-4)


def counting_rows(model, monkeypatch):
    passes, queue = [], model.engine.queue

    def noted(recording, spans, *more, **options):
        passes.append(sum(span.end - span.start for span in spans))
        queue(recording, spans, *more, **options)

    monkeypatch.setattr(model.engine, "queue", noted)
    return passes


@pytest.mark.parametrize("name", ["gemma4", "qwen35"])
async def test_passes_are_full_and_a_context_is_computed_once(models, name, monkeypatch):
    model, choices = await shared_model(models, name, context=128), random.Random(0)
    contexts = [choices.choices(range(300), k=count) for count in (50, 1, 33)]
    pairs = [(contexts[n % 3], choices.choices(range(300), k=30 - 3 * n)) for n in range(8)]
    model.engine.cache.forget()
    passes, told = counting_rows(model, monkeypatch), []
    *scores, empty = await model.score([*pairs, ([5], "")], progress=lambda *at: told.append(at))
    assert (passes, told) == ([49 + 32, 128, 28], [(128, 156), (156, 156)])
    assert empty == tablm.Score(0.0, [], [], True, [])
    for pair, score in zip(pairs, scores, strict=True):
        assert score.logprobs == await expected_logprobs(model, *pair)


async def test_with_little_memory_and_beside_a_reply(models, monkeypatch):
    monkeypatch.setattr(cache, "FIRST_TOKENS", 64)
    monkeypatch.setattr(cache, "SHARED_BYTES", 0)
    monkeypatch.setattr(scoring, "WAVE_TOKENS", 20)
    model = await tablm.load(f"{models}qwen35.gguf", precision="exact", context=128)
    monkeypatch.setattr(tablm.gpu.Arena, "bytes_held", 0)
    expected = await golden(models, "qwen35")
    prompt, greedy = expected["ids"][:24].tolist(), expected["greedy"].tolist()
    pairs = [(prompt + greedy[:n], greedy[n : n + 2]) for n in range(6)] + [(prompt, [3])]
    out, scores = await asyncio.gather(
        model.generate(prompt, max_tokens=12, temperature=0), model.score(pairs)
    )
    assert (out.tokens, [score.greedy for score in scores]) == (greedy[:12], [True] * 6 + [False])
    assert scores[4].logprobs == await expected_logprobs(model, *pairs[4])
    model.close()


async def test_perplexity_slides_over_a_long_text_and_takes_a_list(models):
    model, ids = await shared_model(models, "llama", context=32), list(range(3, 80))
    logprobs = []
    for end, new in (32, 31), (52, 20), (72, 20), (77, 5):
        window = ids[end - 32 : end]
        logprobs += (await expected_logprobs(model, window[:-new], window[-new:])).expected
    long, short = await model.perplexity([ids, "Call me"], stride=20)
    assert long == pytest.approx(np.exp(-np.mean(logprobs)), rel=1e-4)
    assert short == pytest.approx(await model.perplexity("Call me"), rel=1e-4)
    with pytest.raises(tablm.ContextFullError, match="77 tokens"):
        await model.score([(ids[:70], ids[70:])])
