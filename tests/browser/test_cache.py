"""A model is downloaded once, whatever the network, the server and the disk do."""

import asyncio
import json
import warnings

import pytest

import tablm
from tablm import browser
from tablm.storage import cache_entry, http, threads
from tablm.storage import remote as remote_files
from tablm.storage.cache_manifest import digest
from tests.browser.remote import CHUNK, Remote, distance, loads_right
from tests.browser.support import fetch

MIDDLE, LATE = 1_100_000, 1_780_000  # bytes of the small Llama
FULL_DISK = ("FileSystemSyncAccessHandle", "write", "QuotaExceededError", 5)


async def serving(hub, monkeypatch, file="llama.gguf", **state):
    remote = await Remote.open(hub, monkeypatch, {"own/tiny/tiny.gguf": file}, **state)
    return remote, f"{remote.cdn}/own/tiny/tiny.gguf"


async def interrupted(remote, source):
    """Leaves most of the file in the cache."""
    await remote.set(faults=[{"kind": "drop", "at": LATE}, {"kind": 500, "at": LATE, "times": 99}])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(tablm.SourceError, match="500"):
        patch.setattr(tablm.loading.weights, "REQUESTS_AT_ONCE", 1)
        await tablm.load(source)
    (partial,) = await tablm.cached_models()
    assert not partial.complete
    assert partial.size > partial.stored_bytes > LATE - CHUNK
    await remote.set(faults=[])
    return partial


async def cache_folder():
    (model,) = await tablm.cached_models()
    return await (await cache_entry.models_folder()).folder(model.id)


async def overwrite(folder, name, data):
    async with folder.writing(name) as stream:
        await stream.write(browser.to_js(data))


@pytest.mark.targets("chromium", "firefox")
async def test_a_second_load_needs_no_network(hub, models, monkeypatch):
    remote, _ = await serving(hub, monkeypatch)
    size = len(await fetch(f"{models}llama.gguf"))
    assert (await tablm.estimate("own/tiny")).download_bytes == size
    assert await remote.sent() < size / 3
    assert not await tablm.cached_models()
    assert not (await loads_right("own/tiny", models)).notes
    assert await remote.sent() == size + 1, "each byte comes once"
    (cached,) = await tablm.cached_models()
    assert (cached.name, cached.complete, cached.stored_bytes) == ("tiny.gguf", True, size)
    assert (await tablm.estimate("own/tiny")).download_bytes == 0

    await remote.set(down=True)
    monkeypatch.setattr(tablm.loading.weights, "REQUEST_BYTES", 77_777)  # as on another GPU
    with pytest.warns(UserWarning, match="comes from the cache, unchecked.*cannot be reached"):
        await loads_right("own/tiny", models)
    with pytest.raises(tablm.SourceError, match="cannot be reached"):
        await tablm.load("own/tiny", cache=False)

    await tablm.delete_cached_model("own/tiny")
    assert not await tablm.cached_models()
    with pytest.raises(tablm.UsageError, match=r"No model 'tiny\.gguf' is cached"):
        await tablm.delete_cached_model("tiny.gguf")
    await remote.set(down=False)
    await tablm.load("own/tiny", cache=False)
    assert not await tablm.cached_models()


@pytest.mark.parametrize("kind", ["drop", "stall"])
async def test_a_broken_connection_goes_on_where_it_broke(hub, models, monkeypatch, kind):
    remote, url = await serving(hub, monkeypatch, faults=[{"kind": kind, "at": MIDDLE}])
    monkeypatch.setattr(http, "SILENCE_SECONDS", 1.5)
    monkeypatch.setattr(tablm.loading.weights, "REQUEST_BYTES", 10 * CHUNK)
    await loads_right(url, models)
    assert await remote.sent() < (await tablm.cached_models())[0].size + CHUNK


