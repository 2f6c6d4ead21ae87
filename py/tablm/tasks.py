"""Jobs that end together, and jobs that must not be cut short."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def together(*jobs: Coroutine[Any, Any, Any]) -> list[Any]:
    """Like `asyncio.gather`, but the first failure ends the rest. Unlike a task group, it raises
    that failure itself, so that `except tablm.Error` catches it.
    """
    if len(jobs) == 1:  # a task costs a turn of the event loop
        return [await jobs[0]]
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def seen_through(job: Awaitable[T], undo: Callable[[T], object] | None = None) -> T:
    """A promise goes on although its waiter is cancelled. Here a cancel waits for the job's end,
    and then for `undo`, which gives back what the job took, such as a file's lock.
    """
    running = asyncio.ensure_future(job)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:

        async def clear_up() -> None:
            with contextlib.suppress(Exception):
                result = await running
                if undo and inspect.isawaitable(undoing := undo(result)):
                    await undoing

        await asyncio.shield(clear_up())
        raise
