"""The passes that write text: a prompt's, and then one for each token."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm import gpu, nn
from tablm.engine import Engine, Recording
from tablm.engine.sampling import Sampler
from tablm.generation.decoding import Logits
from tablm.generation.feeding import Feed, paced_pass
from tablm.gpu.arena import Readings
from tablm.gpu.program import DISPATCHES_PER_SUBMIT
from tablm.models.recipe import recipe_of, wrong_use
from tablm.nn.network import checked_logits
from tablm.nn.recurrent import ROUTE_WORDS
from tablm.ops import Tensor, drafts
from tablm.ops.sample import CORRECTED, RANKED, recall

STEP_DISPATCHES_PER_SUBMIT = 1024  # they are short, and the GPU rests 40 µs between submits


def logits(network: nn.Network, batch: nn.Batch) -> dict[str, Tensor]:
    if recipe_of(network).bidirectional:
        raise wrong_use(network, "This model", "predict tokens")
    whole = checked_logits(network, network(batch.tokens, batch), batch.tokens.width)
    return {"logits": whole.columns(0, network.vocab_size)}


def fill_cache(network: nn.Network, batch: nn.Batch) -> dict[str, Tensor]:
    """With no output, the head is pruned, and whatever else leaves nothing in the cache."""
    _forward(network, batch)
    return {}


def _forward(network: nn.Network, batch: nn.Batch) -> tuple[Tensor, Tensor | None]:
    """The logits and, if a draft head follows the network, the hidden state."""
    if not batch.draft_head:
        return logits(network, batch)["logits"], None
    hidden = network.body(batch.with_pictures(network.embed(batch.tokens)), batch)
    batch.draft_head.follow(network, hidden, batch)
    return network.logits_of(hidden).columns(0, network.vocab_size), hidden


@dataclass(frozen=True)
class Decode:
    """Takes each slot's last token, and leaves the last one that it accepts in that one's place."""

    sampler: Sampler
    rows: int = 1  # of each slot. Those after the first check a draft
    guesses: bool = False  # whether the draft head writes that draft first

    def __call__(self, network: nn.Network, batch: nn.Batch) -> dict[str, Tensor]:
        trace, slots, table = gpu.Trace.current(), self.sampler.slots, batch.positions
        trace.is_step, trace.step_rows = True, self.rows
        drafts.look_up(slots, table)
        if self.guesses and batch.draft_head:
            self._guess(network, batch.draft_head, batch)
        recall(slots, table, batch.tokens)
        own, hidden = _forward(network, batch)
        Sample(self.sampler)(network, batch, own, own)
        if hidden:
            drafts.keep_hidden(slots, table, hidden, self.sampler.hidden)
        # It runs first, but only now is it known whether there are recurrent layers.
        drafts.correct(slots, table, batch.routes, ROUTE_WORDS.index("replayed"))
        trace.dispatches.insert(0, trace.dispatches.pop())
        return {"logits": own}

    def _guess(self, network: nn.Network, head: nn.DraftHead, batch: nn.Batch) -> None:
        slots, step = self.sampler.slots, batch.positions
        hidden = drafts.recall_hidden(slots, step, self.sampler.hidden)
        behind = None if head.has_cache else drafts.rows_of_guess(slots, step, 0, behind=True)[0]
        for guess in range(self.rows - 1):
            table, tokens = drafts.rows_of_guess(slots, step, guess)
            guessed, hidden = head(network, hidden, batch.beside(behind or table, tokens))
            self.sampler.guess(guessed.columns(0, network.vocab_size), table, guess)


@dataclass(frozen=True)
class Sample:
    """From the `edited` logits. Log-probabilities are by the model's `own`."""

    sampler: Sampler

    def __call__(
        self, _: nn.Network, batch: nn.Batch, own: Tensor, edited: Tensor
    ) -> dict[str, Tensor]:
        self.sampler(edited, batch.positions)
        self.sampler.report.record(own)
        return {}


async def prepare(engine: Engine) -> None:
    """Compile what the model's usual work needs. The weights may still be on their way."""
    if (recipe := recipe_of(engine.network)).bidirectional or recipe.pooling:
        from tablm.generation import encoding

        await encoding.program(engine, encoding.FEW_ROWS, recipe.pooling)
        return
    await asyncio.gather(decode_program(engine), engine.program(fill_cache, engine.most_rows))


def most_sequences(engine: Engine) -> int:
    """Of a step, whose logits lie in one buffer."""
    fitting = engine.arena.device.binding_limit // (4 * engine.network.vocab_size + 16)
    return 1 << max(1, min(len(engine.cache.slots), engine.most_rows, fitting)).bit_length() - 1


async def decode_program(engine: Engine, sequences: int = 1) -> Recording:
    """There is one for each power of two."""
    return await engine.program(Decode(engine.sampler), 1 << (sequences - 1).bit_length())


async def any_decode_program(engine: Engine, sequences: int) -> Recording:
    """A batch that shrinks makes do with a wider one, rather than wait for kernels to compile."""
    decode, rows = Decode(engine.sampler), 1 << (sequences - 1).bit_length()
    while sequences > 1 and rows <= len(engine.cache.slots):
        if recording := engine.recorded(decode, rows):
            return recording
        rows *= 2
    return await decode_program(engine, sequences)


async def prefill(engine: Engine, feeds: Sequence[Feed]) -> None:
    """Make each slot hold its tokens."""
    previous: Awaitable[None] | None = None
    while feeds := [feed for feed in feeds if not feed.is_done]:
        program = await engine.program(fill_cache, engine.most_rows)
        spans, tokens = paced_pass(engine.cache, feeds, program)
        if spans:
            await engine.run(program, spans, tokens)
        # One pass runs and one waits: the GPU stays busy, and a cancel comes through soon.
        previous, waiting = engine.arena.finish(), previous
        if waiting:
            await waiting


def step(
    engine: Engine,
    recording: Recording,
    spans: Sequence[nn.Span],
    options: int,
    count: int = 1,
    is_idle: bool = False,
) -> Awaitable[NDArray[Any]]:
    """Queue a burst of `count` decode steps, which share the spans, and give the report of each.

    A GPU that `is_idle` gets them in several submits, to start while the rest is being encoded.
    """
    lines = engine.sampler.report.lines(ranked=bool(options & RANKED))
    reports, options = Readings(engine.arena, lines, count), options | CORRECTED * (count > 1)
    per_submit = DISPATCHES_PER_SUBMIT if is_idle else count * STEP_DISPATCHES_PER_SUBMIT
    engine.queue(recording, spans, per_submit, options, reports)
    return reports


async def resample(
    engine: Engine, slot: int, at: int, options: int, own: Logits, edited: Logits
) -> NDArray[Any]:
    """The report of the slot's step at that position, had the model given the `edited` logits."""
    recording = await engine.program(Sample(engine.sampler), 1, len(own), len(own), cached=False)
    for tensor, values in zip(recording.inputs, (own, edited), strict=True):
        engine.arena.write(tensor, values)
    span = engine.cache.slots[slot].placed(nn.Span(slot, at, at + 1))
    return np.squeeze(await step(engine, recording, [span], options), 0)
