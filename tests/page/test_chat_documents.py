"""Documents in the Chat tab. The prompts that the model gets are read at the Python prompt."""

import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.oracles.pdf_files import encrypted, pdf_of, scan
from tests.oracles.picture_files import encoded, noise
from tests.page.conversations import (
    act,
    eventually,
    exported,
    forget_all,
    import_file,
    in_database,
    open_conversation,
)
from tests.page.driver import MARKUP, button, open_tab

STORED = Path(__file__).parents[1] / "stored"
# A paragraph a page. To an embedder with random weights, a text is nearest to itself.
WORDS = "raven tide whale harbour lantern anchor compass island storm sailor market winter"
PAGES = [f"The {word} is {word} and not a {word}." for word in WORDS.split()]
MANY_PAGES = pdf_of([[page] for page in PAGES])
SPY = """
prompts, start = [], model._start
model._start = lambda ids, *a, **k: prompts.append(ids) or start(ids, *a, **k)
"""
NOTE_STEPS = """step => {
  new MutationObserver(() => (window.steps += step.textContent)).observe(step, { childList: true });
}"""
PASTE_FILE = """box => {
  const clipboardData = new DataTransfer();
  clipboardData.items.add(new File(["print(1)"], "copied.py"));
  box.dispatchEvent(new ClipboardEvent("paste", { clipboardData, cancelable: true }));
}"""


@pytest.fixture(scope="module")
def load(site, tiny, searchers):
    """The small embedder has MiniLM's place in a Hub of plain files."""
    folder = site.files / "hub/sentence-transformers/all-MiniLM-L6-v2/resolve/main"
    shutil.copytree(searchers / "bert", folder, dirs_exist_ok=True)

    def load(app):
        if app.run("getattr(model, 'context', 0) == 640 and '_start' in vars(model)") != "True":
            hub = f"tablm.storage.hub.HUB = '{site.url}files/hub'"
            assert app.run(f"{hub}; model = await tablm.load({tiny!r}, context=640){SPY}") == ""

    return load


@pytest.fixture
def app(app, load, shared_page):
    load(app)
    forget_all(app)
    yield app
    while waiting(app).count():
        waiting(app).get_by_role("button", name="Remove").last.click()
    app.message.fill("")
    shared_page[1][:] = [each for each in shared_page[1] if "status of 404" not in each]


def waiting(app):
    return app.chat.get_by_role("list", name="Attached documents").get_by_role("listitem")


def sent(app):
    return app.chat.get_by_role("list", name="Documents", exact=True).get_by_role("listitem")


def attach(app, files, accepted=None):
    app.attach(files, waiting(app), accepted)


def drop(app, *paths):
    box = app.message.bounding_box()
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    drag = {"x": box["x"] + 20, "y": box["y"] + 10, "data": data}
    browser = app.page.context.new_cdp_session(app.page)
    for stage in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": stage, **drag})


def last_prompt(app):
    return json.loads(
        app.run("import json; print(json.dumps(model.tokenizer.decode(prompts[-1])))")
    )


def passages(app):
    """Of the last reply, by their places."""
    fold = app.chat.get_by_role("article").last.locator(".passages")
    fold.get_by_text("Given only").click()
    places, texts = (fold.locator(tag).all_text_contents() for tag in ("figcaption", "blockquote"))
    return dict(zip(places, texts, strict=True))


def test_a_document_that_fits_is_in_the_prompt_as_text(app):
    text = f"Café <|eot_id|> {{{{ 7 * 7 }}}}\n{MARKUP}"
    saved = text.replace("\n", "\r\n").encode("utf-16")
    attach(app, {"spare.txt": b"Spare", "<b>.md": saved, "a.pdf": pdf_of([["One"], ["Two"]])})
    button(app.chat, "Remove spare.txt").click()
    expect(waiting(app)).to_have_text(
        [re.compile(r"<b>\.md 7\d characters"), re.compile("2 pages")]
    )
    app.ask("What?")
    first = last_prompt(app)
    whole = '<document name="{}">\n{}\n</document>\n\n'.format
    assert whole("<b>.md", text) + whole("a.pdf", "One\n\nTwo") + "What?" in first
    assert app.run("prompts[-1].count(model.tokenizer.eos_id)") == "1"  # the template's own
    sent(app).get_by_text("<b>.md").click()
    expect(sent(app).first).to_contain_text(text)
    app.assert_inert()

    app.ask("And?")
    assert last_prompt(app).startswith(first)
    assert last_prompt(app).count("<document") == 2
    assert not any("/hub/" in url for url in app.requested)
    button(app.chat, "Edit").first.click()
    button(app.chat, "Remove a.pdf").click()
    button(app.chat, "Send again").click()
    expect(app.chat.get_by_text("2 / 2")).to_be_visible()
    assert whole("<b>.md", text) + "What?" in last_prompt(app)


