"""How likely given tokens are. Many texts share each pass, and their logits stay on the GPU."""

import contextlib
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm import nn
from tablm.arguments import Progress
from tablm.engine import Engine, Recording
from tablm.engine.cache import Slot, shared_start
from tablm.engine.report import Logprob, Report, logprobs_in
from tablm.errors import GPUError, OutOfMemoryError
from tablm.generation import stepping
from tablm.generation.feeding import Feed, paced_pass
from tablm.generation.scheduler import NOT_FINITE, Scheduler
from tablm.ops import Tensor
from tablm.ops.sample import RANKED

LOGIT_BYTES = 256 << 20  # of one pass
FEWEST_ROWS = 32  # of a pass, if the GPU refuses that
WAVE_TOKENS = 4096  # after about this many, replies that are under way get a step


@dataclass(frozen=True)
class Score:
    """Of a continuation, by the model's own logits."""

    logprob: float  # the sum
    logprobs: list[float]  # one for each token
    tokens: list[int]
    greedy: bool  # whether each token was the likeliest
    top: list[list[tuple[int, float]]]  # for each token, the likeliest ones with theirs


@dataclass(eq=False)
class Job:
    context: list[int]
    continuation: list[int]
    found: dict[int, Logprob] = field(default_factory=dict)  # by their places in the continuation

    def score(self, top: int) -> Score:
        found = [self.found[at] for at in range(len(self.continuation))]
        logprobs = [each.logprob for each in found]
        if not math.isfinite(total := sum(logprobs, 0.0)):
            raise GPUError(NOT_FINITE)
        greedy = all(each.token == each.top[0][0] for each in found)
        return Score(total, logprobs, self.continuation, greedy, [each.top[:top] for each in found])


@dataclass(frozen=True)
class _Scoring:
    report: Report

    def __call__(self, network: nn.Network, batch: nn.Batch) -> dict[str, Tensor]:
        self.report.record(stepping.logits(network, batch)["logits"])
        return {}


async def score(
    scheduler: Scheduler, jobs: Sequence[Job], top: int, progress: Progress | None
) -> list[Score]:
    """In waves, with a slot for each job. In their sorted order, shared contexts are neighbours."""
    waiting = deque(sorted((job for job in jobs if job.continuation), key=lambda job: job.context))
    total, done, most = sum(len(job.continuation) for job in jobs), 0, len(jobs)

    def count(tokens: int) -> None:
        nonlocal done
        if progress and tokens:
            progress(done := done + tokens, total)

    while waiting:
        async with scheduler.alone() as engine:
            free = sum(not slot.owner for slot in engine.cache.slots)
            wave, slots = _next_wave(waiting, max(1, min(most, free))), list[Slot]()
            try:
                await _score_wave(engine, wave, slots, max(top, 1), count)
            except OutOfMemoryError:
                if not (most := len(wave) // 2):
                    raise
                waiting.extendleft(reversed(wave))
            finally:
                for slot in slots:
                    slot.holder = None
    return [job.score(top) for job in jobs]


def _next_wave(waiting: deque[Job], most: int) -> list[Job]:
    wave, tokens = list[Job](), 0
    while waiting and len(wave) < most and tokens < WAVE_TOKENS:
        job = waiting.popleft()
        shared = shared_start(job.context, wave[-1].context) if wave else 0
        tokens += len(job.context) - shared + len(job.continuation)
        wave.append(job)
    return wave


async def _program(engine: Engine) -> Recording:
    """With as many rows as there is memory for their logits."""
    fitting = min(LOGIT_BYTES, engine.arena.device.binding_limit) // (4 * engine.network.vocab_size)
    rows = min(engine.most_rows, fitting // 32 * 32 or max(1, fitting))
    function = _Scoring(engine.report)
    if not engine.recorded(function, fewest := min(rows, FEWEST_ROWS)):
        with contextlib.suppress(OutOfMemoryError):
            return await engine.program(function, rows)
    return await engine.program(function, fewest)


async def _score_wave(
    engine: Engine, wave: list[Job], slots: list[Slot], top: int, count: Callable[[int], None]
) -> None:
    cache, report = engine.cache, engine.report
    program, top = await _program(engine), min(top, engine.network.vocab_size)
    await report.expect(top)

    # A context needs no head, but for its last token.
    contexts = [job.context[:-1] for job in wave]
    for job, context in zip(wave, contexts, strict=True):
        slots.append(cache.take(context, job, slots))
        cache.commit(slots[-1], len(context))
    await stepping.prefill(
        engine, [Feed(s, c, len(c)) for s, c in zip(slots, contexts, strict=True)]
    )

    jobs = {slot.index: job for slot, job in zip(slots, wave, strict=True)}
    wholes = {index: job.context + job.continuation for index, job in jobs.items()}
    feeds = [Feed(slot, wholes[slot.index][:-1], may_follow=False) for slot in slots]
    passes: deque[tuple[list[nn.Span], Awaitable[NDArray[Any]]]] = deque()
    while (feeds := [feed for feed in feeds if not feed.is_done]) or passes:
        if feeds:
            spans, tokens = paced_pass(cache, feeds, program)
            report.ask_about(
                [t for s in spans for t in wholes[s.sequence][s.start + 1 : s.end + 1]]
            )
            await engine.run(program, spans, tokens, options=RANKED)
            passes.append((spans, report.read(ranked=True)))
        if len(passes) > 1 or not feeds:  # one pass runs and one waits
            spans, lines = passes.popleft()
            count(_note(jobs, spans, await lines, top))


def _note(jobs: dict[int, Job], spans: list[nn.Span], lines: NDArray[Any], top: int) -> int:
    """Gives how many tokens are new. A slot that had to make room comes back to older ones."""
    places = [(jobs[span.sequence], at) for span in spans for at in range(span.start, span.end)]
    new = 0
    for (job, at), logprob in zip(places, logprobs_in(lines[:, : len(places)], top), strict=True):
        if (place := at + 1 - len(job.context)) >= 0:
            new += place not in job.found
            job.found[place] = logprob
    return new


async def score_by_logits(
    logits: Callable[..., Awaitable[NDArray[Any]]],
    jobs: list[Job],
    top: int,
    progress: Progress | None,
) -> list[Score]:
    """One at a time and in NumPy, for a network with edits."""
    total, done = sum(len(job.continuation) for job in jobs), 0
    for job in (job for job in jobs if job.continuation):
        rows = await logits((job.context + job.continuation)[:-1], last=len(job.continuation))
        for at, (token, row) in enumerate(zip(job.continuation, rows, strict=True)):
            scores = row - (peak := row.max()) - np.log(np.exp(row - peak).sum(dtype=np.float64))
            best = np.argsort(-row, kind="stable")[:top].tolist() if top else [int(row.argmax())]
            job.found[at] = Logprob(
                token, float(scores[token]), [(t, float(scores[t])) for t in best]
            )
        if progress:
            progress(done := done + len(rows), total)
    return [job.score(top) for job in jobs]


def windows(tokens: list[int], length: int, stride: int) -> list[Job]:
    """Each scores the tokens that it has beyond the one before it."""
    jobs, done = [], 1
    for end in (*range(length, len(tokens), stride), len(tokens)):
        jobs.append(Job(tokens[max(0, end - length) : done], tokens[done:end]))
        done = end
    return jobs
