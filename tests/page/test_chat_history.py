"""Stored conversations: their list, their files, two tabs, and what earlier versions kept."""

import base64
import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.page.conversations import (
    act,
    eventually,
    export_of,
    exported,
    forget_all,
    full_disk,
    history,
    import_file,
    in_database,
    open_conversation,
    stored_turns,
    titles,
)
from tests.page.driver import CONTEXT, MARKUP, button, open_tab

STORED = Path(__file__).parents[1] / "stored"
V1, V2, V3 = ((STORED / f"conversation-v{n}.json").read_text("utf-8") for n in (1, 2, 3))
PICTURES = json.loads((STORED / "pictures-v1.json").read_text("utf-8"))
UNSAVED = "a reload would lose the latest"


@pytest.fixture
def app(app):
    forget_all(app)
    if button(app.chat, "History").get_attribute("aria-expanded") == "true":
        button(app.chat, "History").click()
    return app


def load(app, url):
    assert app.run(f"model = model or await tablm.load({url!r})") == ""


def questions(app):
    return app.chat.locator(".question")


def count_pictures(app):
    return in_database(app, "return settled(pictures.count());")


def test_conversations_are_listed_found_renamed_and_deleted(app, tiny):
    load(app, tiny)
    app.setting("System prompt").fill("Be brief.")
    answer = app.ask("Whales")
    app.ask("And the  Pequod (a ship)?")
    app.new_chat()
    app.setting("System prompt").fill("")
    app.ask(MARKUP)
    expect(titles(app)).to_have_text([MARKUP, "Whales"])
    search = app.chat.get_by_role("searchbox")
    for words, found in {"THE pequod (": ["Whales"], "<SCRIPT": [MARKUP], "w.ales": []}.items():
        search.fill(words)
        expect(titles(app)).to_have_text(found)
    search.fill("")

    act(app, "Whales", "Rename")
    for title in ("  ", f"Moby {MARKUP}"):
        app.chat.get_by_label("Title", exact=True).fill(title)
        app.page.keyboard.press("Enter")
    act(app, title, "Delete")
    act(app, MARKUP, "Delete")
    expect(titles(app)).to_have_count(0)
    expect(app.answers).to_have_count(0)
    assert stored_turns(app) == []
    for left in (MARKUP, title):
        expect(history(app).get_by_role("status")).to_have_text(f"Deleted “{left}”.")
        app.assert_inert()
        button(app.chat, "Undo").click()
    expect(titles(app)).to_have_text([MARKUP, title])

    app.page.reload()
    open_conversation(app, title)
    expect(questions(app)).to_have_text(["Whales", "And the  Pequod (a ship)?"])
    assert app.copy(app.chat.get_by_role("article").first) == answer
    expect(app.setting("System prompt")).to_have_value("Be brief.")
    app.assert_inert()


def test_two_tabs_add_branches_and_overwrite_nothing(app, site, tiny, shared_page):
    load(app, tiny)
    app.ask("Shared")
    other = open_tab(app.page.context, site.url, shared_page[1])
    load(other, tiny)
    other.ask("Heard")
    expect(questions(app)).to_have_text(["Shared", "Heard"])

    for tab in (app, other):  # as if each acted before it had heard of the other
        tab.page.evaluate("() => { BroadcastChannel.prototype.postMessage = () => {}; }")
    act(other, "Shared", "Rename")
    other.chat.get_by_label("Title", exact=True).fill("Renamed")
    other.page.keyboard.press("Enter")
    open_conversation(other, "Renamed")
    other.setting("Seed").fill("7")
    app.setting("Top-k").fill("3")
    other.ask("Theirs")
    app.ask("Mine")
    for tab, own in (app, "Mine"), (other, "Theirs"):
        expect(button(tab.chat, "Send")).to_be_visible()
        tab.page.reload()
        expect(questions(tab)).to_have_text(["Shared", "Heard", own])
    button(app.chat, "Previous branch").click()
    expect(questions(app).last).to_have_text("Theirs")
    for label, value in {"Seed": "7", "Top-k": "3"}.items():
        expect(app.setting(label)).to_have_value(value)

    act(other, "Renamed", "Delete")
    expect(app.chat.get_by_text("deleted in another tab")).to_be_visible()
    load(app, tiny)
    app.ask("Back")
    expect(titles(other)).to_have_text(["Renamed"])
    eventually(app, lambda: len(stored_turns(app)), 5)
    other.page.close()


def test_a_full_disk_is_said_and_loses_nothing(app, tiny):
    load(app, tiny)
    app.ask("Kept")
    with full_disk(app):
        app.ask("Not kept")
        expect(app.chat.get_by_text(UNSAVED)).to_be_visible()
        app.new_chat()
        expect(history(app).get_by_role("listitem")).to_contain_text(["not saved"])
        assert b'"Not kept"' in exported(app, "Kept")
        assert import_file(app, V3.encode()).endswith("The browser's storage is full.")
        open_conversation(app, "Kept")
        expect(questions(app)).to_have_text(["Kept", "Not kept"])
    assert [turn["question"] for turn in stored_turns(app)] == ["Kept"]
    app.setting("Seed").fill("")
    app.setting("Seed").press("1")
    expect(app.chat.get_by_text(UNSAVED)).to_be_hidden()
    assert sorted(turn["question"] for turn in stored_turns(app)) == ["Kept", "Not kept"]


