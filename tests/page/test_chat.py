"""The chat panel. Its replies are checked against the same conversation held in Python."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.page.conversations import eventually, forget_all, stored_turns
from tests.page.driver import MARKUP, button

ENDLESS = "model.tokenizer.stop_ids = frozenset()"


@pytest.fixture
def app(app, tiny):
    """With a fresh tiny model, loaded from Python, and an empty conversation."""
    assert app.run(f"model = await tablm.load({tiny!r})") == ""
    app.new_chat()
    app.setting("System prompt").fill("")
    return app


def put_in_its_mouth(app, *pieces):
    """The model's tokens read as these pieces, whichever it chooses."""
    source = f"""
        from types import SimpleNamespace
        def decoder(**_):
            pieces = iter({pieces!r})
            return SimpleNamespace(push=lambda token: next(pieces, ""), finish=str)
        model.tokenizer.stream_decoder = decoder
        {ENDLESS}
    """
    assert app.run(source) == ""


def reply_in_python(app, history, text, system=None, options="temperature=0", sent=True):
    """Four tokens of random weights can hide a wrong prompt. But if the page has `sent` the same
    one, all of it is in the cache, except the last token, which is always computed again.
    """
    source = f"""
        import json
        chat = model.chat({system!r})
        chat.messages += [
            dict(role=("user", "assistant")[index % 2], content=content)
            for index, content in enumerate({history!r})
        ]
        reply = await chat.send({text!r}, {options}, max_tokens=4)
        print(json.dumps([reply.text, vars(reply.stats)]))
    """
    reply, stats = json.loads(app.run(source))
    assert (stats["cached_tokens"] == stats["prompt_tokens"] - 1) == sent
    return reply, stats["prompt_tokens"] + stats["generated_tokens"]


def as_copied(app, text):
    """Random weights also write NUL, which Firefox's clipboard drops."""
    in_firefox = app.page.context.browser.browser_type.name == "firefox"
    return text.replace("\0", "") if in_firefox else text


def test_smollm2_knows_the_capital_of_france(app, site, smollm2):
    app.load_url(site.add(smollm2 / "model.gguf"))
    expect(app.loaded).to_contain_text("model.gguf")
    answer = app.ask("What is the capital of France?", max_tokens=8)
    assert "Paris" in answer


def test_a_turn_sees_those_before_it_until_a_new_chat(app):
    first = app.ask("Hello")
    second = app.ask("And you?")
    expected, used = reply_in_python(app, ["Hello", first], "And you?")
    assert second == expected
    expect(app.chat.locator(".measures").last).to_have_text(
        re.compile(rf"[\d.]+ s to first token[\d,.]+ tokens/scontext {used} of 2,048$")
    )
    app.new_chat()
    assert app.ask("And you?") == reply_in_python(app, [], "And you?")[0] != second


def test_stop_keeps_the_partial_reply(app):
    forget_all(app)
    app.run(ENDLESS)
    app.send("Hello")
    expect(app.answers).to_have_text(re.compile(r".{5}", re.DOTALL))
    button(app.chat, "Stop").click()
    expect(app.chat.locator("footer")).to_contain_text("Stopped")
    eventually(app, lambda: [turn["ending"] for turn in stored_turns(app)], ["Stopped"])
    partial = stored_turns(app)[0]["answer"]
    assert len(partial) >= 5
    assert app.copy(app.chat) == as_copied(app, partial)
    # The cache shows only a shared prefix, so here the prompts are compared to their ends.
    app.run("""
        prompts = []
        def take(tokens, *rest, own=model.engine.cache.take):
            prompts.append(tokens)
            return own(tokens, *rest)
        model.engine.cache.take = take""")
    following = app.ask("Go on")
    assert following == as_copied(app, reply_in_python(app, ["Hello", partial], "Go on")[0])
    from_the_page, from_python = json.loads(app.run("print(prompts)"))
    assert from_the_page == from_python


def test_enter_during_a_reply_keeps_two_messages_apart(app):
    app.run(ENDLESS)
    app.send("Hello")
    expect(button(app.chat, "Stop")).to_be_visible()
    app.message.press_sequentially("one\ntwo")
    expect(app.message).to_have_value("one\ntwo")
    expect(app.answers).not_to_be_empty()
    app.new_chat()


def test_stop_during_prefill_gives_the_message_back(app):
    expected = reply_in_python(app, [], "Hello", sent=False)[0]
    # The prefill stalls at its first wait, however fast the GPU is.
    app.run("""
        import asyncio
        stall = asyncio.Future()
        model.engine.arena.finish = lambda: print("waiting") or stall
    """)
    long = "7 " * 300
    app.send(long)
    expect(app.transcript.last).to_contain_text("waiting")
    app.code.press("Escape")
    expect(app.message).to_have_value(long)
    expect(app.answers).to_have_count(0)
    app.run("del model.engine.arena.finish; stall.set_result(None)")
    assert app.ask("Hello") == expected


