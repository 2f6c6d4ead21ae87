"""Pictures in the Chat tab. Replies are checked against the same conversation held in Python."""

import base64
import hashlib
import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.oracles.picture_files import encoded, exif, noise, scene
from tests.page.conversations import act, eventually, forget_all, in_database
from tests.page.driver import MARKUP, button, open_tab

STORED = Path(__file__).parents[1] / "stored"
CAT, DOG = encoded(scene(), "JPEG", exif=exif(6)), encoded(noise(50, 40))


@pytest.fixture(scope="module")
def seer(site, seers):
    shutil.copytree(seers / "smolvlm", site.files / "seer", dirs_exist_ok=True)
    return site.url + "files/seer/"


@pytest.fixture
def app(app, seer):
    load(app, seer)
    forget_all(app)
    yield app
    while waiting(app).count():
        app.chat.get_by_role("button", name="Remove").last.click()
    app.message.fill("")


def load(app, url):
    if app.run(f"globals().get('source') == {url!r} and bool(model)") != "True":
        assert app.run(f"model = await tablm.load(source := {url!r})") == ""


def waiting(app):
    return app.chat.get_by_role("list", name="Attached pictures").get_by_role("img")


def sent(app):
    return app.chat.get_by_role("article").get_by_role("img")


def attach(app, files, accepted=None):
    app.attach(files, waiting(app), accepted)


def drop(app, paths):
    drag = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    browser = app.page.context.new_cdp_session(app.page)
    for stage in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": stage, "x": 300, "y": 500, "data": drag})


def expect_stored(app, *files):
    digests = sorted(hashlib.sha256(file).hexdigest() for file in files)
    eventually(app, lambda: in_database(app, "return settled(pictures.getAllKeys());"), digests)


def expect_reply_as_in_python(app, *turns, most=None):
    """Each turn is its pictures and its text. The count of tokens tells if a picture is missing."""
    last = app.chat.get_by_role("article").nth(len(turns) - 1)
    spelled = [([base64.b64encode(each).decode() for each in files], text) for files, text in turns]
    source = f"""
        import json
        chat = model.chat()
        for files, text in {spelled!r}:
            images = ["data:;base64," + each for each in files]
            options = dict(image_tokens={most}, temperature=0, max_tokens=4)
            reply = await chat.send(text, images=images, **options)
        print(json.dumps([reply.text, reply.stats.prompt_tokens + len(reply.tokens)]))
    """
    text, used = json.loads(app.run(source))
    expect(last).to_contain_text(f"context {used:,} of")
    assert app.copy(last) == text


def test_pictures_stay_through_a_reload_an_edit_and_a_second_reply(app, seer):
    attach(app, {"spare.png": encoded(noise(9, 9)), MARKUP: CAT, "dog.png": DOG})
    button(app.chat, "Remove spare.png").click()
    app.ask("Hello")
    expect(waiting(app)).to_have_count(0)
    expect_reply_as_in_python(app, ([CAT, DOG], "Hello"))
    expect_stored(app, CAT, DOG)

    attach(app, {"dog again.png": DOG})
    app.page.reload()
    expect(sent(app)).to_have_count(2)
    expect(waiting(app)).to_have_count(1)
    expect(sent(app).first).to_have_attribute("alt", MARKUP)
    expect(sent(app).first).to_have_js_property("naturalHeight", 96)  # upright
    app.assert_inert()
    load(app, seer)
    app.ask("")
    button(app.chat, "Regenerate").click()
    expect_reply_as_in_python(app, ([CAT, DOG], "Hello"), ([DOG], ""))

    for press in ("Cancel", "Send again"):
        button(app.chat, "Edit").first.click()
        button(app.chat, f"Remove {MARKUP}").click()
        button(app.chat, press).click()
    expect_reply_as_in_python(app, ([DOG], "Hello"))
    expect_stored(app, CAT, DOG)  # as the old branch has both
    act(app, "Hello", "Delete")
    expect_stored(app)


def test_the_bound_on_tokens_also_holds_for_earlier_pictures(app):
    app.setting("Tokens a picture").fill("16")
    for name, file in ("cat.jpg", CAT), ("dog.png", DOG):
        attach(app, {name: file})
        app.ask("Hello")
    app.setting("Tokens a picture").fill("")
    expect_reply_as_in_python(app, ([CAT], "Hello"), ([DOG], "Hello"), most=16)


