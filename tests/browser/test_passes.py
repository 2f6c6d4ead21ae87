"""Passes that generation does not make, against transformers."""

import numpy as np
import pytest

import tablm
from tablm import gpu, nn
from tablm.engine import Engine
from tablm.generation.stepping import fill_cache, logits
from tablm.nn import Span
from tests.browser.support import error, normal, place, pretend
from tests.oracles.pass_cases import BOTH_WAYS, NAMES, POSITIONS, ROWS, SEQUENCES, VECTORS

GATE = 1e-4
both_plans = pytest.mark.parametrize("software", [True, False], ids=["software", "hardware"])


@pytest.fixture(scope="module")
def expected():
    from tests.oracles import goldens

    return dict(np.load(goldens.path("passes")))


async def load(models, name):
    return await tablm.load(f"{models}{name}.gguf", precision="exact", context=64)


async def one_pass(engine, function, rows, spans, tokens, *inputs, cached=True):
    widths = [each.shape[1] for each in inputs]
    recording = await engine.program(function, rows, *widths, cached=cached)
    await engine.run(recording, spans, tokens, *inputs)
    return await recording.read(len(tokens))


@both_plans
@pytest.mark.parametrize("name", NAMES)
async def test_a_prompt_shares_a_pass_with_two_decoding_sequences(
    models, expected, name, software, monkeypatch
):
    await pretend(monkeypatch, is_software=software)
    model, (a, b, prompt) = await load(models, name), SEQUENCES
    async with model.alone() as engine:
        begun = [Span(0, 0, 28), Span(1, 0, 19), Span(2, 0, 3)]
        await one_pass(engine, fill_cache, 64, begun, a[:28] + b[:19] + prompt[:3])
        # As wide as a prompt's pass, and then as narrow as a decode step, which has other kernels.
        for rows, at, (start, end) in (64, -2, (3, 42)), (8, -1, (42, 45)):
            spans = [Span(1, 21 + at, 22 + at), Span(2, start, end), Span(0, 30 + at, 31 + at)]
            tokens = [b[at], *prompt[start:end], a[at]]
            found = (await one_pass(engine, logits, rows, spans, tokens))["logits"]
            for row, sequence, back in (0, 1, at), (-2, 2, end - 46), (-1, 0, at):
                assert error(found[row], expected[f"{name}.{sequence}"][back]) < GATE
    model.close()


@both_plans
@pytest.mark.parametrize("name", ["llama", "gemma4"])
async def test_a_bidirectional_span(models, expected, name, software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    model, ids, found = await load(models, name), SEQUENCES[2], []
    start, end = BOTH_WAYS.start, BOTH_WAYS.stop
    async with model.alone() as engine:
        for span in Span(0, 0, start), Span(0, start, end, bidirectional=True), Span(0, end, 45):
            part = await one_pass(engine, logits, 64, [span], ids[span.start : span.end])
            found += [*part["logits"]]
    assert error(np.array(found)[ROWS], expected[f"{name}.bidirectional"]) < GATE
    causal = await model.logits(ids, last=4)  # it must not build on what those rows left
    assert error(causal, expected[f"{name}.2"]) < GATE
    model.close()


def from_vectors(network, batch, x):
    return {"logits": network.head(network.body(x, batch))}


@pytest.mark.parametrize("cached", [True, False])
async def test_vectors_in_place_of_tokens_at_any_positions(models, expected, cached):
    model = await load(models, "llama")
    async with model.alone() as engine:
        spans, tokens = [Span(0, 0, 12, POSITIONS)], [0] * 12
        found = await one_pass(engine, from_vectors, 16, spans, tokens, VECTORS, cached=cached)
    assert error(found["logits"][-4:], expected["llama.vectors"]) < GATE
    model.close()


async def test_three_tokens_of_a_draft_are_taken_back_on_qwen35(models, expected):
    model, ids = await load(models, "qwen35"), SEQUENCES[0]
    async with model.alone() as engine:
        slot = engine.cache.slots[0]
        await one_pass(engine, fill_cache, 64, [Span(0, 0, 24)], ids[:24])
        engine.cache.commit(slot, 26)
        await one_pass(engine, logits, 8, [Span(0, 24, 29)], [*ids[24:26], 5, 6, 7])
        assert engine.cache.rewind(slot, ids) == 26
        found = await one_pass(engine, logits, 8, [Span(0, 26, 30)], ids[26:])
    assert error(found["logits"], expected["qwen35.0"]) < GATE
    model.close()


@pytest.mark.parametrize("name", ["gemma4", "qwen35"])
async def test_padding_changes_nothing_in_the_cache(models, name):
    async def states_after(padding):
        async with model.alone() as engine:
            engine.cache.rewind(engine.cache.slots[0], [])
            engine.set_tokens([padding] * 64)
            await one_pass(engine, fill_cache, 64, [Span(0, 0, 5)], SEQUENCES[0][:5])
            kept, read = engine.cache.room.kept.values(), engine.arena.read
            pages = [await read(kv.values.row_range(0, 64)) for kv in kept if hasattr(kv, "keys")]
            after = await one_pass(engine, logits, 8, [Span(0, 5, 6)], [9])
        assert pages and all(page[:5].all() and not page[6:].any() for page in pages)
        return after["logits"]

    model = await load(models, name)
    np.testing.assert_array_equal(await states_after(11), await states_after(222))
    model.close()


class Encoder(nn.Network):
    def __init__(self):
        self.mix = nn.Linear(16, 16)

    def body(self, x, batch):
        batch.store(0, x.heads(16), self.mix(x).heads(16))
        return batch.attend(0, x.heads(16), 0.25)


def encode(network, batch, x):
    return {"x": network.body(x, batch)}


@both_plans
async def test_a_network_with_no_embedding_head_or_cache(software, monkeypatch):
    await pretend(monkeypatch, is_software=software)
    arena, network, x, w = gpu.Arena(await gpu.device()), Encoder(), normal(50, 16), normal(16, 16)
    network.mix.weight = await place(arena, w)
    engine = Engine(network, arena, 64, exact=True)
    spans = [Span(0, 0, 13, bidirectional=True), Span(1, 0, 37, bidirectional=True)]
    found = await one_pass(engine, encode, 64, spans, [0] * 50, x, cached=False)
    for rows in slice(0, 13), slice(13, 50):
        own = x[rows].astype(float)
        weights = np.exp(own @ own.T * 0.25)
        wanted = weights / weights.sum(1, keepdims=True) @ own @ w.T
        assert error(found["x"][rows].reshape(-1, 16), wanted) < 1e-5
    assert not engine.cache.room.states
    with pytest.raises(tablm.UnsupportedError, match="Encoder does not define `embed`"):
        await engine.program(logits, 8)
    engine.close()


async def test_a_pass_that_does_not_fit_is_refused(models):
    model = await load(models, "llama")
    async with model.alone() as engine:
        recording = await engine.program(logits, 8)
        for spans, count, cause in [
            ([Span(0, 2, 4)], 2, "must go on from a slot"),
            ([Span(0, 0, 2), Span(0, 0, 2)], 4, "must go on from a slot"),
            ([Span(0, 0, 9)], 9, "of at most 8"),
            ([Span(0, 0, 2, [0])], 2, "one position for each"),
        ]:
            with pytest.raises(tablm.UsageError, match=cause):
                await engine.run(recording, spans, [1] * count)
        engine.overlay.use_adapter(None)
        with pytest.raises(tablm.UsageError, match="Ask for the program again"):
            await engine.run(recording, [Span(0, 0, 1)], [1])
    model.close()
