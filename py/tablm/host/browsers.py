"""Find and start a headless browser that has WebGPU."""

import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tablm.host import HostError, say

_PROGRAMS = {
    "chromium": (
        "chromium-headless-shell",  # With no windows to set up, it starts in half the time.
        "chromium",
        "chromium-browser",
        "google-chrome",
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    ),
    "firefox": ("firefox", "firefox-esr", "/Applications/Firefox.app/Contents/MacOS/firefox"),
}
BROWSERS = tuple(_PROGRAMS)

_CHROMIUM_QUIET = (
    "--disable-background-networking",
    "--disable-background-timer-throttling",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-dev-shm-usage",
    "--disable-extensions",
    "--disable-field-trial-config",
    "--disable-quic",
    "--disable-renderer-backgrounding",
    "--disable-sync",
    "--no-default-browser-check",
    "--no-first-run",
    "--password-store=basic",
    "--use-mock-keychain",
)
_CHROMIUM_GPU = ("--enable-gpu", "--ignore-gpu-blocklist")
# Without these, Chromium on Linux takes SwiftShader even where there is a GPU. With them and
# no working Vulkan driver, it has no adapter at all, or hangs.
_CHROMIUM_VULKAN = (
    *_CHROMIUM_GPU,
    "--use-angle=vulkan",
    "--enable-features=Vulkan",
    "--disable-vulkan-surface",
    "--enable-dawn-features=vulkan_enable_f16_on_nvidia",
)
FIREFOX_PREFERENCES = {
    "dom.webgpu.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
    "dom.allow_scripts_to_close_windows": True,
    # The rest turns off first-run pages, restored tabs and background traffic.
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.aboutwelcome.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.preonboarding.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.sessionstore.resume_from_crash": False,
    "browser.shell.checkDefaultBrowser": False,
    "browser.startup.homepage_override.mstone": "ignore",
    "browser.topsites.contile.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.startup.max_resumed_crashes": -1,
}
FIREFOX_ENVIRONMENT = {"MOZ_CRASHREPORTER_DISABLE": "1", "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}


class MissingBrowserError(HostError):
    """The browser is not installed."""


def find_browser(name: str) -> str:
    """The browser's program. If there is no Chromium, Playwright installs one."""
    variable = f"TABLM_{name.upper()}"
    chosen = os.environ.get(variable)
    for program in (chosen,) if chosen else _PROGRAMS[name]:
        if path := shutil.which(program):
            return path
    if chosen:
        raise MissingBrowserError(f"{variable} is {chosen!r}, which is not a program.")
    if name == "chromium":
        return _playwright_chromium()
    raise MissingBrowserError(f"There is no {name} on PATH. Install it, or set {variable}.")


def chromium_flags() -> list[str]:
    """Flags that give WebGPU. On Linux it is SwiftShader, unless `Browser` adds Vulkan."""
    real_gpu = () if sys.platform == "linux" else _CHROMIUM_GPU
    return [*_CHROMIUM_QUIET, "--enable-unsafe-webgpu", *real_gpu]


def has_linux_gpu() -> bool:
    return Path("/dev/nvidiactl").exists() or any(Path("/dev/dri").glob("renderD*"))


class Browser:
    """A headless browser that shows `url` and keeps its storage in the folder `profile`."""

    def __init__(self, name: str, url: str, profile: Path, *, vulkan: bool) -> None:
        profile.mkdir(parents=True, exist_ok=True)
        command = _chromium_command(profile) if name == "chromium" else _firefox_command(profile)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self.process = subprocess.Popen(
            [*command, *(_CHROMIUM_VULKAN if vulkan else ()), url],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | FIREFOX_ENVIRONMENT,
            start_new_session=True,  # So that `close` reaches all of its processes, and no others.
        )

    def last_words(self) -> str:
        self._log.seek(0)
        return "\n".join(self._log.read().decode(errors="replace").splitlines()[-10:])

    def close(self) -> None:
        """Let the browser write out its storage and quit, then end whatever is left of it."""
        try:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
        finally:
            if sys.platform != "win32":
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self._log.close()


def _chromium_command(profile: Path) -> list[str]:
    program = find_browser("chromium")
    command = [program, "--headless", f"--user-data-dir={profile}", *chromium_flags()]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium does not start as root without it.
    return command


def _firefox_command(profile: Path) -> list[str]:
    settings = FIREFOX_PREFERENCES.items()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in settings)
    (profile / "user.js").write_text("".join(lines))
    return [find_browser("firefox"), "--headless", "--no-remote", "--profile", str(profile)]


@functools.cache
def _playwright_chromium() -> str:
    # In a process of its own, because Playwright takes over its thread's event loop.
    locate = (
        "from playwright.sync_api import sync_playwright\n"
        "with sync_playwright() as playwright: print(playwright.chromium.executable_path)"
    )
    located = subprocess.run([sys.executable, "-c", locate], capture_output=True, text=True)
    program = located.stdout.strip()
    if program and not Path(program).is_file():
        say("there is no Chromium on PATH; installing Playwright's")
        install = [sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]
        subprocess.run(install, stdout=sys.stderr)
    if not Path(program).is_file():
        raise MissingBrowserError(
            "There is no Chromium on PATH, and Playwright could not install one. "
            "Install Chromium or Chrome, or set TABLM_CHROMIUM."
        )
    return program
