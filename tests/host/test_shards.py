"""Token shards: reading both layouts, and the script that makes them."""

import asyncio
import gzip
import json

import numpy as np
import pyarrow.parquet
import pytest
import tokenizers

from scripts import make_shards
from tablm.errors import FormatError, UnsupportedError, UsageError
from tablm.text.train_bpe import byte_level_json
from tablm.training.data import chunks, dataset, shard_corpus
from tests.host.test_dataset import BOOK, File, synchronous

IDS = np.arange(20_050)  # an id tells where it is from


def tokenizer_of(size):
    return byte_level_json([*map(str, range(size - 1)), "<|endoftext|>"], [])


TOKENIZER = tokenizer_of(len(IDS))


def bare(ids):
    return np.asarray(ids, "<u2").tobytes()


def with_header(ids, magic=20240520, version=1, type="<u2"):
    header = np.zeros(256, "<i4")
    header[:3] = magic, version, len(ids)
    return header.tobytes() + np.asarray(ids, type).tobytes()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(shard_corpus, "BLOCK_TOKENS", 100)
    monkeypatch.setattr(shard_corpus, "FIRST_CHUNK_BLOCKS", 10)


@synchronous
async def test_the_layout_and_the_split_into_files_make_no_difference():
    forms = [
        File(bare(IDS), "tokens.bin"),
        File(with_header(IDS), "any name"),
        File(with_header(IDS, 20240801, 7, "<u4")),
        [
            File(bare(IDS[:7]), "a.bin"),
            File(with_header(IDS[7:1234])),
            File(bare(IDS[1234:]), "c.u16"),
        ],
    ]
    first, *others = [await dataset(form, tokenizer=TOKENIZER) for form in forms]
    for data in others:
        assert (data.token_count, data.fingerprint) == (len(IDS), first.fingerprint)
        assert np.array_equal(await data.batch(0, 0, 5000, 10), await first.batch(0, 0, 5000, 10))


@pytest.mark.parametrize("resident", [100, 10**6])
@synchronous
async def test_an_epoch_and_the_held_out_set_are_the_corpus(monkeypatch, resident):
    monkeypatch.setattr(chunks, "RESIDENT_TOKENS", resident)
    data = await dataset(File(bare(IDS), "tokens.bin"), tokenizer=TOKENIZER)
    held = set((await data.held_out(1000, 1)).ravel().tolist())
    assert len(held) == 100
    for epoch in (0, 1, 10**6):
        rows = await data.batch(2, epoch, 1995, 10)
        assert sorted([*rows[:, 1:].ravel().tolist(), *held]) == IDS.tolist()
        assert (np.diff(rows) == 1).mean() > 0.98  # all but where blocks meet
        assert np.ptp(rows[:50]) > len(IDS) / 2


@synchronous
async def test_a_late_batch_reads_only_the_first_chunk_and_its_own():
    file = File(bare(IDS), "tokens.bin")
    data = await dataset(file, tokenizer=TOKENIZER)
    assert len(file.offsets) == 1 + 10
    await data.batch(0, 1990, 1, 10)
    assert len(file.offsets) == 1 + 10 + 51


@synchronous
async def test_ids_may_need_more_than_16_bits():
    file = File(with_header([70_000] * 500, 20240801, 7, "<u4"))
    data = await dataset(file, tokenizer=tokenizer_of(70_001))
    assert (await data.batch(0, 0, 2, 8) == 70_000).all()


BAD_SHARDS = {
    "a large id": (bare([1, 2, 20_050]), FormatError, "Token 2 of a.bin has the id 20,050"),
    "an odd size": (bare(IDS)[:-1], FormatError, "odd number of bytes"),
    "cut": (with_header(IDS)[:-2], FormatError, "should hold 20,050 tokens"),
    "a cut header": (with_header(IDS)[:8], FormatError, "inside its header"),
    "version 2": (with_header(IDS, version=2), UnsupportedError, "version 2"),
    "gzip": (gzip.compress(bare(IDS)), UnsupportedError, "Unpack it"),
    "empty": (b"", FormatError, "is empty"),
    "only a header": (with_header([]), FormatError, "is empty"),
    "an error page": (b"<!doctype html><title>Not found</title>\n", FormatError, "holds text"),
}


