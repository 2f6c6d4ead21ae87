"""Text, tokenized a chunk at a time from its start, since gzip cannot be read from elsewhere."""

import array
import asyncio
import zlib
from dataclasses import dataclass

import numpy as np

from tablm.errors import SourceError
from tablm.text import Tokenizer
from tablm.training.data.corpus import Corpus, Notes, Tokens, chunk_scale, id_type
from tablm.training.data.pacing import Pacer
from tablm.training.data.passages import PassageEncoder, PassageReader

FIRST_CHUNK_BYTES = 5_000_000  # of UTF-8
_TAIL_BYTES = 4096


@dataclass
class _Chunk:
    """The chunk that the reader is in. It outlives a failed read, so a retry goes on from there."""

    index: int
    ids: "array.array[int]"
    text_bytes: int = 0
    checksum: int = 0
    skipped: bool = False  # some of its text was passed over, so `ids` is not whole


class TextCorpus(Corpus):
    def __init__(self, reader: PassageReader, tokenizer: Tokenizer, notes: Notes) -> None:
        self._reader, self._encoder = reader, PassageEncoder(tokenizer)
        self._id_type = id_type(tokenizer.vocab_size)
        self.sizes, self._checksums = [*notes.sizes], [*notes.checksums]
        self.complete = notes.complete
        self._chunk = self._new_chunk(0)
        self._reading = asyncio.Lock()

    async def read(self, index: int, pacer: Pacer) -> Tokens:
        async with self._reading:
            if index < self._chunk.index or (index == self._chunk.index and self._chunk.skipped):
                self._rewind()
            while self._chunk.index < index:
                await self._finish_chunk(pacer, skip=True)
            return await self._finish_chunk(pacer, skip=False)

    async def identity(self) -> bytes:
        if self.complete and len(self.sizes) == 1:
            return b""
        evidence = bytearray()
        for file in self._reader.files:
            tail = min(file.size, _TAIL_BYTES)
            evidence += b"%d:" % file.size + await file.read(file.size - tail, tail)
        return bytes(evidence)

    def estimated_tokens(self) -> int:
        """At the first chunk's bytes a token. It falls short for compressed files."""
        file_bytes = sum(file.size for file in self._reader.files)
        return max(self.sizes[0], self.sizes[0] * file_bytes // FIRST_CHUNK_BYTES)

    def notes(self) -> Notes:
        return Notes([*self.sizes], [*self._checksums], self.complete)

    def _rewind(self) -> None:
        self._reader.rewind()
        self._chunk = self._new_chunk(0)

    def _new_chunk(self, index: int) -> _Chunk:
        return _Chunk(index, array.array(self._id_type))

    async def _finish_chunk(self, pacer: Pacer, *, skip: bool) -> Tokens:
        chunk = self._chunk
        chunk.skipped |= skip
        limit = FIRST_CHUNK_BYTES * chunk_scale(chunk.index)
        while (more := await self._reader.has_more()) and chunk.text_bytes < limit:
            passage = self._reader.peek()
            if not skip:
                first = chunk.index == chunk.text_bytes == 0
                chunk.ids.fromlist(self._encoder.encode(passage, first=first))
            data = self._reader.take().text.encode()
            chunk.text_bytes += len(data)
            chunk.checksum = zlib.crc32(data, chunk.checksum + passage.starts_document)
            await pacer.pause("tokenizing", chunk.text_bytes, self._reader.looked_ahead)
        pacer.finish("tokenizing", self._reader.looked_ahead)

        if chunk.index == len(self.sizes):
            self.sizes.append(len(chunk.ids))
            self._checksums.append(chunk.checksum)
            self.complete = not more
        elif chunk.checksum != self._checksums[chunk.index]:
            self._rewind()  # so that it can be put back
            names = ", ".join(file.name for file in self._reader.files)
            raise SourceError(
                f"The text of {names:.200} has changed since it was first read. "
                "Put it back as it was, or start a new run."
            )
        self._chunk = self._new_chunk(chunk.index + 1)
        return np.frombuffer(chunk.ids, self._id_type)
