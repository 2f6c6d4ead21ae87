"""The length of drafts, on a GPU whose times and verdicts are simulated."""

import asyncio
import random
from collections import Counter, deque
from types import SimpleNamespace

import pytest

from tablm.generation import draft_lengths, stepping
from tablm.generation.acceptance import Drafting
from tablm.generation.draft_lengths import DraftLengths
from tablm.generation.drafters import DraftChoice
from tablm.ops.sample import Source
from tests.host.test_dataset import synchronous

SOURCES = pytest.mark.parametrize("source", [Source.NGRAMS, Source.HEAD])


class Simulation:
    """A plain step takes 10 ms, and each further row adds `row_cost` of that."""

    sampler = None

    def __init__(self, monkeypatch, row_cost):
        self.row_cost, self.now, self.programs = row_cost, 0.0, set()
        self.lengths, self.luck = DraftLengths(self), random.Random(0)
        monkeypatch.setattr(draft_lengths, "time", SimpleNamespace(perf_counter=lambda: self.now))
        monkeypatch.setattr(stepping, "most_sequences", lambda _: 64)

    def recorded(self, function, rows):
        return (function, rows) in self.programs

    async def program(self, function, rows):
        self.programs.add((function, rows))

    async def reply(self, source, chance, tokens=512, sequences=1, burst=1):
        """Gives its speed beside plain decoding's, and how often each number of rows was taken."""
        members = [Drafting(DraftChoice(source, asked=False)) for _ in range(sequences)]
        requests = [
            SimpleNamespace(drafting=each, config=each.choice, most_rows=lambda _: 512)
            for each in members
        ]
        start, done, in_flight, taken = self.now, 0, deque(), Counter()
        while done < tokens * sequences:
            while len(in_flight) < 4:
                in_flight.append(kind := self.lengths.choose(requests))
                for each in members * burst:
                    each.note_step(kind.rows)
            kind = in_flight.popleft()
            self.now += burst * 0.01 * (1 + self.row_cost * (kind.rows - 1))
            self.lengths.note_read(kind, members[0], burst)
            offered, taken[kind.rows] = kind.rows - (source == Source.HEAD), taken[kind.rows] + 1
            for each in members * burst:
                matched = next((n for n in range(offered) if self.luck.random() > chance), offered)
                each.note_verdict(kind.rows, offered, matched)
                done += 1 + min(matched, kind.rows - 1)
            await asyncio.sleep(0)
        return 0.01 * done / sequences / (self.now - start), taken


def best_speed(chance, row_cost):
    speeds = (sum(chance**n for n in range(r)) / (1 + row_cost * (r - 1)) for r in (1, 2, 4, 8))
    return max(speeds)


@SOURCES
@pytest.mark.parametrize("row_cost", [0.05, 0.2, 1.2])
@pytest.mark.parametrize("chance", [0.4, 0.7, 0.95])
@synchronous
async def test_it_comes_near_the_best_fixed_length(source, chance, row_cost, monkeypatch):
    simulation = Simulation(monkeypatch, row_cost)
    await simulation.reply(source, chance)
    speed, _ = await simulation.reply(source, chance, 4000)
    assert speed > 0.9 * best_speed(chance, row_cost)


@SOURCES
@synchronous
async def test_drafts_that_fail_cost_little_and_are_tried_again(source, monkeypatch):
    simulation = Simulation(monkeypatch, 0.2)
    assert (await simulation.reply(source, 0.9))[0] > 1.5
    assert (await simulation.reply(source, 0))[0] > 0.985
    assert (await simulation.reply(source, 0.9))[0] > 1.5


@synchronous
async def test_nothing_is_compiled_before_it_would_have_paid(monkeypatch):
    simulation = Simulation(monkeypatch, 0.1)
    await simulation.reply(Source.NGRAMS, 0.05, 2000)
    await simulation.reply(Source.NGRAMS, 1, 20)
    assert not simulation.programs
    await simulation.reply(Source.NGRAMS, 1, 40)
    assert [rows for _, rows in simulation.programs] == [8]


@pytest.mark.parametrize(("sequences", "most"), [(2, 4), (3, 2), (5, 1)])
@synchronous
async def test_a_batch_keeps_to_the_rows_of_a_matvec(sequences, most, monkeypatch):
    _, taken = await Simulation(monkeypatch, 0.05).reply(Source.HEAD, 0.95, 300, sequences)
    assert max(taken) == most


@synchronous
async def test_each_step_of_a_burst_counts_towards_compiling(monkeypatch):
    gpu = Simulation(monkeypatch, row_cost=0.1)
    await gpu.reply(Source.NGRAMS, 1, tokens=128, burst=8)
    assert gpu.programs
