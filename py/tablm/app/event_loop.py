"""Fits Pyodide's event loop to a prompt, where a stop or an exit ends only the input.

`time.sleep` and `asyncio.run` wait by suspending their task in the middle of a step. asyncio's own
cancel does not reach such a task until it next awaits, which may be never.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any


def install() -> None:
    from pyodide import ffi, webloop

    suspend = ffi.run_sync

    class Task(webloop.PyodideTask[Any]):
        suspended_on: asyncio.Future[Any] | None = None

        def cancel(self, msg: object = None) -> bool:
            if self.suspended_on is None:
                return bool(super().cancel(msg))
            if self.suspended_on.done():  # and the task is about to go on
                self.suspended_on = asyncio.Future()
            return self.suspended_on.cancel(msg)

    def run_sync(awaitable: Awaitable[Any]) -> Any:
        if not ffi.can_run_sync() or not isinstance(task := asyncio.current_task(), Task):
            return suspend(awaitable)
        task.suspended_on = asyncio.ensure_future(awaitable)
        try:
            suspend(asyncio.wait([task.suspended_on]))
            return task.suspended_on.result()
        finally:
            task.suspended_on = None

    for module in (ffi, webloop):
        vars(module)["run_sync"] = run_sync
    loop: Any = asyncio.get_event_loop()
    task: Callable[..., Task] = Task  # Pyodide's constructor has no annotations.
    loop.set_task_factory(lambda loop, coroutine, **options: task(coroutine, loop=loop, **options))
    # Whoever awaits the task gets its SystemExit. The loop would also throw it at the worker.
    loop._system_exit_handler = loop._keyboard_interrupt_handler = lambda *_: None
