"""The picker's form: its words, its keys, cut downloads and adapters."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from tests.page.driver import button
from tests.page.train_driver import TrainTab


@pytest.fixture
def alert(app):
    """With a blank form."""
    app.option("Context").fill("")
    for label in "Round floats to", "Precision":
        app.option(label).select_option(index=0)
    return app.picker.get_by_role("alert")


def test_errors_name_the_forms_fields_and_go_when_they_are_stale(app, alert, site, tiny):
    app.option("Context").fill("1")
    app.load_url(tiny)
    expect(alert).to_have_text(re.compile(r"^Context must be a whole number from 2 to"))
    failure = app.page.evaluate("url => chat.init(url, {context: 1}).catch(String)", tiny)
    assert "context must be" in failure  # a script knows no labels
    app.run(f"model = await tablm.load({tiny!r})")
    expect(alert).to_be_hidden()

    app.option("Context").fill("")
    app.page.evaluate("url => chat.init(url, {memory_limit: 4.5e6}).catch(String)", tiny)
    expect(alert).to_contain_text("Try “Round floats to” set to Q8_0")
    app.picker.get_by_role("combobox", name="Model").select_option("gpt2")
    expect(alert).to_be_hidden()


@pytest.mark.parametrize(
    ("python", "form"),
    [
        ("Leave out quantize=.", "Set “Round floats to” to “as they are”."),
        ("Or leave out context= now.", "Or leave “Context” blank now."),
        (
            "Try low_memory=True (1 MB), or context=512.",
            "Try “Low-memory mode” set to on (1 MB), or “Context” set to 512.",
        ),
        ("It needs an access token (token=).", "It needs an access token (“Hub token”)."),
        ("Give this as mmproj=.", "Give this as mmproj= in Python."),
        ("A run: open it with tablm.import_run.", "A run: open it with “Import a run…”."),
        ("The context is full, and context=5.gguf at /m?context=5 has ' context=5 '.", None),
        ("There is no <img src=x alt=y>.gguf here.", None),
        ('Give it: tablm.load(..., tokenizer="tok16k.json").', None),
    ],
)
def test_pythons_words_become_the_forms(app, python, form):
    translate = """async (text) => (await import("./wording.js"))
        .inFormWords(text, document.getElementById("picker")).text"""
    assert app.page.evaluate(translate, python) == (form or python)


def test_a_warning_shows_in_the_picker_alone_and_each_time(app, alert, tiny):
    app.run("""
        import warnings
        async def warning_load(source, *, load=tablm.load, **options):
            warnings.warn("Mind <b>this</b>.")
            return await load(source, **options)
        warning_load.__wrapped__ = tablm.load
        tablm.load = warning_load""")
    app.option("Low-memory mode").select_option("on")
    for _ in range(2):
        app.run("model = None")
        expect(app.picker.locator(".notice.warning")).to_be_hidden()
        app.load_url(tiny)
        expect(app.picker.locator(".notice.warning")).to_have_text(
            "llama.gguf has no low-memory mode, and is loaded whole. Mind <b>this</b>."
        )
    app.option("Low-memory mode").select_option("")
    app.run("tablm.load = warning_load.__wrapped__")
    expect(app.repl.locator(".stderr")).to_have_count(0)
    assert "UserWarning: Mine" in app.run("warnings.warn('Mine')")
    shown = app.run("await tablm.finetune(model, [{'text': 'a b c', 'spare': 1}], context=2)")
    assert shown.startswith("UserWarning: In the list, the field 'spare' is not used.")
    button(app.repl, "Clear").click()


def test_enter_in_context_reloads_the_current_model_as_it_was(app, alert, models, tiny):
    choice = app.picker.get_by_role("combobox", name="Model")
    app.run("tablm.storage.hub.HUB = 'hub'")
    choice.select_option("gpt2")
    app.option("Context").fill("32")
    app.option("Precision").select_option("exact")
    app.pick_file(models / "llama.gguf")
    expect(app.loaded).to_contain_text("context 32")
    app.option("Precision").select_option("fast")
    app.option("Context").fill("48")
    app.option("Context").press("Enter")
    expect(app.loaded).to_contain_text(re.compile(r"llama\.gguf.*context 48", re.S))
    assert app.run("model.engine.exact") == "True"

    app.option("Context").fill("4,096,000")
    app.option("Context").press("Enter")
    expect(alert).to_contain_text(
        f"to {int(app.run('model.config.trained_context')):,}, not 4096000"
    )
    app.option("Context").fill("4.000")
    app.option("Context").press("Enter")
    expect(alert).to_contain_text("Context could be 4 or 4000")

    choice.select_option("smollm2-135m")  # now Enter could mean either model
    app.option("Context").fill("64")
    app.option("Context").press("Enter")
    app.option("Hub token").press("Enter")
    assert app.run("model.context") == "48"
    expect(app.picker.get_by_role("progressbar")).to_be_hidden()
    assert not [url for url in app.requested if "/hub/" in url]

    app.run(f"model = await tablm.load({tiny!r})")
    button(app.picker, "Reload with this context").click()
    expect(alert).to_contain_text("was made in Python")


def test_a_host_with_a_port_needs_no_scheme_and_load_can_be_pressed_twice(app, alert, site, tiny):
    app.run("model = None")
    app.picker.get_by_role("combobox", name="Model").select_option("")
    url = app.picker.get_by_role("textbox", name="Repository or URL")
    url.fill(f"127.0.0.1:{site.server.port}/{tiny}")
    button(app.picker, "Load").first.evaluate("load => { load.click(); load.click(); }")
    expect(app.loaded).to_contain_text("llama.gguf")
    expect(alert).to_be_hidden()

    site.server.site["m.gguf"] = site.server.find(tiny)
    site.server.shares_tablm = True  # localhost is another origin
    url.fill(f"localhost:{site.server.port}/m.gguf")
    button(app.picker, "Load").first.dblclick()
    expect(app.loaded).to_contain_text("m.gguf")
    expect(alert).to_be_hidden()


def test_a_cut_download_tries_again_and_then_offers_to_resume(
    app, alert, site, models, tiny, shared_page
):
    size, line = (models / "llama.gguf").stat().st_size, {"cut": True, "sent": 0}

    def answer(request, _):
        first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        if line["cut"] and first <= size - 150_000 <= last:
            request.close_connection = True
        else:
            line["sent"] += last + 1 - first
            request._send_content(tiny)

    site.server.routes["frail/"] = answer
    app.run("""
        w = tablm.loading.weights; w.REQUEST_BYTES, w.REQUESTS_AT_ONCE = 200_000, 1
        tablm.storage.http.RETRY_DELAYS = (1, 1)""")
    button(app.picker, "Options").click()
    app.load_url("frail/cut.gguf")
    expect(app.picker.get_by_text("Trying again…")).to_be_visible()
    expect(alert).to_contain_text("cut.gguf")
    kept = app.picker.get_by_role("group", name="Unfinished download")
    expect(kept).to_contain_text(re.compile(r"keeps 1\.\d MB of the 1\.9 MB of cut\.gguf"))
    expect(alert).not_to_contain_text("CORS")

    line.update(cut=False, sent=0)
    button(kept, "Resume").click()
    expect(app.loaded).to_contain_text("cut.gguf")
    assert 0 < line["sent"] < size / 3
    expect(kept).to_be_hidden()
    expect(alert).to_be_hidden()
    shared_page[1][:] = [error for error in shared_page[1] if "net::ERR_" not in error]


def test_saved_adapters_are_opened_named_and_kept_by_a_reload(
    app, alert, site, tiny, library, tmp_path
):
    app.load_url(tiny)
    expect(app.loaded).to_contain_text("llama.gguf")
    train, name = TrainTab(app), app.loaded.locator("strong")
    source = """
        rows = [dict(prompt=word, completion="[ok]") for word in ("the", "of", "is")]
        run = await tablm.finetune(model, rows, name="<i>", rank=2, context=64, learning_rate=0.1)
        losses = await run.train(2)
        tuned = await run.model.logits("the")
        async def is_tuned(): return bool(abs(await model.logits("the") - tuned).max() < 1e-2)
        await is_tuned()"""
    assert app.run(source) == "False"
    for label, file in ("Save for PEFT", "a.zip"), ("Save GGUF", "a.gguf"):
        train.download(button(train.panel, label)).save_as(tmp_path / file)
    zipfile.ZipFile(tmp_path / "a.zip").extractall(tmp_path / "folder")
    train.close()

    def check(adapter):
        expect(name).to_have_text(f"llama.gguf + {adapter}")
        assert app.run("await is_tuned()") == "True"
        button(app.picker, "Remove adapter").click()
        expect(name).to_have_text("llama.gguf")

    with app.page.expect_file_chooser() as chooser:
        button(app.picker, "Open an adapter…").click()
    chooser.value.set_files(tmp_path / "a.zip")
    check("a.zip")
    for files, adapter in [
        (tmp_path / "a.gguf", "a.gguf"),
        (tmp_path / "a.zip", "a.zip"),
        (list((tmp_path / "folder").iterdir()), "PEFT adapter"),
    ]:
        app.pick_file(files)
        check(adapter)
    use = button(app.picker.get_by_role("listitem", name="<i>"), "Use")
    use.click()
    expect(name).to_have_text("llama.gguf + <i>")
    app.option("Context").fill("40")
    app.option("Context").press("Enter")
    expect(app.loaded).to_contain_text("context 40")
    check("<i>")

    app.load_url(site.add(library / "retrained.gguf"))
    expect(name).to_have_text("retrained.gguf")
    use.click()
    expect(alert).to_contain_text("adapts llama.gguf, and retrained.gguf has other weights")
    button(app.picker, "Unload").click()
    app.pick_file(tmp_path / "a.gguf")
    expect(alert).to_contain_text("Load the model that it was made for")
