"""The words and the buttons of Train and Lab, and how the tabs follow Python."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.page.driver import button
from tests.page.test_lab import Lab
from tests.page.train_driver import SHAPE, TEXT, VOCAB_SIZE, TrainTab


@pytest.fixture
def train(app):
    """With no run open."""
    if button(app.repl, "Stop").is_visible():
        button(app.repl, "Stop").click()
    assert app.run("if run: await run.close()") == ""
    return TrainTab(app)


def test_a_short_run_warms_up_briefly_and_ends_with_a_sample(train):
    train.paste(TEXT)
    train.start("short", 20, sample_tokens=2)
    train.wait_for("Finished")
    samples = train.panel.get_by_role("list", name="Samples").get_by_role("listitem")
    expect(samples).to_have_text([re.compile("^step 20The")])
    rates = train.value("[step.learning_rate for step in run.history]")
    assert rates[:2] == pytest.approx([0.005, 0.01]) and rates[-1] == pytest.approx(0.0005)
    # The call that starts a run also resumes it.
    again = "run = await tablm.pretrain(preset='tiny', name='short', **SHAPE); run.step"
    assert train.value(f"SHAPE = {SHAPE}; {again}") == 20


def test_a_short_run_that_was_saved_with_the_whole_warm_up_keeps_it(train):
    """The first release stored the preset's, whatever the length."""
    source = f"""
        data = await tablm.dataset(text={TEXT!r}, vocab_size={VOCAB_SIZE})
        call = dict(preset="tiny", name="slow", total_tokens=640, **{SHAPE})
        await (await tablm.pretrain(data, warmup_tokens=2560, **call)).train(1)
        run = await tablm.pretrain(data, **call)
        await run.train(2)
        [step.learning_rate for step in run.history]"""
    assert train.value(source) == pytest.approx([0.01 * 32 * step / 2560 for step in (1, 2, 3)])


def test_buttons_can_be_pressed_twice(train):
    train.paste("Too short.")
    train.start("twice", "1,000,000")
    expect(train.alert).to_contain_text("too short")
    train.paste(TEXT)
    button(train.panel, "Start training").evaluate("start => { start.click(); start.click(); }")
    train.wait_for("Training")
    expect(train.panel).to_contain_text("of 1,000,000")
    button(train.panel, "Pause").dblclick()
    train.wait_for("Paused")
    button(train.panel, "Resume").dblclick(delay=150)
    train.app.run("import asyncio; await asyncio.sleep(1)")  # for a second press to take effect
    expect(train.status).to_have_text("Training")
    train.press("Pause")
    train.wait_for("Paused")

    train.panel.get_by_label("Prompt", exact=True).fill("The")
    train.panel.get_by_label("Temperature").press_sequentially("1,500")
    train.press("Write")
    expect(train.alert).to_contain_text("Temperature could be 1.5 or 1500")


def test_a_run_in_a_background_task_is_followed_and_paused(train):
    train.paste("Too short.")
    train.start("", 1)
    expect(train.alert).to_contain_text("too short")
    train.start_in_python("behind", 1_000_000, stop_at=1)
    train.wait_for("Paused")  # and the form's error has gone with the form
    train.app.run("import asyncio; task = asyncio.ensure_future(run.train())")
    train.app.start("await asyncio.wait([task]); 'not stopped'")
    train.wait_for("Training from Python")
    train.press("Pause")
    train.wait_for("Paused")
    expect(train.app.transcript.last).to_have_text("'not stopped'")
    assert train.value("(await tablm.saved_runs())[0].step == run.step > 1")

    train.app.run("task = asyncio.ensure_future(run.train())")
    train.wait_for("Training from Python")
    train.press("Pause")
    train.wait_for("Paused")
    assert train.value("task.cancelled()")


def test_the_tabs_follow_a_script_that_is_still_running(train, tiny):
    app = train.app
    app.start(f"import asyncio; model = await tablm.load({tiny!r}); await asyncio.Event().wait()")
    expect(app.loaded).to_contain_text("llama.gguf")
    train.field("Fine-tune").check()
    expect(train.form).to_contain_text("Fine-tune llama.gguf")
    app.option("Context")
    expect(app.picker.get_by_role("listitem", name="llama.gguf")).to_be_visible()
    button(app.picker, "Options").click()
    button(app.repl, "Stop").click()


def test_fine_tuning_speaks_of_its_own_fields_and_warns_in_its_tab(train, tiny):
    train.app.run(f"model = model or await tablm.load({tiny!r})")
    train.field("Fine-tune").check()
    rows = [{"prompt": "a", "completion": answer, "id": 1} for answer in ("b", "c", "d " * 80)]
    text = "\n".join(map(json.dumps, rows)).encode()
    file = {"name": "long.jsonl", "mimeType": "", "buffer": text}
    train.form.get_by_label("Examples as JSONL").set_input_files(file)
    expect(train.form.locator(".warning")).to_contain_text("the option “Columns and encoding”")
    for label, value in {"Rank": 2, "Epochs": 1, "Context": 64, "Learning rate": 11}.items():
        train.field(label).fill(str(value))
    train.press("Start training")
    expect(train.alert).to_contain_text("Learning rate must be a number from 0 to 10")
    train.field("From scratch").check()
    expect(train.alert).to_have_count(0)
    train.field("Fine-tune").check()
    train.field("Learning rate").fill("")
    train.press("Start training")
    skip = "Leave out examples that exceed the context"
    expect(train.alert).to_contain_text(re.compile(f"“Context” set to \\d+, .* “{skip}” ticked"))
    train.field(skip).check()
    train.press("Start training")
    train.wait_for("Finished")
    shown = train.panel.locator(".run .warning").text_content()
    assert shown.count("They are left out.") == 1
    expect(train.app.repl.locator(".stderr")).to_have_count(0)


@pytest.fixture
def lab(app, tiny):
    app.run(f"model = await tablm.load({tiny!r})")
    return Lab(app)


def test_the_lab_speaks_of_its_own_fields(lab):
    tool = lab.open("Bench")
    tool.get_by_label("Reply tokens").fill("1")
    button(tool, "Run bench").click()
    expect(lab.alert).to_contain_text("Reply tokens must be a whole number")
    tool = lab.open("Profile")
    expect(lab.alert).to_be_hidden()
    tool.get_by_label("Prompt tokens").fill("400,096")
    button(tool, "Run profile").click()
    expect(lab.alert).to_have_text(re.compile(r"^Prompt tokens must be .* not 400096\.$"))


def test_probe_lists_its_tensors_after_a_script_has_probed_one(lab):
    for _ in range(2):
        lab.open("Bench")
        lab.page.evaluate("lab.probe({tensor: 'blk.0.attn_q.weight'})")
        tool = lab.open("Probe")
        expect(button(tool, "blk.1.attn_v.weight")).to_be_visible()
        expect(tool.locator(".notice")).to_contain_text("agree on all 32 weights")


def test_the_report_can_be_saved(app):
    app.run("model = None")
    tool = Lab(app).open("Report")
    button(tool, "Make a report").click()
    with app.page.expect_download() as download:
        button(tool, "Save").click()
    assert download.value.suggested_filename == "tablm-report.md"
    assert download.value.path().read_text("utf-8") == app.copy(tool, "Copy Markdown")