def test_a_version_3_conversation_opens(app):
    assert import_file(app, V3.encode()) == "Imported 1 conversation."
    assert json.loads(exported(app, "A red dot")) == json.loads(V3)
    markdown = exported(app, "A red dot", "Export Markdown").decode()
    ((digest, picture),) = PICTURES.items()
    assert markdown.split("\n\n") == [
        *("# A red dot", "## System prompt", "Be brief."),
        *("## You", f"![dot.png][{digest}]", "What is this?", "## model.gguf", "A **red** dot."),
        *("## You", "```text\nDraw <it>\n```", "## model.gguf", "```svg\n<circle\n```"),
        *("*Stopped*", f"[{digest}]: data:image/png;base64,{picture['file']['base64']}\n"),
    ]
    app.chat.get_by_role("searchbox").fill("7 × 13")  # which is on the other branch
    expect(history(app).get_by_role("listitem")).to_contain_text(["No: 7 × 13."])
    open_conversation(app, "A red dot")
    expect(questions(app)).to_have_text(["What is this?", "Is 91 prime?"])
    expect(app.chat.get_by_role("img", name="dot.png")).to_have_js_property("naturalWidth", 8)

    act(app, "A red dot", "Delete")
    eventually(app, lambda: count_pictures(app), 0)
    button(app.chat, "Undo").click()
    eventually(app, lambda: count_pictures(app), 1)
    assert json.loads(exported(app))["pictures"] == PICTURES

    as_windows_saves_it = b"\xef\xbb\xbf" + V3.replace("\n", "\r\n").encode()
    assert import_file(app, as_windows_saves_it).endswith("1 was here already.")
    edited = V3.replace("Is 91 prime?", "Is 97 prime?").encode()
    assert import_file(app, edited) == "Imported 1 conversation."
    expect(titles(app)).to_have_count(2)
    assert {"Is 91 prime?", "Is 97 prime?"} < {turn["question"] for turn in stored_turns(app)}


def test_a_damaged_file_is_refused_with_its_cause(app):
    (picture,) = PICTURES.values()
    other_picture = base64.b64encode(b"another").decode()
    refusals = [
        (V3[:-20], "not JSON, or is cut off"),
        ("null", "not an export of tablm's"),
        (V3.replace('"version": 3', '"version": 4'), "version 4 of its format"),
        (V1.replace('"Is 91 prime?"', "91"), 'turn 1 of conversation 1, "question" is not text'),
        (V1.replace('"on"', '"maybe"'), '"settings" is not'),
        (V2.replace(*PICTURES, "cat"), '"pictures" is not a list of names and digests'),
        (V2.replace('"model"', '"speaker"'), '"model" is missing'),
        (V3.replace('"parent": null', '"parent": "b"'), "not the id of an earlier turn"),
        (V3.replace('"id": "c"', '"id": "b"'), 'two turns have the same "id"'),
        (V3.replace(picture["file"]["base64"], other_picture), "dot.png is damaged"),
        (V3.replace(picture["thumbnail"], "files/cat.png"), "dot.png is damaged"),
    ]
    for text, cause in refusals:
        assert cause in import_file(app, text.encode())
    assert "not UTF-8" in import_file(app, V3.encode("utf-16"))
    assert "Import the JSON export" in import_file(app, b"# A red dot", "a.md")
    assert (stored_turns(app), count_pictures(app)) == ([], 0)


def test_long_lists_and_conversations_are_drawn_in_part(app):
    long = [(f"Question {n}", f"{MARKUP} answer {n}.") for n in range(520)]
    import_file(
        app, export_of(*((f"Short {n}", [("Hi", "Ho")]) for n in range(110)), ("Long", long))
    )
    expect(titles(app)).to_have_count(100)
    button(app.chat, "Show more of 111 conversations").click()
    expect(titles(app)).to_have_count(111)
    open_conversation(app, "Long")
    expect(questions(app)).to_have_text([question for question, _ in long[-30:]])
    expect(questions(app).last).to_be_in_viewport()
    history(app).get_by_role("searchbox").fill("answer 470.")
    expect(titles(app)).to_have_text(["Long"])
    open_conversation(app, "Long")
    expect(app.chat.get_by_text("Question 470")).to_be_in_viewport()
    button(app.chat, "Show 470 earlier turns").click()
    expect(questions(app)).to_have_count(520)
    app.assert_inert()
    history(app).get_by_role("searchbox").fill("")