def test_ctrl_c_stops_generation_in_python_and_frees_the_model_for_chat(app):
    expected = reply_in_python(app, [], "Hello", sent=False)[0]
    app.start("async for _ in model.stream('Hello', ignore_eos=True): print(end='.')")
    expect(app.transcript.last).to_have_text(re.compile(r"^\.+$"))
    app.code.press("Control+c")
    expect(app.transcript.last).to_have_text("Stopped.")
    assert app.ask("Hello") == expected


def test_new_chat_ends_a_reply(app):
    app.run(ENDLESS)
    app.send("Hello")
    expect(app.answers).not_to_be_empty()
    app.new_chat()
    expect(button(app.chat, "Send")).to_be_visible()
    expect(app.message).to_have_value("")


def test_a_full_context_is_said_and_a_larger_one_goes_on(app, tiny):
    app.page.evaluate("url => chat.init(url, {context: 32})", tiny)
    app.run(ENDLESS)
    first = app.ask("Hello", max_tokens="")
    expect(app.chat.locator("footer")).to_contain_text("Cut short: the context is full")
    expect(app.chat.locator("footer")).to_contain_text("context 32 of 32")
    expect(button(app.chat, "Reload with a context of 64")).to_be_visible()

    alert, offer = app.chat.get_by_role("alert"), app.chat.get_by_text("Reload with a context")
    app.send("7 " * 3000)  # too long for any context of this model
    expect(alert).to_contain_text("context of 32. Shorten the message, or start a new chat.")
    expect(offer).to_be_hidden()
    app.send(long := "7 " * 100)
    offer.click()
    expect(alert).to_be_hidden()
    expect(app.message).to_have_value(long)
    assert app.ask(long) == reply_in_python(app, ["Hello", first], long)[0]


def test_double_clicks_and_stale_errors(app):
    alert = app.chat.get_by_role("alert")
    app.send("Hello", max_tokens="1.000")
    expect(alert).to_contain_text("Max tokens could be 1 or 1000")
    app.send("Hello", temperature=-1)
    expect(alert).to_contain_text("Temperature must be a number from 0")
    app.setting("Temperature").fill("0")
    expect(alert).to_be_hidden()
    app.run(ENDLESS)
    button(app.chat, "Send").hover()
    for count, following in (1, "Stop"), (2, "Stop"), (1, "Send"), (2, "Send"):
        app.page.mouse.down(click_count=count)
        app.page.mouse.up(click_count=count)
        app.run("'Python has heard of it'")
        expect(app.answers).not_to_be_empty()
        expect(button(app.chat, following)).to_be_visible()
        app.message.fill("Not yet")
        button(app.chat, following).hover()
    expect(app.chat.locator(".question")).to_have_text(["Hello"])


def test_a_model_with_no_template_continues_a_text(app, tiny):
    def continued(text):
        call = f"model.generate({text!r}, temperature=0, max_tokens=4)"
        return text + json.loads(app.run(f"import json; print(json.dumps((await {call}).text))"))

    app.run("model.chat_template = None")
    expect(app.chat).to_contain_text("no chat template, so it continues")
    for text in ("Call me", "*Ishmael*"):
        assert app.ask(text) == continued(text) == app.answers.last.text_content()
    expect(button(app.chat, "Continue")).to_be_visible()
    button(app.chat, "Go on").click()
    expect(app.chat.get_by_text("2 / 2")).to_be_visible()
    assert app.copy(app.chat) == continued(continued(text))
    app.page.evaluate("url => chat.init(url, {context: 32})", tiny)
    app.run(f"model.chat_template = None; {ENDLESS}")
    app.ask("Call me", max_tokens="")
    expect(button(app.chat, "Reload with a context of 64")).to_be_visible()
    expect(app.chat.get_by_role("alert")).to_be_hidden()
    assert app.page.evaluate("chat.send('Hi').catch(({ name }) => name)") == "TemplateError"


def test_the_conversation_keeps_its_room_under_options_and_settings(app):
    app.ask("Hello")
    app.option("Context")
    assert app.chat.get_by_role("log").bounding_box()["height"] > 200
    button(app.picker, "Options").click()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("model.close()", "There is no model yet"),
        ("model = 'something else'", "There is no model yet"),
        ("model.tokenizer = None", "Unexpected AttributeError"),
    ],
)
def test_a_failed_send_keeps_the_text(app, source, message):
    app.run(source)
    app.send("Two\nlines")
    expect(app.chat.get_by_role("alert")).to_have_text(re.compile(f"^{message}"))
    expect(app.message).to_have_value("Two\nlines")
    expect(app.answers).to_have_count(0)


