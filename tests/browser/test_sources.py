"""The Hub's protocol, split files, picked files, and the message for each wrong file."""

import traceback

import pytest

import tablm
from tablm.storage import hub as names
from tests.browser.remote import Remote, loads_right, picked

PARTS = [f"split-{number:05}-of-00003.gguf" for number in (1, 2, 3)]
REPOSITORY = {
    "own/tiny/README.md": "html.gguf",
    "own/tiny/mmproj-Q4_K_M.gguf": "mmproj.gguf",
    "own/tiny/tiny-BF16.gguf": "empty.gguf",
    "own/tiny/tiny-F16.gguf": "llama.gguf",
    "own/tiny/tiny-Q4_K_M.gguf": "llama.gguf",
    **{f"own/tiny/Q8_0/tiny-Q8_0{part[5:]}": part for part in PARTS},
}
TOKEN = "hf_secretSecret"


async def test_the_ways_to_name_a_file_on_the_hub(hub, models, monkeypatch):
    remote = await Remote.open(hub, monkeypatch, REPOSITORY)
    monkeypatch.setitem(names.SHORT_NAMES, "tiny", ("own/tiny", "tiny-F16.gguf"))
    for source, name in [
        ("own/tiny", "tiny-Q4_K_M.gguf"),
        (" own/tiny : f16\n", "tiny-F16.gguf"),
        (f"{hub}/own/tiny/tree/main/Q8_0", "tiny-Q8_0-00001-of-00003.gguf"),
    ]:
        assert (await loads_right(source, models)).name == name
    assert any("cursor=" in request["path"] for request in await remote.set())
    for source in ("Tiny", f"{hub}/own/tiny/blob/main/tiny-F16.gguf?download=true"):
        assert (await tablm.load(source)).name == "tiny-F16.gguf"
    assert await remote.sent() == 2, "each name leads to the one cached copy"
    assert (await tablm.load_tokenizer("own/tiny")).vocab_size == 512


async def test_a_repository_with_no_obvious_choice_lists_its_models(hub, models, monkeypatch):
    files = {path: file for path, file in REPOSITORY.items() if "tiny-Q4_K_M" not in path}
    await Remote.open(hub, monkeypatch, files | {"own/tiny/wide-F16.gguf": "other.gguf"})
    for source, cause in [("own/tiny", "several models"), ("own/tiny:Q4_K", "no Q4_K")]:
        with pytest.raises(tablm.ChoiceError, match=f"(?s){cause}.*own/tiny:tiny-F16") as caught:
            await tablm.load(source)
        split, *others = caught.value.choices
        assert others == [f"own/tiny:{n}.gguf" for n in ("tiny-BF16", "tiny-F16", "wide-F16")]
    await loads_right(split, models)


@pytest.mark.targets("chromium", "firefox")
async def test_a_token_goes_to_the_hub_alone(hub, models, monkeypatch, target):
    remote = await Remote.open(hub, monkeypatch, REPOSITORY)
    assert await tablm.load_tokenizer("own/tiny", token=TOKEN)
    await remote.set(gated={"own/tiny": TOKEN})
    if target == "firefox":  # which, unlike Chromium, needs the CDN to allow a preflight
        with pytest.raises(tablm.SourceError, match=r"needs the token.*blocked"):
            await tablm.load("own/tiny", token=TOKEN)
        await remote.set(preflights=True)
    for token, cause in [
        (None, "401.*gated.*token="),
        (TOKEN + "x", "403.*gated.*account of this token"),
        (f"Bearer {TOKEN}", "one word"),
    ]:
        with pytest.raises(tablm.Error, match=cause) as caught:
            await tablm.load("own/tiny", token=token)
        assert TOKEN not in "".join(traceback.format_exception(caught.value))
    await remote.set()
    model = await loads_right("own/tiny", models, token=f" {TOKEN}\n")
    await loads_right(f"{remote.cdn}/own/tiny/tiny-F16.gguf?key={TOKEN[::-1]}", models, token=TOKEN)
    log = [request for request in await remote.set() if request["method"] == "GET"]
    assert {(r["host"], r["token"]) for r in log} == {("hub", f"Bearer {TOKEN}"), ("cdn", None)}
    shown = repr([[r["path"] for r in log], await tablm.cached_models(), model.engine.origin])
    assert TOKEN not in shown
    assert TOKEN[::-1] not in repr(await tablm.cached_models())


