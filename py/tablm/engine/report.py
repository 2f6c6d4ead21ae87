"""What a pass tells Python of each row's logits, in place of the logits themselves."""

from collections.abc import Awaitable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tablm import gpu
from tablm.ops import Tensor
from tablm.ops.sample import rank


class Logprob(NamedTuple):
    """By the model's own logits, before any processor, mask, penalty or temperature."""

    token: int
    logprob: float
    top: list[tuple[int, float]]  # the likeliest tokens at this place, with theirs


class Report:
    """A column for each row of a pass: a token, its log-probability, and the likeliest tokens."""

    def __init__(self, arena: gpu.Arena, rows: int) -> None:
        self._arena, self._top_count = arena, 0
        self.tokens = Tensor.growing(arena, (1, rows), "U32", 2)  # the first line
        self._count = Tensor.zeros(arena, (1,), "U32")

    def record(self, logits: Tensor) -> None:
        rank(logits, self._count, self.tokens)

    async def expect(self, top_count: int) -> None:
        """Later passes list this many of the likeliest tokens."""
        if top_count != self._top_count:
            size = (2 + 2 * top_count) * self.tokens.stride
            await self._arena.grow({self.tokens.storage: size}, "Log-probabilities")
            self._arena.write(self._count, np.array([top_count], np.uint32))
            self._top_count = top_count

    def ask_about(self, tokens: Sequence[int]) -> None:
        """For a pass that samples none."""
        self._arena.write(self.tokens, np.array(tokens, np.uint32))

    def lines(self, *, ranked: bool) -> Tensor:
        return self.tokens.row_range(0, 2 + 2 * self._top_count) if ranked else self.tokens

    def read(self, *, ranked: bool) -> Awaitable[NDArray[Any]]:
        return self._arena.read(self.lines(ranked=ranked))


def logprobs_in(lines: NDArray[Any], top_count: int) -> list[Logprob]:
    """Of each column."""
    end = 2 + 2 * top_count
    tokens, logprobs = lines[:end:2].T.tolist(), lines[1:end:2].view(np.float32).T.tolist()
    return [
        Logprob(ids[0], own[0], list(zip(ids[1:], own[1:], strict=True)))
        for ids, own in zip(tokens, logprobs, strict=True)
    ]
