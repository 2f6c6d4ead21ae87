"""A cached copy that is damaged never gives wrong weights."""

import hashlib
import json
import warnings

import pytest

import tablm
from tablm import browser
from tablm.storage import cache_entry, threads
from tablm.storage.cache_checksums import BLOCK_BYTES
from tablm.storage.cache_chunks import parse_chunk_name
from tablm.storage.cache_manifest import digest, read_manifest
from tablm.storage.folders import Folder
from tests.browser.remote import Remote, distance, loads_right
from tests.browser.support import fetch
from tests.browser.test_cache import MIDDLE, cache_folder, overwrite, serving


async def contents(folder, name):
    return bytearray((await (await folder.file(name)).arrayBuffer()).to_bytes())


async def chunk_at(folder, place):
    chunks = {name: parse_chunk_name(name) for name in await folder.names()}
    return next((name, found[1]) for name, found in chunks.items() if found and place in found[1])


def flip_a_bit(data, length):
    data[length // 2] ^= 1


def flip_a_checksum(data, length):
    data[-1] ^= 0x80


def zero_all(data, length):
    data[:] = bytes(len(data))


def swap_blocks(data, length):
    for start, size in (0, BLOCK_BYTES), (length, 4):  # each with its checksum
        first, second = slice(start, start + size), slice(start + size, start + 2 * size)
        data[first], data[second] = data[second], data[first]


@pytest.mark.targets("chromium", "firefox")
@pytest.mark.parametrize("aside", [False, True])
async def test_a_damaged_chunk_is_named_or_fetched_again(hub, models, aside, monkeypatch):
    remote, url = await serving(hub, monkeypatch)
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 1 if aside else 1 << 30)
    await tablm.load(url, precision="exact")
    folder = await cache_folder()
    name, span = await chunk_at(folder, MIDDLE)
    sound = await contents(folder, name)
    await remote.set(down=True)
    for damage in flip_a_checksum, zero_all, swap_blocks, flip_a_bit:
        damage(data := sound.copy(), len(span))
        await overwrite(folder, name, data)
        with pytest.raises(tablm.SourceError, match=rf"tiny\.gguf is damaged.* {span.start:,} "):
            await tablm.load(url, precision="exact")

    header, header_span = await chunk_at(folder, 100)
    flip_a_bit(data := await contents(folder, header), len(header_span))
    await overwrite(folder, header, data)
    await remote.set(down=False)
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="was damaged"):
        patch.setattr(tablm.loading.weights, "REQUEST_BYTES", 77_777)  # as on another GPU
        await loads_right(url, models)
    assert await remote.sent() == len(span) + len(header_span) + 1
    assert await contents(folder, name) == sound
    assert not (await tablm.load(url, precision="exact")).notes


@pytest.mark.targets("chromium", "firefox")
async def test_many_bytes_go_to_another_thread_and_come_back_even_after_an_error(
    target, monkeypatch
):
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 200)
    data = threads.Scratch(browser.to_js(bytes(range(200))))
    lent = data.bytes
    digest = await threads.Script("digests.js").call("sha256", data)
    assert digest.to_bytes() == hashlib.sha256(bytes(range(200))).digest()
    is_firefox = target == "firefox" and "Firefox" in browser.scope().navigator.userAgent
    assert lent.length == (200 if is_firefox else 0)  # which has no threads: see threads.js
    root = await Folder.root()
    folder = await root.folder("gone")
    await root.remove("gone")
    with pytest.raises(tablm.StorageError, match="NotFoundError"):
        await folder.write_at_once("file", data, digest)
    assert data.bytes.to_bytes() == bytes(range(200))


async def test_a_table_on_disk_is_checked_as_its_rows_are_read(hub, models, monkeypatch):
    remote = await Remote.open(hub, monkeypatch, {"own/gemma/gemma.gguf": "gemma4.gguf"})
    (await tablm.load("own/gemma", precision="exact", low_memory=True)).close()
    folder = await cache_folder()
    for name in await folder.names():
        if parse_chunk_name(name):
            await overwrite(folder, name, bytes((await folder.file(name)).size))
    with pytest.warns(UserWarning, match="was damaged"):
        model = await tablm.load("own/gemma", precision="exact", low_memory=True)
    await remote.set()
    assert await distance(model, models, "gemma4") < 1e-4
    assert await remote.sent() > 0, "the load itself reads none of the table"
    model.close()


@pytest.mark.targets("core")
async def test_a_version_2_cache_entry_opens(hub, training, monkeypatch):
    """The fixture's checksums are those of the `xxhash` package."""
    remote, _ = await serving(hub, monkeypatch, down=True)
    url = f"{remote.cdn}/llama-v1.safetensors"
    content = await fetch(f"{training}llama-v1.safetensors")
    folder = await (await cache_entry.models_folder()).folder(digest(url))
    await overwrite(folder, "manifest.json", await fetch(f"{training}cache-v2.json"))
    for name, sums in json.loads(await fetch(f"{training}cache-v2-checksums.json")).items():
        _, span = parse_chunk_name(name)
        await overwrite(folder, name, content[span.start : span.stop] + bytes.fromhex(sums))
    with warnings.catch_warnings(action="ignore"):
        cached = await tablm.load(url, precision="exact")
    direct = await tablm.load(f"{training}llama-v1.safetensors", precision="exact", cache=False)
    assert (await cached.logits([1, 2, 3]) == await direct.logits([1, 2, 3])).all()

    name, span = await chunk_at(folder, 9000)  # cut to the size that version 1 would take
    await overwrite(folder, name, (await contents(folder, name))[: len(span)])
    (copy,) = await tablm.cached_models()
    assert copy.stored_bytes == copy.size - len(span)


async def test_half_a_download_of_version_1_goes_on_and_stays_whole(hub, models, monkeypatch):
    remote, url = await serving(hub, monkeypatch)
    await tablm.load(url, precision="exact")
    folder = await cache_folder()
    manifest = json.loads(await contents(folder, "manifest.json"))
    assert manifest["version"] == 2
    old = json.dumps(manifest | {"version": 1, "complete": False})
    await overwrite(folder, "manifest.json", old.encode())
    missing, span = await chunk_at(folder, MIDDLE)
    await folder.remove(missing)
    for name in await folder.names():
        if parsed := parse_chunk_name(name):
            await overwrite(folder, name, (await contents(folder, name))[: len(parsed[1])])
    await remote.set()
    await tablm.load(url, precision="exact")
    assert await remote.sent(down=True) == len(span) + 1
    assert (await read_manifest(folder)).complete
    with pytest.warns(UserWarning, match="from the cache"):
        await loads_right(url, models)
