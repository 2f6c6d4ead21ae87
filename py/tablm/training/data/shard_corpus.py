"""Token shards, read by range. Each chunk is a sample of blocks from all over the corpus."""

import bisect
import itertools

import numpy as np

from tablm.errors import FormatError
from tablm.formats.token_shards import Shard
from tablm.storage.sources import Source
from tablm.tasks import together
from tablm.training.data.corpus import Corpus, Tokens, chunk_scale, id_type
from tablm.training.data.pacing import Pacer
from tablm.training.data.shuffle import random_words, shuffled

BLOCK_TOKENS = 1 << 16
FIRST_CHUNK_BLOCKS = 24
_REQUESTS_AT_ONCE = 4


class ShardCorpus(Corpus):
    def __init__(self, shards: list[tuple[Source, Shard]], vocab_size: int) -> None:
        self._shards, self._vocab_size = shards, vocab_size
        self._starts = list(itertools.accumulate((s.tokens for _, s in shards), initial=0))
        self._total = self._starts[-1]
        self._blocks = -(-self._total // BLOCK_TOKENS)
        self._places: list[range] = []  # of each chunk, in the shuffled order of blocks
        place = 0
        while place < self._blocks:
            end = min(place + FIRST_CHUNK_BLOCKS * chunk_scale(len(self._places)), self._blocks)
            self._places.append(range(place, end))
            place = end
        self.sizes = [len(places) * BLOCK_TOKENS for places in self._places]
        self.sizes[-1] -= -self._total % BLOCK_TOKENS
        self.complete = True

    async def read(self, index: int, pacer: Pacer) -> Tokens:
        blocks = sorted(map(self._block_at, self._places[index]))
        tokens = np.empty(self.sizes[index], id_type(self._vocab_size))
        waiting = iter(enumerate(blocks))

        async def fill() -> None:
            for slot, block in waiting:
                at = slot * BLOCK_TOKENS
                await self._read_into(tokens[at : at + BLOCK_TOKENS], block * BLOCK_TOKENS)
                await pacer.pause("reading", at, len(tokens))

        await together(*(fill() for _ in range(_REQUESTS_AT_ONCE)))
        pacer.finish("reading", len(tokens))
        return tokens

    async def identity(self) -> bytes:
        return str(self._total).encode()

    def _block_at(self, place: int) -> int:
        last = self._blocks - 1  # it may be short, so it stays last
        return last if place == last else shuffled(place, last, random_words("blocks"))

    async def _read_into(self, out: Tokens, start: int) -> None:
        while len(out):
            number = bisect.bisect(self._starts, start) - 1
            (file, shard), first = self._shards[number], start - self._starts[number]
            count = min(len(out), shard.tokens - first)
            data = await file.read(shard.offset + first * shard.id_bytes, count * shard.id_bytes)
            ids = np.frombuffer(data, f"<u{shard.id_bytes}")
            if int(ids.max()) >= self._vocab_size:
                raise FormatError(
                    f"Token {first + int(ids.argmax()):,} of {file.name} has the id {ids.max():,}, "
                    f"but the tokenizer has only {self._vocab_size:,} tokens. "
                    "Give the tokenizer that the shard was made with."
                )
            out[:count] = ids
            out, start = out[count:], start + count