def test_pasting_and_dropping(app, seers, tmp_path):
    copy = """async ([letters, text]) => {
      const image = await (await fetch(`data:image/png;base64,${letters}`)).blob();
      const texts = text ? { "text/plain": text, "text/html": text } : {};
      await navigator.clipboard.write([new ClipboardItem({ "image/png": image, ...texts })]);
    }"""
    for text in ("cells of a spreadsheet", "", ""):
        app.page.evaluate(copy, [base64.b64encode(DOG).decode(), text])
        app.message.press("Control+v")
    expect(waiting(app)).to_have_count(2)
    expect(app.message).to_have_value("cells of a spreadsheet")

    drop(app, [seers / "smolvlm.gguf", seers / "mmproj-smolvlm.gguf"])
    expect(app.loaded).to_contain_text("smolvlm.gguf")
    (tmp_path / "cat.jpg").write_bytes(CAT)
    button(app.page, "Lab").click()
    drop(app, [tmp_path / "cat.jpg"])
    expect(waiting(app)).to_have_count(3)
    (tmp_path / "cat.jpg").unlink()
    for _ in range(2):
        button(app.chat, "Remove image.png").first.click()
    app.page.evaluate(
        """() => new MutationObserver(() => (window.steps += step.textContent))
          .observe((step = document.querySelector("#chat .loading small")), { childList: true })"""
    )
    app.ask("Hello")
    assert "Loading the model's part for pictures" in app.page.evaluate("window.steps")
    expect(app.chat.get_by_role("progressbar")).to_be_hidden()
    expect_reply_as_in_python(app, ([CAT], "Hello"))


def test_a_refusal_loses_nothing(app, tiny, seer):
    heic = b"\0\0\0\x18ftypheic" + bytes(99)
    attach(app, {"a.heic": heic, "dog.png": DOG, "half.jpg": CAT[:-200]}, accepted=1)
    alert = app.chat.get_by_role("alert")
    expect(alert).to_contain_text("a.heic is in the HEIC format")
    expect(alert).to_contain_text("half.jpg is cut off")
    load(app, tiny)
    for _ in range(2):
        app.send("Hello")
        expect(alert).to_contain_text("llama.gguf cannot see pictures")
        expect(app.message).to_have_value("Hello")
        expect(waiting(app)).to_have_count(1)
    load(app, seer)
    app.ask("Hello")
    expect_reply_as_in_python(app, ([DOG], "Hello"))
    expect_stored(app, DOG)


def test_one_tab_does_not_remove_the_pictures_of_another(app, site, shared_page):
    attach(app, {"dog.png": DOG})
    app.ask("Hello")
    other = open_tab(app.page.context, site.url, shared_page[1])
    expect(sent(other)).to_have_count(1)
    attach(other, {"cat.jpg": CAT})
    expect_stored(app, CAT, DOG)
    act(app, "Hello", "Delete")
    attach(app, {"third.png": (third := encoded(noise(9, 9)))})
    expect_stored(app, CAT, third)

    other.page.close()  # its claim ends 30 days later
    age = """for (const page of await settled(claims.getAllKeys())) {
      claims.put({ ...(await settled(claims.get(page))), until: Date.now() - 1 }, page);
    }"""
    in_database(app, age)
    attach(app, {"third again.png": third, "fourth.png": (fourth := encoded(noise(8, 8)))})
    expect_stored(app, third, fourth)


def test_a_lost_picture_is_named_and_can_be_removed(app, seer):
    records = json.loads((STORED / "pictures-v1.json").read_text())
    conversation = json.loads((STORED / "conversation-v2.json").read_text())
    lost = {"digest": "0" * 64, "name": "lost.png"}
    conversation["turns"][0]["pictures"].append(lost)
    fill = """for (const [digest, { file, thumbnail }] of Object.entries(given[0])) {
      const bytes = Uint8Array.fromBase64(file.base64);
      await settled(pictures.put({ file: new File([bytes], file.name, file), thumbnail }, digest));
    }
    sessionStorage["tablm.chat"] = localStorage["tablm.chat"] = given[1];"""
    in_database(app, fill, [records, json.dumps(conversation)])
    app.page.reload()
    expect(sent(app)).to_have_js_property("naturalWidth", 8)
    expect(app.chat.get_by_text("lost.png is no longer stored")).to_be_visible()
    load(app, seer)
    app.send("Hello", max_tokens=4)
    expect(app.chat.get_by_role("alert")).to_contain_text("lost.png is no longer in this browser")
    button(app.chat, "Edit").click()
    button(app.chat, "Remove lost.png").click()
    button(app.chat, "Send again").click()
    (record,) = records.values()
    expect_reply_as_in_python(app, ([base64.b64decode(record["file"]["base64"])], "What is this?"))


def test_the_prompt_shows_a_picture(app):
    shown = app.run("import numpy; tablm.Picture(numpy.zeros((100, 1280)))")
    assert shown == "<Picture: The array, 1280 × 100>"
    expect(app.repl.locator(".transcript img")).to_have_js_property("naturalHeight", 50)
