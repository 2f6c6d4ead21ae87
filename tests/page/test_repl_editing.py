"""Keys at the Python prompt, and the labels of its plots."""

import itertools

import pytest
from playwright.sync_api import expect

from tests.page.driver import button

# The labels are on a canvas. This gives those of each axis, with their left and right edges.
WATCH_LABELS = """() => {
  const context = CanvasRenderingContext2D.prototype;
  const fillText = (globalThis.realFillText ??= context.fillText);
  globalThis.labels = { center: {}, right: {} };
  context.fillText = function (text, x, y) {
    const { width } = this.measureText(text);
    const left = x - (this.textAlign === "right" ? width : width / 2);
    labels[this.textAlign][[x, y]] = [text, left, left + width, this.canvas.width];
    fillText.call(this, text, x, y);
  };
}"""


def test_ctrl_c_clears_a_half_typed_line(app):
    app.run("'older'")
    app.run("'newer'")
    app.code.press_sequentially("if half:\ntyped")
    app.expect_code("if half:\n    typed")
    app.code.press("Control+a")
    app.code.press("Control+c")  # with a selection, it copies
    app.expect_code("if half:\n    typed")
    app.code.press("End")
    app.code.press("Control+c")
    app.expect_code("")
    app.code.press("Control+z")
    app.expect_code("if half:\n    typed")
    for _ in range(2):
        app.code.press("Control+c")
        app.code.press("ArrowUp")
        app.expect_code("'newer'")


@pytest.mark.parametrize(
    ("line", "indent"),
    [
        ("if True:  # why", "    "),
        ("for c in '#':", "    "),
        ("while '#':# it's so", "    "),
        ("x = [  # these:", ""),
    ],
)
def test_a_comment_does_not_change_the_indent(app, line, indent):
    app.paste_code(line)
    app.code.press("Enter")
    app.expect_code(f"{line}\n{indent}")


@pytest.mark.parametrize(
    ("typed", "rest"),
    [
        ("import colors", "ys"),
        ("import os, microp", "ip"),
        ("if 1: import itert", "ools"),
        ("import xml.etree.ElementT", "ree"),
        ("from tablm.trai", "ning"),
        ("from tablm import load as get, pretr", "ain"),
        ("from xml import (dom, et", "ree"),
        ("from os.path import basen", "ame"),
    ],
)
def test_tab_completes_imports(app, typed, rest):
    app.paste_code(typed)
    app.code.press("Tab")
    app.expect_code(typed + rest)


def test_tab_lists_what_a_module_has(app):
    app.paste_code("from no_such_module import a")
    app.code.press("Tab")
    app.paste_code("from colorsys import ")
    app.code.press("Tab")
    options = app.page.get_by_role("listbox").get_by_role("option")
    expect(options).to_contain_text(["hls_to_rgb", "rgb_to_hls"])
    expect(options.filter(has_text="__")).to_have_count(0)
    app.code.press("Escape")
    expect(app.repl.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize(
    "values",
    [
        [1000.01, 1000.02, 1000.05],
        [1_000_001, 1_000_002, 1_000_009],
        [1_790_000_000_000, 1_790_000_000_500, 1_790_000_003_000],
        [-2.00003e-7, -2.00002e-7, -2.00001e-7],
        [1_000_000, 1_100_000, 1_234_567],
    ],
    ids=lambda values: str(values[0]),
)
def test_a_plot_labels_close_and_large_values_apart(app, values):
    button(app.repl, "Clear").click()
    app.page.evaluate(WATCH_LABELS)
    app.run(f"plot({values}, x={values})")
    plot = app.transcript.last.locator(".u-over")
    plot.hover(position={"x": plot.bounding_box()["width"] - 2, "y": 20})
    expect(app.transcript.last.locator(".u-value").first).not_to_be_empty()
    span = values[-1] - values[0]
    for shown in app.transcript.last.locator(".u-value").all_text_contents():
        assert abs(float(shown) - values[-1]) < span / 500
    across, down = (list(axis.values()) for axis in app.page.evaluate("labels").values())
    for axis in (across, down):
        numbers = [float(text) for text, *_ in axis]
        steps = [after - before for before, after in itertools.pairwise(numbers)]
        assert steps and steps[0] > 0 and steps == pytest.approx([steps[0]] * len(steps), 1e-6, 0)
        assert all(left >= 0 and right <= width for _, left, right, width in axis), axis
    assert all(before[2] < after[1] for before, after in itertools.pairwise(across)), across