async def test_retries_are_bounded_and_the_next_load_resumes(hub, models, monkeypatch):
    remote, url = await serving(hub, monkeypatch)
    partial = await interrupted(remote, url)
    await remote.set(files={"own/tiny/tiny.gguf": "html.gguf"})  # as from a captive portal
    with pytest.raises(tablm.FormatError, match="HTML"):
        await tablm.load(url)
    await remote.set(files={"own/tiny/tiny.gguf": "llama.gguf"})
    await loads_right(url, models)
    assert await remote.sent() == partial.size - partial.stored_bytes + 1
    assert (await tablm.cached_models())[0].complete


async def test_a_cancelled_download_resumes(hub, models, monkeypatch):
    remote, url = await serving(hub, monkeypatch)
    task = asyncio.ensure_future(
        tablm.load(url, progress=lambda n, _: n > MIDDLE and task.cancel())
    )
    with pytest.raises(asyncio.CancelledError):
        await task
    await remote.set()
    await loads_right(url, models)
    assert await remote.sent() < (await tablm.cached_models())[0].size - MIDDLE


@pytest.mark.parametrize("etags", [True, False])
async def test_half_a_download_is_never_joined_to_another_version(hub, models, monkeypatch, etags):
    remote, url = await serving(hub, monkeypatch, "other.gguf", etags=etags)
    await interrupted(remote, url)
    await remote.set(files={"own/tiny/tiny.gguf": "llama.gguf"})
    await loads_right(url, models)
    (cached,) = await tablm.cached_models()
    assert cached.stored_bytes == cached.size
    await remote.set()
    await loads_right(url, models)
    assert await remote.sent() < 5000


@pytest.mark.parametrize("cache", [True, False])
async def test_a_file_that_changes_during_the_load_is_read_again(hub, models, monkeypatch, cache):
    swap = {"kind": "swap", "at": LATE, "to": "llama.gguf"}
    _, url = await serving(hub, monkeypatch, "retrained.gguf", faults=[swap])
    await loads_right(url, models, cache=cache)


@pytest.mark.parametrize("etags", [True, False])
async def test_the_old_copy_stays_until_the_new_is_whole(hub, models, monkeypatch, etags):
    remote, url = await serving(hub, monkeypatch, etags=etags)
    await tablm.load(url)
    await remote.set(files={"own/tiny/tiny.gguf": "html.gguf"})
    with pytest.warns(UserWarning, match="from the cache.*is an HTML page"):
        assert len((await loads_right(url, models)).notes) == 1
    assert (await tablm.estimate(url)).download_bytes == 0
    faults = [{"kind": 500, "at": LATE, "times": 99}]
    await remote.set(files={"own/tiny/tiny.gguf": "retrained.gguf"}, faults=faults)
    with pytest.raises(tablm.SourceError, match="500"):
        await tablm.load(url)
    await remote.set(down=True)
    with pytest.warns(UserWarning, match="from the cache"):
        await loads_right(url, models)
    await remote.set(down=False, faults=[])
    with pytest.warns(UserWarning, match="has changed on the server"):
        assert await distance(await tablm.load(url, precision="exact"), models) > 0.1
    (cached,) = await tablm.cached_models()
    assert cached.stored_bytes == cached.size


async def test_a_copy_whose_query_was_not_stored(hub, models, monkeypatch):
    remote, url = await serving(hub, monkeypatch)

    async def without_addresses():
        folder = await cache_folder()
        manifest = json.loads(await (await folder.file("manifest.json")).text())
        del manifest["addresses"]
        await overwrite(folder, "manifest.json", json.dumps(manifest).encode())
        return (await tablm.cached_models())[0]

    await interrupted(remote, f"{url}?dl=1")
    with pytest.raises(tablm.SourceError, match=r"was not stored\. Load it from the whole address"):
        await tablm.load(await without_addresses())
    await tablm.load(f"{url}?dl=1")
    await remote.set()
    with pytest.warns(UserWarning, match="from the cache, unchecked.*was not stored"):
        await loads_right(await without_addresses(), models)
    assert await remote.set() == []
    await tablm.load(f"{url}?dl=1")
    assert not (await tablm.load(*await tablm.cached_models())).notes


