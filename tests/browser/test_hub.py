"""What changes on the Hub, and what it hides: missing files and types, its CDN, its limits."""

import pytest

import tablm
from tablm.storage import hub as names
from tests.browser.remote import Remote, loads_right

FILES = {
    "own/tiny/dflash-tiny-Q8_0.gguf": "empty.gguf",
    "own/tiny/eagle3-tiny-Q4_K_M.gguf": "empty.gguf",
    "own/tiny/tiny-F16.gguf": "llama.gguf",
    "own/tiny/tiny-Q8_0.gguf": "llama.gguf",
}
TOKEN = "hf_secret"


async def test_the_nearest_type_is_taken_and_named(hub, models, monkeypatch):
    await Remote.open(hub, monkeypatch, FILES)
    assert (await tablm.load("own/tiny:Q8_0")).notes == ()
    assert (await loads_right("own/tiny", models)).notes == (
        "own/tiny has no Q4_K_M, so this is the nearest type: tiny-Q8_0.gguf.",
    )
    with pytest.raises(tablm.ChoiceError, match="no Q4_K_M"):
        await tablm.load("own/tiny:Q4_K_M")


async def test_a_short_name_outlasts_its_file(hub, models, monkeypatch):
    remote = await Remote.open(hub, monkeypatch, FILES)
    monkeypatch.setitem(names.SHORT_NAMES, "tiny", ("own/tiny", "old-BF16.gguf"))
    assert (await loads_right("Tiny", models)).notes == (
        "old-BF16.gguf is no longer in own/tiny, so this is tiny-F16.gguf.",
    )
    await remote.set(down=True)
    assert "cannot be had from own/tiny" in (await loads_right("tiny", models)).notes[0]

    await remote.set(down=False, files={"own/tiny/README.md": "html.gguf"})
    with pytest.raises(tablm.SourceError, match="no model in own/tiny"):
        await tablm.load("tiny")
    with pytest.raises(tablm.SourceError, match=r"404.*short name: smollm2") as caught:
        await tablm.load(f"{hub}/own/tiny/blob/main/old-BF16.gguf")
    assert "tiny" not in str(caught.value).partition("short name")[2]


async def test_a_cached_copy_of_a_deleted_file_is_still_used(hub, monkeypatch):
    remote = await Remote.open(hub, monkeypatch, FILES)
    monkeypatch.setitem(names.SHORT_NAMES, "tiny", ("own/tiny", "tiny-F16.gguf"))
    await tablm.load("tiny")
    await remote.set(files={path: file for path, file in FILES.items() if "F16" not in path})
    assert (await tablm.load("tiny")).name == "tiny-F16.gguf"
    assert await remote.sent() == 0


@pytest.mark.targets("chromium", "firefox")
async def test_a_403_of_the_cdn_is_tried_again_with_no_referrer(hub, models, monkeypatch):
    faults = [{"kind": 403, "at": at, "times": 2} for at in (0, 10**6)]
    remote = await Remote.open(hub, monkeypatch, FILES, faults=faults, preflights=True)
    await loads_right("own/tiny:F16", models, token=TOKEN)
    log = await remote.set(faults=[{"kind": 403, "at": 0, "times": 99}])
    assert {(r["host"], r["referrer"]) for r in log} == {("hub", None), ("cdn", None)}
    for token in (None, TOKEN):
        with pytest.raises(tablm.SourceError, match=r"403.*file server refused") as caught:
            await tablm.load("own/tiny:Q8_0", token=token)
        assert "token" not in str(caught.value)


async def test_a_limit_whose_header_is_hidden(hub, monkeypatch):
    limit = {"kind": 429, "headers": {"RateLimit": '"resolvers";r=0;t=215'}, "times": 99}
    await Remote.open(hub, monkeypatch, FILES, faults=[limit])
    for token, end in [(None, " A token raises the limit."), (TOKEN, "")]:
        with pytest.raises(tablm.SourceError, match="429") as caught:
            await tablm.load("own/tiny", token=token)
        assert str(caught.value).endswith(f"Try again in 5 minutes.{end}")
