"""The trained drafters: Qwen3.5's MTP block against llama.cpp, Gemma 4's against transformers."""

from dataclasses import dataclass

import numpy as np
import pytest

import tablm
from tablm import nn
from tablm.nn import Span
from tablm.ops.centroids import LEFT_OUT, nearest_logits
from tests.browser.support import Stored, error, golden, normal, pretend, run

GATE = 1e-4


@dataclass(frozen=True)
class Follow:
    head: nn.DraftHead

    def __call__(self, network, batch):
        hidden = network.body(network.embed(batch.tokens), batch)
        self.head.follow(network, hidden, batch)
        return {"hidden": hidden}


@dataclass(frozen=True)
class Guess:
    head: nn.DraftHead

    def __call__(self, network, batch, hidden):
        logits, hidden = self.head(network, hidden, batch)
        return {"logits": logits, "hidden": hidden}


async def guesses(model, prompts, count, among=slice(0, None)):
    """Logits and states, each [prompt, guess, width]. The prompts come in two passes, of which
    the second is as narrow as a decode step.
    """
    async with model.alone() as engine:
        head, ends = engine.draft_head, [len(ids) - 1 for ids in prompts]
        for rows, cuts in (64, [(0, p - 3) for p in ends]), (8, [(p - 3, p) for p in ends]):
            recording = await engine.program(Follow(head), rows)
            spans = [Span(slot, *cut) for slot, cut in enumerate(cuts)]
            tokens = [t for span in spans for t in prompts[span.sequence][span.start : span.end]]
            await engine.run(recording, spans, tokens)
        hidden = (await recording.read(len(tokens)))["hidden"][2::3]
        recording = await engine.program(Guess(head), len(prompts), hidden.shape[1])
        tokens, found = [ids[-1] for ids in prompts], []
        for j in range(count):
            spans = [
                Span(slot, p + j, p + j + 1) if head.has_cache else Span(slot, p - 1, p, [p])
                for slot, p in enumerate(ends)
            ]
            await engine.cache.make_room(spans)
            engine.set_tokens(tokens)
            engine.arena.write(recording.inputs[0], hidden)
            engine.queue(recording, spans)
            found.append(await recording.read(len(prompts)))
            tokens = (among.start + found[-1]["logits"][:, among].argmax(-1)).tolist()
            hidden = found[-1]["hidden"]
    return [np.stack([each[key] for each in found], 1) for key in ("logits", "hidden")]


async def check(model, drafters, case, gate=GATE):
    expected = await golden(drafters, "drafters")
    prompts = [expected[f"prompt.{at}"].tolist() for at in range(2)]
    logits, hidden = await guesses(model, prompts, expected[f"{case}.tokens"].shape[1])
    assert logits.argmax(-1).tolist() == expected[f"{case}.tokens"].tolist()
    logits, kept = logits[..., expected["columns"]], ~np.isnan(expected[f"{case}.logits"])
    assert ((logits != np.float32(LEFT_OUT)) == kept).all()
    assert error(logits[kept], expected[f"{case}.logits"][kept]) < gate
    assert error(hidden, expected[f"{case}.hidden"]) < gate
    model.close()


async def load(drafters, source, drafter="auto", **options):
    drafter = drafter if drafter in ("auto", None) else drafters + drafter
    options = {"precision": "exact", "context": 64} | options
    return await tablm.load(drafters + source, drafter=drafter, **options)


@pytest.mark.parametrize(
    ("case", "source", "drafter"),
    [
        *((name, f"{name}.gguf", "auto") for name in ("qwen35", "qwen35moe", "qwen35-own")),
        *((name, f"{name}/", "auto") for name in ("qwen35", "qwen35moe")),
        *((name, f"{name}-bare.gguf", f"mtp-{name}.gguf") for name in ("qwen35", "qwen35moe")),
        *(("qwen35", "qwen35-bare.gguf", other) for other in ("mtp-qwen35/", "qwen35.gguf")),
        ("qwen35moe", "qwen35moe-bare.gguf", "qwen35moe/"),
        ("assistant", "gemma4.gguf", "mtp-gemma4.gguf"),
        *((name, "gemma4.gguf", f"{name}/") for name in ("assistant", "assistant-centroids")),
    ],
)
async def test_guesses(drafters, case, source, drafter):
    model = await load(drafters, source, drafter)
    assert model.notes == ()
    await check(model, drafters, case)


@pytest.mark.parametrize(
    ("case", "source", "drafter"),
    [
        ("qwen35", "qwen35.gguf", "auto"),
        ("assistant-centroids", "gemma4.gguf", "assistant-centroids/"),
    ],
)
async def test_guesses_with_the_plans_of_a_real_gpu(drafters, case, source, drafter, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    await check(await load(drafters, source, drafter, cache=False), drafters, case)


async def test_following_only_stores_keys_and_values(drafters):
    model = await load(drafters, "qwen35.gguf")
    head = model.engine.draft_head
    recording = await model.engine.program(Follow(head), 64)
    read = {view.place for step in recording.program.dispatches for view in step.inputs()}
    used = {name.split(".")[-2] for name, w in head.parameters().items() if w.place in read}
    assert used == {"enorm", "hnorm", "eh_proj", "attn_norm", "attn_k", "attn_k_norm", "attn_v"}


@pytest.mark.targets("core", "firefox")
async def test_centroids_with_equal_scores_and_a_table_in_slices(monkeypatch):
    await pretend(monkeypatch, binding_limit=4096)
    x, table, cluster_of = normal(2, 18), normal(150, 18), np.arange(150) % 6
    scores = np.array([[1, 3, 1, 1, 0, 2], [-1, -5, -2, -4, -3, -3]], np.float32)
    stored = Stored("F32", table.tobytes(), table)
    found = await run(lambda *all: nearest_logits(*all, 3), x, stored, scores, cluster_of)
    kept = np.array([np.isin(cluster_of, best) for best in ([0, 1, 5], [0, 2, 4])])
    assert np.allclose(found, np.where(kept, x @ table.T, LEFT_OUT), atol=1e-4)
