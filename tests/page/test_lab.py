"""The Lab tab, on a small Llama with a fault planted in its second layer's values."""

import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.oracles import goldens, small_models
from tests.page.driver import MARKUP, button

FAULTY = "blk.1.attn_v.weight"
TEMPLATE = Path(__file__).parents[2] / ".github/ISSUE_TEMPLATE/device-report.md"
REFERENCE = goldens.FOLDER / "llama.reference.npz"


class Lab:
    def __init__(self, app):
        self.app, self.page = app, app.page
        button(app.page.get_by_role("navigation", name="Panels"), "Lab").click()
        self.panel = app.page.get_by_role("region", name="Lab")
        self.alert = self.panel.get_by_role("alert")

    def open(self, name):
        button(self.panel.get_by_role("navigation"), name).click()
        return self.panel.get_by_role("group", name=name)


def row(tool, table, name):
    heading = tool.page.get_by_role("rowheader", name=name)
    return tool.get_by_role("table", name=table).get_by_role("row").filter(has=heading)


@pytest.fixture(scope="module")
def faulty(site):
    values = small_models.build("llama").tensors[FAULTY].values().copy()
    values[32:] *= -1  # one of its two heads
    small_models.write(
        "llama", site.files / "faulty.gguf", {"general.name": MARKUP}, {FAULTY: values}
    )
    return values


@pytest.fixture
def lab(app, faulty):
    assert app.run("model = model or await tablm.load('files/faulty.gguf')") == ""
    return Lab(app)


def test_diff_locates_the_fault(lab):
    tool = lab.open("Diff")
    button(tool, "Run diff").click()
    expect(lab.alert).to_contain_text("smollm2-135m.npz was made from another model")
    tool.get_by_label("Reference").select_option(label="From files…")
    tool.get_by_label(".npz files").set_input_files(REFERENCE)
    button(tool, "Run diff").click()
    expect(tool.locator(".notice")).to_have_text(
        re.compile(r"^The first to diverge is layer\.1: .* Inside layer 1 it starts at “v”\.$")
    )
    chart = tool.get_by_role("img", name="Relative error by layer")
    plot = chart.locator(".u-over")
    plot.hover(position={"x": plot.bounding_box()["width"] / 4, "y": 20})
    expect(chart.locator(".u-value")).to_have_text(["layer.0", re.compile(r"e-[4-8]$"), "0.03"])

    # Half of v has changed its sign, so it is off by twice that half.
    v = np.load(REFERENCE)["L1_self_attn.v_proj_output"]
    shown = row(tool, "Inside layer 1", "v ✗").get_by_role("cell").nth(1).text_content()
    assert float(shown) == pytest.approx(2 * np.linalg.norm(v[32:]) / np.linalg.norm(v), abs=0.005)
    expect(tool.get_by_role("table", name="Likeliest tokens").get_by_role("row")).to_have_count(11)


def test_probe_shows_metadata_as_text_and_a_slice(lab, faulty):
    tool = lab.open("Probe")
    tool.get_by_text(re.compile(r"^Metadata")).click()
    expect(row(tool, "Metadata", "general.name")).to_contain_text(MARKUP)
    expect(row(tool, "Metadata", "tokenizer.ggml.tokens")).to_contain_text("512 items")
    lab.app.assert_inert()
    tool.get_by_label("Filter").fill("ATTN_V")
    expect(tool.get_by_role("table", name="Tensors").get_by_role("button")).to_have_count(3)
    button(tool, FAULTY).click()
    expect(tool.locator(".notice")).to_contain_text("agree on all 32 weights")
    tool.get_by_label("Rows").fill("40")
    tool.get_by_label("Columns").fill("-2:")
    button(tool, "Compare").click()
    expect(tool.locator(".notice")).to_contain_text("agree on all 2 weights")
    shown = row(tool, "Slice", "40").locator("small").all_text_contents()
    assert list(map(float, shown)) == pytest.approx(faulty[40, -2:], rel=1e-3)