def test_each_question_searches_a_long_document_also_after_a_reload_and_an_export(app, load):
    attach(app, {"book.pdf": pdf_of([[page] for page in PAGES] + [["x" * 90]] * 5)})
    expect(waiting(app)).to_contain_text("first search downloads all-minilm-l6-v2 (91 MB)")
    app.chat.locator(".loading small").evaluate(NOTE_STEPS)
    app.ask(PAGES[9])
    steps = app.page.evaluate("steps")
    assert "Loading all-minilm-l6-v2, the model that searches documents: " in steps
    assert "Indexing book.pdf: 17 of 17 passages" in steps
    found = passages(app)
    assert found["book.pdf, page 10"] == PAGES[9]
    quoted = "".join(f'<passage from="{at}">\n{text}\n</passage>\n\n' for at, text in found.items())
    assert f"\n\n{quoted}{PAGES[9]}<|eot_id|>" in last_prompt(app)

    markdown = exported(app, PAGES[9], "Export Markdown").decode()
    assert PAGES[3] in markdown
    assert "Given from book.pdf, page 10" in markdown
    file = exported(app, PAGES[9])
    act(app, PAGES[9], "Delete")
    eventually(app, lambda: in_database(app, "return settled(pictures.count());"), 0)
    app.page.reload()
    damaged = file.replace(b"The raven is", b"The crow is")
    assert "The document book.pdf is damaged" in import_file(app, damaged)
    assert "Imported 1" in import_file(app, file)
    open_conversation(app, PAGES[9])
    app.page.reload()
    expect(button(app.repl, "Run")).to_be_enabled()
    assert passages(app) == found
    load(app)
    app.ask(PAGES[4])
    assert (later := passages(app))["book.pdf, page 5"] == PAGES[4]
    assert last_prompt(app).count("<passage") == len(later)


def test_with_no_question_the_start_is_shown_and_with_no_room_the_message_returns(app):
    attach(app, {"log.txt": b"First line\n" + b"and the rest of it\n" * 300})
    app.ask("")
    ((place, text),) = passages(app).items()
    assert place == f"log.txt, lines 1 to {len(text.splitlines())}"
    assert text.startswith("First line\nand the rest")
    app.send("~" * 420)
    expect(app.chat.get_by_role("alert")).to_contain_text("no room left for even a passage of log")
    expect(app.message).to_have_value("~" * 420)


def test_a_search_that_fails_or_is_stopped_gives_the_message_back(app):
    def expect_returned():
        expect(app.message).to_have_value("Where?")
        expect(waiting(app)).to_contain_text("log.txt")
        expect(app.answers).to_have_count(0)
        expect(app.chat.get_by_role("progressbar")).to_be_hidden()

    expect(choice := app.setting("Model that searches")).to_be_hidden()
    attach(app, {"log.txt": b"and the rest of it\n" * 20_000})
    choice.select_option("granite-embedding-small")
    app.send("Where?")  # which this Hub lacks
    expect(app.chat.get_by_role("alert")).to_contain_text("Could not load granite-embedding-small")
    expect_returned()
    choice.select_option(index=0)
    app.send("Where?")
    expect(app.chat).to_contain_text("Indexing log.txt")
    expect(app.chat.locator(".question")).to_have_text("Where?")
    app.page.keyboard.press("Escape")
    expect_returned()


def test_what_cannot_be_read_is_named_with_its_cause(app):
    refused = {
        "scan.pdf is a scan": scan(),
        "secret.pdf is encrypted": encrypted(MANY_PAGES, "word"),
        "cut.pdf is damaged": MANY_PAGES[:300],
        "a.bin holds binary data": bytes(range(256)),
        "huge.txt is too long": b"word " * 500_000,
    }
    files = {said.split()[0]: data for said, data in refused.items()}
    attach(app, files | {"good.txt": b"Good"}, accepted=1)
    for said in refused:
        expect(app.chat.get_by_role("alert")).to_contain_text(said)
    assert "pypdf" not in app.repl.text_content()


def test_stored_documents_and_tokens_open(app):
    stored = json.loads((STORED / "conversation-v3-documents.json").read_bytes())
    assert import_file(app, stored) == "Imported 1 conversation."
    assert json.loads(exported(app, "Opening hours")) == stored
    open_conversation(app, "Opening hours")
    sent(app).get_by_text("guide.pdf").click()
    expect(sent(app)).to_contain_text("Ravens eat berries.")
    assert passages(app) == {"guide.pdf, page 2": "The café opens at six."}
    button(app.chat, "Tokens").click()
    tokens = app.chat.get_by_role("group", name="Tokens").get_by_role("button")
    expect(tokens).to_have_text(["Six", "<b>", ""])
    titles = [each.get_attribute("title") for each in tokens.all()]
    assert titles == ["Six 50.0%", "<b> 10.0%", "end of reply 100.0%"]
    opacity = "token => getComputedStyle(token).backgroundColor.match(/([\\d.]+)\\)/)[1]"
    assert [float(each.evaluate(opacity)) for each in tokens.all()] == pytest.approx(
        [0.068, 0.225, 0], abs=0.005
    )

    forget_all(app)
    stored["conversations"][0]["turns"][0]["tokens"] = "AAAA"
    import_file(app, stored)
    open_conversation(app, "Opening hours")
    button(app.chat, "Tokens").click()
    expect(app.chat.get_by_role("alert")).to_contain_text("stored tokens are damaged")
    expect(app.answers).to_be_visible()


def test_drops_and_pastes_go_where_they_belong(app, models, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Ravens")
    (picture := tmp_path / "dog.png").write_bytes(encoded(noise(9, 9)))
    drop(app, notes, picture)
    button(app.chat, "Remove dog.png").click()
    app.message.evaluate(PASTE_FILE)
    for text in ("word " * 2000, "short"):
        app.page.evaluate("text => navigator.clipboard.writeText(text)", text)
        app.message.press("Control+v")
    names = [re.compile(f"^{name}") for name in ("notes.txt 6", "copied.py 8", "Pasted text 9,999")]
    expect(waiting(app)).to_have_text(names)
    expect(app.message).to_have_value("short")

    other = open_tab(app.page.context, app.page.url, errors := [])
    expect(waiting(other)).to_have_text(names)
    waiting(other).get_by_text("notes.txt").click()
    expect(waiting(other).first).to_contain_text("Ravens")
    other.page.close()
    assert not errors
    drop(app, shutil.copy(models / "llama.gguf", tmp_path / "dropped.gguf"))
    expect(app.loaded).to_contain_text("dropped.gguf")
    expect(waiting(app)).to_have_count(3)
