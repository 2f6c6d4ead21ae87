"""The Train tab. The runs that one test saves are still there in the next."""

import contextlib
import json
import re

import numpy as np
import pytest
from playwright.sync_api import Error, expect

from tests.page.driver import MARKUP, button, open_tab
from tests.page.train_driver import TEXT, TrainTab

ENDLESS = 1_000_000

# From its fourth write on, a file never hears back: the header and some weights are in by then.
STALL_WRITES = """
import asyncio, tablm.gpu
async def stall(*_):  # by now, the start of the file has been written
    tablm.gpu.Arena.read_into = lambda *_: asyncio.Future()
    print("stalled")
    await asyncio.Future()
tablm.gpu.Arena.read_into = stall
"""


@pytest.fixture
def train(app):
    """With no run open."""
    assert app.run("if run: await run.close()") == ""
    return TrainTab(app)


@pytest.fixture
def other_tab(app, site, shared_page):
    other = open_tab(app.page.context, site.url, shared_page[1])
    yield TrainTab(other)
    other.page.close()


def file(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def test_start_watch_pause_prompt_and_finish(train):
    train.start(MARKUP, ENDLESS, eval_every=4, sample_every=6, sample_tokens=3, sample_prompt="<b>")
    train.wait_for("Training")
    sample = train.panel.get_by_role("list", name="Samples").get_by_role("listitem").last
    expect(sample).to_contain_text(re.compile(r"step \d+<b>"))
    expect(train.figure("Time left")).to_have_text(re.compile(r"\d"))
    expect(train.figure("Tokens/s")).to_have_text(re.compile(r"\d"))
    train.press("Pause")
    train.wait_for("Paused")

    data, losses, held_out = train.value(
        "run.data.name, [each.loss for each in run.history], tuple(run.evaluations[-1])"
    )
    assert data == "moby-dick"
    assert train.value("(await tablm.saved_runs())[0].step") == len(losses)
    expect(train.figure("Step")).to_have_text(f"{len(losses):,}")
    expect(train.figure("Train loss")).to_have_text(f"{np.mean(losses[-20:]):.3f}")
    expect(train.figure("Validation loss")).to_have_text(f"{held_out[1]:.3f}")

    train.panel.get_by_label("Temperature").fill("0")
    prompt = train.panel.get_by_label("Prompt", exact=True)
    prompt.fill("<i>Call")
    prompt.press("Enter")
    text = train.value("(await run.model.generate('<i>Call', max_tokens=9, temperature=0)).text")
    expect(train.panel.get_by_role("log")).to_have_text(f"<i>Call{text}")
    train.app.assert_inert()

    train.press("Resume")
    expect(train.figure("Step")).not_to_have_text(f"{len(losses):,}")
    train.press("Finish now")
    train.answer("Finish")
    train.wait_for("Finished")
    step, total, evaluated = train.value("run.step, run.total_steps, run.evaluations[-1].step")
    assert len(losses) < step == total == evaluated < ENDLESS
    train.close()
    assert train.value("run is None")
    expect(train.saved(MARKUP)).to_contain_text(f"step {step:,} of {step:,} · moby-dick")
    train.app.assert_inert()


def test_a_reload_changes_no_bit(train):
    train.paste(TEXT)
    train.start("unbroken", 12)
    train.wait_for("Finished")
    unbroken = train.weights()
    train.close()

    train.start_in_python("reloaded", steps=12, stop_at=6)
    halfway = train.weights()
    train.page.reload()
    expect(train.panel.get_by_text("reloaded is saved at step 6 of 12.")).to_be_visible()
    train.press("Continue training")
    train.wait_for("Finished")
    assert train.weights() == unbroken
    assert all(halfway[name] != unbroken[name] for name in unbroken)

    expected = train.value("3, run.history[2].loss, run.evaluations[-1].loss")
    plot = train.panel.locator(".u-over")
    plot.hover(position={"x": plot.bounding_box()["width"] * 3 / 12, "y": 20})
    legend = train.panel.locator(".u-value")
    expect(legend.first).to_have_text("3")
    assert list(map(float, legend.all_text_contents())) == pytest.approx(expected, abs=1e-3)


def test_the_tab_follows_and_pauses_training_at_the_prompt(train):
    train.start_in_python("typed", ENDLESS, stop_at=2)
    expect(train.figure("Step")).to_have_text("2")
    train.app.start("await run.train()")
    train.wait_for("Training from Python")
    train.press("Pause")
    train.wait_for("Paused")
    expect(train.app.transcript.last).to_have_text("Stopped.")
    expect(train.figure("Step")).to_have_text(f"{train.value('run.step'):,}")

    train.press("Resume")
    train.wait_for("Training")
    train.app.run("kept, run = run, None")
    expect(button(train.panel, "Start training")).to_be_enabled()
    assert train.value("(await tablm.saved_runs())[0].step == kept.step")
    train.app.run("await kept.close()")


def test_one_tab_writes_a_run_and_its_death_during_a_save_harms_nothing(train, other_tab):
    other_tab.start_in_python("contested", steps=20, stop_at=2)
    other_tab.app.run("losses = await run.train(2)")  # now both slots are in use
    saved = other_tab.weights()

    train.page.evaluate("dispatchEvent(new Event('focus'))")  # a headless tab never loses it
    button(train.saved("contested"), "Continue").click()
    expect(train.alert).to_contain_text("'contested' is open in another tab")
    button(train.saved("contested"), "Delete").click()
    train.answer("Delete")
    expect(train.alert.filter(has_text="is open in another tab")).to_have_count(2)

    other_tab.app.run(STALL_WRITES)
    other_tab.app.start("await run.train(2)")
    expect(other_tab.app.transcript.last).to_have_text("stalled")
    with other_tab.page.expect_event("crash"), pytest.raises(Error):
        other_tab.page.goto("chrome://crash")

    assert train.app.run("run = await tablm.pretrain(name='contested'); run.step") == "4"
    assert train.weights() == saved
    train.press("Resume")
    expect(train.status).to_have_text("Finished")


def test_export_delete_and_import(train):
    train.start_in_python("travelling", steps=6, stop_at=3)
    exported = train.download(button(train.saved("travelling"), "Export"))
    assert exported.suggested_filename == "travelling.tablm"
    content = exported.path().read_bytes()
    train.press("Resume")
    train.wait_for("Finished")
    finished = train.weights()
    train.close()

    def import_run(content):
        with train.page.expect_file_chooser() as chooser:
            train.press("Import a run…")
        chooser.value.set_files(file("travelling.tablm", content))

    import_run(content[:-100])
    expect(train.alert).to_contain_text("travelling.tablm")
    import_run(content)
    expect(train.alert).to_contain_text("'travelling' exists")
    train.panel.get_by_label("Import it as").fill("copy")
    train.press("Import")
    expect(train.saved("copy")).to_contain_text("step 3 of 6")

    button(train.saved("travelling"), "Delete").click()
    train.answer("Cancel")
    assert train.value("'travelling' in [each.name for each in await tablm.saved_runs()]")
    button(train.saved("travelling"), "Delete").click()
    train.answer("Delete")
    expect(train.saved("travelling")).to_have_count(0)

    import_run(content)
    button(train.saved("travelling"), "Continue").click()
    train.wait_for("Finished")
    assert train.weights() == finished


def test_files_urls_and_shards(train, site):
    lines = "\n".join(json.dumps({"body": part}) for part in (TEXT[:3000], TEXT[3000:]))
    train.field("Files").check()
    train.field("Text, JSONL, CSV, Parquet or token shards").set_input_files(
        [file("a.jsonl", lines.encode()), file("b.txt", TEXT.encode())]
    )
    train.field("Field or column").fill("body")
    train.start("", 1)
    train.wait_for("Finished")
    name, data, tokenizer = train.value("run.name, run.data.name, run.data.tokenizer_json")
    assert (name, data) == ("tiny-1", "a.jsonl and 1 more")
    train.close()

    (site.files / "tokenizer.json").write_text(tokenizer, "utf-8")
    for shard in ("0.bin", "1.bin"):
        (np.arange(1000) % 259).astype("<u2").tofile(site.files / shard)
    train.field("URLs").check()
    train.form.get_by_label("one on each line").fill(" files/0.bin\n\nfiles/1.bin \n")
    train.form.get_by_label("URL of a tokenizer.json").fill("files/tokenizer.json")
    train.start("", 1, vocab_size="")
    train.wait_for("Finished")
    assert train.value("run.name, run.data.token_count") == ("tiny-2", 2000)


def test_mistakes_are_explained_and_keep_the_form(train):
    train.start_in_python("taken", steps=4, stop_at=1)
    train.close()
    train.paste("Too short.")
    for name, settings, message in [
        ("new", {"learning_rate": "0,001"}, "learning_rate must be a number written like"),
        ("new", {"heads": 3}, "must be a multiple of 4 × heads (3)"),
        ("taken", {}, "'taken' is saved already"),
        ("new", {}, "pasted text is too short"),
    ]:
        train.start(name, 4, **settings)
        expect(train.form.get_by_role("alert")).to_contain_text(message)
    expect(train.field("Text to train on")).to_have_value("Too short.")
    expect(train.saved("taken")).to_contain_text("step 1 of 4")
    expect(train.saved("new")).to_have_count(0)


@contextlib.contextmanager
def full_storage(page, site):
    browser, origin = page.context.new_cdp_session(page), {"origin": site.url.rstrip("/")}
    browser.send("Storage.overrideQuotaForOrigin", {**origin, "quotaSize": 1})
    try:
        yield
    finally:
        browser.send("Storage.overrideQuotaForOrigin", origin)


def test_a_full_disk_is_explained_and_loses_no_step(train, site):
    train.paste(TEXT)
    train.start("squeezed", ENDLESS)
    train.wait_for("Training")
    expect(train.figure("Train loss")).to_have_text(re.compile(r"\d"))
    with full_storage(train.page, site):
        train.press("Pause")
        expect(train.alert).to_contain_text("storage is full")
        train.download(button(train.saved("squeezed"), "Export"))  # which is no save
    step = train.value("run.step")
    train.close()
    expect(train.saved("squeezed")).to_contain_text(f"step {step:,} of")


@pytest.mark.parametrize("saved_steps", [0, 2])
def test_a_run_that_cannot_be_saved_is_exported_and_closed(train, site, saved_steps):
    name = f"rescued-{saved_steps}"
    train.start_in_python(name, steps=6, stop_at=saved_steps)
    with full_storage(train.page, site):
        assert "storage is full" in train.app.run(f"await run.train({4 - saved_steps})")
        weights = train.weights()
        content = train.download(button(train.saved(name), "Export")).path().read_bytes()
        train.press("Close")
        train.answer("Cancel")
        expect(train.alert).to_contain_text("Export downloads the run as it is now")
        train.press("Close")
        train.answer("Close")
        expect(train.form).to_be_visible()
        if saved_steps:
            expect(train.saved(name)).to_contain_text("step 2 of 6")
            assert train.download(button(train.saved(name), "Export")).path().stat().st_size
    (site.files / "rescued.tablm").write_bytes(content)
    source = f"""
        name = await tablm.import_run("files/rescued.tablm", "{name} again")
        run = await tablm.pretrain(name=name)
        run.step"""
    assert train.value(source) == 4
    assert train.weights() == weights


def test_the_browser_is_asked_to_keep_runs_and_a_refusal_is_said(train):
    notice = train.panel.get_by_text("This browser refused to keep saved runs")
    train.start_in_python("evictable", steps=2, stop_at=1)
    expect(notice).to_be_visible()  # Chromium refuses a site that is seldom visited
    assert not train.page.evaluate("navigator.storage.persisted()")

    browser = train.page.context.new_cdp_session(train.page)
    context = browser.send("Target.getTargetInfo")["targetInfo"]["browserContextId"]
    granted = {"permission": {"name": "persistent-storage"}, "setting": "granted"}
    browser.send("Browser.setPermission", {**granted, "browserContextId": context})
    train.start_in_python("lasting", steps=2, stop_at=1)
    expect(notice).to_be_hidden()
