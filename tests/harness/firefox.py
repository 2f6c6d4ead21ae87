"""Mozilla's own Firefox under Playwright, with what Playwright lacks for it made up."""

import contextlib
import os
import shutil
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from tablm.host.browsers import FIREFOX_ENVIRONMENT, FIREFOX_PREFERENCES
from tests.harness.targets import require_browser

_DOWNLOAD_SECONDS = 180
_PREFERENCES = {
    # A context cannot give Firefox the clipboard or reduced motion.
    "dom.events.testing.asyncClipboard": True,
    "ui.prefersReducedMotion": 1,
    # Refuse to keep storage for good, as Chromium does, and ask nobody.
    "dom.storageManager.prompt.testing": True,
    "dom.storageManager.prompt.testing.allow": False,
}


@contextlib.contextmanager
def launch_firefox(playwright, downloads):
    @contextlib.contextmanager
    def expect_download(page):
        """Playwright overlooks the download of a blob, so this looks for the file."""
        before, event = set(downloads.iterdir()), SimpleNamespace()
        yield event
        event.value = _next_download(page, downloads, before)

    browser = playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=require_browser("firefox"),
        firefox_user_prefs=FIREFOX_PREFERENCES | _PREFERENCES,
        env=os.environ | FIREFOX_ENVIRONMENT,
        downloads_path=downloads,
    )
    with browser, mock.patch("playwright.sync_api.Page.expect_download", expect_download):
        yield browser


def _next_download(page, folder, before):
    deadline = time.monotonic() + _DOWNLOAD_SECONDS
    while time.monotonic() < deadline:
        new = [*set(folder.iterdir()) - before]
        # Until it is whole, there is NAME.part, and perhaps an empty NAME.
        if len(new) == 1 and new[0].suffix != ".part" and new[0].stat().st_size:
            # Moved, or Firefox would give the next file of this name a number.
            file = new[0].rename(Path(tempfile.mkdtemp(dir=folder), new[0].name))
            return SimpleNamespace(
                suggested_filename=file.name,
                path=lambda file=file: file,
                save_as=lambda target, file=file: shutil.copy(file, target),
            )
        page.wait_for_timeout(50)
    raise TimeoutError("Nothing was downloaded.")
