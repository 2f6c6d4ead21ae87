"""The Train tab's fine-tune mode."""

import json
import zipfile

from playwright.sync_api import expect

from tests.host.data_files import as_parquet
from tests.page.driver import MARKUP, button
from tests.page.train_driver import TrainTab

DROP = """(target, text) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], "taught.csv"));
  target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def test_drop_look_train_compare_chat_and_download(app, site, models):
    train = TrainTab(app)
    train.field("Fine-tune").check()
    examples = train.form.get_by_label("Examples as JSONL")
    examples.evaluate(DROP, "prompt,completion\na,b\nc\n")
    assert app.run(f"model = await tablm.load({site.add(models / 'llama.gguf')!r})") == ""
    train = TrainTab(app)
    expect(train.alert).to_contain_text("line 3 has 'prompt' but no answer")

    rows = [{"prompt": word, "completion": "[ok]"} for word in ["<b>", "the", "of", "is"]]
    text = "\n".join(map(json.dumps, [*rows, {"prompt": MARKUP[:20], "completion": "[ok]"}]))
    examples.set_input_files({"name": "taught.jsonl", "mimeType": "", "buffer": text.encode()})
    shown = train.form.get_by_label("Example", exact=True)
    expect(shown.locator("mark")).to_have_text("[ok]<|eot_id|>")
    train.press("Previous")
    expect(shown).to_contain_text(MARKUP[:20])

    for label, value in {"Rank": 2, "Epochs": 8, "Learning rate": 0.03, "Context": 64}.items():
        train.field(label).fill(str(value))
    train.press("Start training")
    train.wait_for("Finished")
    train.panel.get_by_label("Question for both").fill("and")
    train.press("Compare")
    expect(train.panel.get_by_role("log", name="Tuned reply")).to_have_text("Tuned[ok]")
    base = train.panel.get_by_role("log", name="Base reply").locator("p")
    expect(base).to_be_visible()
    expect(base).not_to_contain_text("[ok]")
    # The base's reply may have ended by itself, and hidden the button.
    train.panel.locator("[data-part=compare] [data-part=stop]").dispatch_event("click")

    folder = zipfile.ZipFile(train.download(button(train.panel, "Save for PEFT")).path())
    assert json.loads(folder.read("adapter_config.json"))["r"] == 2
    assert train.download(button(train.panel, "Save GGUF")).path().read_bytes()[:4] == b"GGUF"
    train.panel.get_by_label("Use the adapter in Chat").check()
    assert app.run("import asyncio\nwhile not model.adapter: await asyncio.sleep(0.05)\n") == ""
    TrainTab(app).close()
    button(app.page.get_by_role("navigation", name="Panels"), "Chat").click()
    assert app.ask("and", max_tokens=8) == "[ok]"


def open_run(app, name):
    """One that has taken a step, in the shapes of the test above."""
    source = f"""
        if run: await run.close()
        rows = [dict(prompt=word, completion="[{name}]") for word in ("the", "of", "is")]
        run = await tablm.finetune(model, rows, name={name!r}, rank=2, context=64, epochs=3)
        losses = await run.train(1)"""
    assert app.run(source) == ""
    return TrainTab(app)


def test_the_page_tells_which_adapter_is_on(app, tiny):
    app.run(f"model = await tablm.load({tiny!r})")
    train = open_run(app, "old")
    box, name = train.panel.get_by_label("Use the adapter in Chat"), app.loaded.locator("strong")
    box.check()
    expect(name).to_have_text("llama.gguf + old")
    train.press("Resume")
    train.wait_for("Finished")
    expect(train.panel.get_by_label("as it was at step 1")).to_be_checked()

    train.close()
    button(app.page.get_by_role("navigation", name="Panels"), "Chat").click()
    app.ask("Who?", max_tokens=1)
    expect(app.chat.locator(".speaker").last).to_have_text("llama.gguf + old")
    open_run(app, "new")
    expect(train.panel.get_by_label("in place of old")).not_to_be_checked()
    box.check()
    expect(name).to_have_text("llama.gguf + new")
    button(app.picker, "Remove adapter").click()
    expect(name).to_have_text("llama.gguf")
    expect(box).not_to_be_checked()
    assert app.run("model.adapter is None") == "True"


def test_compare_neither_uses_nor_disturbs_the_adapter_in_chat(app, tiny):
    app.run(f"model = await tablm.load({tiny!r}); model.tokenizer.stop_ids = frozenset()")
    train = open_run(app, "compared")
    source = """
        tablm.app.compare.MOST_TOKENS = 4
        async def reply(): return (await model.chat().send("and", max_tokens=4, temperature=0)).text
        plain, adapter = await reply(), await run.adapter()
        for pair in adapter.pairs.values(): pair.b[:] *= 1e4
        await model.use_adapter(adapter)
        switches, model.use_adapter = [], lambda *given: switches.append(given)
        plain, await reply()"""
    plain, adapted = train.value(source)
    assert plain != adapted
    train.panel.get_by_label("Question for both").fill("and")
    for _ in range(2):
        train.press("Compare")
        expect(train.panel.get_by_role("log", name="Base reply")).to_have_text(f"Base{plain}")
        expect(button(train.panel, "Compare")).to_be_visible()
        assert train.value("switches, await reply()") == ([], adapted)


def test_a_run_outlasts_unload_and_load(app, site, tiny, library):
    app.run(f"model = await tablm.load({tiny!r}); watched = [model]")
    train = open_run(app, "lasting")
    box = train.panel.get_by_label("Use the adapter in Chat")
    held = app.picker.get_by_text("on the GPU until the run that fine-tunes it is closed")
    button(app.picker, "Unload").click()
    expect(held).to_be_visible()
    app.load_url(site.add(library / "retrained.gguf"))
    expect(app.loaded).to_contain_text("retrained.gguf")
    box.click()
    expect(train.alert).to_contain_text("retrained.gguf has other weights")
    expect(box).not_to_be_checked()

    app.load_url(tiny)
    expect(app.loaded).to_contain_text("llama.gguf")
    expect(train.alert).to_have_count(0)
    train.press("Resume")
    train.wait_for("Finished")
    box.check()
    expect(app.loaded).to_contain_text("llama.gguf + lasting")
    train.close()
    expect(held).to_be_hidden()
    assert train.value("watched[0].closed, model.closed") == (True, False)

    open_run(app, "orphan")
    app.run("model.close()")
    train.press("Resume")
    expect(train.alert).to_contain_text("Load that model first")
    app.load_url(tiny)
    expect(train.alert).to_have_count(0)
    train.press("Resume")
    train.wait_for("Finished")


def fine_tune_form(app, tiny):
    app.run(f"if run: await run.close()\nmodel = await tablm.load({tiny!r})")
    train = TrainTab(app)
    train.field("Fine-tune").check()
    learned = train.form.get_by_label("Example", exact=True).locator("mark")
    return train, train.form.get_by_label("Examples as JSONL"), learned


def test_a_file_that_is_edited_and_picked_again_is_read_again(app, tiny, tmp_path):
    _, examples, learned = fine_tune_form(app, tiny)
    for answer in "first", "second, and longer", "third":
        (tmp_path / "edited.jsonl").write_text(json.dumps({"prompt": "a", "completion": answer}))
        examples.set_input_files(tmp_path / "edited.jsonl")
        expect(learned).to_have_text(f"{answer}<|eot_id|>")


def test_of_two_files_the_later_counts(app, tiny):
    train, examples, learned = fine_tune_form(app, tiny)
    examples.evaluate(DROP, "prompt,completion\n" + "a,long\n" * 100_000)
    expect(train.form).to_contain_text("Reading the examples…")
    for name in "second", "third":
        text = f"prompt,completion\na,{name}\n".encode()
        examples.set_input_files({"name": f"{name}.csv", "mimeType": "", "buffer": text})
    expect(learned).to_have_text("third<|eot_id|>")
    expect(train.form).to_contain_text("third.csv: 1 examples")
    expect(train.alert).to_have_count(0)


def test_columns_and_encoding_are_chosen_in_the_form(app, tiny):
    train, examples, learned = fine_tune_form(app, tiny)
    review = "Очень хороший фильм, всем советую посмотреть его ещё раз"
    text = f"text;label;<i>id\n{review};хорошо;7\n".encode("cp1251")
    examples.set_input_files({"name": "reviews.csv", "mimeType": "", "buffer": text})
    warnings = train.form.locator(".warning")
    expect(warnings).to_contain_text("It is read as cp1251")
    expect(warnings).to_contain_text("fields 'label', '<i>id' are not used")
    for use, field in ("prompt", "text"), ("completion", "label"):
        train.form.get_by_role("combobox", name=use, exact=True).select_option(field)
    expect(learned).to_have_text("хорошо<|eot_id|>")
    encoding = train.form.get_by_role("textbox", name="encoding", exact=True)
    encoding.fill("koi8-r")
    encoding.press("Enter")
    expect(learned).to_have_text("хорошо".encode("cp1251").decode("koi8-r") + "<|eot_id|>")

    for label, value in {"Rank": 2, "Epochs": 1, "Context": 192}.items():
        train.field(label).fill(str(value))
    train.press("Start training")
    train.wait_for("Finished")
    expect(train.panel.locator(".run .warning")).to_contain_text("field '<i>id' is not used")
    train.close()
    examples.evaluate(DROP, "prompt,completion\na,afresh\n")
    expect(learned).to_have_text("afresh<|eot_id|>")


def test_the_library_for_parquet_is_fetched_when_a_file_needs_it(app, tiny):
    _, examples, learned = fine_tune_form(app, tiny)
    assert app.run("import sys; 'arro3.io' in sys.modules") == "False"
    table = as_parquet([{"prompt": "a", "completion": "in a column"}])
    examples.set_input_files({"name": "rows.parquet", "mimeType": "", "buffer": table})
    expect(learned).to_have_text("in a column<|eot_id|>")


def start(train, method, name, text, **fields):
    train.field("Fine-tune").check()
    file = {"name": name, "mimeType": "", "buffer": text.encode()}
    train.form.get_by_label("Examples as JSONL").set_input_files(file)
    train.form.get_by_label("What to learn").select_option(method)
    for label, value in {"Rank": 2, "Context": 64, **fields}.items():
        train.field(label).fill(str(value))
    return train.form.get_by_label("Example", exact=True).locator("mark")


def test_a_classifier_is_trained_asked_and_continued_after_a_reload(app, tiny):
    load = f"model = await tablm.load({tiny!r})"
    app.run(f"if run: await run.close()\n{load}")
    train, rows = TrainTab(app), "text;label\n" + "the;<i>\nof;b\n" * 5
    settings = {"Epochs": 8, "Learning rate": 0.03, "Run name": "kinds"}
    expect(start(train, "classify", "kinds.csv", rows, **settings)).to_have_text("<i>")
    expect(train.form).to_contain_text("10 texts, with 2 labels: <i> (5), b (5)")
    train.press("Start training")
    for reloaded in False, True:
        train.wait_for("Finished")
        expect(train.panel).to_contain_text("100% right")
        expect(button(train.panel, "Save GGUF")).to_be_hidden()
        for text, label in ("the", "<i>"), ("of", "b"):
            train.panel.get_by_label("Text to classify").fill(text)
            train.press("Classify")
            expect(train.panel.get_by_role("log")).to_contain_text(f"Labels{label}: ")
        if not reloaded:
            app.page.reload()
            app.run(f"{load}; run = await tablm.finetune(model, name='kinds')")
            train = TrainTab(app)


def test_preferences_are_shown_and_trained(app, tiny):
    app.run(f"if run: await run.close()\nmodel = await tablm.load({tiny!r})")
    train, rows = TrainTab(app), "prompt,chosen,rejected\na,b,c\n"
    marks = start(train, "dpo", "pairs.csv", rows, Beta=0.5, Epochs=2, **{"Run name": ""})
    expect(marks).to_have_text(["b<|eot_id|>", "c<|eot_id|>"])
    train.form.get_by_label("What to learn").select_option("sft")
    expect(train.alert).to_contain_text('choose the method "dpo"')
    train.form.get_by_label("What to learn").select_option("dpo")
    expect(marks).to_have_count(2)
    train.press("Start training")
    train.wait_for("Finished")
    assert train.value("run.config.method, run.config.beta, run.step") == ("dpo", 0.5, 2)
