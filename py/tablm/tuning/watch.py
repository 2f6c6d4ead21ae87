"""Timing kernels while a download or a reply may use the same GPU."""

import time

from tablm import gpu


class CutShortError(Exception):
    """The tuning must stop for now."""


class Watch:
    """Notices other work, and the end of `seconds`.

    A timing that other work disturbed is taken again, unless the tuner `gives_way` to that work.
    """

    def __init__(self, device: gpu.Device, seconds: float, *, gives_way: bool) -> None:
        self._pace, self._uses, self._gives_way = device.pace, device.pace.uses, gives_way
        self._end = time.perf_counter() + seconds

    @property
    def seconds_left(self) -> float:
        return self._end - time.perf_counter()

    def check_time(self) -> None:
        if self.seconds_left <= 0:
            raise CutShortError

    def was_disturbed(self) -> bool:
        """Since the last call."""
        before, self._uses = self._uses, self._pace.uses
        if self._uses == before:
            return False
        if self._gives_way:
            raise CutShortError
        self.check_time()
        return True
