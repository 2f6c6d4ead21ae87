"""Datasets from URLs and Files, in the browser. The logic is tested in tests/host/."""

import asyncio
import gzip
import json

import numpy as np
import pytest

from tablm import browser
from tablm.errors import FormatError, SourceError
from tablm.formats import text_encodings
from tablm.training.data import dataset, pacing, reopen, text_corpus
from tests.browser.runs import picked

TEXT = " ".join(f"blåbær {n * n}." for n in range(3000))


async def sample(data):
    return [(await data.batch(1, index, 4, 32)).tolist() for index in (0, 1000, 10**9)]


@pytest.fixture(scope="module")
def on_cpython():
    async def compute():
        data = await dataset(text=TEXT, vocab_size=400)
        return data.tokenizer_json, data.fingerprint, await sample(data)

    return asyncio.run(compute())


@pytest.fixture(scope="module")
def files(tmp_path_factory, on_cpython):
    folder = tmp_path_factory.mktemp("corpus")
    (folder / "text.txt").write_text(TEXT, "utf-8")
    (folder / "long.txt").write_text(8 * TEXT, "utf-8")  # more than is read to guess its encoding
    (folder / "text.txt.gz").write_bytes(gzip.compress(TEXT.encode("utf-16")))
    (folder / "tokenizer.json").write_text(on_cpython[0], "utf-8")
    (folder / "empty.txt").touch()
    (np.arange(200_000) % 400).astype("<u2").tofile(folder / "tokens.bin")
    return folder


@pytest.mark.targets("chromium", "firefox")
async def test_every_way_in_gives_the_batches_of_cpython_and_reopens(files, on_cpython):
    relative = files.removeprefix(browser.scope().location.origin + "/") + "text.txt"
    ways = [
        ({"text": TEXT}, None),
        ({"source": picked(TEXT, "mine.txt")}, None),
        ({"source": browser.to_js([picked(TEXT, "mine.txt")])}, None),
        ({"source": relative}, files + "text.txt"),
        ({"source": [files + "text.txt.gz"]}, files + "text.txt.gz"),
    ]
    for options, url in ways:
        data = await dataset(**options, vocab_size=400)
        description, blobs = data.describe()
        assert (description["files"][0]["url"], len(blobs)) == (url, 0 if url else 1)
        nameless = [blob.slice() for blob in blobs]
        again = await reopen(json.loads(json.dumps(description)), nameless, data.tokenizer_json)
        for made in (data, again):
            assert (made.tokenizer_json, made.fingerprint, await sample(made)) == on_cpython
            assert made.name == data.name


async def test_the_default_corpus_is_moby_dick():
    data = await dataset(vocab_size=257)
    assert (data.name, data.token_count) == ("moby-dick", 1_216_414)
    assert data.describe()[0]["files"] == [
        {"name": "moby-dick", "url": "moby-dick", "encoding": "utf-8"}
    ]
    assert "whale" in data.tokenizer.decode((await data.batch(0, 0, 64, 256)).ravel())


async def test_shards_and_their_tokenizer_at_urls(files):
    data = await dataset(files + "tokens.bin", tokenizer=files + "tokenizer.json")
    assert data.token_count == 200_000
    assert (np.diff((await data.batch(0, 0, 16, 128)).astype(int)) % 400 == 1).mean() > 0.99


async def test_a_lost_connection_is_reported_and_survived(files, monkeypatch):
    monkeypatch.setattr(text_corpus, "FIRST_CHUNK_BYTES", 5000)
    monkeypatch.setattr(text_encodings, "READ_BYTES", 15_000)
    data = await dataset(files + "long.txt", vocab_size=257)
    with pytest.MonkeyPatch.context() as offline:
        fail = browser.evaluate("async () => { throw new TypeError('Failed to fetch'); }")
        offline.setattr(browser.scope(), "fetch", fail)
        offline.setattr("tablm.storage.http.RETRY_DELAYS", (0.01,))
        await data.batch(0, 0, 4, 32)
        with pytest.raises(SourceError, match="cannot be reached"):
            await data.batch(0, 2900, 4, 32)
    assert await sample(data) == await sample(await dataset(text=8 * TEXT, vocab_size=257))


@pytest.fixture
def hub_folder(tmp_path):
    (folder := tmp_path / "datasets/a/b/resolve/main").mkdir(parents=True)
    (folder / "book.txt").write_text(TEXT, "utf-8")
    return tmp_path


async def test_a_page_on_the_hub_gives_its_file(hub_folder, monkeypatch):
    monkeypatch.setattr("tablm.storage.hub.HUB", hub_folder.rstrip("/"))
    data = await dataset("hf.co/datasets/a/b/blob/main/book.txt", vocab_size=257)
    assert data.fingerprint == (await dataset(text=TEXT, vocab_size=257)).fingerprint


async def test_wrong_addresses_name_the_cause(files):
    with pytest.raises(SourceError, match=r"404 .*short name: moby-dick\.$"):
        await dataset("moby-duck")
    with pytest.raises(FormatError, match="is a web page"):
        await dataset("./")
    with pytest.raises(FormatError, match="is empty"):
        await dataset(files + "empty.txt")


@pytest.mark.targets("chromium", "firefox")
async def test_a_pause_lets_waiting_messages_through():
    for _ in range(20):
        arrived = browser.evaluate("""{
          const { port1, port2 } = new MessageChannel(), arrived = [];
          port1.onmessage = () => { arrived.push(1); port1.close(); };
          port2.postMessage(null);
          arrived;
        }""")
        for _ in range(3):
            await pacing.next_turn()
        assert len(arrived) == 1
