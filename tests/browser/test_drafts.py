"""Speculative decoding gives the tokens of plain decoding, which are llama.cpp's."""

import asyncio
import itertools
import random
import sys
from dataclasses import replace

import numpy as np
import pytest

import tablm
from tablm import nn, ops
from tablm.engine import sampling
from tablm.generation import draft_lengths, stepping
from tablm.ops import Tensor
from tablm.ops.sample import Field
from tablm.text.schemas import guide
from tests.browser.support import error, golden, in_bursts, pretend, shared_model
from tests.browser.test_constraints import CONSTRAINTS
from tests.browser.test_draft_heads import guesses, load
from tests.oracles import dense

GREEDY = {"temperature": 0, "ignore_eos": True}
HOT = {"temperature": 1.5, "top_k": 40, "seed": 3, "ignore_eos": True}
PENALTIES = {"repetition_penalty": 1.3, "presence_penalty": 0.4, "frequency_penalty": 0.3}
# Keys and values, a window, and a recurrent state.
EACH_STATE = pytest.mark.parametrize("name", ["llama", "gemma4", "qwen35"])
WRONG = {"right": lambda _: False, "wrong": lambda _: True, "mixed": lambda at: at % 7 in (2, 3)}


class Scripted:
    """Knows the texts, and errs at the places that `is_wrong` names."""

    def __init__(self, texts, is_wrong=WRONG["mixed"]):
        self.texts, self.is_wrong = texts, is_wrong

    def propose(self, tokens, count):
        text = next(text for text in self.texts if text[: len(tokens)] == tokens)
        places = range(len(tokens), min(len(text), len(tokens) + count))
        return [text[at] ^ self.is_wrong(at) for at in places]


async def known(models, name):
    model, expected = await shared_model(models, name, context=128), await golden(models, name)
    return model, expected["ids"][:24].tolist(), expected["greedy"].tolist()


def tally(text, start, draft_at):
    """The drafted and the accepted tokens of a reply from `start` on, whose first step is plain."""
    at, drafted, accepted = start + 1, 0, 0
    while at < len(text):
        draft = draft_at(at)
        right = next(
            (n for n, token in enumerate(draft) if [token] != text[at + n :][:1]), len(draft)
        )
        at, drafted, accepted = at + right + 1, drafted + len(draft), accepted + right
    return drafted, accepted


def counts(out):
    return out.stats.drafted_tokens, out.stats.accepted_tokens


async def check_next_turn(model, text):
    """The cache holds all of it, in the state that a fresh pass gives."""
    seen = []
    out = await model.generate(text, max_tokens=1, processor=lambda _, x: seen.append(x + 0))
    assert out.stats.cached_tokens == len(text) - 1
    model.engine.cache.forget()
    assert error(seen[0], (await model.logits(text, last=1))[0]) < 2e-5


@EACH_STATE
@pytest.mark.parametrize("script", WRONG)
async def test_a_drafter_in_python(models, name, script):
    model, prompt, greedy = await known(models, name)
    text = prompt + greedy
    drafter = Scripted([text], WRONG[script])
    out = await model.generate(prompt, max_tokens=24, draft=drafter, draft_tokens=3, **GREEDY)
    assert out.tokens == greedy
    assert counts(out) == tally(text, 24, lambda at: drafter.propose(text[:at], 3))
    await check_next_turn(model, text)


def look_up(text, count, kept=1 << 15):
    """What followed the longest earlier match of the text's end, and the nearest of those."""
    text, draft = text[-kept:], []
    for length in range(min(32, len(text) - 1), 0, -1):
        for end in range(len(text) - 1, length - 1, -1):
            if not draft and text[end - length : end] == text[-length:]:
                draft = (text[end:] * count)[:count]
    return draft


def few_tokens(count):
    """Options under which a random model repeats itself some of the time."""
    return HOT | {"temperature": 4, "logit_bias": dict.fromkeys(range(10, 10 + count), 100)}


