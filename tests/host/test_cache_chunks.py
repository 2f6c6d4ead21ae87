"""The cache finds the chunks of a file, however they overlap, against a set of their bytes."""

import random

from tablm.storage.cache_chunks import Chunk, StoredChunks
from tests.host.test_tokenizer_work import lines_run


def stored(spans):
    chunks = StoredChunks()
    for span in spans:
        chunks.add(Chunk(span.start, span.stop, set(span)))
    return chunks


def test_what_is_stored_and_what_is_missing():
    choices = random.Random(0)

    def some_span():
        return range(start := choices.randrange(60), start + choices.choice([1, 2, 7, 30]))

    for _ in range(300):
        spans, wanted = [some_span() for _ in range(choices.randrange(9))], some_span()
        chunks, held = stored(spans), set().union(*spans)
        assert chunks.size == len(held)
        parts = list(chunks.cover(wanted.start, wanted.stop))
        assert [at for span, _ in parts for at in span] == list(wanted)
        for span, chunk in parts:
            assert chunk.blob.issuperset(span) if chunk else held.isdisjoint(span)
        one = chunks.holding(wanted.start, wanted.stop)
        assert bool(one) == any(set(span).issuperset(wanted) for span in spans)
        assert not one or one.blob.issuperset(wanted)


def test_a_chunk_that_reaches_the_disk_replaces_its_copy_in_memory():
    chunks = stored([range(9), range(5)])
    chunks.add(Chunk(0, 9, "on disk"))
    assert chunks.holding(2, 8).blob == "on disk"


def test_a_read_does_not_look_at_every_chunk():
    def work(count):
        chunks = stored(range(at, at + 4) for at in range(0, 4 * count, 4))
        return lines_run(chunks.holding, 4 * count - 3, 4 * count - 1)

    assert work(2000) < 2 * work(200)