def test_bench_can_be_cancelled_and_run_again(lab):
    tool = lab.open("Bench")
    tool.get_by_label("Runs").fill("100000")
    button(tool, "Run bench").click()
    expect(lab.panel.get_by_role("status")).to_contain_text("of 100000")
    assert lab.app.run("6 * 7") == "42"
    button(lab.panel, "Cancel").click()
    tool.get_by_label("Runs").fill("0")
    button(tool, "Run bench").click()
    expect(lab.alert).to_have_text("Runs must be a whole number 1 or more, not 0.")
    tool.get_by_label("Runs").fill("2")
    button(tool, "Run bench").click()
    cells = row(tool, "Spread", "Prefill").get_by_role("cell")
    expect(cells).to_have_count(4)
    median, least, most, _ = (float(text.replace(",", "")) for text in cells.all_text_contents())
    assert 0 < least <= median <= most
    expect(tool.locator(".figures")).to_contain_text(re.compile(r"[\d.]+%of [\d.,]+ GB/s"))


def test_profile(lab):
    tool = lab.open("Profile")
    button(tool, "Run profile").click()
    head = row(tool, "Kernels", "F32[512, 128]").filter(has_text="matvec").get_by_role("cell")
    # The head's matrix, its input and its logits, as floats.
    size = f"{4 * (512 * 128 + 128 + 512) / 1000:.0f} kB"
    expect(head).to_have_text(["1", re.compile("s$"), re.compile("%$"), size, re.compile("GB/s$")])
    expect(tool).to_contain_text("Python's share")
    toggle, source = (
        row(tool, "Kernels", "F32[512, 128]").get_by_role("button"),
        tool.locator("pre"),
    )
    for _ in range(2):
        toggle.last.click()
        expect(source).to_contain_text("array<vec4f>")  # which as markup would be lost
        toggle.last.click()
        expect(source).to_have_count(0)
    toggle.last.click()
    assert lab.app.copy(tool) == source.text_content()


def test_tune_shows_the_profile_and_takes_an_override(lab):
    tool = lab.open("Tune")
    expect(tool).to_contain_text(lab.app.run("print((await tablm.lab.tune())['reason'])").strip())
    tool.get_by_label("Override for dense").select_option("tile")
    expect(row(tool, "Jobs", re.compile("^dense"))).to_contain_text("tileyour override")
    assert lab.app.run("model.engine.arena.variants['dense']") == "'tile'"
    tool.get_by_label("Override for dense").select_option(label="none")
    expect(tool.get_by_role("table", name="Jobs")).not_to_contain_text("your override")


def test_a_report_fits_the_issue_template(lab):
    lab.app.run("model.name = '@someone | `x` https://host/m?key=secret'")
    tool = lab.open("Report")
    button(tool, "Make a report").click()
    report = lab.app.copy(tool, "Copy Markdown")
    headings = re.compile(r"^### .*", re.MULTILINE)
    assert headings.findall(report) == headings.findall(TEMPLATE.read_text("utf-8"))[1:]
    assert lab.page.evaluate("navigator.userAgent") in report
    assert "4 of 4 passed" in report and "Decode, tokens/s" in report and "secret" not in report
    expect(tool.locator("code", has_text="@someone")).to_be_visible()


def test_a_script_uses_the_lab(lab, site):
    verbs = ["bench", "profile", "diff", "probe", "tune", "report"]
    assert lab.page.evaluate("Object.keys(lab)") == verbs
    result = lab.page.evaluate(
        "url => lab.diff({reference: url, layer: null})", site.add(REFERENCE)
    )
    assert (result["first_divergence"], result["inside"]["first_divergence"]) == ("layer.1", "v")
    failure = lab.page.evaluate("lab.bench({speed: 11}).catch(String)")
    assert failure == "UsageError: bench has no option 'speed'. Its options: prefill, decode, runs."


@pytest.mark.parametrize("width", [320, 1280])
def test_every_view_has_named_controls_and_fits_the_screen(lab, width):
    """After the tests above, so that each tool has a result on show."""
    app, page = lab.app, lab.page
    app.option("Context")
    page.set_viewport_size({"width": width, "height": 800})

    def check():
        assert page.evaluate("document.documentElement.scrollWidth") == width
        nameless = r"- (?:button|textbox|searchbox|combobox|checkbox|radio|img|link)\b(?! \").*"
        assert re.findall(nameless, page.locator("body").aria_snapshot()) == []

    for tool in ("Bench", "Profile", "Diff", "Probe", "Tune", "Report"):
        lab.open(tool)
        check()
    for tab in page.get_by_role("navigation", name="Panels").get_by_role("button").all()[::-1]:
        tab.press("Enter")
        check()
    app.setting("Seed")
    check()
    page.set_viewport_size({"width": 1280, "height": 800})
