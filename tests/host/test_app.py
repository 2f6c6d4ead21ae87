"""The parts of the page's Python that need no browser."""

import base64
from xml.etree import ElementTree

import pytest

import tablm
from tablm.app import catalogue
from tablm.app.display import Display
from tablm.app.figures import read_number
from tablm.app.fit import room_of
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
    offered = {choice["name"]: choice for choice in catalogue.choices([], room_of("", memory_gib))}
    assert offered["gemma-4-e2b"]["fit"]["verdict"] == verdict


@pytest.mark.parametrize(
    ("agent", "memory_gib", "may_ask"),
    [
        ("(Windows NT 10.0) Chrome/156.0.0.0 Safari/537.36", 16, True),
        ("(X11; Linux x86_64; rv:153.0) Gecko/20100101 Firefox/153.0", None, True),
        ("(Linux; Android 10; K) Chrome/156.0.0.0 Mobile Safari/537.36", 8, False),
        ("(Macintosh; Intel Mac OS X 10_15_7) Version/26.0 Safari/605.1.15", None, False),
        ("(iPhone; CPU iPhone OS 26_0 like Mac OS X) CriOS/156.0 Safari/604.1", None, False),
    ],
)
def test_only_some_gpus_are_asked_for_the_whole_size(agent, memory_gib, may_ask):
    room = room_of(f"Mozilla/5.0 {agent}", memory_gib)
    assert room.may_ask == may_ask
    assert (room.most_bytes is None) == (memory_gib is None and "iPhone" not in agent)


@pytest.mark.parametrize(
    ("name", "text", "meant"),
    [
        *(
            ("context", text, 4096)
            for text in ("4,096", " 4 096", "4\u202f096", "4'096", "４０９６")
        ),
        ("max_tokens", "1,000", 1000),
        ("total_tokens", "2.5e7", 25_000_000),
        ("seed", "12,345,678,901,234,567,891", 12345678901234567891),
        ("temperature", "1.000", 1),
        ("rope_base", "1,000,000", 1e6),
        ("clip", "1,000.5", 1000.5),
        ("temperature", "1,500", "could be 1.5 or 1500"),
        ("Steps", "8.000", "could be 8 or 8000"),
        *(("context", text, "written like") for text in ("40,96", "0,001", "1.000.000", "4k")),
    ],
)
def test_numbers_as_people_write_them(name, text, meant):
    if isinstance(meant, str):
        with pytest.raises(tablm.UsageError, match=meant):
            read_number(name, text)
    else:
        assert read_number(name, text) == meant


def test_a_heat_maps_labels_stay_text(capsys):
    shown, labels = [], ["<b>&", " raven\n", "\0"]
    Display(shown.append).heatmap([[0, -2, 1]], ["a"], labels, text=[labels])
    picture = ElementTree.fromstring(base64.b64decode(shown[0]["base64"]))
    texts = [each.text for each in picture.iterfind(".//{*}text")]
    assert texts == ["a", *["<b>&", "·raven\\n", "\\x00"] * 2]
    assert [each.get("fill") for each in picture.iterfind("{*}rect")][1:3] == ["#f7f7f3", "#175aa0"]
    assert capsys.readouterr().out == "blue is -2, white 0, red 2\n"
    Display(shown.append).heatmap([[0.5, 0.25]])
    assert capsys.readouterr().out == "white is 0, red 0.5\n"
    with pytest.raises(tablm.UsageError, match="columns has 3 entries, for 2"):
        Display(shown.append).heatmap([[0, 1]], columns=labels)
