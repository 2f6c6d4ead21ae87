"""Calls that run side by side. Each has a number, may send parts, and can be cancelled."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from tablm.errors import ChoiceError, Error

Part = tuple[int, object]  # a call's number, and a chunk of its reply or its progress


class Calls:
    """`post` gets the parts of all calls together, so a step of the model costs one message."""

    def __init__(self, post: Callable[[list[Part]], object]) -> None:
        self._post = post
        self._running: dict[int, asyncio.Task[Any] | None] = {}
        self._unsent: list[Part] = []

    async def run(self, number: int, work: Awaitable[object]) -> dict[str, Any]:
        """Its `result` or its `failure`, once all its parts are posted."""
        self._running[number] = asyncio.current_task()
        try:
            return {"result": await work}
        except asyncio.CancelledError:
            return {"failure": {"name": "AbortError", "message": "It was stopped."}}
        except BaseException as error:  # even SystemExit, which would end the interpreter
            return {"failure": _described(error)}
        finally:
            del self._running[number]
            self._flush()

    def send(self, number: int, part: object) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append((number, part))

    def progress(self, number: int) -> Callable[[int, int], None]:
        return lambda done, total: self.send(number, [done, total])

    def cancel(self, number: int) -> None:
        if task := self._running.get(number):
            task.cancel()

    def _flush(self) -> None:
        parts, self._unsent = self._unsent, []
        if parts:
            self._post(parts)


def _described(error: BaseException) -> dict[str, object]:
    failure: dict[str, object] = {"name": type(error).__name__, "message": str(error)}
    if isinstance(error, ChoiceError):
        failure["choices"] = error.choices
    if not isinstance(error, Error):
        failure["traceback"] = "".join(traceback.format_exception(error))
    return failure
