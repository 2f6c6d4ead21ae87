"""What the page remembers, while Python is not there to hear of it and with two tabs open."""

import contextlib
import json
import threading

from playwright.sync_api import expect

from tests.page.driver import open_tab


@contextlib.contextmanager
def python_held_back(site):
    """A Python that starts within the block gets no further than its first download."""
    released, path = threading.Event(), "tablm-bytecode.zip"

    def hold(request, _):
        released.wait(180)
        request._send_content(path)

    site.server.routes[path] = hold
    try:
        yield
    finally:
        released.set()
        del site.server.routes[path]


def latest(app, key):
    """What a new tab would start from."""
    return json.loads(app.page.evaluate("key => localStorage[key]", f"tablm.{key}"))


def test_what_is_typed_while_python_starts_joins_what_was_saved(app, site, tiny):
    app.run(f"model = await tablm.load({tiny!r})")
    app.setting("System prompt").fill("Be brief.")
    app.setting("Top-k").fill("7")
    app.ask("Hello")
    with python_held_back(site):
        app.page.reload()
        expect(app.setting("System prompt")).to_have_value("Be brief.")
        app.setting("Seed").press_sequentially("12")
        app.setting("Top-k").fill("")
        app.code.press_sequentially("q=1\nq+1\n")
        expect(app.page.get_by_text("Starting Python…")).to_be_visible()
    expect(app.transcript).to_have_text(["q=1", "q+1", "2"])
    app.page.reload()
    expect(app.chat.locator(".question")).to_have_text(["Hello"])
    for label, value in {"System prompt": "Be brief.", "Seed": "12", "Top-k": ""}.items():
        expect(app.setting(label)).to_have_value(value)


def test_each_tab_keeps_its_own_place_and_adds_to_the_prompts_history(app, site, tiny, shared_page):
    app.run(f"model = await tablm.load({tiny!r})")
    app.new_chat()
    app.ask("Old")
    app.message.fill("Unsent")
    newer = open_tab(app.page.context, site.url, shared_page[1])
    expect(newer.chat.locator(".question")).to_have_text(["Old"])
    newer.new_chat()
    newer.setting("System prompt").fill("Newer.")
    newer.message.fill("Another draft")
    newer.run("'typed in the newer tab'")
    newer.page.close()

    app.run("'typed in the older tab'")
    assert latest(app, "history")["inputs"][-2:] == [
        "'typed in the newer tab'",
        "'typed in the older tab'",
    ]
    app.page.reload()
    expect(app.chat.locator(".question")).to_have_text(["Old"])
    expect(app.message).to_have_value("Unsent")
    expect(app.setting("System prompt")).not_to_have_value("Newer.")