def test_a_version_1_conversation_opens(app):
    keep = "([own, latest]) => { sessionStorage['tablm.chat'] = own; localStorage['tablm.chat'] = latest; }"  # noqa: E501
    for _ in range(2):  # as when a second tab has the same one
        app.page.evaluate(keep, [V1, V1.replace("91", "51")])
        app.page.reload()
        expect(questions(app)).to_have_text(["Is 91 prime?"])
        expect(titles(app)).to_have_text(["Is 91 prime?", "Is 51 prime?"])
    (opened,), released = json.loads(exported(app, "Is 91 prime?"))["conversations"], json.loads(V1)
    assert opened["settings"] == released["settings"]
    assert released["turns"][0].items() <= opened["turns"][0].items()
    assert app.page.evaluate("sessionStorage['tablm.chat'] ?? localStorage['tablm.chat']") is None

    app.page.evaluate(keep, [V1[:-20]] * 2)
    app.page.reload()
    expect(app.chat.get_by_text("could not be read")).to_be_visible()
    assert app.page.evaluate("localStorage['tablm.chat.unread']") == V1[:-20]


def test_a_version_2_conversation_opens(app, site):
    """With its pictures in version 1 of the database, after a visit that was refused storage."""
    fill = """async ([records, text]) => {
      const request = indexedDB.open("tablm", 1);
      request.onupgradeneeded = () => {
        request.result.createObjectStore("claims");
        const pictures = request.result.createObjectStore("pictures");
        for (const [digest, { file, thumbnail }] of Object.entries(records)) {
          const bytes = Uint8Array.fromBase64(file.base64);
          pictures.put({ file: new File([bytes], file.name, file), thumbnail }, digest);
        }
      };
      await new Promise((go) => (request.onsuccess = go));
      request.result.close();
      localStorage["tablm.chat"] = text;
    }"""
    refuse = "indexedDB.open = () => { throw new DOMException('Denied.', 'SecurityError'); }"
    errors = []
    with app.page.context.browser.new_context(**CONTEXT) as context:
        earlier = context.new_page()
        earlier.goto(site.url + "memory.js")
        earlier.evaluate(fill, [PICTURES, V2])
        earlier.add_init_script(refuse)
        earlier.goto(site.url)
        expect(earlier.get_by_text(UNSAVED)).to_be_visible()
        expect(earlier.locator(".answer")).to_have_text("A red dot.")
        earlier.close()

        app = open_tab(context, site.url, errors)
        expect(app.answers).to_have_text(["A red dot."])
        expect(app.chat.get_by_role("img", name="dot.png")).to_have_js_property("naturalWidth", 8)
        assert json.loads(exported(app))["pictures"] == PICTURES
        assert count_pictures(app) == 1
    assert not errors


def test_a_version_2_database_opens_with_what_the_page_remembers(browser, site):
    fill = """async ({ database, localStorage: remembered }) => {
      const request = indexedDB.open("tablm", 2);
      request.onupgradeneeded = () => {
        const store = (name, keyPath) => request.result.createObjectStore(name, { keyPath });
        const [pictures, claims] = [store("pictures"), store("claims")];
        const conversations = store("conversations", "id");
        const turns = store("turns", ["conversation", "turn.id"]);
        turns.createIndex("digests", "digests", { multiEntry: true });
        for (const each of database.conversations) conversations.put(each);
        for (const each of database.turns) turns.put(each);
        for (const [name, claim] of Object.entries(database.claims)) claims.put(claim, name);
        for (const [digest, { file, ...rest }] of Object.entries(database.pictures)) {
          const bytes = [Uint8Array.fromBase64(file.base64)];
          const blob = file.name ? new File(bytes, file.name, file) : new Blob(bytes);
          pictures.put({ file: blob, ...rest }, digest);
        }
      };
      await new Promise((go) => (request.onsuccess = go));
      request.result.close();
      Object.assign(localStorage, remembered);
    }"""
    errors = []
    with browser.new_context(**CONTEXT) as context:
        earlier = context.new_page()
        earlier.goto(site.url + "memory.js")
        earlier.evaluate(fill, json.loads((STORED / "page-v2.json").read_bytes()))
        app = open_tab(context, site.url, errors)
        expect(questions(app)).to_have_text(["What is this?", "Draw <it>"])
        expect(app.message).to_have_value("And this?")
        expect(app.chat.get_by_text("notes.txt")).to_be_visible()
        expect(app.picker.get_by_text("while it was loading big.gguf (1.9 MB)")).to_be_visible()
        expect(app.page.get_by_role("group", name="Ways in")).to_be_hidden()
        app.code.press("ArrowUp")
        app.expect_code("6 * 7")
        for title, name in ("A red dot", "v3"), ("Opening hours", "v3-documents"):
            whole = json.loads((STORED / f"conversation-{name}.json").read_bytes())
            assert json.loads(exported(app, title)) == whole
        assert count_pictures(app) == 3
    assert not errors
