"""Which chunks of a corpus are in memory, and the work in the background that brings them."""

import asyncio

import numpy as np

from tablm.errors import UsageError
from tablm.training.data.corpus import Corpus, Tokens
from tablm.training.data.pacing import Pacer

RESIDENT_TOKENS = 1 << 25  # a corpus of up to this many stays in memory whole
HELD_OUT_SHARE = 10  # one token in this many, of the first chunk
_HELD_OUT_STRETCHES = 16
_SHORTEST_STRETCH = 4096


class Chunks:
    """The training tokens of a corpus: its chunks, with `held_out` cut out of the first."""

    def __init__(self, corpus: Corpus, first: Tokens) -> None:
        self.corpus = corpus
        self._first, self.held_out = _hold_out(first)
        self._loads: dict[int, asyncio.Task[Tokens]] = {}
        self.closed = False

    @property
    def sizes(self) -> list[int]:
        return [len(self._first), *self.corpus.sizes[1:]]

    @property
    def resident(self) -> bool:
        return sum(self.corpus.sizes) <= RESIDENT_TOKENS

    async def get(self, index: int) -> Tokens:
        if index == 0:
            return self._first
        load = self._loads.get(index)
        if load is None or _failed(load):
            self._keep_only(index)
            load = self._start(index)  # an earlier failure may have passed, so it is not reported
        if not load.done():
            await asyncio.wait([load])  # unlike `await load`, it goes on if the caller is cancelled
            self.check_open()
        return load.result()

    def prepare_after(self, index: int) -> None:
        """Starts on the chunk that training will need after this one."""
        following = index + 1
        if self.corpus.complete and following == len(self.corpus.sizes):
            following = 1  # the first is always there
        if following not in self._loads and (self.corpus.sizes[1:] or not self.corpus.complete):
            self._keep_only(index)
            self._start(following)

    def check_open(self) -> None:
        if self.closed:
            raise UsageError("This dataset is closed. Make another with tablm.dataset.")

    def close(self) -> None:
        self.closed = True
        while self._loads:
            self._loads.popitem()[1].cancel()

    def _start(self, index: int) -> asyncio.Task[Tokens]:
        reading = self.corpus.read(index, Pacer(beside_steps=True))
        load = self._loads[index] = asyncio.ensure_future(reading)
        load.add_done_callback(_failed)  # asyncio logs a failure that nobody has looked at
        return load

    def _keep_only(self, index: int) -> None:
        if not self.resident:
            for other in self._loads.keys() - {index}:
                self._loads.pop(other).cancel()


def _failed(load: asyncio.Task[Tokens]) -> bool:
    return load.done() and (load.cancelled() or load.exception() is not None)


def _hold_out(tokens: Tokens) -> tuple[Tokens, Tokens]:
    """Cuts the tokens into equal parts, and sets the end of each aside."""
    count = len(tokens) // HELD_OUT_SHARE
    stretches = min(max(count // _SHORTEST_STRETCH, 1), _HELD_OUT_STRETCHES)
    parts = np.array_split(tokens, stretches)
    cuts = [len(part) - count // stretches for part in parts]
    return (
        np.concatenate([part[:cut] for part, cut in zip(parts, cuts, strict=True)]),
        np.concatenate([part[cut:] for part, cut in zip(parts, cuts, strict=True)]),
    )
