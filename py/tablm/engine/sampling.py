"""How the next token is chosen. The kernels are in shaders/sample/."""

import math
import secrets
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tablm import gpu
from tablm.engine.grammars import GrammarTable
from tablm.engine.report import Report
from tablm.errors import check_range
from tablm.gpu.view import ceil_div, round_up
from tablm.ops import Tensor, drafts, naive
from tablm.ops.sample import NO_TOKEN, SLOT_WORDS, Field, Slots, Source, accept, sample
from tablm.text.schemas import Guide

COLDEST = 1e-6  # below this, dividing by the temperature could overflow, so it is greedy
MOST_SEARCHED = 1 << 15  # of a sequence's last tokens, for n-grams


@dataclass(frozen=True)
class Sampling:
    """The penalties come first, then the temperature, top-k, top-p and min-p."""

    temperature: float = 1.0  # 0 always takes the likeliest token
    top_k: int = 0  # 0 keeps all
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0  # on every token of the prompt and of the reply so far
    presence_penalty: float = 0.0  # is taken off the logit of each token that the reply has
    frequency_penalty: float = 0.0  # the same, for each time that it has it

    def __post_init__(self) -> None:
        check_range("temperature", self.temperature, 0, 1_000_000)
        check_range("top_k", self.top_k, 0, math.inf, whole=True)
        check_range("top_p", self.top_p, 0, 1)
        check_range("min_p", self.min_p, 0, 1)
        check_range("repetition_penalty", self.repetition_penalty, 0.001, 1000)
        check_range("presence_penalty", self.presence_penalty, -1000, 1000)
        check_range("frequency_penalty", self.frequency_penalty, -1000, 1000)


def choose_seed(seed: int | None) -> int:
    if seed is None:
        return secrets.randbits(64)
    check_range("seed", seed, 0, math.inf, whole=True)
    return int(seed) % 2**64


@dataclass(frozen=True)
class SamplerConfig:
    """All that decides one reply's tokens, but for the logits and the tokens so far."""

    sampling: Sampling
    seed: int
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    guide: Guide | None = None
    source: Source = Source.PYTHON  # of its drafts, which decide only how soon they come


class Sampler:
    """The sampler's state on the GPU, for each slot."""

    def __init__(
        self, arena: gpu.Arena, vocab_size: int, slots: int = 1, context: int = 1, width: int = 4
    ) -> None:
        self._arena, self._vocab_size = arena, vocab_size
        self.slots = Slots(
            fields=Tensor.zeros(arena, (slots, SLOT_WORDS), "U32"),
            seen=Tensor.growing(arena, (1, 2 * ceil_div(vocab_size, 32)), "U32"),
            shifts=Tensor.growing(arena, (1, round_up(vocab_size, 4)), "F32"),
            history=Tensor.growing(arena, (1, min(context, MOST_SEARCHED)), "U32"),
        )
        self.report, self._grammars = Report(arena, 2 * slots), GrammarTable(arena, slots)
        self.verdicts = slots  # the column of the report at which they start
        self.hidden = Tensor.zeros(arena, (slots, width))  # each slot's last, for a draft head

    def __call__(self, logits: Tensor, positions: Tensor) -> None:
        for stage in sample, accept:
            stage(logits, positions, self.slots, self._grammars.tensors, self.report.tokens)

    def guess(self, logits: Tensor, table: Tensor, index: int) -> None:
        """Add a token to the drafts, from a draft head's logits."""
        sampled = Tensor.empty((logits.rows,), "U32")
        sample(logits, table, self.slots, self._grammars.tensors, sampled, index)
        drafts.offer(self.slots, table, sampled, index)

    def offer(self, slot: int, draft: Sequence[int]) -> None:
        """Give the slot's next step a draft from Python."""
        place = self.slots.fields.row_range(slot, 1).column_range(Field.OFFERED, 1 + len(draft))
        self._arena.write(place, np.array([len(draft), *draft], np.uint32))

    async def configure(
        self, slot: int, config: SamplerConfig, tokens: Sequence[int], prompt_length: int
    ) -> None:
        """The slot's next step takes the last of `tokens`."""
        sampling, guide, reply = config.sampling, config.guide, tokens[prompt_length:]
        is_cut = 0 < sampling.top_k < self._vocab_size or sampling.top_p < 1 or sampling.min_p > 0
        if is_cut and sampling.temperature and "sampling" in naive.pinned_jobs(self._arena):
            naive.refuse("sampling", "follow top_k, top_p or min_p: it needs them at 0, 1 and 0")
        shifted = bool(config.logit_bias or sampling.presence_penalty or sampling.frequency_penalty)
        used = [self.slots.seen, self.slots.shifts] if shifted else [self.slots.seen]
        used += [self.slots.history] if config.source == Source.NGRAMS else []
        sizes = {each.storage: each.stride << slot.bit_length() for each in used}
        await self._arena.grow(sizes, "The sampler")
        await self._grammars.assign(slot, guide)
        fields = struct.pack(
            "<6fIQ8I",
            sampling.temperature if sampling.temperature >= COLDEST else 0,
            *(sampling.top_p, sampling.min_p, sampling.repetition_penalty),
            *(sampling.presence_penalty, sampling.frequency_penalty),
            sampling.top_k if sampling.top_k < self._vocab_size else 0,
            *(config.seed, shifted, bool(guide), config.source),
            *(tokens[-1], len(tokens), NO_TOKEN, *(guide.place if guide else (0, 0))),
        )
        rows = {self.slots.fields: np.frombuffer(fields.ljust(4 * SLOT_WORDS, b"\0"), np.uint32)}
        if config.source == Source.NGRAMS:
            last = np.array(tokens[-self.slots.history.width :], np.uint32)
            rows[self.slots.history] = np.roll(last, len(tokens) - len(last))
        if shifted or sampling.repetition_penalty != 1:
            seen = np.zeros((2, 16 * self.slots.seen.width), bool)
            seen[0, list(tokens)] = seen[1, list(reply)] = True
            rows[self.slots.seen] = np.packbits(seen, bitorder="little").view(np.uint32)
        if shifted:
            rows[self.slots.shifts] = self._shifts(config, reply).view(np.uint32)
        for tensor, row in rows.items():
            self._arena.write(tensor.row_range(slot, 1), row)

    def _shifts(self, config: SamplerConfig, reply: Sequence[int]) -> NDArray[np.float32]:
        """Taken off one at a time, as the GPU does, so that both round alike."""
        shifts, counts = np.zeros(self.slots.shifts.width, np.float32), Counter(reply)
        shifts[list(config.logit_bias)] = list(config.logit_bias.values())
        frequency = np.float32(config.sampling.frequency_penalty)
        shifts[list(counts)] -= frequency + np.float32(config.sampling.presence_penalty)
        repeats = [token for token, count in counts.items() for _ in range(count - 1)]
        np.subtract.at(shifts, np.array(repeats, np.intp), frequency)
        return shifts