@EACH_STATE
@pytest.mark.parametrize("count", [1, 2, 40], ids=["right", "mixed", "wrong"])
async def test_n_grams_with_steps_in_flight(models, name, count, monkeypatch):
    model, prompt, _ = await known(models, name)
    options = few_tokens(count) | {"max_tokens": 104}  # up to the end of the context
    plain = await model.generate(prompt, draft=None, **options)
    in_bursts(monkeypatch, 3)
    out = await model.generate(prompt, draft="ngram", draft_tokens=3, **options)
    assert (out.tokens, counts(plain)) == (plain.tokens, (0, 0))
    drafted, accepted = counts(out)
    assert {1: accepted > 70, 2: 15 < accepted < drafted / 2, 40: accepted < drafted / 8}[count]
    await check_next_turn(model, prompt + out.tokens[:-1])


@pytest.mark.targets("core", "firefox")
async def test_n_grams_are_those_of_the_longest_and_nearest_match(models, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_SEARCHED", 300)
    model = await tablm.load(f"{models}llama.gguf", precision="exact", context=512)
    in_bursts(monkeypatch, 3)
    prompt = random.Random(0).choices([10, 11, 12], k=310)
    out = await model.generate(
        prompt, max_tokens=60, draft="ngram", draft_tokens=7, **few_tokens(3)
    )
    text = prompt + out.tokens
    assert counts(out) == tally(text, 310, lambda at: look_up(text[:at], 7, kept=300))
    assert out.stats.accepted_tokens > 10
    model.close()


@pytest.mark.parametrize("name", ["gemma4", "qwen35"])
async def test_a_batch_of_different_drafters_with_penalties_and_logprobs(models, name):
    model, prompt, greedy = await known(models, name)
    prompts = [prompt, prompt + greedy[:5], prompt[:7], [5]]
    options = few_tokens(4) | PENALTIES | {"max_tokens": 30, "logprobs": 2}
    plain = await model.generate(prompts, draft=None, **options)
    script = Scripted([start + out.tokens for start, out in zip(prompts, plain, strict=True)])
    drafts = [{"draft": each, "draft_tokens": 3} for each in ("ngram", script, "ngram")]
    calls = zip(prompts, [*drafts, {"draft": None}], strict=True)
    outs = await asyncio.gather(*(model.generate(p, **own, **options) for p, own in calls))
    for out, expected in zip(outs, plain, strict=True):
        assert out.tokens == expected.tokens
        for ours, theirs in zip(out.logprobs, expected.logprobs, strict=True):
            assert [token for token, _ in ours.top] == [token for token, _ in theirs.top]
            assert ours.logprob == pytest.approx(theirs.logprob, abs=2e-4)
    assert [out.stats.accepted_tokens > 0 for out in outs] == [True, True, True, False]


async def test_drafted_tokens_are_penalized_as_drawn_ones_are(models):
    model, prompt, _ = await known(models, "llama")
    for name, amount in PENALTIES.items():
        options = few_tokens(6) | {name: 4 * amount, "temperature": 1, "max_tokens": 30}
        plain = await model.generate(prompt, draft=None, **options)
        script = Scripted([prompt + plain.tokens], WRONG["right"])
        out = await model.generate(prompt, draft=script, draft_tokens=3, **options)
        assert (out.tokens, counts(out)) == (plain.tokens, (22, 22))


@pytest.mark.parametrize("look", [0, guide.FIRST_LOOK], ids=["lost at every turn", "explored"])
async def test_constraints(models, look, monkeypatch):
    model, _, _ = await known(models, "llama")
    monkeypatch.setattr(guide, "FIRST_LOOK", look)
    monkeypatch.setattr(guide, "LATER_LOOK", 0)
    options, accepted = {"seed": 2, "temperature": 3, "top_k": 20, "max_tokens": 20}, 0
    for constraint in [*CONSTRAINTS, {"regex": "[ab]{8} and then a long stretch of text [ab]{8}"}]:
        plain = await model.generate([1], draft=None, **constraint, **options)
        text = [1, *plain.tokens, *model.tokenizer.stop_ids]
        for draft in "ngram", Scripted([text]), Scripted([text], WRONG["right"]):
            monkeypatch.setattr(model, "_guides", guide.Guides(model.tokenizer))
            out = await model.generate([1], draft=draft, draft_tokens=3, **constraint, **options)
            assert (out.tokens, out.finish_reason) == (plain.tokens, plain.finish_reason)
            accepted += out.stats.accepted_tokens
    assert accepted > 10


@pytest.mark.parametrize("how", ["end token", "max_tokens", "cancel"])
@pytest.mark.parametrize("at", [10, 11])
async def test_an_end_inside_a_draft_leaves_the_state_of_what_was_read(
    models, how, at, monkeypatch
):
    model, prompt, _ = await known(models, "qwen35")
    whole = (await model.generate(prompt, max_tokens=24, draft=None, **HOT)).tokens
    assert whole[at] not in whole[:at]
    options = HOT | {"draft": Scripted([prompt + whole], WRONG["right"]), "draft_tokens": 3}
    if how == "end token":
        monkeypatch.setattr(model.tokenizer, "stop_ids", frozenset([whole[at]]))
    options |= {"ignore_eos": how != "end token", "max_tokens": at if how == "max_tokens" else 24}
    stream = model.stream(prompt, **options)
    if how == "cancel":
        for _ in range(at):
            await stream.advance()
        stream.cancel()
    assert (await stream.finish()).tokens == whole[:at]
    await check_next_turn(model, prompt + whole[:at])


async def test_a_stop_string_and_a_reader_who_pauses(models):
    model, prompt, _ = await known(models, "qwen35")
    options = few_tokens(2) | {"max_tokens": 40}
    whole = await model.generate(prompt, draft=None, **options)
    options["stop"] = model.tokenizer.decode(whole.tokens[22:30])
    plain, pieces = await model.generate(prompt, draft=None, **options), []
    async for piece in (stream := model.stream(prompt, draft="ngram", draft_tokens=3, **options)):
        pieces.append(piece)
        await model.logits(prompt[:3])
    assert ("".join(pieces), stream.finish_reason) == (plain.text, "stop")


@pytest.fixture(scope="module")
def lfm2(tmp_path_factory):
    dense.write("lfm2", folder := tmp_path_factory.mktemp("lfm2"))
    return folder / "lfm2.gguf"


async def test_a_convolution_alone(lfm2):
    model = await tablm.load(lfm2, precision="exact", context=64, cache=False)
    options = few_tokens(2) | {"max_tokens": 40}
    plain = await model.generate([1, 2, 3], draft=None, **options)
    out = await model.generate([1, 2, 3], draft="ngram", draft_tokens=7, **options)
    assert (out.tokens, out.stats.accepted_tokens > 5) == (plain.tokens, True)
    await check_next_turn(model, [1, 2, 3, *out.tokens])
    model.close()


@pytest.mark.targets("dawn")
async def test_the_deltanet_and_the_sampler_of_a_real_gpu(models, monkeypatch):
    for name in "delta_net", "sample":
        monkeypatch.setattr(sys.modules[f"tablm.ops.{name}"], "on_software", lambda: False)
    model = await tablm.load(f"{models}qwen35.gguf", precision="exact", context=128)
    expected = await golden(models, "qwen35")
    prompt, greedy = expected["ids"][:24].tolist(), expected["greedy"].tolist()
    drafter = Scripted([prompt + greedy])
    out = await model.generate(prompt, max_tokens=24, draft=drafter, draft_tokens=3, **GREEDY)
    assert (out.tokens, out.stats.accepted_tokens > 10) == (greedy, True)
    model.close()


async def test_auto_compiles_beside_the_steps_and_then_drafts(models, monkeypatch):
    model, _, _ = await known(models, "llama")
    await pretend(monkeypatch, is_software=True)
    options = few_tokens(1) | {"max_tokens": 40}
    assert counts(await model.generate([1, 2], **options)) == (0, 0)
    monkeypatch.setattr("tablm.generation.drafters.pays_on", lambda _: True)
    monkeypatch.setattr(draft_lengths, "WORTH_COMPILING", 0)
    monkeypatch.setattr(draft_lengths.DraftLengths, "_cost", lambda _, kind, plain: kind.rows**0.2)
    await model.generate([1, 2], **options)
    async with model.alone():  # which waits for the program that those steps asked for
        pass
    out = await model.generate([1, 2], **options)
    assert (out.tokens, out.stats.accepted_tokens > 15) == ([10] * 40, True)


async def test_a_smaller_model_draws_with_the_same_seed(models):
    model, prompt, _ = await known(models, "qwen35")
    twin = await tablm.load(f"{models}qwen35.gguf", precision="exact", context=48)
    other = await tablm.load(f"{models}qwen35-mix.gguf", context=128)
    plain = await model.generate(prompt, max_tokens=30, draft=None, **HOT)
    for small, accepted in (twin, range(15, 16)), (other, range(15)):  # until its context is full
        out = await model.generate(prompt, max_tokens=30, draft=small, draft_tokens=3, **HOT)
        assert out.tokens == plain.tokens
        assert out.stats.drafted_tokens >= 15
        assert out.stats.accepted_tokens in accepted
        small.close()
    with pytest.raises(tablm.UsageError, match="closed"):
        await model.generate(prompt, draft=twin)


async def test_a_drafter_that_is_slow_or_fails_spares_the_other_requests(models):
    model, prompt, greedy = await known(models, "llama")
    may_go = asyncio.Event()

    class Slow:
        async def propose(self, tokens, count):
            await may_go.wait()
            await model.logits(tokens, last=1)
            return [] if len(tokens) < 28 else [1 / 0]

    slow = model.stream(prompt, draft=Slow(), draft_tokens=3, **GREEDY)
    finished = asyncio.ensure_future(slow.finish())
    assert (await model.generate(prompt, max_tokens=8, **GREEDY)).tokens == greedy[:8]
    may_go.set()
    with pytest.raises(ZeroDivisionError):
        await finished
    assert slow.completion.tokens == greedy[:4]


async def test_what_cannot_draft_is_refused(models, monkeypatch):
    model, prompt, greedy = await known(models, "llama")
    other = await shared_model(models, "gemma4", context=128)
    outside = Scripted([prompt + greedy], lambda _: 1 << 20)
    for options, message in (
        ({"draft": other}, "another vocabulary: token"),
        ({"draft": model}, "for itself"),
        ({"draft": "mtp"}, "draft must be"),
        ({"draft": "head"}, "no draft head"),
        ({"draft_tokens": 8}, "draft_tokens"),
        ({"draft": None, "draft_tokens": 2}, "needs a drafter"),
        ({"draft": outside, "draft_tokens": 3}, "The drafter proposed"),
        ({"draft": "ngram", "processor": lambda tokens, logits: None}, "a processor"),
        ({"draft": "ngram", "edit": {"layer.0": lambda x: x}}, "an edit"),
    ):
        with pytest.raises(tablm.Error, match=message):
            await model.generate(prompt, max_tokens=4, **GREEDY, **options)
    monkeypatch.setattr(nn.pages.PageTable, "takes_drafts", nn.State.takes_drafts)
    with pytest.raises(tablm.UnsupportedError, match="cannot be rewound"):
        await model.generate(prompt, draft="ngram")


class ScriptedHead(nn.DraftHead):
    """Runs a real head, and then pushes its guesses towards those of a script, by position."""

    def __init__(self, engine):
        self.head = head = engine.draft_head
        self.has_cache, self.width, self.follow = head.has_cache, head.width, head.follow
        self.pushes = Tensor.zeros(engine.arena, (engine.context + 8, engine.network.vocab_size))
        self.table, self.guess = None, 0

    def script(self, text):
        pushes = np.zeros(self.pushes.shape, np.float32)
        pushes[range(len(text) - 1), text[1:]] = 1000
        self.pushes.assign(pushes)

    def __call__(self, network, hidden, batch):
        logits, hidden = self.head(network, hidden, batch)
        # A head without a cache stays at one position.
        self.guess = self.guess + 1 if batch.positions is self.table else 0
        self.table = batch.positions
        script = self.pushes.row_range(self.guess, self.pushes.rows - self.guess)
        return ops.embed(replace(self.table, shape=(self.table.width,)), script) + logits, hidden


HEADS = pytest.mark.parametrize(
    ("source", "drafter"), [("qwen35.gguf", "auto"), ("gemma4.gguf", "mtp-gemma4.gguf")]
)


@HEADS
async def test_a_head_whose_guesses_are_scripted(drafters, source, drafter):
    model = await load(drafters, source, drafter, cache=False)
    prompt, options = [*range(20, 40)], HOT | PENALTIES | {"max_tokens": 30}
    text = prompt + (await model.generate(prompt, draft=None, **options)).tokens
    model.engine.draft_head = head = ScriptedHead(model.engine)
    for is_wrong in WRONG.values():
        head.script(guessed := [token ^ is_wrong(at) for at, token in enumerate(text)])
        outs = await model.generate([prompt, text[:25]], draft_tokens=3, **HOT, max_tokens=9)
        plain = await model.generate([prompt, text[:25]], draft=None, **HOT, max_tokens=9)
        assert [out.tokens for out in outs] == [out.tokens for out in plain]
        out = await model.generate(prompt, draft_tokens=3, **options)
        assert prompt + out.tokens == text
        guessed += [-1] * 3
        assert counts(out) == tally(text, 20, lambda at, guessed=guessed: guessed[at : at + 3])
    await check_next_turn(model, text)
    model.close()


@HEADS
async def test_a_head_in_a_reply_guesses_what_it_does_after_a_fresh_prompt(
    drafters, source, drafter
):
    """`guesses` is checked against llama.cpp and transformers. Here the head's cache and hidden
    state have come through drafts that were accepted in part.
    """
    model, seen = await load(drafters, source, drafter, cache=False), []
    fields, step = model.engine.sampler.slots.fields, stepping.step

    def noted(engine, recording, spans, *more):
        reports = step(engine, recording, spans, *more)
        seen.append(engine.arena.read(fields.row_range(spans[0].sequence, 1)))
        return reports

    prompt, options = [*range(20, 30)], few_tokens(3) | {"temperature": 0, "max_tokens": 24}
    with pytest.MonkeyPatch.context() as patch:
        in_bursts(patch, 1)
        patch.setattr(stepping, "step", noted)
        out = await model.generate(prompt, draft="head", draft_tokens=3, **options)
        patch.undo()
        in_bursts(patch, 3)
        again = await model.generate(prompt, draft="head", draft_tokens=3, **options)
    assert (again.tokens, again.stats.accepted_tokens) == (out.tokens, out.stats.accepted_tokens)
    assert 0 < out.stats.accepted_tokens < out.stats.drafted_tokens
    rows, text = [(await each)[0].tolist() for each in seen], prompt + out.tokens
    for before, after in list(itertools.pairwise(rows))[1:7]:
        for slot in model.engine.cache.slots:
            model.engine.cache.fork(slot, slot, 0)
        logits, _ = await guesses(model, [text[: before[Field.LENGTH]]], 3, among=slice(10, 13))
        assert after[Field.DRAFT :][:3] == (10 + logits[0, :, 10:13].argmax(-1)).tolist()
    model.close()
