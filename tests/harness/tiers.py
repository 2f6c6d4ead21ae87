"""The quick tier, which tests/quick.txt lists, and the rest. tests/firefox.txt lists the page
tests that run once more, in Firefox.
"""

import re

import pytest

from tests.harness.targets import TESTS


def pytest_addoption(parser):
    parser.addoption(
        "--tier", choices=["quick", "rest", "firefox"], help="by default, quick and rest"
    )


def split(names, lines):
    """The names that are listed, and the lines that match no name. A later line wins."""
    listed, stale = set(), []
    for line in (line for line in lines if line and not line.startswith("#")):
        pattern = re.compile(".*".join(map(re.escape, line.removeprefix("!").split("*"))))
        matched = set(filter(pattern.match, names))
        listed = listed - matched if line.startswith("!") else listed | matched
        stale += [] if matched else [line]
    return listed, stale


def pytest_collection_modifyitems(config, items):
    if not (tier := config.getoption("tier")):
        return
    names = [item.nodeid.removeprefix("tests/") for item in items]
    file = "firefox.txt" if tier == "firefox" else "quick.txt"
    listed, stale = split(names, (TESTS / file).read_text("utf-8").splitlines())
    if stale and config.args_source is not pytest.Config.ArgsSource.ARGS:
        raise pytest.UsageError(f"In tests/{file}, no test matches {stale}.")
    wanted = [(name in listed) == (tier != "rest") for name in names]
    pairs = list(zip(items, wanted, strict=True))
    config.hook.pytest_deselected(items=[item for item, keep in pairs if not keep])
    items[:] = [item for item, keep in pairs if keep]
