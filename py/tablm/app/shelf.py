"""The runs in browser storage."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import tablm
from tablm.app.figures import size
from tablm.app.panel import Panel
from tablm.app.session import Session


class ShelfPanel(Panel):
    name = "shelf"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._runs: list[tablm.training.SavedRun] = []
        self._unreadable: str | None = None  # why there is no list
        self._activity: str | None = None
        self._stoppable = False
        self._refused_file: object = None  # one that may be imported under another name
        self._looking = asyncio.Lock()  # or an older list could arrive last
        session.on_storage_change.append(lambda: asyncio.ensure_future(self.call("look")))

    def state(self) -> dict[str, Any]:
        run = self.session.run
        rows = [_row(saved, run) for saved in self._runs]
        if run and run.name and all(row["name"] != run.name for row in rows):
            # Storage had no room to save it, but it can still be exported.
            rows.insert(0, _row(tablm.training.SavedRun(run.name), run))
        return {
            "runs": rows,
            "offer": next((row for row in rows[:1] if row["verb"] == "Continue"), None),
            "note": self._unreadable or (None if rows else "None yet."),
            "activity": self._activity,
            "stoppable": self._stoppable,
            "needsName": self._refused_file is not None,
        }

    async def look(self) -> None:
        async with self._looking:
            try:
                self._runs, self._unreadable = await tablm.saved_runs(), None
            except tablm.Error as error:
                self._unreadable = str(error)

    async def export(self, name: str) -> None:
        await self._work(f"Exporting {name}…", lambda: tablm.export_run(name))

    async def delete(self, name: str) -> None:
        await self._work(f"Deleting {name}…", lambda: tablm.delete_run(name), stoppable=False)

    async def import_file(self, file: object, name: str | None = None) -> None:
        async def store() -> None:
            try:
                await tablm.import_run(file, name)
            except tablm.UsageError:  # its name is taken, or is no name
                self._refused_file = file
                raise

        await self._work("Importing…", store)

    async def import_as(self, name: str) -> None:
        await self.import_file(self._refused_file, name)

    async def _work(
        self, activity: str, work: Callable[[], Awaitable[None]], stoppable: bool = True
    ) -> None:
        with self.job():
            self._stoppable = stoppable
            self._activity, self._refused_file = activity, None
            try:
                self.draw()
                await work()
            finally:
                self._activity = None
                await self.look()


def _row(saved: tablm.training.SavedRun, run: tablm.Run | None) -> dict[str, Any]:
    is_open = bool(run and run.name == saved.name)
    progress = f"step {saved.step:,} of {saved.total_steps:,}"
    details = f"{progress} · {saved.data} · {size(saved.stored_bytes)}"
    verb = "Continue" if saved.step < saved.total_steps else "Open"
    return {
        "name": saved.name,
        "progress": progress,
        "details": "open in this tab" if is_open else saved.problem or details,
        "savedAt": None if is_open or saved.problem else saved.saved_at,
        "verb": None if run or saved.problem else verb,
        "exportable": is_open or not saved.problem,
        "deletable": not is_open,
        "hasAdapter": saved.task == tablm.training.FinetuningRun.task and saved.step > 0,
    }
