"""Fixtures for tests that drive the page with Playwright."""

from pathlib import Path
from typing import NamedTuple

import pytest

from tablm.host.browsers import chromium_flags
from tablm.host.server import Server
from tablm.host.site import make_site
from tests.harness.firefox import launch_firefox
from tests.harness.targets import require_browser


def pytest_addoption(parser):
    parser.addoption("--in-firefox", action="store_true", help="drive the page in Firefox")


class ServedSite(NamedTuple):
    url: str
    files: Path
    server: Server

    def add(self, path):
        """Serve a file from elsewhere under files/, without a copy. Gives its relative URL."""
        self.server.site[f"files/{path.name}"] = path
        return f"files/{path.name}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The site as `tablm serve --files` serves it, with a folder that starts empty."""
    files = tmp_path_factory.mktemp("files")
    with Server(make_site(files)) as server:
        yield ServedSite(server.url, files, server)


# Not for the whole session: while Playwright runs, `asyncio.run` fails in other tests.
@pytest.fixture(scope="module")
def browser(pytestconfig, tmp_path_factory):
    """Chromium, or Firefox if the command line asks for it."""
    from playwright.sync_api import sync_playwright

    in_firefox = pytestconfig.getoption("in_firefox") or pytestconfig.getoption("tier") == "firefox"
    with sync_playwright() as playwright:
        if in_firefox:
            launched = launch_firefox(playwright, tmp_path_factory.mktemp("downloads"))
        else:
            program = require_browser("chromium")
            launched = playwright.chromium.launch(executable_path=program, args=chromium_flags())
        with launched as browser:
            yield browser


@pytest.fixture(scope="module")
def chromium(browser):
    """For a test that can run in no other browser."""
    if browser.browser_type.name != "chromium":
        pytest.fail("To run in Firefox, a test takes `browser`, not `chromium`.", pytrace=False)
    return browser


@pytest.fixture
def console_errors():
    """What `page` has logged as errors or thrown. Any left at the end fail the test."""
    errors = []
    yield errors
    assert not errors, f"The page reported errors: {errors}"


@pytest.fixture
def page(browser, console_errors):
    """A blank page with WebGPU and empty storage."""

    def collect(message):
        if message.type == "error":
            console_errors.append(f"{message.text} ({message.location['url']})")

    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("console", collect)
        page.on("pageerror", lambda error: console_errors.append(str(error)))
        page.on("crash", lambda _: console_errors.append("The page crashed."))
        yield page
