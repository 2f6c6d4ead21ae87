"""The GPU's two samplers against the exact distribution, worked out by sorting in NumPy."""

import numpy as np
import pytest

from tablm import Sampling, gpu
from tablm.engine.report import Report, logprobs_in
from tablm.engine.sampling import Sampler, SamplerConfig
from tablm.ops import Tensor
from tablm.ops.sample import MOST_PLAIN_QUADS, NO_TOKEN, RANKED
from tests.browser.support import build, normal, place

pytestmark = pytest.mark.targets("core", "firefox")
VOCABULARY = 16411  # more groups than threads, and no multiple of 4
SETTINGS = [
    Sampling(),
    Sampling(temperature=2, top_k=7),
    Sampling(temperature=0.7, top_p=0.8),
    Sampling(temperature=3, top_k=10, top_p=0.6),
    Sampling(min_p=0.2),
    Sampling(top_k=9, repetition_penalty=3),
]
EXTREMES = [Sampling(temperature=0), Sampling(top_k=1), Sampling(top_p=0), Sampling(min_p=1)]
HISTORY = [0, 2, 2, 9001]


def exact(logits, sampling, history=()):
    scores = logits.astype(float)
    for token in set(history):
        penalty = sampling.repetition_penalty
        scores[token] = scores[token] / penalty if scores[token] > 0 else scores[token] * penalty
    order = np.argsort(-scores)
    odds = np.exp((scores[order] - scores.max()) / sampling.temperature)
    odds[sampling.top_k or len(odds) :] = 0
    odds[np.cumsum(odds) - odds >= sampling.top_p * odds.sum()] = 0
    odds[odds < sampling.min_p] = 0
    return (odds / odds.sum())[np.argsort(order)]


async def draw(logits, sampling, count, seed=0, history=(), forget=True, bias=None):
    with gpu.Arena(await gpu.device()) as arena:
        sampler, position = Sampler(arena, len(logits)), Tensor.zeros(arena, (1,), "U32")
        row = await place(arena, logits[None])
        program, _ = await build(arena, lambda: sampler(row, position) or [])
        reads, prompt = [], history or [0]
        for index in range(count):
            if forget or not index:
                await sampler.configure(
                    0, SamplerConfig(sampling, seed, bias or {}), prompt, len(prompt)
                )
            arena.write(position, np.array([index], np.uint32))
            program.run()
            reads.append(sampler.report.read(ranked=False))
        return [int((await read)[0, 0]) for read in reads]


def logits_with_leaders():
    """A dozen likely tokens, some sharing a thread, over a tail that holds real mass."""
    logits = normal(VOCABULARY) - 9
    logits[[0, 1, 2, 1028, 2056, 777, 5000, 9001, 12345, 16000, 16409, 16410]] = np.linspace(
        1.5, -1.5, 12
    )
    return logits


@pytest.mark.targets("core")
@pytest.mark.parametrize("sampling", SETTINGS, ids=str)
async def test_distribution(sampling):
    logits, count = logits_with_leaders(), 400
    expected = count * exact(logits, sampling, HISTORY)
    drawn = np.bincount(await draw(logits, sampling, count, history=HISTORY), minlength=VOCABULARY)
    common = expected >= 5
    assert not drawn[expected == 0].any()
    assert drawn[common].all()
    observed = np.append(drawn[common], drawn[~common].sum())
    wanted = np.append(expected[common], expected[~common].sum() + 1e-9)
    assert ((observed - wanted) ** 2 / wanted).sum() < 35  # χ² of 12 degrees passes it 1 in 2,000