@pytest.mark.parametrize("case", BAD_SHARDS)
@synchronous
async def test_a_bad_shard_is_refused(case):
    data, error, message = BAD_SHARDS[case]
    with pytest.raises(error, match=message):
        await dataset(File(data, "a.bin"), tokenizer=TOKENIZER)


@synchronous
async def test_shards_need_a_tokenizer_and_do_not_mix_with_text():
    with pytest.raises(UsageError, match="tokenizer="):
        await dataset(File(bare(IDS), "a.bin"))
    with pytest.raises(UsageError, match=r"corpus\.txt is not"):
        await dataset([File(bare(IDS), "a.bin"), File("text")], tokenizer=TOKENIZER)


DOCUMENTS = [text.strip() for text in BOOK[:100_000].split("\n\n")]


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pyarrow.table({"text": DOCUMENTS[:-20], "id": range(len(DOCUMENTS) - 20)})
    pyarrow.parquet.write_table(table, "a.parquet", row_group_size=50)
    jsonl = "".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS[-20:-1])
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(jsonl.encode()))
    (tmp_path / "c.txt").write_text(DOCUMENTS[-1], "utf-16")
    return ["a.parquet", "b.jsonl.gz", "c.txt"]


def ids_in(folder):
    return [np.fromfile(path, "<u2", offset=1024) for path in sorted(folder.glob("*.bin"))]


def test_the_script_writes_the_ids_of_the_tokenizers_package(inputs, tmp_path):
    make_shards.main(["out", *inputs, "--vocab-size=1000", "--shard-tokens=9000"])
    tokenizer = (tmp_path / "out/tokenizer.json").read_text("utf-8")
    theirs = tokenizers.Tokenizer.from_str(tokenizer).compile()
    expected = list(theirs.encode("<|endoftext|>".join(DOCUMENTS)).ids)
    shards = ids_in(tmp_path / "out")
    assert np.concatenate(shards).tolist() == expected
    assert {len(shard) for shard in shards[:-1]} == {9000}

    files = [File(path.read_bytes(), path.name) for path in sorted(tmp_path.glob("out/*.bin"))]
    assert files[0].data == with_header(expected[:9000])
    assert asyncio.run(dataset(files, tokenizer=tokenizer)).token_count == len(expected)

    options = ["--tokenizer=out/tokenizer.json", "--shard-tokens=300", "--max-tokens=700"]
    make_shards.main(["part", *inputs, *options])
    parts = [expected[:300], expected[300:600], expected[600:700]]
    assert [shard.tolist() for shard in ids_in(tmp_path / "part")] == parts


@pytest.mark.parametrize("saved_as", [{}, {"sort_keys": True, "indent": 2}], ids=str)
def test_the_script_takes_a_tokenizer_of_tabgpt(tmp_path, monkeypatch, saved_as):
    monkeypatch.chdir(tmp_path)
    vocab = [*([byte] for byte in range(256)), list(b"he"), list(b" t"), list(b" the")]
    theirs = {"vocab": vocab, "merges": [[104, 101, 256], [32, 116, 257], [257, 256, 258]]}
    (tmp_path / "tok.json").write_text(json.dumps(theirs, **saved_as), "utf-8-sig")
    (tmp_path / "a.txt").write_text("he the t")
    make_shards.main(["out", "a.txt", "--tokenizer=tok.json"])
    assert ids_in(tmp_path / "out")[0].tolist() == [256, 258, 257]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([".", "c.txt"], "not an empty folder"),
        (["c.txt", "a.parquet"], "not an empty folder"),
        (["out", "c.txt", "d.txt"], "no file d.txt"),
        (["out", "a.parquet", "--field=body"], "no field 'body'"),
        (["out", "a.parquet", "--field=id"], "row 1 has 0 for 'id'"),
        (["out", "junk.parquet"], "cannot be read as Parquet"),
        (["out", "c.txt", "--vocab-size=9"], "from 257"),
        (["out", "c.txt", "--tokenizer=b.jsonl.gz"], "not Unicode text"),
    ],
)
def test_the_script_refuses_bad_input_and_writes_nothing(inputs, tmp_path, arguments, message):
    (tmp_path / "junk.parquet").write_text("Not found")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(SystemExit, match=message):
        make_shards.main(arguments)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
