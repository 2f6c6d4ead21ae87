"""Pictures that are given as numbers, or as Pillow's images."""

import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import tablm
from tablm.pictures.arrays import rgba_of
from tests.oracles.picture_files import as_transformers_opens, noise, photos


def test_pillows_images_are_taken_as_transformers_takes_them():
    for name, (data, _) in photos().items():
        found = rgba_of(Image.open(io.BytesIO(data)))[..., :3]
        assert np.array_equal(found, as_transformers_opens(data)), name


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (noise(8, 6).transpose(2, 0, 1), "Put the channels last"),
        (np.zeros((0, 4)), r"not \[0, 4\]"),
        (noise(8, 6).astype(np.int64), "not int64"),
        (np.full((2, 2), 255.0), "from 255 to 255"),
        (np.full((2, 2), np.nan), "from nan to nan"),
        (np.zeros((1, 40_000)), "40,000 × 1 pixels"),
        (" ", "A picture is a URL"),
        (None, "not None"),
    ],
)
def test_refusals(source, words):
    with pytest.raises(tablm.UsageError, match=words):
        tablm.Picture(source)


def test_a_page_starts_without_them():
    code = "import sys, tablm.app; sys.exit('tablm.pictures' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
