"""The Python prompt."""

import base64
import re
import threading
import zipfile

import pytest
from playwright.sync_api import expect

from tablm.host.wheel import WEB
from tests.page.driver import MARKUP, button


def type_line(app, text, then):
    app.code.press_sequentially(text)
    app.code.press("Enter")
    app.expect_code(then)


def test_values_output_and_await(app):
    assert app.run("import asyncio; await asyncio.sleep(0, tablm.__name__)") == "'tablm'"
    assert app.run("print('é', _); print('no', end=''); None") == "é tablm\nno"
    assert app.run(f"print({MARKUP!r}); {MARKUP!r}") == f"{MARKUP}\n{MARKUP!r}"
    app.assert_inert()


def test_a_block_goes_on_until_a_blank_line(app):
    type_line(app, "for n in (1,", then="for n in (1,\n")
    type_line(app, "2):", then="for n in (1,\n2):\n    ")
    type_line(app, "print(n)", then="for n in (1,\n2):\n    print(n)\n    ")
    type_line(app, "", then="")
    expect(app.transcript.last).to_have_text("1\n2\n")


def test_a_pasted_script_runs_whole(app):
    app.paste_code("  def twice(x):\n      y = 2 * x\n\n      return y\n\n  twice(21)")
    app.code.press("Enter")
    expect(app.transcript.last).to_have_text("42")


def test_history_keeps_the_unfinished_line(app):
    app.run("'older'")
    app.run("'newer'")
    app.paste_code("draft")
    for key, shown in [
        ("Up", "'newer'"),
        ("Up", "'older'"),
        ("Down", "'newer'"),
        ("Down", "draft"),
    ]:
        app.code.press(f"Arrow{key}")
        app.expect_code(shown)


def test_a_traceback_holds_only_the_users_frames(app):
    app.run("def divide():\n    return 1 / 0")
    shown = app.run("divide()")
    assert re.findall(r'File "(.*?)\d*>?"', shown) == ["<input ", "<input "]
    assert "return 1 / 0" in shown
    assert shown.endswith("ZeroDivisionError: division by zero")


@pytest.mark.parametrize(
    ("source", "pattern"),
    [
        ("1 +* 2", r'  File "<input \d+>", line 1\n.*\n.*\nSyntaxError: .*'),
        (
            "await tablm.load(3)",
            r"UsageError: Expected a short name, owner/repo, a URL, .* not 3\.",
        ),
        ("raise SystemExit(2)", r"(?s).*SystemExit: 2"),
        ("input()", r"(?s).*EOFError.*"),
    ],
)
def test_errors_leave_the_prompt_working(app, source, pattern):
    assert re.fullmatch(pattern, app.run(source))
    assert app.run("6 * 7") == "42"


@pytest.mark.parametrize("by_key", [True, False])
def test_output_streams_and_a_wait_can_be_stopped(app, by_key):
    app.start("""
        import asyncio
        try:
            print("waiting", end="")
            await asyncio.Event().wait()
        finally:
            print(", cleaned up")
    """)
    expect(app.transcript.last).to_have_text("waiting")
    if by_key:
        app.code.press("Control+c")
    else:
        button(app.repl, "Stop").click()
    expect(app.transcript.last).to_have_text("Stopped.")
    expect(app.transcript.nth(-2)).to_have_text("waiting, cleaned up")
    assert app.run("6 * 7") == "42"


@pytest.mark.parametrize(
    "wait",
    [
        "time.sleep(1e4)",
        "while True: time.sleep(0)",
        "asyncio.run(asyncio.sleep(1e4))",
        "asyncio.run(nap())",
        "await asyncio.gather(nap(), nap())",
        "from pyodide.ffi import run_sync; run_sync(asyncio.sleep(1e4))",
    ],
)
def test_a_wait_without_await_is_stopped_and_the_variables_stay(app, wait):
    app.start(f"""
        import asyncio, time
        async def nap(): time.sleep(1e4)
        kept = {wait!r}
        print("waiting", end="")
        {wait}
        kept = "it went on"
    """)
    expect(app.transcript.last).to_have_text("waiting")
    app.code.press("Control+c")
    expect(app.transcript.last).to_have_text("Stopped.")
    assert app.run("time.sleep(0.01); asyncio.run(asyncio.sleep(0, kept))") == repr(wait)


@pytest.mark.parametrize(
    ("source", "ending"),
    [
        ("asyncio.current_task().cancel()", "Stopped."),
        ("asyncio.run(fail(SystemExit(3)))", "SystemExit: 3"),
        ("await asyncio.gather(fail(KeyboardInterrupt()))", "KeyboardInterrupt"),
    ],
)
def test_code_that_ends_itself_leaves_python_running(app, source, ending):
    app.run("import asyncio\nasync def fail(error): raise error")
    assert app.run(source).endswith(ending)
    assert app.run("fail.__name__") == "'fail'"


