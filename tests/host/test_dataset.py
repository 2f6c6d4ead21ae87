"""Batches, the held-out set and streaming. Chunks are made tiny, so that there are many."""

import asyncio
import functools
import gzip
import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
import tokenizers

from tablm import browser
from tablm.errors import FormatError, SourceError, UnsupportedError, UsageError
from tablm.formats import text_encodings
from tablm.formats.text_files import passages_of
from tablm.text import tokenizer_from_json
from tablm.training.data import chunks, dataset, passages, reopen, text_corpus
from tablm.training.data.origins import BytesSource
from tablm.training.data.shuffle import random_words, shuffled
from tests.host.test_tokenizer_json import document
from tests.oracles.corpora import moby_dick

BOOK = moby_dick()[:300_000].strip()
NUMBERS = " ".join(f"{n:06}" for n in range(60_000))  # a row of its bytes tells where it is from


def synchronous(test):
    return functools.wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


class File(BytesSource):
    """Reads beyond `arrived` fail, or wait for `gate` if there is one. The tail is always there."""

    def __init__(self, data, name="corpus.txt", arrived=None):
        super().__init__(data.encode() if isinstance(data, str) else data, name)
        self.arrived, self.gate, self.offsets = arrived or self.size, None, []

    async def read(self, offset, length):
        if self.arrived <= offset < self.size - 4096:
            if not self.gate:
                raise SourceError("offline")
            await self.gate.wait()
        self.offsets.append(offset)
        return await super().read(offset, length)


class Blob:
    """As much of JavaScript's as is used."""

    def __init__(self, data, name=None):
        self.data, self.name, self.size = data, name, len(data)

    def slice(self, start, end):
        return Blob(self.data[start:end])

    async def arrayBuffer(self):
        return self

    def to_bytes(self):
        return self.data


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(text_corpus, "FIRST_CHUNK_BYTES", 10_000)
    monkeypatch.setattr(text_encodings, "READ_BYTES", 5000)


@pytest.fixture(params=["in memory", "larger than memory"])
def residence(request, monkeypatch):
    if request.param != "in memory":
        monkeypatch.setattr(chunks, "RESIDENT_TOKENS", 1000)
    return request.param


async def all_tokens(data):
    await data.batch(0, 10**9, 1, 8)
    corpus = data._chunks.corpus
    read = [await corpus.read(n, passages.Pacer()) for n in range(len(corpus.sizes))]
    return np.concatenate(read).tolist()


def numbers_in(rows):
    texts = (bytes(row[1:].tolist()) for row in rows)
    return [int(number) for text in texts for number in re.findall(rb"\d{6}", text)]


@pytest.mark.parametrize("count", [1, 2, 3, 16, 17, 1000])
def test_a_shuffle_is_a_permutation(count):
    order = [shuffled(place, count, random_words(1)) for place in range(count)]
    assert sorted(order) == list(range(count))


def test_a_shuffle_puts_anything_anywhere():
    orders = np.array([[shuffled(n, 50, random_words(s)) for n in (0, 1)] for s in range(5000)])
    for values in (orders[:, 0], (orders[:, 0] - orders[:, 1]) % 50):
        counts = np.unique(values, return_counts=True)[1]
        assert len(counts) >= 49
        assert counts.min() > 60 and counts.max() < 140  # 100, give or take four deviations


@synchronous
async def test_the_tokens_are_those_of_whole_documents_with_an_end_of_text_between():
    rows = [BOOK[:50_000].strip(), "Short.", "一切\n" * 3000 + "完"]
    jsonl = "".join(json.dumps({"body": row}) + "\n" for row in rows)
    files = [File(jsonl, "rows.jsonl"), File(gzip.compress(BOOK.encode("utf-16")))]
    data = await dataset(files, field="body", vocab_size=700)
    theirs = tokenizers.Tokenizer.from_str(data.tokenizer_json).compile()
    expected = list(theirs.encode("<|endoftext|>".join([*rows, BOOK])).ids)
    assert await all_tokens(data) == expected
    assert (data.name, data.token_count) == ("rows.jsonl and 1 more", len(expected))
    assert data.count_bytes(expected) == len("".join([*rows, BOOK]).encode())


@pytest.mark.parametrize("name", ["smollm", "llama-3", "gemma", "llama-2", "metaspace first"])
def test_cutting_into_passages_does_not_change_a_given_tokenizers_ids(name):
    text, theirs = BOOK[:30_000].strip(), tokenizers.Tokenizer.from_str(json.dumps(document(name)))
    encoder = passages.PassageEncoder(tokenizer_from_json(document(name)))
    ids = [id for passage in passages_of(text) for id in encoder.encode(passage, first=True)]
    assert ids == list(theirs.compile().encode(text, add_special_tokens=False).ids)


