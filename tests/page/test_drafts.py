"""Chat says how drafts fared."""

import re

from playwright.sync_api import expect

SETUP = """
model = await tablm.load({!r})
model.tokenizer.stop_ids = frozenset()
class Blind:
    def propose(self, tokens, count):
        return [5] * count
model.draft = Blind()
"""


def test_chat_shows_the_drafts_of_the_models_own_drafter(app, tiny):
    assert app.run(SETUP.format(tiny)) == ""
    app.new_chat()
    drafted = app.ask("Hello", max_tokens=8)
    expect(app.chat).to_contain_text(re.compile(r"0 of [1-9] drafted tokens accepted"))
    assert app.run("model.draft = None") == ""
    app.new_chat()
    assert app.ask("Hello", max_tokens=8) == drafted
    expect(app.chat).not_to_contain_text("drafted")
