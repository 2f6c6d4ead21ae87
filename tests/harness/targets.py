"""The browsers that tests run in: each starts when first needed, and again after a crash."""

import contextlib
import hashlib
import importlib.metadata
import os
import zipfile
from pathlib import Path
from urllib.parse import quote

import pytest

from tablm.gpu.adapter import FEATURES
from tablm.host import runtime
from tablm.host.browsers import MissingBrowserError, find_browser
from tablm.host.server import Server
from tablm.host.session import Session
from tablm.host.site import make_site
from tablm.host.wheel import files_under
from tests.harness.dawn import DawnSession, find_dawn

TESTS = Path(__file__).resolve().parents[1]
TARGETS = {"chromium": "chromium", "core": "chromium", "firefox": "firefox", "dawn": "dawn"}
_PYTEST_AND_ITS_NEEDS = ("pytest", "iniconfig", "packaging", "pluggy", "pygments")


@contextlib.contextmanager
def optional_outside_ci(optional=True):
    """A program that is missing skips the test, or in CI fails it."""
    try:
        yield
        return
    except MissingBrowserError as error:
        problem = str(error)
    if optional and os.environ.get("CI") != "true":
        pytest.skip(problem)
    pytest.fail(problem, pytrace=False)


def require_browser(name):
    """Where the browser is. Only a user, not CI, may go without Firefox or Dawn."""
    with optional_outside_ci(name != "chromium"):
        return find_dawn() if name == "dawn" else find_browser(name)


class Targets(contextlib.ExitStack):
    def __init__(self, downloads):
        super().__init__()
        self._downloads = downloads
        self._server = self.enter_context(Server(make_site() | {"pytest.zip": _pytest_archive()}))
        self._running = {}

    def serve(self, path):
        """Serve a file or a folder, and give its URL."""
        prefix = f"served/{hashlib.sha256(bytes(path.absolute())).hexdigest()[:12]}/"
        name = prefix if path.is_dir() else prefix + path.name
        if path.exists():  # Otherwise the URL gives 404, as it should.
            self._server.site[name] = path.absolute()
        return self._server.url + quote(name)

    def call(self, target, function, *arguments, timeout):
        if target not in self._running:
            self._running[target] = self._start(target)
        session, stack = self._running[target]
        try:
            return session.call(function, *arguments, timeout=timeout)
        except BaseException:
            del self._running[target]
            stack.close()
            raise

    def _start(self, target):
        require_browser(TARGETS[target])
        sources = {
            f"tests/{name}": path.read_text("utf-8")
            for name, path in files_under(TESTS)
            if path.suffix == ".py"
        }
        with contextlib.ExitStack() as stack:
            if target == "dawn":
                session = DawnSession(self._server)
            else:
                session = Session(self._server, TARGETS[target], out=self._downloads)
            stack.enter_context(session)
            session.call("tablm.host.guest:write_files", "/checkout", sources, timeout=60)
            session.call("tests.harness.install:install_pytest", timeout=60)
            if target == "core":
                session.call("tablm.host.guest:restrict_gpu", [*FEATURES], True, timeout=60)
            return session, self.enter_context(stack.pop_all())


def _pytest_archive():
    """The host's own pytest, compiled for Pyodide."""
    pyodide = runtime.runtime_folder()
    packages = [importlib.metadata.distribution(name) for name in _PYTEST_AND_ITS_NEEDS]
    versions = repr([pyodide.name, *(package.version for package in packages)])

    def build(folder):
        with zipfile.ZipFile(folder / "pytest.zip", "w") as archive:
            for file in (file for package in packages for file in package.files):
                if file.suffix == ".py":
                    archive.write(file.locate(), file.as_posix())
        runtime.compile_archives(pyodide, folder / "pytest.zip")

    key = hashlib.sha256(versions.encode()).hexdigest()[:12]
    return runtime.build_once(runtime.cache_folder() / f"pytest-{key}", build) / "pytest.zip"