async def test_each_refusal_of_the_hub_is_explained(hub, models, monkeypatch):
    remote = await Remote.open(hub, monkeypatch, REPOSITORY | {"own/text/a.txt": "html.gguf"})
    for source, cause in [
        ("own/absent", "401.*no such repository, or it is private"),
        ("own/text", "no model in own/text"),
        (f"{hub}/own/tiny/tree/v2", "404.*no such branch"),
        (f"{hub}/own/tiny/blob/main/absent.gguf", r"404.*gguf\. Check the address"),
        ("/models/on/my/disk.gguf", "404.*by its path.*--files"),
    ]:
        with pytest.raises(tablm.SourceError, match=cause):
            await tablm.load(source)
    limit = {"kind": 429, "headers": {"RateLimit": '"resolvers";r=0;t=215'}}
    await remote.set(faults=[limit], exposed="ETag, Content-Range, Link, RateLimit")
    with pytest.raises(tablm.SourceError, match=r"429.*too many requests.*215 seconds.*token"):
        await tablm.load("own/tiny")
    assert len(await remote.set(faults=[{"kind": 503, "times": 99}])) == 1
    with pytest.raises(tablm.SourceError, match=r"503.*busy"):
        await tablm.load("own/tiny")
    assert len(await remote.set(down=True)) == 6
    with pytest.raises(tablm.SourceError, match=r"cannot be reached.*CORS"):
        await tablm.load("own/tiny")
    await remote.set(down=False, faults=[{"kind": 429, "times": 2}, {"kind": 503, "at": 10**6}])
    await loads_right("own/tiny", models)


async def test_split_files_from_a_url_a_list_and_a_pick(library, models):
    await loads_right(library + PARTS[1], models)
    await loads_right([library + part for part in reversed(PARTS)], models)
    await loads_right(await picked(library, "mmproj.gguf", *PARTS), models)


async def test_parts_that_do_not_make_a_model(hub, library, models, monkeypatch):
    for parts, cause in [(PARTS[:2], "Part 3 of 3 is missing"), (PARTS[1:2], PARTS[0])]:
        with pytest.raises(tablm.SourceError, match=cause):
            await tablm.load(await picked(library, *parts))
    whole = {part: part for part in PARTS}
    remote = await Remote.open(hub, monkeypatch, whole | {"renamed.gguf": PARTS[0]})
    with pytest.raises(tablm.FormatError, match=r"3 parts of a split model.*keep their names"):
        await tablm.load(f"{remote.cdn}/renamed.gguf")
    for files, cause in [
        ({part: part for part in PARTS[::2]}, f"Part 2 of 3 is missing: {PARTS[1]}"),
        (whole | {PARTS[0]: f"re{PARTS[0]}"}, f"{PARTS[1]} is not part 2 of the same model"),
    ]:
        await remote.set(files=files)
        with pytest.raises(tablm.Error, match=cause):
            await tablm.load(f"{remote.cdn}/{PARTS[0]}")
    await remote.set(files=whole)
    await loads_right(f"{remote.cdn}/{PARTS[0]}", models)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("html.gguf", "is an HTML page"),
        ("pointer.gguf", "is a Git LFS pointer"),
        ("empty.gguf", "is empty"),
        ("truncated.gguf", "is truncated"),
        ("big-endian.gguf", "is a big-endian GGUF"),
        ("version-1.gguf", "is GGUF version 1"),
        ("mmproj.gguf", "is an mmproj file"),
        ("adapter.gguf", "is a LoRA adapter"),
        ("adapter_model.safetensors", "is a LoRA adapter"),
        ("missing.gguf", r"lacks the tensor blk\.2\.ffn_up"),
        ("shape.gguf", r"output_norm.weight has the shape \(127,\).*\(128,\)"),
    ],
)
async def test_a_wrong_file_is_named_and_leaves_nothing(hub, models, monkeypatch, file, cause):
    remote = await Remote.open(hub, monkeypatch, {"model.gguf": file})
    with pytest.raises(tablm.FormatError, match=cause):
        await tablm.load(f"{remote.cdn}/model.gguf")
    assert not await tablm.cached_models()
    await remote.set(files={"model.gguf": "llama.gguf"})
    await loads_right(f"{remote.cdn}/model.gguf", models)


@pytest.mark.parametrize("source", [None, "", " ", [], 7, b"GGUF", ["a.gguf", 7], "http://["])
async def test_what_is_no_source(source):
    with pytest.raises(tablm.UsageError):
        await tablm.load(source)
