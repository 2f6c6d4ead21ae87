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

_PATIENCE_SECONDS = 180
_CATCH_FILE_INPUT = """(seconds) => ({
  field: new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error("No file was asked for.")), 1000 * seconds);
    addEventListener("click", function caught(event) {
      if (event.target.type !== "file") return;
      event.preventDefault();
      removeEventListener("click", caught, true);
      resolve(event.target);
    }, true);
  }),
})"""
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
    ours = {"expect_download": expect_download, "expect_file_chooser": _expect_file_chooser}
    with browser, mock.patch.multiple("playwright.sync_api.Page", **ours):
        yield browser


@contextlib.contextmanager
def _expect_file_chooser(page):
    """Playwright never closes Firefox's dialog, so an input would open only once."""
    clicked, event = page.evaluate_handle(_CATCH_FILE_INPUT, _PATIENCE_SECONDS), SimpleNamespace()
    yield event
    field = clicked.evaluate_handle("({ field }) => field").as_element()
    event.value = SimpleNamespace(set_files=field.set_input_files)


def _next_download(page, folder, before):
    deadline = time.monotonic() + _PATIENCE_SECONDS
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