def test_a_warning_shows_in_the_chat_until_the_next_attempt(app):
    app.run("""
        import warnings
        def decoder(*, own=model.tokenizer.stream_decoder, **options):
            warnings.warn("Mind <b>this</b>.", stacklevel=2)
            return own(**options)
        model.tokenizer.stream_decoder = decoder""")
    for _ in range(2):
        app.ask("Hello", max_tokens=2)
        expect(app.chat.locator(".notice.warning")).to_have_text("Mind <b>this</b>.")
        app.new_chat()
        expect(app.chat.locator(".notice.warning")).to_be_hidden()


def test_markup_stays_text_and_fetches_nothing(app):
    lures = (
        "![a cat](files/cat.png) [run](javascript:ran=1) [here](files/x) <http://localhost/fine>"
        '\n\n<div onclick="ran=1"><iframe src="files/cat.png">\n\n```"><img src=x>\n</code>\n```'
    )
    put_in_its_mouth(app, MARKUP, "\n\nand ", MARKUP, "\n\n", lures)
    app.run(f"model.name = {MARKUP!r}")
    app.ask(MARKUP, max_tokens=5)
    expect(app.answers.locator("p")).to_have_text(
        [
            MARKUP,
            f"and {MARKUP}",
            "Image: a cat run here http://localhost/fine",
            '<div onclick="ran=1"><iframe src="files/cat.png">',
        ]
    )
    expect(app.answers.locator("pre")).to_have_text("</code>")
    expect(app.answers.get_by_role("link")).to_have_text(["http://localhost/fine"])
    expect(app.chat.locator(".question")).to_have_text(MARKUP)
    expect(app.chat.locator(".speaker")).to_have_text(MARKUP)
    app.assert_inert()
    assert not [url for url in app.requested if "cat.png" in url]


def test_markdown_and_its_code(app):
    code = 'if a < b:\n    print("*x* &amp;")'
    pieces = (
        "**Bo",
        "ld**\n\n1. one\n2. two\n\n```py",
        f"thon\n{code}\n``",
        "`\n|a|b|\n|-|-|\n|1|2|",
    )
    put_in_its_mouth(app, *pieces)
    assert app.ask("Show me") == "".join(pieces)
    expect(app.answers.locator("strong")).to_have_text("Bold")
    expect(app.answers.get_by_role("listitem")).to_have_text(["one", "two"])
    expect(app.answers.get_by_role("cell")).to_have_text(["1", "2"])
    expect(app.answers.locator(".tok-keyword")).to_have_text("if")
    assert app.copy(app.answers, "Copy code") == code


def test_thinking_that_the_template_opens_is_folded_away(app):
    opening = "{{ '' if enable_thinking is false else '<think>' }}"
    app.run(f"model.chat_template += {opening!r}")
    put_in_its_mouth(app, "Let me ", "see.", "</think>", "\n\nYes.")
    assert app.ask("Well?") == "Yes."
    thinking = app.chat.get_by_text("Let me see.")
    expect(thinking).to_be_hidden()
    app.chat.locator("summary").click()
    expect(thinking).to_be_visible()

    put_in_its_mouth(app, "No.")
    app.chat.get_by_role("combobox", name="Thinking").select_option("off")
    assert app.ask("And now?", max_tokens=1) == "No."
    app.chat.get_by_role("combobox", name="Thinking").select_option("")


def test_settings_start_from_the_model_and_reach_it(app):
    expect(app.setting("Top-p")).to_have_attribute("placeholder", app.run("model.sampling.top_p"))
    typed = {"System prompt": "Be {{ brief }}.", "Top-k": "7", "Seed": "5"}
    for label, text in typed.items():
        app.setting(label).fill(text)
    app.send("Hello", temperature="1,5")
    expect(app.chat.get_by_role("alert")).to_contain_text("Temperature must be a number written")
    expect(app.message).to_have_value("Hello")
    app.send("Hello", temperature=1.5, max_tokens=4)
    expect(button(app.chat, "Regenerate")).to_be_visible()
    options = "temperature=1.5, top_k=7, seed=5"
    assert app.copy(app.chat) == reply_in_python(app, [], "Hello", "Be {{ brief }}.", options)[0]
    for label in typed:
        app.setting(label).fill("")


