"""The real matplotlib, in the version of Pyodide's distribution, drawing for the Python panel."""

import base64
import io
import os

import numpy as np
import pytest
from PIL import Image

from tablm.app.display import Display

RED, BLUE = (255, 0, 0), (0, 0, 255)


@pytest.fixture
def panel(monkeypatch):
    """pyplot, and for each picture that has been shown, which of the two colours it has."""
    import matplotlib.pyplot as plt

    def show(output):
        picture = Image.open(io.BytesIO(base64.b64decode(output["base64"])), formats=["PNG"])
        pixels = np.asarray(picture.convert("RGB"))
        shown.append([colour for colour in (RED, BLUE) if (pixels == colour).all(-1).any()])

    shown = []
    monkeypatch.setattr(os, "environ", {**os.environ})
    Display(show).serve_matplotlib()
    plt.switch_backend(os.environ["MPLBACKEND"])
    yield plt, shown
    plt.close("all")


def test_show_draws_each_open_figure_once(panel):
    plt, shown = panel
    plt.plot([1, 2], "r")
    plt.figure().gca().plot([1, 2], "b")
    plt.show()
    plt.show(block=False)
    plt.plot([1, 2], "r")
    plt.show()
    assert shown == [[RED], [BLUE], [RED]]


def test_a_figure_that_is_shown_alone_stays_open(panel):
    plt, shown = panel
    figure, axes = plt.subplots()
    axes.plot([1, 2], "r")
    assert Display.for_matplotlib.show_if_rich(figure)
    plt.plot([2, 1], "b")
    figure.show()
    assert shown == [[RED], [RED, BLUE]]


def test_a_figure_that_cannot_be_drawn_fails_once(panel):
    plt, shown = panel
    plt.title(r"$\unknown$")
    with pytest.raises(ValueError, match="unknown"):
        plt.show()
    plt.plot([1, 2], "b")
    plt.show()
    assert shown == [[BLUE]]