def test_what_is_entered_while_python_is_busy_runs_in_order(app, site):
    released = threading.Event()

    def hold(request, _):
        released.wait(180)
        request.reply(200, {"Content-Length": "0"})

    site.server.routes["held"] = hold
    awaiting = "import js; reply = await js.fetch('held')"
    blocked = "import js; r = js.XMLHttpRequest.new(); r.open('GET', 'held', False); r.send()"
    for first, busy in enumerate([awaiting, blocked]):
        released.clear()
        place = app.start(busy)
        app.code.press_sequentially(f"q={first}\nq+1\nfor n in 'ab':\nprint(n)\n\nq+2\nunsent")
        expect(app.repl.get_by_text("This runs when Python is free")).to_be_visible()
        released.set()
        expect(app.transcript.nth(place + 7)).to_have_text(str(first + 2))
        assert app.transcript.all_text_contents()[place + 1 : place + 7] == [
            *(f"q={first}", "q+1", str(first + 1)),
            *("for n in 'ab':\n    print(n)", "a\nb\n", "q+2"),
        ]
        app.expect_code("unsent")


def test_a_stop_leaves_what_was_waiting_in_the_box(app):
    app.start("import asyncio; q = 0; await asyncio.Event().wait()")
    app.code.press_sequentially("q=1\nq=2\n")
    app.code.press("Control+c")
    expect(app.transcript.last).to_have_text("Stopped.")
    expect(button(app.repl, "Run")).to_be_visible()
    app.expect_code("q=1\nq=2\n")
    assert app.run("q") == "0"


@pytest.mark.parametrize("margin", ["", "    "])
def test_a_string_keeps_its_spaces(app, margin):
    text = "a\n   \n\t\n      b \n    "
    source = f'{margin}plain = """{text}"""\n{margin}plain, f"""{text}{{1}}\n """'
    assert app.run(source) == repr((text, f"{text}1\n "))


def test_a_flood_of_output_keeps_its_end_in_view(app):
    shown = app.run("for n in range(3000): print(f'{n:50}')")
    assert shown.startswith("[Earlier output is not shown.]")
    assert shown.endswith(" 2999\n")
    app.run("'the end'")
    expect(app.transcript.last).to_be_in_viewport()


def test_else_leaves_the_block_above(app):
    type_line(app, "if 0:", then="if 0:\n    ")
    type_line(app, "1", then="if 0:\n    1\n    ")
    type_line(app, "else:", then="if 0:\n    1\nelse:\n    ")
    expect(app.code.locator(".tok-keyword")).to_have_text(["if", "else"])


def test_tab_completes_and_never_traps_the_focus(app):
    app.paste_code("print(tablm.pretr")
    app.code.press("Tab")
    app.expect_code("print(tablm.pretrain")
    app.paste_code("tablm.Stor")
    app.code.press("Backspace")
    app.code.press("Backspace")
    app.code.press("Tab")
    options = app.page.get_by_role("listbox").get_by_role("option")
    expect(options).to_have_text(["Stats", "StorageError", "Stream"])
    app.code.press("ArrowDown")
    app.code.press("Enter")
    app.expect_code("tablm.StorageError")
    app.paste_code("1 + ")
    app.code.press("Tab")
    expect(button(app.repl, "Run")).to_be_focused()


def test_help(app):
    assert "micropip.install" in app.run("help()")
    shown = app.run("help(tablm.Model.logits)")
    assert re.search(r"async logits\(\s*self,\s+ids", shown)
    assert "the scores for the token after each" in shown


def test_a_carriage_return_rewrites_its_line(app):
    source = r"print('a'); [print(f'\r{n}%', end='') for n in (10, 50)]; print('\x1b[1m!\r')"
    assert app.run(source) == "a\n50%!\r\n"


def test_micropip_installs_by_name(app, site):
    wheel = site.files / "greeting-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greeting.py", "WORD = 'hello'")
        archive.writestr("greeting-1.0.dist-info/METADATA", "Name: greeting\nVersion: 1.0\n")
        archive.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    link = f'<a href="{site.url}files/{wheel.name}">{wheel.name}</a>'
    site.server.site["simple/greeting/index.html"] = link.encode
    source = f"""
        import micropip
        await micropip.install("greeting", index_urls="{site.url}simple")
        __import__("greeting").WORD
    """
    assert app.run(source) == "'hello'"


