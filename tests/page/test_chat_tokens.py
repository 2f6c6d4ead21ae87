"""A reply's tokens in the Chat tab, checked against the model's logits and plain generation."""

import json

import pytest
from playwright.sync_api import expect

from tests.page.conversations import forget_all
from tests.page.driver import button

HELPERS = """
import json, numpy as np
from tablm.text.template import ChatTemplate
def asking(text, **switches):
    template = ChatTemplate(model.chat_template, model.tokenizer)
    return template.encode([{"role": "user", "content": text}], **switches)
async def greedy(ids, count):
    return (await model.generate(ids, temperature=0, max_tokens=count)).tokens
async def likeliest(ids):
    logits = (await model.logits(ids)).reshape(-1, model.tokenizer.vocab_size)[-1]
    chances = np.exp(logits.astype(float)) / np.exp(logits.astype(float)).sum()
    return [(int(token), 100 * chances[token]) for token in np.argsort(-chances)[:5]]
"""
# The model writes these tokens, whatever their probabilities are.
FORCE = """
def force(tokens, logits):
    logits[forced.pop(0) if forced else min(model.tokenizer.stop_ids)] = 1e4
start = type(model)._start.__get__(model)
model._start = lambda ids, options, **k: start(ids, options | {"processor": force}, **k)
"""


@pytest.fixture
def app(app, tiny):
    load(app, tiny)
    forget_all(app)
    return app


def load(app, url):
    assert app.run(f"model = await tablm.load({url!r}, precision='exact'){HELPERS}") == ""


def value(app, expression):
    return json.loads(app.run(f"print(json.dumps({expression}))"))


def tokens(app):
    return app.chat.get_by_role("group", name="Tokens").get_by_role("button")


def choices(app):
    return app.chat.get_by_role("group", name="Alternatives").get_by_role("button")


def expect_branch(app, place):
    expect(app.chat.get_by_text(place)).to_be_visible()
    expect(button(app.chat, "Tokens")).to_have_attribute("aria-pressed", "true")


@pytest.mark.parametrize("plain", [False, True], ids=["chat", "no template"])
def test_a_reply_goes_on_from_an_alternative_on_a_new_branch(app, plain):
    prompt = value(app, "model.tokenizer.encode('Hello', bos=True)" if plain else "asking('Hello')")
    app.run("model.chat_template = None" if plain else "pass")
    first, drawn = app.ask("Hello"), value(app, f"await greedy({prompt}, 4)")
    button(app.chat, "Tokens").click()
    expect(tokens(app)).to_have_count(4)
    expect(app.answers).to_be_hidden()
    tokens(app).first.focus()
    app.page.keyboard.press("Enter")
    app.page.keyboard.press("Escape")
    expect(choices(app)).to_have_count(0)
    for key in ("End", "ArrowLeft"):
        app.page.keyboard.press(key)
    expected = value(app, f"await likeliest({prompt + drawn[:2]})")
    tokens(app).nth(1).click()
    app.page.keyboard.press("ArrowRight")
    shown = [float(each.rstrip("%")) for each in choices(app).locator("span").all_text_contents()]
    assert shown == pytest.approx([percent for _, percent in expected], abs=0.06)

    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
        app.page.keyboard.press(key)
    expect_branch(app, "2 / 2")
    expect(tokens(app)).to_have_count(7)
    given = [*drawn[:2], expected[1][0]]
    rest = value(app, f"model.tokenizer.decode({given} + await greedy({prompt + given}, 4))")
    assert app.copy(app.chat) == "Hello" * plain + rest
    tokens(app).nth(2).click()
    expect(choices(app).nth(1)).to_have_attribute("aria-current", "true")
    app.page.keyboard.press("Escape")
    button(app.chat, "Previous branch").click()
    expect_branch(app, "1 / 2")
    button(app.chat, "Tokens").click()
    expect(app.answers).to_be_visible()
    assert app.copy(app.chat) == first


def test_thinking_parts_of_characters_and_the_end_are_tokens_too(app, site, models, tiny):
    load(app, site.add(models / "qwen3.gguf"))
    count = value(app, "len(forced := model.tokenizer.encode('é</think><b>', special=True))")
    app.run(FORCE)
    assert app.ask("Hello", max_tokens=20) == "<b>"
    app.page.reload()  # and so with no model
    button(app.chat, "Tokens").click()
    expect(tokens(app)).to_have_count(count + 1)
    assert tokens(app).all_text_contents()[:4] == ["", "é", "</think>", "<"]
    labels = [each.get_attribute("title").split(" ")[:2] for each in tokens(app).all()]
    assert [labels[0][0], labels[1][0], labels[-1]] == [r"\xc3", r"\xa9(é)", ["end", "of"]]

    def go_on_from(place):
        tokens(app).nth(place).click()
        choices(app).and_(app.chat.locator("[aria-current=true]")).click()

    load(app, tiny)
    go_on_from(0)
    expect(app.chat.get_by_role("alert")).to_contain_text("qwen3.gguf wrote this reply. Load it")
    app.run("model.name = 'qwen3.gguf'")
    go_on_from(2)
    expect(app.chat.get_by_role("alert")).to_contain_text("with other tokens")

    load(app, site.add(models / "qwen3.gguf"))
    app.run(f"forced = model.tokenizer.encode('à</think>Yes', special=True)[1:]{FORCE}")
    app.setting("Thinking").select_option("off")  # too late for this reply
    go_on_from(count)
    expect_branch(app, "2 / 2")
    assert app.copy(app.chat) == "<b>"
    expect(app.chat.locator("footer strong")).to_be_hidden()
    go_on_from(0)
    expect_branch(app, "3 / 3")
    assert (app.chat.locator(".thinking p").text_content(), app.copy(app.chat)) == ("à", "Yes")
    app.setting("Thinking").select_option("")


def test_a_script_gets_only_the_logprobs_that_it_asks_for(app):
    send = "options => chat.send('Hi', { max_tokens: 2, temperature: 0, ...options })"
    assert app.page.evaluate(send, {})["logprobs"] == []
    assert [len(top) for _, _, top in app.page.evaluate(send, {"logprobs": 7})["logprobs"]] == [
        7,
        7,
    ]