@pytest.mark.parametrize("sampling", [*SETTINGS, *EXTREMES, Sampling(top_k=900)], ids=str)
async def test_the_plain_kernel_draws_the_same_tokens(sampling):
    """It takes the small vocabularies on a software GPU."""
    count, logits = 4 * MOST_PLAIN_QUADS - 1, logits_with_leaders()
    logits[count:] = -1e4
    logits[[5, 1500]] = 1.6  # a tie
    drawn = await draw(logits[:count], sampling, 20, history=HISTORY[:3])
    assert drawn == await draw(logits, sampling, 20, history=HISTORY[:3])
    if sampling not in EXTREMES:
        assert exact(logits, sampling, HISTORY[:3])[drawn].all()


@pytest.mark.targets("core")
async def test_a_large_top_k_is_exact():
    logits = normal(VOCABULARY) / 1000  # nearly flat, so that the draws spread over all k
    ranks = np.argsort(np.argsort(-logits))
    drawn = ranks[await draw(logits, Sampling(top_k=300), 150)]
    assert 285 <= drawn.max() < 300


async def test_greedy_takes_the_first_of_equals():
    logits = normal(VOCABULARY) - 20
    logits[[16410, 4000, 4001]] = -3
    assert await draw(logits, Sampling(temperature=0), 1) == [4000]
    logits[16410] = -2
    for sampling in EXTREMES:
        assert await draw(logits, sampling, 2) == [16410, 16410]


async def test_drawn_tokens_are_penalized_too():
    sampling = Sampling(temperature=0, repetition_penalty=100)
    assert await draw(logits_with_leaders(), sampling, 3, history=[1], forget=False) == [0, 2, 1028]


@pytest.mark.parametrize("count", [VOCABULARY, 301])
async def test_bias_and_penalties_follow_openais_formula(count):
    logits, bias, history = normal(count), {3: 4.0, 300: 5.5, 7: -100.0}, [3, 3, 9]
    logits[[7, 9]] = 9, 5
    sampling, expected = Sampling(temperature=0, presence_penalty=0.7, frequency_penalty=0.4), []
    for _ in range(24):
        counts = np.bincount(np.array(expected, np.intp), minlength=count)
        scores = logits.astype(float) - 0.4 * counts - 0.7 * (counts > 0)
        scores[list(bias)] += list(bias.values())
        expected.append(scores.argmax())
    assert await draw(logits, sampling, 24, history=history, forget=False, bias=bias) == expected
    assert 3 < len(set(expected)) < 20


@pytest.mark.parametrize(("count", "top"), [(VOCABULARY, 40), (67, 67), (5, 0)])
async def test_log_probabilities_and_the_likeliest_tokens(count, top):
    logits, asked = 30 * normal(3, count), [0, count - 1, 2]
    logits[1, [1, 2, -1]] = 200  # equals rank by their ids
    with gpu.Arena(await gpu.device()) as arena:
        report, rows = Report(arena, 3), await place(arena, logits)
        program, _ = await build(arena, lambda: report.record(rows) or [])
        await report.expect(top)
        report.ask_about(asked)
        program.run(options=RANKED)
        found = logprobs_in(await report.read(ranked=True), top)
    for row, token, each in zip(logits.astype(float), asked, found, strict=True):
        scores, best = row - np.logaddexp.reduce(row), np.argsort(-row, kind="stable")[:top]
        assert (each.token, [id for id, _ in each.top]) == (token, best.tolist())
        ours = [each.logprob, *(logprob for _, logprob in each.top)]
        np.testing.assert_allclose(ours, scores[[token, *best]], atol=5e-5)


async def test_the_seed_decides():
    seeds = (5, 5, 6, 5 + 2**32)
    runs = [tuple(await draw(logits_with_leaders(), Sampling(), 12, seed=seed)) for seed in seeds]
    assert runs[0] == runs[1]
    assert len(set(runs)) == 3


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("count", [VOCABULARY, 4 * MOST_PLAIN_QUADS - 1])
async def test_a_broken_logit_gives_no_token(value, count):
    logits = normal(count)
    logits[999] = value
    assert await draw(logits, Sampling(top_k=5, top_p=0.9), 1) == [NO_TOKEN]
