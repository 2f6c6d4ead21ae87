"""Long work in Python shares its thread with the training loop and the page's messages."""

import time

from tablm.arguments import StageProgress
from tablm.browser import next_turn

_SLICE_SECONDS = 0.003
_SLICE_BESIDE_STEPS = 0.001  # a step waits for several turns, and the GPU must not
_REPORT_SECONDS = 0.05


class Pacer:
    def __init__(
        self, progress: StageProgress | None = None, *, beside_steps: bool = False
    ) -> None:
        self._progress = progress
        self._slice = _SLICE_BESIDE_STEPS if beside_steps else _SLICE_SECONDS
        self._next_pause = self._next_report = 0.0

    async def pause(self, stage: str, done: int, total: int) -> None:
        """Call it often. It lets other tasks run if this one has had its turn."""
        now = time.monotonic()
        if now < self._next_pause:
            return
        if self._progress and now >= self._next_report:
            self._progress(stage, min(done, total), total)
            self._next_report = now + _REPORT_SECONDS
        await next_turn()
        self._next_pause = time.monotonic() + self._slice

    def finish(self, stage: str, total: int) -> None:
        if self._progress:
            self._progress(stage, total, total)
        self._next_pause = self._next_report = 0.0
