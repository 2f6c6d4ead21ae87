"""`Dataset`: which tokens are in which batch.

Each chunk is cut into windows of `length` tokens, and an epoch visits every window once. The first
epoch takes the chunks in order, shuffling within each, so it needs nothing that comes later. Later
epochs shuffle all windows together, if the corpus fits in memory.
"""

import asyncio
import bisect
import dataclasses
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tablm.browser import JsValue
from tablm.errors import UsageError, check_range
from tablm.text import Tokenizer
from tablm.training.data.chunks import HELD_OUT_SHARE, Chunks
from tablm.training.data.passages import PassageReader
from tablm.training.data.shuffle import random_words, shuffled

DESCRIPTION_VERSION = 2  # it also stands for the order of batches


class Dataset:
    """Made by `tablm.dataset`. `fingerprint` changes with the corpus and with the tokenizer.

    `tokenizer` is its `Tokenizer`, and `tokenizer_json` the text of that as a file.
    """

    def __init__(
        self,
        reader: PassageReader,
        chunks: Chunks,
        tokenizer: Tokenizer,
        tokenizer_json: str,
        fingerprint: str,
    ) -> None:
        self._origins = origins = reader.origins
        self._reader, self._chunks = reader, chunks
        self.tokenizer, self.tokenizer_json = tokenizer, tokenizer_json
        self.fingerprint = fingerprint
        self.name = origins[0].name + (f" and {len(origins) - 1} more" if origins[1:] else "")
        self._token_bytes = np.full(tokenizer.vocab_size, -1, np.int32)  # filled as needed
        self._token_bytes[
            [id for id in (*tokenizer.stop_ids, tokenizer.bos_id) if id is not None]
        ] = 0
        self._batching = asyncio.Lock()  # one batch must not drop a chunk that another waits for

    def __repr__(self) -> str:
        count = "" if self.token_count is None else f"{self.token_count:,} tokens, "
        return f"<Dataset {self.name}: {count}vocabulary of {self.tokenizer.vocab_size:,}>"

    @property
    def warnings(self) -> list[str]:
        """What reading has warned of so far."""
        return [*self._reader.warnings]

    @property
    def token_count(self) -> int | None:
        """Of the whole corpus, with the held-out set. None until its end has been read."""
        corpus = self._chunks.corpus
        return sum(corpus.sizes) if corpus.complete else None

    @property
    def estimated_tokens(self) -> int:
        """From the files' sizes, so that it does not depend on how much has been read."""
        return self._chunks.corpus.estimated_tokens()

    async def batch(self, seed: int, index: int, rows: int, length: int) -> NDArray[np.uint32]:
        """Ids [rows, length + 1], which depend on the arguments and the corpus alone."""
        seed, index = _at_least(0, seed=seed, index=index)
        rows, length = _at_least(1, rows=rows, length=length)
        out = np.empty((rows, length + 1), np.uint32)
        async with self._batching:
            self._check_length(length)
            starts, complete = self._windows(length)
            for row, number in enumerate(range(index * rows, (index + 1) * rows)):
                while number >= starts[-1] and not complete:
                    await self._chunks.get(len(starts) - 1)
                    starts, complete = self._windows(length)
                epoch, place = divmod(number, starts[-1])
                chunk, window = self._visit(seed, epoch, place, starts)
                tokens = await self._chunks.get(chunk)
                # A chunk is a ring, and each epoch cuts it at other places.
                start = (random_words(seed, epoch, "cut")[0] + window * length) % len(tokens)
                if start + length < len(tokens):
                    out[row] = tokens[start : start + length + 1]
                else:
                    out[row] = tokens.take(np.arange(start, start + length + 1), mode="wrap")
            self._chunks.prepare_after(chunk)
        return out

    async def held_out(self, rows: int, length: int) -> NDArray[np.uint32]:
        """Ids [at most rows, length + 1] that are in no batch, spread over the held-out set."""
        rows, length = _at_least(1, rows=rows, length=length)
        self._check_length(length)
        tokens = self._chunks.held_out
        windows = (len(tokens) - 1) // length
        rows = min(rows, windows)
        starts = [row * windows // rows * length for row in range(rows)]
        return np.array([tokens[start : start + length + 1] for start in starts], np.uint32)

    def count_targets(self, rows: NDArray[np.uint32]) -> tuple[int, int]:
        """The tokens of a batch that the loss is taken on, and their bytes."""
        return rows[:, 1:].size, self.count_bytes(rows[:, 1:])

    def count_bytes(self, ids: ArrayLike) -> int:
        """The UTF-8 bytes that these tokens stand for. An end-of-text token has none."""
        ids = np.asarray(ids).ravel()
        if not ids.size:
            return 0
        if ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= len(self._token_bytes):
            raise UsageError(f"Token ids are whole numbers from 0 to {len(self._token_bytes) - 1}.")
        ids = ids.astype(np.intp)
        for id in set(ids[self._token_bytes[ids] < 0].tolist()):
            self._token_bytes[id] = len(self.tokenizer.token_bytes(id))
        return int(self._token_bytes[ids].sum(dtype=np.int64))

    def describe(self) -> tuple[dict[str, Any], list[JsValue]]:
        """What `reopen` needs: JSON data, and a Blob for each pasted text or picked file.

        Any description will do, but a later one spares `reopen` tokenizing what came before.
        """
        description = {
            "version": 1 if self._reader.reading.as_version_1 else DESCRIPTION_VERSION,
            "name": self.name,
            "fingerprint": self.fingerprint,
            "field": self._reader.reading.field,
            "files": [
                {"name": origin.name, "url": origin.url, "encoding": origin.encoding}
                for origin in self._origins
            ],
            "notes": dataclasses.asdict(self._chunks.corpus.notes()),
        }
        return description, [origin.blob for origin in self._origins if origin.url is None]

    def close(self) -> None:
        """Stops the reading ahead, and frees what it brought."""
        self._chunks.close()

    def _windows(self, length: int) -> tuple[list[int], bool]:
        """How many come before each known chunk and after the last, and whether that is all."""
        counts = (size // length for size in self._chunks.sizes)
        return list(itertools.accumulate(counts, initial=0)), self._chunks.corpus.complete

    def _visit(self, seed: int, epoch: int, place: int, starts: list[int]) -> tuple[int, int]:
        """The chunk, and the window within it, that an epoch visits at `place`."""
        if epoch > 0 and self._chunks.resident:
            place = shuffled(place, starts[-1], random_words(seed, epoch))
            chunk = bisect.bisect(starts, place) - 1
            return chunk, place - starts[chunk]
        chunk = bisect.bisect(starts, place) - 1
        count = starts[chunk + 1] - starts[chunk]
        return chunk, shuffled(place - starts[chunk], count, random_words(seed, epoch, chunk))

    def _check_length(self, length: int) -> None:
        self._chunks.check_open()
        held = len(self._chunks.held_out)
        if held > length:
            return
        corpus = self._chunks.corpus
        if len(corpus.sizes) > 1 or not corpus.complete:
            raise UsageError(
                f"A context of {length:,} does not fit in the {held:,} held-out tokens. "
                "Choose a shorter one."
            )
        raise UsageError(
            f"{self.name} is too short: it has {corpus.sizes[0]:,} tokens, and a context of "
            f"{length:,} needs {HELD_OUT_SHARE * (length + 1):,}, since a tenth is held out. "
            "Give more text, or choose a shorter context or a smaller vocab_size."
        )


def _at_least(least: int, **arguments: int) -> list[int]:
    """As Python's own integers, since NumPy's would overflow and would seed differently."""
    for name, value in arguments.items():
        check_range(name, value, least, math.inf, whole=True)
    return [int(value) for value in arguments.values()]
