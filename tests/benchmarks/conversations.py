"""The Chat tab with 1,000 stored conversations of 10 turns, and with one of 500.

Each time is from the action to the frame that shows its outcome.

PYTHONPATH=. .venv/bin/python tests/benchmarks/conversations.py MODEL.gguf
"""

import base64
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tablm.host.browsers import chromium_flags, find_browser
from tablm.host.server import Server
from tablm.host.site import make_site
from tests.page.conversations import export_of, exported, history
from tests.page.driver import open_page

RUNS = 5
TOKENS_BYTES = 5000  # as much as the probabilities of such a reply take; nothing here unpacks them
ANSWER = "Some **words** of a reply, with `code`. " * 15 + "\n\n- one\n- two\n\n```\nprint(1)\n```"
TIMED = """async () => {
  const $ = (selector) => document.querySelector(`#chat ${selector}`);
  const count = (selector) => document.querySelectorAll(`#chat ${selector}`).length;
  const type = (field, value) => {
    field.value = value;
    field.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const frame = () => new Promise((go) => requestAnimationFrame(() => setTimeout(go)));
  const start = performance.now();
  ACTION;
  do await frame();
  while (!(OUTCOME));
  return performance.now() - start;
}"""
LISTED = "$('.history ul').ariaBusy === 'false'"
STEPS = {
    "search all turns": (
        "type($('[type=search]'), 'needle')",
        f"{LISTED} && count('li .open') == 1",
    ),
    "list 1,001": ("type($('[type=search]'), '')", f"{LISTED} && count('li .open') == 100"),
    "open 500 turns": ("$('li .open').click()", "count('article') == 30"),
    "draw the other 470": ("$('.earlier').click()", "count('article') == 500"),
    "type a letter there": ("type($('.composer textarea'), Math.random())", "true"),
    "new chat": ("$('[data-part=reset]').click()", "count('article') == 0"),
}
WATCH_A_REPLY = """async () => {
  const [touched, sizes] = [new Set(), []];
  let finished = false;
  const observer = new MutationObserver((changes) => {
    if (sizes.length < 2 || finished) return; // Its start and end turn all Edit buttons off and on.
    for (const { target } of changes) touched.add(target.parentElement?.closest("article"));
  });
  const parts = { subtree: true, childList: true, attributes: true, characterData: true };
  observer.observe(document.querySelector("#chat .turns"), parts);
  const { dispatchEvent } = EventTarget.prototype;
  EventTarget.prototype.dispatchEvent = function (event) {
    if (event.type === "chat.turn") sizes.push(JSON.stringify(event.detail).length);
    finished ||= event.detail?.finished;
    return dispatchEvent.call(this, event);
  };
  await chat.send("Hello", { max_tokens: 60, ignore_eos: true });
  const turns = [...touched].filter(Boolean).length;
  return `${turns} turn(s) redrawn, ${sizes.length} events of up to ${Math.max(...sizes)} letters`;
}"""


def measure(app, folder):
    def pairs(count):
        return [(f"Question {n}", ANSWER) for n in range(count)]

    short = [(f"Conversation {n}", pairs(10)) for n in range(1000)]
    export = export_of(*short, ("Long", [*pairs(499), ("A needle", ANSWER)]))
    for turn in (turn for each in export["conversations"] for turn in each["turns"]):
        turn["tokens"] = base64.b64encode(random.randbytes(TOKENS_BYTES)).decode()
    (file := folder / "chats.json").write_text(json.dumps(export))
    start = time.perf_counter()
    history(app).locator("[type=file]").set_input_files(file)
    print(f"{app.chat.get_by_text('Imported ').text_content()} {time.perf_counter() - start:.1f} s")
    start = time.perf_counter()
    print(f"Exported {len(exported(app)) / 1e6:.1f} MB. {time.perf_counter() - start:.1f} s")
    times = {name: [] for name in STEPS}
    for _ in range(RUNS):
        history(app)
        for name, (action, outcome) in STEPS.items():
            script = TIMED.replace("ACTION", action).replace("OUTCOME", outcome)
            times[name].append(app.page.evaluate(script))
    for name, each in times.items():
        print(f"{name}: {statistics.median(each):.0f} ms, the median of {RUNS}")


def watch_a_reply(app):
    """The template takes only the last message, so that 500 turns fit any context."""
    app.run("model = await tablm.load('./model.gguf')")
    app.run("model.chat_template = '{{ messages[-1].content }}'")
    history(app).locator("li .open").first.click()
    app.chat.locator(".earlier").click()
    print("A reply after 500 turns:", app.page.evaluate(WATCH_A_REPLY))


def main():
    site = make_site() | {"model.gguf": Path(sys.argv[1]).read_bytes}
    with Server(site) as server, sync_playwright() as playwright:
        program = find_browser("chromium")
        browser = playwright.chromium.launch(executable_path=program, args=chromium_flags())
        with open_page(browser, server.url, []) as app, tempfile.TemporaryDirectory() as folder:
            measure(app, Path(folder))
            watch_a_reply(app)


if __name__ == "__main__":
    main()