def test_plots_and_pictures(app):
    app.run("plot({'<b>up': [1, float('nan'), 9], 'down': [7, 5, 3]}, x=[30, 20, 10])")
    chart = app.repl.get_by_role("img", name="A plot of <b>up, down")
    chart.locator(".u-over").hover(position={"x": 1, "y": 20})
    expect(chart.locator(".u-value")).to_have_text(["10", "9", "3"])

    app.run("display([[[255, 0, 0], [0, 0, 255]]])")
    read = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 2, 1).data]"
    assert app.transcript.last.locator("canvas").evaluate(read) == [255, 0, 0, 255, 0, 0, 255, 255]

    png = app.page.screenshot(clip={"x": 0, "y": 0, "width": 7, "height": 5})
    app.run(f"import base64; display(base64.b64decode({base64.b64encode(png)}))")
    expect(app.transcript.last.get_by_role("img")).to_have_js_property("naturalWidth", 7)

    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="top.ran=1"/>'
    app.run(f"type('Figure', (), dict(_repr_svg_=lambda self: {svg!r}))()")
    expect(app.transcript.last.get_by_role("img")).to_have_js_property("naturalWidth", 9)
    app.assert_inert()
    assert app.run("plot([1, 2], x=[1])") == "UsageError: y has 2 numbers for 1 places."


# What each example must show on the tiny model.
EXAMPLES = {
    "Lesson 1: follow a token": r"(?s) +\d+  .*white is 0, red .*\d\.\d%  .*agree: True\n",
    "Lesson 2: write a GPT and train it": r"(?s).*The loss went from [56]\.\d+ to [23]\.\d+\n.*",
    "Lesson 3: find an induction head": r"(?s).*is head \d+ of layer\.\d+.*without them.*\d\n",
    "Lesson 4: make a matmul fast": r"(\w+ +right: True +[\d,.]+ GFLOP/s\n){3}",
    "Stream a reply": r"(?s).{20,}",
    "Plot and picture the layers": r".*size of the last token's state.* × \d+ · blue is .*",
    "Train a very small model": r"(?s).*loss.*['\"]",
    "Steer a reply": r"(?s) *0\.0 .*-0\.3 .*",
    "Ask for a dataclass": r"Bird\(name=.*, can_fly=(True|False), size='\w+'\)",
    "Enter a matmul in the tuner": r"(?s).*mine.*",
    "Patch activations from one prompt into another": r"(?s).* 0, red .*",
}


def test_every_example_runs(app, tiny):
    menu = app.repl.get_by_label("Examples")
    expect(menu.get_by_role("option")).to_have_text(["Examples…", *EXAMPLES])
    assert len(EXAMPLES) == len(list((WEB / "examples").iterdir()))
    # Greedy, or the random model's reply would now and then end at once.
    app.run(f"model = await tablm.load({tiny!r}); model.sampling = tablm.Sampling(temperature=0)")
    for title, pattern in EXAMPLES.items():
        button(app.repl, "Clear").click()
        menu.select_option(label=title)
        button(app.repl, "Run").click()
        expect(app.transcript.nth(1)).to_be_attached()
        expect(button(app.repl, "Run")).to_be_visible()
        app.page.evaluate("new Promise(requestAnimationFrame)")
        assert app.repl.locator(".transcript .error").all_text_contents() == []
        assert re.fullmatch(pattern, "".join(app.transcript.all_text_contents()[1:])), title


def test_a_restart_ends_a_stuck_loop_and_keeps_what_is_stored(app, tiny):
    app.run(f"model = await tablm.load({tiny!r})")
    answer = app.ask("Hello")
    app.run("""
        data = await tablm.dataset("moby-dick", vocab_size=260)
        shape = dict(layers=1, width=16, heads=1, context=16, batch=2)
        run = await tablm.pretrain(data, name="kept", **shape)
        losses = await run.train(2)
    """)
    app.start("while True: print('again')")
    expect(app.transcript.last).to_contain_text("again")
    app.code.press("Control+c")
    expect(app.repl.get_by_role("alert")).to_contain_text("Restart ends it")
    button(app.repl, "Restart").click()
    button(app.page.get_by_role("dialog"), "Restart").click()
    expect(app.loaded).to_contain_text("No model loaded")
    expect(app.repl.get_by_role("alert")).to_be_hidden()
    assert app.run("run, [saved.step for saved in await tablm.saved_runs()]") == "(None, [2])"
    assert app.copy(app.chat) == answer


def test_a_crash_is_shown_and_python_starts_again(app, shared_page):
    app.message.fill("Unsent")
    app.setting("System prompt").fill("Saved")
    app.start("import os; os.abort()")
    expect(app.page.get_by_role("alert")).to_contain_text("Python has stopped")
    expect(button(app.chat, "Send")).to_be_disabled()
    shared_page[1].clear()  # Pyodide logs its own death
    app.setting("System prompt").fill("Typed meanwhile")
    button(app.page, "Restart Python").click()
    assert app.run("6 * 7") == "42"
    expect(app.setting("System prompt")).to_have_value("Typed meanwhile")
    assert "Typed meanwhile" in app.page.evaluate("localStorage['tablm.desk']")
    expect(button(app.chat, "Send")).to_be_enabled()
    expect(app.message).to_have_value("Unsent")
