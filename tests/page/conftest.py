"""A module's tests share one page, as starting Python and compiling kernels take seconds."""

import pytest

from tests.page.driver import open_page


@pytest.fixture(scope="module")
def shared_page(browser, site):
    errors = []
    with open_page(browser, site.url, errors) as driver:
        yield driver, errors


@pytest.fixture
def app(shared_page):
    """The page's `Driver`. An error in the browser's console fails the test."""
    driver, errors = shared_page
    yield driver
    found, errors[:] = errors[:], []
    assert not found, f"The page reported errors: {found}"


@pytest.fixture(scope="module")
def tiny(site, models):
    """The URL of a small model with random weights."""
    return site.add(models / "llama.gguf")
