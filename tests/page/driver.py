"""The page as a user sees it: controls are found by their labels."""

import contextlib
import re

from playwright.sync_api import expect

MARKUP = '<script>ran=1</script><img src=x onerror="ran=1">'
TIMEOUT_MS = 180_000  # a software GPU on a busy machine
expect.set_options(timeout=TIMEOUT_MS)
CONTEXT = {
    "viewport": {"width": 1280, "height": 800},
    "permissions": ["clipboard-read", "clipboard-write"],
    "reduced_motion": "reduce",  # without a GPU, an animation keeps a core busy
}
CLIPBOARD_ONCE_CHANGED = """async () => {
  for (let tries = 0; tries < 1000; tries++) {
    const text = await navigator.clipboard.readText();
    if (text !== "nothing was copied") return text;
    await new Promise((go) => setTimeout(go, 20));
  }
  throw new Error("Nothing was copied.");
}"""


class Driver:
    def __init__(self, page):
        self.page = page
        self.requested = []
        page.on("request", lambda request: self.requested.append(request.url))
        self.picker, self.chat, self.repl = (
            page.get_by_role("region", name=name) for name in ("Model picker", "Chat", "Python")
        )
        self.loaded = self.picker.get_by_role("status")
        self.message = page.get_by_label("Message", exact=True)
        self.answers = self.chat.locator(".answer")
        self.code = page.get_by_label("Python code")
        self.transcript = self.repl.locator(".transcript > *")

    def pick_file(self, file):
        with self.page.expect_file_chooser() as chooser:
            button(self.picker, "Open files…").click()
        chooser.value.set_files(file)

    def load_url(self, url):
        self.picker.get_by_role("combobox", name="Model").select_option(
            label="From the Hub or a URL…"
        )
        self.picker.get_by_role("textbox", name="Repository or URL").fill(url)
        button(self.picker, "Load").first.click()

    def option(self, label):
        if not button(self.picker, "Check the fit").is_visible():
            button(self.picker, "Options").click()
        return self.picker.get_by_label(label)

    def setting(self, label):
        if not self.chat.get_by_role("group", name="Settings").is_visible():
            button(self.chat, "Settings").click()
        return self.chat.get_by_label(label)

    def send(self, text, temperature=0, max_tokens=""):
        self.setting("Temperature").fill(str(temperature))
        self.setting("Max tokens").fill(str(max_tokens))
        self.message.fill(text)
        expect(
            self.chat.get_by_role("button", name=re.compile("^(Send|Continue)$"))
        ).to_be_enabled()
        self.message.press("Enter")

    def attach(self, files, waiting, accepted=None):
        """`waiting` finds those that Chat has accepted, which by default must be all."""
        before = waiting.count()
        with self.page.expect_file_chooser() as chooser:
            button(self.chat, "Attach").click()
        chosen = [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
        chooser.value.set_files(chosen)
        expect(waiting).to_have_count(before + (len(files) if accepted is None else accepted))

    def ask(self, text, max_tokens=4):
        """Send a message, and give the whole reply."""
        turn = self.chat.get_by_role("article").nth(self.answers.count())
        self.send(text, max_tokens=max_tokens)
        expect(turn).to_contain_text("to first token")
        return self.copy(turn)

    def copy(self, part, label="Copy"):
        """What the button with this label puts on the clipboard."""
        self.page.evaluate("navigator.clipboard.writeText('nothing was copied')")
        part.get_by_role("button", name=re.compile(f"^({label}|Copied)$")).last.click()
        return self.page.evaluate(CLIPBOARD_ONCE_CHANGED)

    def paste_code(self, source):
        """In place of what the Python box holds."""
        self.code.press("Control+a")
        self.code.press("Delete")
        self.page.evaluate("text => navigator.clipboard.writeText(text)", source)
        self.code.press("Control+v")

    def expect_code(self, source):
        expect(self.code.locator(".cm-line")).to_have_text(
            [re.compile(f"^{re.escape(line)}$") for line in (source or "Write Python").split("\n")]
        )

    def new_chat(self):
        if button(self.chat, "New chat").is_enabled():
            button(self.chat, "New chat").click()
        expect(self.answers).to_have_count(0)

    def start(self, source):
        """Run Python, and give the place of its echo in the transcript."""
        place = self.transcript.count()
        self.paste_code(source)
        button(self.repl, "Run").click()
        expect(self.transcript.nth(place)).to_have_text(re.compile(r"\S"))
        return place

    def run(self, source):
        """Run Python, and give all that it shows."""
        place = self.start(source)
        expect(button(self.repl, "Run")).to_be_visible()
        self.page.evaluate("new Promise(requestAnimationFrame)")  # output is drawn once a frame
        return "".join(self.transcript.all_text_contents()[place + 1 :])

    def assert_inert(self):
        """No `MARKUP` has become elements, or has run."""
        assert (
            self.page.locator("main :is(script, iframe, img[src]:not([src^='data:']))").count() == 0
        )
        assert self.page.evaluate("typeof ran") == "undefined"


def button(panel, name):
    return panel.get_by_role("button", name=name, exact=True)


@contextlib.contextmanager
def open_page(chromium, url, errors):
    """The page with Python started. What it logs as an error, or throws, joins `errors`."""
    with chromium.new_context(**CONTEXT) as context:
        yield open_tab(context, url, errors)


def open_tab(context, url, errors):
    """The tabs of one context share their storage."""
    page = context.new_page()
    page.set_default_timeout(TIMEOUT_MS)
    page.on("console", lambda line: errors.append(line.text) if line.type == "error" else None)
    page.on("pageerror", lambda error: errors.append(str(error)))
    driver = Driver(page)
    page.goto(url)
    expect(button(driver.repl, "Run")).to_be_enabled()
    return driver
