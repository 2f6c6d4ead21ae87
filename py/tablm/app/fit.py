"""Whether a model fits. WebGPU tells nobody how much memory there is, so one guesses, or asks."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import tablm
from tablm import gpu
from tablm.app.figures import size

CHUNK_BYTES = 128 << 20  # every GPU allows a buffer of this size
IOS_BYTES = 1e9  # iOS ends a tab near 1.5 GB, and Python and the download need the rest
SHARE_AFTER_A_DEATH = 0.6  # of what the model needed that a tab died of
TOO_LARGE = "may not fit"


class Fit(NamedTuple):
    verdict: str  # a few words, for a menu
    text: str
    doubtful: bool = False


class Room(NamedTuple):
    """What a model may take on this device."""

    most_bytes: float | None = None
    place: str = "this device"
    may_ask: bool = False  # elsewhere the GPU grants what is not there, and then the tab is ended
    has_gpu: bool = True

    def holds_both(self, held_bytes: int, file_bytes: int) -> bool:
        """False if loading this file beside what is held would risk the tab."""
        return self.may_ask or held_bytes + _needed(file_bytes) <= (self.most_bytes or math.inf)

    def after_a_death(self, file_bytes: int) -> Room:
        most = min(self.most_bytes or math.inf, SHARE_AFTER_A_DEATH * _needed(file_bytes))
        return Room(most, has_gpu=self.has_gpu)


def room_of(user_agent: str, memory_gib: float | None, touch_points: int = 0) -> Room:
    """A GPU seldom has, or may take, more than half as much memory as its computer."""
    # An iPad calls itself a Mac.
    if re.search("iPhone|iPad", user_agent) or ("Macintosh" in user_agent and touch_points > 1):
        return Room(IOS_BYTES, "a tab on an iPhone or iPad")
    is_safari = "Safari/" in user_agent and "Chrome/" not in user_agent
    may_ask = not is_safari and "Android" not in user_agent
    if memory_gib is None:
        return Room(may_ask=may_ask)
    return Room(memory_gib * 2**30 / 2, f"a device with {memory_gib:g} GB", may_ask)


def _needed(file_bytes: int) -> int:
    return int(1.1 * file_bytes) + 200_000_000  # a first cache, and working buffers


def guess_fit(file_bytes: int, on_disk_bytes: int, room: Room | None) -> Fit:
    """`room` is None until the GPU has been looked for."""
    needed = _needed(file_bytes)
    needs = f"It needs about {size(needed)} of GPU memory"
    return _judged(needs, needed, needed - on_disk_bytes, room) if room else Fit("", f"{needs}.")


def _judged(needs: str, needed: int, least: int, room: Room) -> Fit:
    if not room.has_gpu:
        return Fit("", f"{needs}, and cannot run without WebGPU.", True)
    if room.most_bytes is None:
        return Fit("", f"{needs}. This browser does not tell how much there is.")
    if needed <= room.most_bytes:
        return Fit("should fit", f"{needs}, which should fit on {room.place}.")
    if least <= room.most_bytes:
        less = f"{size(least)} in low-memory mode"
        return Fit("tight", f"{needs}, or {less}, which should fit on {room.place}.", True)
    return Fit(TOO_LARGE, f"{needs}, which may be too much for {room.place}.", True)


async def check_fit(estimate: tablm.Estimate, room: Room, held_bytes: int) -> Fit:
    """Beside what is loaded. Where that is safe, the GPU is asked for that much for a moment."""
    whole, less = estimate.gpu_bytes, estimate.low_memory_gpu_bytes
    download = size(estimate.download_bytes) if estimate.download_bytes else "nothing"
    needs = f"{estimate.name} has {download} to download, and needs {size(whole)} of GPU memory"
    if not room.may_ask:
        if held_bytes and room.most_bytes:
            needs += f" beside the loaded model's {size(held_bytes)}"
            room = room._replace(most_bytes=room.most_bytes - held_bytes)
        return _judged(needs, whole, less or whole, room)
    if await _granted(whole):
        return Fit("fits", f"{needs}. The GPU has just granted that much.")
    if less and await _granted(less):
        return Fit(
            "tight", f"{needs}. The GPU grants only the {size(less)} of low-memory mode.", True
        )
    return Fit("does not fit", f"{needs}. The GPU refuses that much.", True)


async def _granted(count: int) -> bool:
    with gpu.Arena(await gpu.device()) as arena:
        try:
            for start in range(0, count, CHUNK_BYTES):
                arena.allocate(min(CHUNK_BYTES, count - start))
                await arena.settle()
        except tablm.OutOfMemoryError:
            return False
    return True
