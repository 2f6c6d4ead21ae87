"""Whatever a picture is given as, it becomes the pixels that transformers would make of it."""

import asyncio
import base64
import copy
import hashlib
import io
import json
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

import tablm
from tablm import browser
from tests.oracles import picture_files
from tests.oracles.picture_files import FILTERS, RESIZES, encoded, noise, scene


@pytest.fixture
def digests():
    return json.loads((Path(__file__).parents[1] / "oracles/expected/resizes.json").read_text())


@pytest.mark.targets("core", "firefox", "dawn")
@pytest.mark.parametrize("in_chunks", [False, True])
async def test_resizing_gives_the_bytes_of_transformers(digests, in_chunks, monkeypatch):
    from tablm.pictures import resampling

    if in_chunks:
        monkeypatch.setattr(resampling, "STRIP_PIXELS", 50_000)
        monkeypatch.setattr(resampling, "BUFFER_PIXELS", 20_000)
    found = {}
    for old, new in RESIZES:
        for name in FILTERS:
            pixels = await tablm.Picture(noise(*old)).pixels(new, name)
            assert pixels.shape == (new[1], new[0], 3)
            found[f"{old} {new} {name}"] = hashlib.sha256(pixels.tobytes()).hexdigest()[:12]
    assert found == digests


def distance(pixels, expected):
    same_shape = pixels.shape == expected.shape
    return int(np.abs(pixels.astype(int) - expected).max()) if same_shape else np.inf


@pytest.fixture
def photos():
    cases = {
        name: (data, picture_files.as_transformers_opens(data), allowed)
        for name, (data, allowed) in picture_files.photos().items()
    }
    grey = scene()[..., :1]  # Pillow would clip these to 255, and not scale them
    cases["16 bits.png"] = encoded(grey[..., 0] * np.uint16(257)), grey.repeat(3, axis=2), 0
    return cases


@pytest.mark.targets("chromium", "firefox")
async def test_photos_as_people_have_them(photos):
    wrong = {}
    for name, (data, expected, allowed) in photos.items():
        picture = await tablm.Picture(data).open()
        assert picture.digest == hashlib.sha256(data).digest()
        if (found := distance(await picture.pixels(), expected)) > allowed:
            wrong[name] = found
    assert not wrong


@pytest.fixture
def large_photo():
    from PIL import Image

    photo = Image.fromarray(noise(24, 18)).resize((8192, 6144), Image.Resampling.NEAREST)
    data = encoded(np.asarray(photo), "JPEG", exif=picture_files.exif(6))
    upright = Image.open(io.BytesIO(data)).transpose(Image.Transpose.ROTATE_270)
    return data, np.asarray(upright.resize((336, 448), Image.Resampling.BILINEAR))


@pytest.mark.targets("core")
async def test_fifty_megapixels_stay_out_of_pythons_heap(large_photo):
    import tracemalloc

    data, expected = large_photo
    picture = tablm.Picture(data)
    tracemalloc.start()
    try:
        pixels = await picture.pixels((336, 448), "bilinear")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert (picture.width, picture.height) == (6144, 8192)
    assert distance(pixels, expected) <= 2


@pytest.fixture
def served(tmp_path):
    (tmp_path / "a cat.png").write_bytes(encoded(noise(20, 10)))
    return tmp_path


@pytest.mark.targets("chromium", "firefox")
async def test_every_kind_of_source(served):
    import js

    url = served + "a%20cat.png"
    data = (await (await js.fetch(url)).arrayBuffer()).to_bytes()
    path, letters = Path("a cat.png"), base64.encodebytes(data).decode()
    path.write_bytes(data)
    file = js.File.new(browser.to_js([data]), "cat.png")
    sources = [url, urlsplit(url).path, f"DATA:image/png;base64,{letters}", path, "a cat.png", file]
    for source in [*sources, bytearray(data), js.URL.createObjectURL(file)]:
        picture = tablm.Picture(source)
        assert tablm.Picture(picture) is picture is copy.deepcopy(picture)
        await asyncio.gather(picture.open(), picture.open())
        assert picture.digest == hashlib.sha256(data).digest()
        assert distance(await picture.pixels(), noise(20, 10)) == 0
    path.unlink()
    for missing, words in [(path, "a cat.png cannot be read"), (served + "dog.png", "404.*dog")]:
        with pytest.raises(tablm.SourceError, match=words):
            await tablm.Picture(missing).open()


@pytest.fixture
def two_files():
    return encoded(noise(11, 7)), encoded(noise(12, 7))


async def test_only_the_last_picture_stays_decoded_and_only_until_it_is_resized(two_files):
    from tablm.pictures.bitmaps import _spare

    first = await tablm.Picture(two_files[0]).open()
    (bitmap,) = _spare.values()
    second = await tablm.Picture(two_files[1]).open()
    assert bitmap.width == 0  # as it is once closed
    (bitmap,) = _spare.values()
    await second.thumbnail()
    assert bitmap.width == 12
    await second.pixels()
    assert bitmap.width == 0
    assert (await tablm.Picture(two_files[0]).open()).width == 11
    assert not _spare  # a file that is known needs no decoding
    assert distance(await first.pixels(), noise(11, 7)) == 0


async def test_arrays_are_copied_and_known_by_their_pixels():
    async def digest(array):
        return (await tablm.Picture(array).open()).digest

    array = noise(6, 4)
    picture, before = tablm.Picture(array), array.copy()
    array[0, 0, 0] ^= 1
    assert distance(await picture.pixels(), before) == 0
    assert picture.digest == await digest(before / 255) != await digest(array)
    assert picture.digest != await digest(before.reshape(6, 4, 3))
    grey = array[..., :1]
    assert await digest(grey) == await digest(grey[..., 0]) == await digest(grey.repeat(3, axis=2))
    twice = await tablm.pictures.resize(await picture.pixels(), (9, 3), "lanczos")
    assert distance(twice, await picture.pixels((9, 3), "lanczos")) == 0
    for size, resample in [((0, 4), "bicubic"), (4, "bicubic"), ((4, 4), "nearest")]:
        with pytest.raises(tablm.UsageError, match="must be"):
            await picture.pixels(size, resample)


@pytest.fixture
def refused():
    whole = {kind: encoded(noise(90, 60), kind) for kind in ("JPEG", "PNG", "GIF", "WEBP", "BMP")}
    png = whole["PNG"]
    return [
        *((data[:end], "is cut off") for data in whole.values() for end in (20, len(data) // 2)),
        (b"", "is empty"),
        (b"Dear diary", "is not a picture"),
        (b"<!DOCTYPE html><svg ></svg>", "is a web page, not a picture"),
        (b'<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg"/>', "in the SVG format"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "in the HEIC format"),
        (encoded(scene(), "TIFF"), "in the TIFF format"),
        (png[:29] + bytes(40) + png[69:], "this PNG file is damaged"),
        (png[:16] + (20_000).to_bytes(4) * 2 + png[24:], "has 20,000 × 20,000 pixels"),
        (encoded(noise(40_000, 1)), "has 40,000 × 1 pixels"),
        ("data:image/png;base64,a*cd", "not valid base64"),
        ("data:image/png;base64", "has a comma"),
    ]


@pytest.mark.targets("chromium", "firefox")
async def test_what_is_no_picture_is_named(refused):
    megabyte = browser.blob([bytes(10**6)])
    for source, words in [*refused, (browser.blob([megabyte] * 101), "larger than 100 MB")]:
        with pytest.raises(tablm.Error, match=words):
            await tablm.Picture(source).open()
