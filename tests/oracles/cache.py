"""Where downloaded and generated test files are kept between runs."""

import os
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "oracles"


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder `name`. If it is missing, `fill` makes it: completely or not at all."""
    folder = CACHE / name
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            draft = Path(scratch) / name
            draft.mkdir()
            fill(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():  # else another process was quicker
                    raise
    return folder


def from_hub(repository: str, revision: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the client has no one base class for network failures
        unavailable(f"cannot download {name} of {repository}: {error!r}")


def unavailable(reason: str) -> NoReturn:
    """Skip the test that needs a download; in CI, fail it."""
    if os.environ.get("CI") == "true":
        raise RuntimeError(reason)
    raise unittest.SkipTest(reason)