def test_regenerate_and_edit_start_branches_unless_they_fail(app):
    first, questions = app.ask("One"), app.chat.locator(".question")
    second = app.ask("Two")
    app.setting("Max tokens").fill("2")
    before = app.chat.locator(".measures").last.text_content()
    button(app.chat, "Regenerate").click()
    expect(app.chat.locator(".measures").last).not_to_have_text(before)
    expect(button(app.chat, "Regenerate")).to_be_visible()
    shorter, whole = app.copy(app.chat), reply_in_python(app, ["One", first], "Two")[0]
    assert shorter != whole and whole.startswith(shorter.rstrip("\ufffd"))

    app.setting("Max tokens").fill("4")
    draft = app.chat.get_by_label("Edited question").first
    button(app.chat, "Edit").first.click()
    draft.fill(" \n ")
    draft.press("Enter")
    expect(app.chat.get_by_text("A question cannot be blank")).to_be_visible()
    draft.fill("7 " * 3000)
    draft.press("Enter")
    expect(app.chat.get_by_role("alert")).to_contain_text("no room for a reply")
    expect(questions).to_have_text(["One", "Two"])
    expect(draft).to_be_visible()
    draft.fill("Three")
    draft.press("Enter")
    expect(questions).to_have_text(["Three"])
    expect(button(app.chat, "Regenerate")).to_be_visible()
    assert app.copy(app.chat) == reply_in_python(app, [], "Three")[0]

    button(app.chat, "Previous branch").click()
    expect(questions).to_have_text(["One", "Two"])
    assert app.copy(app.chat) == shorter
    button(app.chat, "Previous branch").last.click()
    expect(app.chat.locator(".branches")).to_contain_text(["1 / 2", "1 / 2"])
    assert app.ask("Four") == reply_in_python(app, ["One", first, "Two", second], "Four")[0]


def test_a_reload_keeps_the_conversation_even_during_a_reply(app, tiny):
    forget_all(app)
    app.setting("System prompt").fill("Be brief.")
    first = app.ask("Hello")
    app.run(ENDLESS)
    app.send("Tell more")
    eventually(app, lambda: "Tell more" in str(stored_turns(app)), True)
    app.message.fill("Unsent")
    app.page.reload()
    expect(app.message).to_have_value("Unsent")
    expect(app.chat.locator("footer").last).to_contain_text("Cut short by a reload")
    expect(app.setting("System prompt")).to_have_value("Be brief.")
    (partial,) = (turn["answer"] for turn in stored_turns(app) if turn["question"] == "Tell more")
    assert app.copy(app.chat) == as_copied(app, partial)
    history = ["Hello", first, "Tell more", partial]
    app.run(f"model = await tablm.load({tiny!r})")
    following = app.ask("More")
    assert following == as_copied(app, reply_in_python(app, history, "More", "Be brief.")[0])


def test_a_script_chats(app, tiny):
    model = app.page.evaluate("url => chat.init(url, {context: 99, system: 'Be kind.'})", tiny)
    assert (model["name"], model["context"]) == ("llama.gguf", 99)
    reply = app.page.evaluate("chat.send('Hello', {temperature: 0, max_tokens: 4})")
    assert reply["text"] == reply_in_python(app, [], "Hello", "Be kind.")[0] == app.copy(app.chat)
    assert (len(reply["tokens"]), reply["finish_reason"]) == (4, "length")
    failure = app.page.evaluate("chat.send('Hello', {heat: 1}).catch(String)")
    assert failure.startswith("UsageError: There is no option 'heat'")
    both = "Promise.all([1, 2].map(() => chat.send('Hi', {max_tokens: 1}).catch(String)))"
    assert app.page.evaluate(both)[1].startswith("UsageError: The last request is still running")
    failure = app.page.evaluate("chat.send('Hello', {top_k: -1}).catch(String)")
    assert failure.startswith("UsageError: top_k must be")
    app.page.evaluate("chat.reset()")
    expect(app.answers).to_have_count(0)


def test_at_phone_width_the_panels_are_tabs(app):
    app.ask("x" * 100)
    app.page.set_viewport_size({"width": 320, "height": 640})
    expect(app.repl).to_be_hidden()
    assert app.page.evaluate("document.documentElement.scrollWidth") == 320
    button(app.page.get_by_role("navigation"), "Python").press("Enter")
    expect(app.chat).to_be_hidden()
    assert app.run("6 * 7") == "42"
    assert app.page.evaluate("document.documentElement.scrollWidth") == 320
    app.page.set_viewport_size({"width": 1280, "height": 800})
    expect(app.chat).to_be_visible()
    expect(app.repl).to_be_visible()
