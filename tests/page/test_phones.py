"""What the picker offers on pretended devices, and what it says after a tab has died."""

import contextlib
import re
import threading

import pytest
from playwright.sync_api import Error, expect

from tablm.host.wheel import WEB
from tests.page.driver import CONTEXT, button, open_tab

WEBKIT = "AppleWebKit/605.1.15 (KHTML, like Gecko) Version/26.0 Safari/605.1.15"
AS_SAFARI = "delete WorkerNavigator.prototype.deviceMemory;"
COUNTING = """
{
  const { createBuffer } = GPUDevice.prototype;
  self.allocated = 0;
  GPUDevice.prototype.createBuffer = function (wanted) {
    self.allocated += wanted.size;
    return createBuffer.call(this, wanted);
  };
}"""


@contextlib.contextmanager
def pretending(chromium, site, prelude, on_page="", **context):
    """A page whose worker runs `prelude` first."""
    usual, errors = site.server.site.get("worker.js"), []
    site.server.site["worker.js"] = lambda: prelude.encode() + (WEB / "worker.js").read_bytes()
    try:
        with chromium.new_context(**CONTEXT, **context, service_workers="block") as browser:
            browser.add_init_script(on_page)
            yield open_tab(browser, site.url, errors)
    finally:
        site.server.site.pop("worker.js")
        site.server.site.update({"worker.js": usual} if usual else {})
    assert not errors


def option(app, name):
    return app.picker.locator(f"option[value='{name}']")


def test_an_ipad_is_offered_what_fits_and_its_gpu_is_not_probed(chromium, site, tiny):
    """It calls itself a Mac, but has a touch screen."""
    touch = "Object.defineProperty(Navigator.prototype, 'maxTouchPoints', {value: 5})"
    agent = f"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) {WEBKIT}"
    with pretending(chromium, site, AS_SAFARI + COUNTING, touch, user_agent=agent) as app:
        expect(option(app, "smollm2-135m")).to_contain_text("should fit")
        expect(option(app, "gemma-4-e2b")).to_contain_text("may not fit")
        starters = app.page.get_by_role("list", name="Models to start with").locator("strong")
        expect(starters).to_have_text(["SmolLM2 135M", "Qwen3 0.6B"])

        app.picker.get_by_role("combobox", name="Model").select_option("")
        app.picker.get_by_role("textbox", name="Repository or URL").fill(tiny)
        app.option("Context")
        app.run("""
            import dataclasses, js
            async def estimate(source, real=tablm.estimate, **options):
                return dataclasses.replace(await real(source), gpu_bytes=1_400_000_000)
            tablm.estimate = estimate""")
        button(app.picker, "Check the fit").click()
        expect(app.picker).to_contain_text(re.compile(r"needs 1\.4 GB .* too much for a tab on"))
        assert int(app.run("js.allocated")) < 100e6

        app.load_url(tiny)
        expect(app.loaded).to_contain_text("llama.gguf")
        app.run("""
            import functools
            @functools.wraps(real_load := tablm.load)
            async def load(source, **options):
                old, new = model, await real_load(source, **options)
                made_room.append(old.closed)
                return new
            tablm.load, made_room = load, []""")
        for context, held in (32, 500_000_000), (48, 900_000_000):
            app.run(f"tablm.Model.gpu_bytes = {held}")
            app.option("Context").fill(str(context))
            app.option("Context").press("Enter")
            expect(app.loaded).to_contain_text(f"context {context}")
        assert app.run("made_room") == "[False, True]"


def test_without_a_gpu_no_model_should_fit(chromium, site):
    with pretending(chromium, site, "GPU.prototype.requestAdapter = async () => null;") as app:
        expect(app.picker).to_contain_text("cannot run without WebGPU")
        expect(app.page.locator("body")).not_to_contain_text("should fit")


def test_only_a_death_in_a_load_is_reported(app, site, tiny, shared_page):
    released, context = threading.Event(), app.page.context

    def withhold_weights(request, _):
        first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        if first <= 1_000_000 <= last:
            released.wait(300)
        with contextlib.suppress(OSError):
            request._send_content(tiny)

    def begin_a_load(tab):
        tab.load_url("stuck/big.gguf?key=secret")
        expect(tab.picker.get_by_text(re.compile("^Loading .* of 1.9 MB"))).to_be_visible()

    def notes(tab):
        """Once the page has had the time to look for a death."""
        tab.page.evaluate("import('./load-watch.js').then((watch) => watch.lastDeath)")
        tab.run("0")
        return tab.picker.locator(".notice.warning")

    site.server.routes["stuck/"] = withhold_weights
    try:
        begin_a_load(app)
        app.page.reload()
        expect(notes(app)).to_be_hidden()
        doomed = open_tab(context, site.url, shared_page[1])
        begin_a_load(doomed)
        assert "secret" not in app.page.evaluate("JSON.stringify(localStorage)")
        app.page.reload()
        expect(notes(app)).to_be_hidden()

        with doomed.page.expect_event("crash"), pytest.raises(Error):
            doomed.page.goto("chrome://crash")
        app.page.reload()
        expect(notes(app)).to_contain_text("A tab ended while it was loading big.gguf (1.9 MB)")
        expect(option(app, "smollm2-135m")).to_contain_text("may not fit")
        assert app.page.evaluate("Object.keys(localStorage).filter(k => /loading/.test(k))") == []
        app.load_url(tiny)
        expect(app.loaded).to_contain_text("llama.gguf")
        expect(notes(app)).to_be_hidden()
    finally:
        released.set()
