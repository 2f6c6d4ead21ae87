"""The parts of the page's Python that need no browser."""

import base64
from xml.etree import ElementTree

import pytest

import tablm
from tablm.app import catalogue
from tablm.app.display import Display
from tablm.app.webgpu_help import steps_for


@pytest.mark.parametrize(
    ("agent", "advice"),
    [
        ("(X11; Linux x86_64; rv:153.0) Gecko/20100101 Firefox/153.0", "dom.webgpu.enabled"),
        ("(X11; Linux x86_64) Chrome/156.0.0.0 Safari/537.36", "chrome://flags/#enable-vulkan"),
        ("(Windows NT 10.0) Chrome/156.0.0.0 Safari/537.36 Edg/156.0.0.0", "edge://gpu"),
        ("(Linux; Android 10; K) Chrome/156.0.0.0 Mobile Safari/537.36", "Android 12"),
        ("(Macintosh; Intel Mac OS X 10_15_7) Version/18.5 Safari/605.1.15", "Feature Flags"),
        ("(iPhone; CPU iPhone OS 18_5 like Mac OS X) CriOS/156.0 Safari/604.1", "iOS"),
    ],
)
def test_each_browser_gets_its_own_steps(agent, advice):
    assert advice in " ".join(steps_for(f"Mozilla/5.0 {agent}"))


@pytest.mark.parametrize(
    ("memory_gib", "verdict"), [(16, "should fit"), (4, "tight"), (2, "may not fit"), (None, "")]
)
def test_the_guess_at_whether_gemma_fits(memory_gib, verdict):
    offered = {choice["name"]: choice for choice in catalogue.choices([], memory_gib)}
    assert offered["gemma-4-e2b"]["fit"]["verdict"] == verdict


def test_a_heat_maps_labels_stay_text(capsys):
    shown, labels = [], ["<b>&", " raven\n", "\0"]
    Display(shown.append).heatmap([[0, -2, 1]], ["a"], labels, text=[labels])
    picture = ElementTree.fromstring(base64.b64decode(shown[0]["base64"]))
    texts = [each.text for each in picture.iterfind(".//{*}text")]
    assert texts == ["a", *["<b>&", "·raven\\n", "\\x00"] * 2]
    assert [each.get("fill") for each in picture.iterfind("{*}rect")][1:3] == ["#f7f7f3", "#175aa0"]
    assert capsys.readouterr().out == "blue is -2, white 0, red 2\n"
    with pytest.raises(tablm.UsageError, match="columns has 3 entries, for 2"):
        Display(shown.append).heatmap([[0, 1]], columns=labels)