async def test_a_server_that_ignores_range(hub, models, monkeypatch):
    drop = {"kind": "drop", "at": MIDDLE, "times": 2}  # the first meets the request for the size
    remote, url = await serving(hub, monkeypatch, ranges=False, faults=[drop])
    monkeypatch.setattr(remote_files, "CHUNK_BYTES", 300_000)
    await loads_right(url, models)
    assert len(await remote.set(down=True)) == 3
    with pytest.warns(UserWarning, match="from the cache"):
        await loads_right(url, models)


async def test_a_server_that_shows_no_header(hub, models, monkeypatch):
    _, url = await serving(hub, monkeypatch, exposed="")
    await loads_right(url, models)


async def test_two_loads_at_once_share_one_download(hub, models, monkeypatch):
    remote, url = await serving(hub, monkeypatch)
    await asyncio.gather(loads_right(url, models), loads_right(url, models))
    (cached,) = await tablm.cached_models()
    assert cached.complete
    assert await remote.sent() < 1.3 * cached.size  # each reads the header for itself


def failing(monkeypatch, prototype, method, name, after=0):
    owner = getattr(browser.scope(), prototype).prototype
    stand_in = browser.evaluate("""(real, name, left) => function (...values) {
        if (left-- <= 0) throw Object.assign(new Error("Refused."), { name });
        return real.apply(this, values);
    }""")
    real = browser.scope().Reflect.get(owner, method)
    monkeypatch.setattr(owner, method, stand_in(real, name, after))
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 1 << 30)  # the fault is only on this one


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (FULL_DISK, "storage is full"),
        (("StorageManager", "getDirectory", "SecurityError"), "private window"),
    ],
    ids=["quota", "private window"],
)
async def test_without_storage_it_loads_and_says_so(hub, models, monkeypatch, fault, cause):
    await serving(hub, monkeypatch)
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match=cause):
        failing(patch, *fault)
        model = await loads_right("own/tiny", models)
    assert "could not be cached" in model.notes[0]
    assert not await tablm.cached_models(), "half a model would keep checkpoints from being saved"
    assert not (await loads_right("own/tiny", models)).notes


async def test_a_damaged_cache_mends_itself(hub, models, monkeypatch):
    remote, url = await serving(hub, monkeypatch)
    await tablm.load(url)
    folder = await cache_folder()
    names = await folder.names()
    await overwrite(folder, names[2], b"cut short")
    await folder.remove(names[3])
    await overwrite(folder, "manifest.json", b'{"version": 1, "na')
    assert "damaged" in (await tablm.cached_models())[0].problem
    await remote.set()
    await loads_right(url, models)
    assert 0 < await remote.sent() < 3 * CHUNK + 600_000
    await overwrite(folder, next(n for n in names if n.endswith("-0-9")), bytes(9))
    await loads_right(url, models)
    assert (await tablm.cached_models())[0].complete


@pytest.mark.targets("core")
async def test_a_version_1_cache_entry_opens(hub, training, monkeypatch):
    remote, _ = await serving(hub, monkeypatch, down=True)
    url = f"{remote.cdn}/llama-v1.safetensors"
    manifest = await fetch(f"{training}cache-v1.json")
    content = await fetch(f"{training}llama-v1.safetensors")
    folder = await (await cache_entry.models_folder()).folder(digest(url))
    await overwrite(folder, "manifest.json", manifest)
    for start, end in ((0, 5000), (5000, len(content))):
        await overwrite(folder, f"5ca1ab1e-{start}-{end}", content[start:end])
    assert digest("https://example.com/model.gguf") == "f25a0df736aa9d3ab498"
    with warnings.catch_warnings(action="ignore"):
        cached = await tablm.load(url, precision="exact")
    direct = await tablm.load(f"{training}llama-v1.safetensors", precision="exact", cache=False)
    assert (await cached.logits([1, 2, 3]) == await direct.logits([1, 2, 3])).all()

    await overwrite(folder, "manifest.json", manifest.replace(b'"version": 1', b'"version": 3'))
    await remote.set(down=False, files={"llama-v1.safetensors": "llama-v1.safetensors"})
    with pytest.warns(UserWarning, match="version 3 of the format"):
        await tablm.load(url, precision="exact")
    assert len(await folder.names()) == 3, "what a later tablm wrote is left alone"