@synchronous
async def test_an_epoch_has_every_training_token_once_and_no_held_out_one(residence):
    data = await dataset(text=NUMBERS, vocab_size=257)
    held = await data.held_out(1000, 70)
    assert held.dtype == np.uint32 and held.shape == (14, 71)  # a tenth of 10 kB
    await data.batch(0, 10**9, 1, 70)
    windows = sum(size // 70 for size in data._chunks.sizes)
    epochs = [numbers_in(await data.batch(5, epoch, windows, 70)) for epoch in range(8)]
    for seen in epochs:
        assert len(seen) == len(set(seen))
        assert len(seen) > 0.88 * 60_000  # a tenth of the numbers are cut in two by a row's end
        assert not set(seen) & set(numbers_in(held))
    never = set(range(60_000)).difference(*epochs)
    assert max(never) - min(never) < 1030 / 7  # only the held-out stretch
    assert len({tuple(seen[:100]) for seen in epochs}) == 8
    mixed = max(epochs[1][:1000]) > 30_000
    assert mixed == (residence == "in memory")


@synchronous
async def test_the_held_out_set_is_fixed_and_spread_over_the_first_chunk(monkeypatch):
    monkeypatch.setattr(text_corpus, "FIRST_CHUNK_BYTES", 10**6)
    data = await dataset(text=NUMBERS, vocab_size=257)
    held = await data.held_out(20, 70)
    await data.batch(1, 0, 4, 70)
    assert (await data.held_out(20, 70) == held).all()
    assert {number // 6000 for number in numbers_in(held)} == set(range(10))


@synchronous
async def test_batches_do_not_depend_on_what_was_asked_before(residence):
    indices = [0, 3, 40, 170, 390, 420, 5000, 10**12]
    in_order, backwards = [await dataset(File(NUMBERS), vocab_size=257) for _ in range(2)]
    expected = [await in_order.batch(7, index, 8, 128) for index in indices]
    found = await asyncio.gather(*(backwards.batch(7, index, 8, 128) for index in indices[::-1]))
    assert np.array_equal(found[::-1], expected)
    assert expected[0].dtype == np.uint32 and expected[0].shape == (8, 129)
    assert not np.array_equal(await in_order.batch(8, 0, 8, 128), expected[0])
    halves = [await in_order.batch(7, index, 4, 128) for index in (6, 7)]
    assert np.array_equal(np.concatenate(halves), expected[1])


@synchronous
async def test_the_order_of_batches_is_part_of_the_stored_format():
    """If this changes, saved runs no longer resume exactly: raise DESCRIPTION_VERSION."""
    data = await dataset(text=BOOK, vocab_size=300)
    batches = [await data.batch(1, index, 4, 32) for index in (0, 500, 10**6)]
    digest = hashlib.sha256(np.array(batches, "<u4").tobytes()).hexdigest()
    assert (data.fingerprint, digest[:16]) == (
        "4315a727c0a9f40572084b28abb1a462",
        "7572eb568c11eaf4",
    )


@synchronous
async def test_training_starts_on_the_first_chunk_and_later_batches_wait():
    file = File(NUMBERS, arrived=100_000)
    file.gate = asyncio.Event()
    data, whole = await dataset(file, vocab_size=257), await dataset(text=NUMBERS, vocab_size=257)
    assert data.token_count is None
    assert np.array_equal(await data.batch(0, 0, 8, 128), await whole.batch(0, 0, 8, 128))
    with pytest.raises(TimeoutError):  # which also cancels it
        await asyncio.wait_for(data.batch(0, 300, 8, 128), 0.2)
    file.gate.set()
    assert np.array_equal(await data.batch(0, 300, 8, 128), await whole.batch(0, 300, 8, 128))


@synchronous
async def test_the_next_chunk_is_ready_before_it_is_needed_and_few_are_kept(residence):
    data = await dataset(File(NUMBERS), vocab_size=257)
    kept = []
    for index in range(900):  # over two epochs
        batch = data.batch(0, index, 8, 128)
        with pytest.raises(StopIteration):  # it ends without waiting once
            batch.send(None)
        await asyncio.gather(*data._chunks._loads.values())
        kept.append(len(data._chunks._loads))
    assert max(kept) == (7 if residence == "in memory" else 2)


@synchronous
async def test_a_network_failure_shows_at_the_batch_that_needs_it_and_can_be_retried():
    file = File(NUMBERS, arrived=200_000)
    data, whole = await dataset(file, vocab_size=257), await dataset(text=NUMBERS, vocab_size=257)
    for index in range(140):  # the first four chunks; reading ahead of the last one fails
        await data.batch(0, index, 8, 128)
        await asyncio.sleep(0)
    for _ in range(2):
        with pytest.raises(SourceError, match="offline"):
            await data.batch(0, 200, 8, 128)
    file.arrived, file.offsets = file.size, []
    assert np.array_equal(await data.batch(0, 200, 8, 128), await whole.batch(0, 200, 8, 128))
    assert file.offsets[0] == 200_000


@synchronous
async def test_a_late_bad_row_is_never_skipped():
    row = json.dumps({"text": "Call me Ishmael. " * 5}) + "\n"
    data = await dataset(File(row * 2000 + "oops\n" + row * 2000, "rows.jsonl"), vocab_size=257)
    for _ in range(2):
        with pytest.raises(FormatError, match="line 2,001 "):
            await data.batch(0, 10**6, 8, 16)


@synchronous
async def test_closing_ends_the_reading_and_a_waiting_batch():
    file = File(NUMBERS, arrived=100_000)
    file.gate = asyncio.Event()
    data = await dataset(file, vocab_size=257)
    waiting = asyncio.ensure_future(data.batch(0, 300, 8, 128))
    await asyncio.sleep(0)
    data.close()
    for call in (waiting, data.batch(0, 0, 1, 8), data.held_out(1, 8)):
        with pytest.raises(UsageError, match="closed"):
            await call
    assert asyncio.all_tasks() == {asyncio.current_task()}


@synchronous
async def test_reopening_tokenizes_only_the_first_chunk_and_the_one_needed(monkeypatch):
    data = await dataset(Blob(NUMBERS.encode(), "numbers.txt"), vocab_size=300)
    early = json.dumps(data.describe()[0])
    expected = await data.batch(3, 200, 8, 128)
    late, blobs = data.describe()
    data.close()

    encoded, encode = [], passages.PassageEncoder.encode
    monkeypatch.setattr(
        passages.PassageEncoder,
        "encode",
        lambda self, passage, first: (
            encoded.append(passage.text) or encode(self, passage, first=first)
        ),
    )
    for description, least, most in ((early, 300_000, 420_000), (json.dumps(late), 0, 100_000)):
        encoded.clear()
        again = await reopen(json.loads(description), [Blob(blobs[0].data)], data.tokenizer_json)
        assert np.array_equal(await again.batch(3, 200, 8, 128), expected)
        assert (again.name, again.fingerprint) == ("numbers.txt", data.fingerprint)
        assert least < len("".join(encoded)) < most
        again.close()


@pytest.mark.filterwarnings("ignore:.* is not Unicode")
@pytest.mark.parametrize("version", [1, 2])
@synchronous
async def test_a_stored_description_reads_its_files_as_they_were_read(version):
    plain_bytes = (await dataset(text=BOOK[:500], vocab_size=257)).tokenizer_json
    stored = Path(__file__).parents[1] / f"stored/datasets-v{version}.json"
    for case in json.loads(stored.read_text("utf-8")):
        file, description = Blob(case["text"].encode(case["saved_as"])), case["description"]
        for _ in range(2):  # and once more after it has been saved again
            data = await reopen(description, [file], plain_bytes)
            assert data.fingerprint == case["description"]["fingerprint"]
            description, _ = data.describe()


@synchronous
async def test_reopening_notices_changes_and_damage():
    data = await dataset(Blob(NUMBERS.encode(), "numbers.txt"), vocab_size=257)
    await data.batch(0, 10**6, 1, 8)
    (description, blobs), tokenizer = data.describe(), data.tokenizer_json
    for number in ("000100", "030000", "059999"):
        changed = Blob(NUMBERS.replace(number, "edited").encode())
        with pytest.raises(SourceError, match=r"numbers\.txt .*has changed"):
            await (await reopen(description, [changed], tokenizer)).batch(0, 300, 8, 128)
    with pytest.raises(SourceError, match=r"numbers\.txt is missing"):
        await reopen(description, [], tokenizer)
    with pytest.raises(UnsupportedError, match="format 3"):
        await reopen(description | {"version": 3}, blobs, tokenizer)
    for damaged in ({}, description | {"notes": {"sizes": [1]}}, description | {"files": 1}):
        with pytest.raises(FormatError, match="damaged"):
            await reopen(damaged, blobs, tokenizer)


@synchronous
async def test_pasted_text_is_copied_for_the_first_checkpoint_only(monkeypatch):
    copies = []
    monkeypatch.setattr(browser, "blob", lambda parts: copies.append(parts) or Blob(parts[0]))
    data = await dataset(text=BOOK, vocab_size=257)
    assert [data.describe()[1][0].data for _ in range(3)] == [BOOK.encode()] * 3
    assert len(copies) == 1


@synchronous
async def test_the_fingerprint_follows_the_content_and_the_tokenizer():
    async def fingerprint(source=None, vocab_size=300, **options):
        return (await dataset(source, vocab_size=vocab_size, **options)).fingerprint

    short = BOOK[:5000]
    saved = gzip.compress(short.replace("\n", "\r\n").encode("utf-16"))
    assert await fingerprint(text=short) == await fingerprint(File(saved, "other.txt.gz"))
    assert await fingerprint(text=BOOK) == await fingerprint(File(BOOK))
    texts = (short, BOOK, "A" + BOOK[1:], BOOK[:-1] + "?", BOOK[:99_000] + BOOK[99_001:])
    different = {await fingerprint(text=text) for text in texts}
    assert len(different | {await fingerprint(text=BOOK, vocab_size=301)}) == 6


@synchronous
async def test_a_tokenizer_can_be_given_as_text_or_as_a_file():
    first = await dataset(text=BOOK, vocab_size=400)
    for given in (first.tokenizer_json, Blob(first.tokenizer_json.encode("utf-16"), "t.json")):
        data = await dataset(text=BOOK, tokenizer=given)
        assert (data.tokenizer_json, data.fingerprint) == (first.tokenizer_json, first.fingerprint)
    with pytest.raises(UsageError, match="has 400 tokens, not 500"):
        await dataset(text=BOOK, tokenizer=first.tokenizer_json, vocab_size=500)
    with pytest.raises(UsageError, match="pass its tokenizer_json"):
        await dataset(text=BOOK, tokenizer=first.tokenizer)
    no_end = first.tokenizer_json.replace("<|endoftext|>", "<pad>")
    with pytest.raises(UsageError, match="no end-of-text token"):
        await dataset([File("one"), File("two")], tokenizer=no_end)


@synchronous
async def test_a_short_corpus_says_how_much_is_needed():
    assert (await dataset(text="abc abc")).tokenizer.vocab_size == 260  # ab, abc and " abc"
    data = await dataset(text="x" * 1289, vocab_size=257)
    for call in (data.batch(0, 0, 1, 128), data.held_out(1, 128)):
        with pytest.raises(UsageError, match=r"has 1,289 tokens.* needs 1,290"):
            await call
    data = await dataset(text="x" * 1290, vocab_size=257)
    assert (await data.held_out(9, 128)).shape == (1, 129)
    assert (await data.batch(0, 0, 99, 128) == ord("x")).all()


@synchronous
async def test_progress_goes_through_the_stages_and_can_cancel():
    reports = []
    await dataset(text=BOOK, vocab_size=500, progress=lambda *report: reports.append(report))
    assert all(0 <= done <= total for _, done, total in reports)
    finished = [stage for stage, done, total in reports if done == total]
    assert list(dict.fromkeys(finished)) == ["reading", "training the tokenizer", "tokenizing"]

    task = asyncio.ensure_future(
        dataset(text=BOOK, progress=lambda stage, *_: "training" in stage and task.cancel())
    )
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "a.txt", "text": "a"}, "not both"),
        ({"source": []}, "list of files is empty"),
        ({"source": {"a.txt"}}, "has no order"),
        ({"source": 5}, "a URL or a File"),
        ({"source": "Call me Ishmael.\nSome years ago"}, "pass it as text="),
        ({"text": b"a"}, "must be a str"),
        ({"text": "\ud83d"}, "lone surrogate"),
        ({"text": "a", "vocab_size": 256}, "from 257"),
        ({"text": "a", "vocab_size": 300.0}, "whole number"),
        ({"text": "a", "field": None}, "field must"),
        ({"text": "a", "progress": True}, "progress must"),
    ],
)
@synchronous
async def test_bad_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        await dataset(**options)


@synchronous
async def test_bad_arguments_are_refused():
    data = await dataset(text=BOOK, vocab_size=257)
    for arguments in ((0.5, 0, 1, 8), (0, -1, 1, 8), (0, 0, 0, 8), (0, 0, 1, 0), (0, 0, 1, 5000)):
        with pytest.raises(UsageError):
            await data.batch(*arguments)
    assert np.array_equal(await data.batch(*np.int32([1, 2, 3, 4])), await data.batch(1, 2, 3, 4))
    for ids in ([257], [-1], [0.5]):
        with pytest.raises(UsageError, match="from 0 to 256"):
            data.count_bytes(ids)
