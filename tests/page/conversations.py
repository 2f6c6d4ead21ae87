"""The History of the Chat tab, as a user handles it, and what lies in its storage."""

import contextlib
import json

from playwright.sync_api import expect

from tests.page.driver import button

IN_DATABASE = """async (given) => {
  const settled = (request) => new Promise((go) => (request.onsuccess = () => go(request.result)));
  const database = await settled(indexedDB.open("tablm"));
  const names = ["pictures", "claims", "conversations", "turns"];
  const transaction = database.transaction(names, "readwrite");
  const [pictures, claims, conversations, turns] = names.map((n) => transaction.objectStore(n));
  database.close();
  BODY
}"""


def in_database(app, body, given=None):
    return app.page.evaluate(IN_DATABASE.replace("BODY", body), given)


def stored_turns(app):
    return [row["turn"] for row in in_database(app, "return settled(turns.getAll());")]


def eventually(app, look, expected):
    for _ in range(400):
        if (found := look()) == expected:
            break
        app.page.wait_for_timeout(50)
    assert found == expected


def forget_all(app):
    app.new_chat()
    in_database(app, "conversations.clear(); turns.clear(); await settled(pictures.clear());")


def history(app):
    part = app.chat.get_by_role("group", name="History")
    if not part.is_visible():
        button(app.chat, "History").click()
    expect(part.get_by_role("list", include_hidden=True)).to_have_attribute("aria-busy", "false")
    return part


def titles(app):
    return history(app).locator("li strong")


def open_conversation(app, title):
    history(app).get_by_role("listitem", name=title, exact=True).get_by_role("button").first.click()
    expect(app.chat.get_by_role("log")).to_be_visible()


def act(app, title, action):
    row = history(app).get_by_role("listitem", name=title, exact=True).first
    if not button(row, action).is_visible():
        button(row, "Actions").click()
    button(row, action).click()


def exported(app, title=None, action="Export JSON"):
    """The downloaded file's bytes."""
    with app.page.expect_download() as download:
        act(app, title, action) if title else button(history(app), "Export all").click()
    return download.value.path().read_bytes()


def import_file(app, contents, name="chats.json"):
    """Gives what the page then says."""
    part = history(app)
    contents = contents if isinstance(contents, bytes) else json.dumps(contents).encode()
    with app.page.expect_file_chooser() as chooser:
        button(part, "Import…").click()
    chooser.value.set_files({"name": name, "mimeType": "", "buffer": contents})
    said = part.get_by_role("alert").or_(part.get_by_text("Imported "))
    return said.filter(visible=True).text_content()


def export_of(*conversations):
    """Each is a title, and the questions and answers of its one branch."""
    listed = [
        {"id": f"made-{number}", "title": title, "updated": number, "settings": {}, "leaf": None}
        | {"turns": [_turn(place, *pair) for place, pair in enumerate(pairs)]}
        for number, (title, pairs) in enumerate(conversations)
    ]
    return {"kind": "tablm.conversations", "version": 3, "conversations": listed, "pictures": {}}


def _turn(place, question, answer):
    link = {"id": str(place), "parent": str(place - 1) if place else None, "created": place}
    rest = {"model": "made.gguf", "thinking": "", "ending": None, "figures": [], "pictures": []}
    return link | {"question": question, "answer": answer} | rest


@contextlib.contextmanager
def full_disk(app):
    """As on a full disk, a transaction that writes takes all its requests and is then aborted."""
    app.page.evaluate("""() => {
      const put = (window.realPut = IDBObjectStore.prototype.put);
      IDBObjectStore.prototype.put = function (...given) {
        const { transaction } = this;
        const value = new DOMException("", "QuotaExceededError");
        const request = put.apply(this, given);
        request.addEventListener("success", () => {
          Object.defineProperty(transaction, "error", { value });
          transaction.abort();
        });
        return request;
      };
    }""")
    try:
        yield
    finally:
        app.page.evaluate("() => { IDBObjectStore.prototype.put = window.realPut; }")
