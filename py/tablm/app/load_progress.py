"""How far a load has come, in words and as a fraction."""

import time
from collections.abc import Callable
from typing import Any

from tablm.app.figures import duration, size
from tablm.storage import http

STEADY_SECONDS = 2  # before which a rate says little


class LoadProgress:
    """Should the tab die, the page remembers the `name` and the `bytes` of its state."""

    def __init__(self, source: object, draw: Callable[[], None]) -> None:
        self.state: dict[str, Any] = {"name": name_of(source), "bytes": 0, "fraction": None}
        self._draw = draw
        self._first_bytes: tuple[float, int] | None = None  # when they came, and how many

    def show(self, text: str, fraction: float | None = None) -> None:
        self.state = {**self.state, "text": text, "fraction": fraction}
        self._draw()

    def show_bytes(self, done: int, total: int) -> None:
        self.state = {**self.state, "bytes": total}
        if done >= total:
            return self.show("Compiling kernels…")
        text, now = f"Loading {size(done)} of {size(total)}", time.perf_counter()
        since, before = self._first_bytes = self._first_bytes or (now, done)
        if now - since > STEADY_SECONDS and done > before:
            rate = (done - before) / (now - since)
            text += f" · {size(int(rate))}/s · {duration((total - done) / rate)} left"
        return self.show(text, done / total)

    def show_retry(self) -> None:
        self._first_bytes = None
        self.show("The download was interrupted. Trying again…", self.state["fraction"])


def name_of(source: object) -> str:
    """Without the query of an address, which may hold a key."""
    first = source[0] if isinstance(source, list) and source else source
    if isinstance(first, str):
        return http.shown(first).strip().rstrip("/").rpartition("/")[2][:100]
    return getattr(first, "name", "a model")
