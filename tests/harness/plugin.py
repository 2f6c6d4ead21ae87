"""Collect the tests under tests/browser/ on the host, and execute them in Pyodide."""

import inspect
import pickle

import pytest

from tablm.host.session import SessionError
from tests.harness import transport
from tests.harness.targets import TARGETS, TESTS, Targets

TIMEOUT_SECONDS = 240
_READ_VOCABULARIES = ("test_template", "test_tokenizer")
_TARGETS = pytest.StashKey[Targets]()


def pytest_addoption(parser):
    parser.addoption(
        "--all-in-chromium",
        action="store_true",
        help="run the tests of firefox and dawn in Chromium, for a GPU with every feature",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", f"targets(*names): run on each of {', '.join(TARGETS)}")
    config.addinivalue_line("markers", "timeout(seconds): how long a browser test may take")


def _runs_in_browser(node):
    return node.path.is_relative_to(TESTS / "browser")


@pytest.fixture(scope="session")
def browser_targets(tmp_path_factory):
    with Targets(tmp_path_factory.mktemp("downloads")) as targets:
        yield targets


@pytest.fixture(autouse=True)
def target(request):
    """The name of the target that a browser test is running on."""
    if _runs_in_browser(request.node):
        request.node.stash[_TARGETS] = request.getfixturevalue("browser_targets")
        return getattr(request, "param", "chromium")
    return None


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("targets"):
        if not _runs_in_browser(metafunc.definition):
            pytest.fail("The targets marker works only under tests/browser/.", pytrace=False)
        if not marker.args or not set(marker.args) <= set(TARGETS):
            pytest.fail(f"Targets are {', '.join(TARGETS)}; not {marker.args}.", pytrace=False)
        names = marker.args
        if metafunc.config.getoption("all_in_chromium"):
            names = sorted({name if name == "core" else "chromium" for name in names})
        metafunc.parametrize("target", names, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a browser, a page or a vocabulary go to one process."""
    for item in items:
        if _runs_in_browser(item) or "browser_targets" in item.fixturenames:
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            group = parameters.get("target", "chromium")
        else:
            group = (
                "tokenizers" if item.path.stem.startswith(_READ_VOCABULARIES) else item.path.stem
            )
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    item = pyfuncitem
    if not _runs_in_browser(item):
        return None
    targets = item.stash[_TARGETS]
    module = ".".join(item.path.relative_to(TESTS.parent).with_suffix("").parts)
    names = [name for name in inspect.signature(item.obj).parameters if name in item.funcargs]
    arguments = {name: _pack_argument(item, name, targets.serve) for name in names}
    timeout = item.get_closest_marker("timeout")
    try:
        outcome, message = targets.call(
            item.funcargs["target"],
            "tests.harness.guest:run_test",
            *(module, item.cls and item.cls.__name__, item.originalname, arguments),
            timeout=timeout.args[0] if timeout else TIMEOUT_SECONDS,
        )
    except SessionError as error:
        outcome, message = "failed", str(error)
    if outcome == "skipped":
        raise pytest.skip.Exception(message, _use_item_location=True)
    if outcome == "xfailed":
        pytest.xfail(message)
    if outcome != "passed":
        pytest.fail(message, pytrace=False)
    return True


def _pack_argument(item, name, serve):
    value = item.funcargs[name]
    if isinstance(value, pytest.MonkeyPatch):
        return ["monkeypatch", None]
    try:
        return ["value", transport.pack(value, serve)]
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        # Such as a lambda: the browser imports the same module, and can take it from the marks.
        values = transport.parameter_values(name, item.function, item.cls, item.module)
        for index, candidate in enumerate(values):
            if candidate is value:
                return ["parameter", index]
        problem = f"The value of {name!r} cannot be sent to the browser: {error}"
    pytest.fail(problem, pytrace=False)
