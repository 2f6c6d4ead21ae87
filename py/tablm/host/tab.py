"""The headless tab behind `tablm api`: it is kept alive, and takes many requests at once.

A request goes in as one line. Out come "parts", the chunks that one step of the model has added
to all streams, and each request's "outcome". So no token waits for the host.
"""

import asyncio
import concurrent.futures
import contextlib
import itertools
import json
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tablm.host import HostError, say
from tablm.host.session import Session, SessionError

Json = dict[str, Any]

_GUEST = "tablm.host.api_guest:"
_MOST_FAILED_STARTS = 3


class Wanted(NamedTuple):
    """The arguments of `api_guest.load`."""

    source: str
    options: Json


@dataclass
class Job:
    """What has come for one request."""

    parts: list[Json] = field(default_factory=list)
    outcome: Json | None = None  # its result or its failure
    news: asyncio.Event = field(default_factory=asyncio.Event)

    async def new_parts(self) -> list[Json]:
        """Waits for some, or for the outcome."""
        await self.news.wait()
        self.news.clear()
        parts, self.parts = self.parts, []
        return parts


class Tab:
    """`keep_alive` has a thread to itself. All else belongs to `loop`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.models: list[Json] = []  # the name and the context of each
        self._loop, self._numbers = loop, itertools.count(1)
        self._jobs: dict[int, Job] = {}
        self._session: Session | None = None
        self._ready, self.first_start = asyncio.Event(), asyncio.Event()
        self._writer = concurrent.futures.ThreadPoolExecutor(1)  # one, so that lines keep order

    def keep_alive(
        self, new_session: Callable[[], Session], wanted: list[Wanted], ready: Callable[[], None]
    ) -> None:
        """Never returns. `ready` is called once, when the models are first loaded."""
        failed_starts = 0
        while True:
            try:
                with new_session() as session:
                    adapter = session.call("tablm.host.guest:describe_gpu", timeout=120)
                    session.on_message = _show_progress
                    first, self.models = not self.models, [_load(session, *each) for each in wanted]
                    failed_starts, session.on_message = 0, self._receive
                    self._loop.call_soon_threadsafe(self._use, session, "")
                    if first:
                        ready()
                    say(f"ready; adapter: {adapter}")
                    try:
                        session.listen()
                    except SessionError as error:  # now, as closing a browser takes a while
                        self._loop.call_soon_threadsafe(self._use, None, str(error))
                        raise
            except SessionError as error:
                if not self.models or (failed_starts := failed_starts + 1) > _MOST_FAILED_STARTS:
                    raise
                say(f"{str(error).splitlines()[0]} Starting the browser again.")

    @contextlib.asynccontextmanager
    async def job(self, model: int, route: str, body: Json) -> AsyncIterator[Job]:
        """It waits for a browser that is starting. Leaving the block early cancels the work."""
        while not (session := self._session):
            await self._ready.wait()
        job = self._jobs[number := next(self._numbers)] = Job()
        self._writer.submit(session.tell, f"{_GUEST}request", number, model, route, body)
        try:
            yield job
        finally:
            if self._jobs.pop(number, None):
                self._writer.submit(session.tell, f"{_GUEST}cancel", number)

    def _use(self, session: Session | None, why_not: str) -> None:
        self._session = session
        if session:
            self.first_start.set()
            return self._ready.set()
        self._ready.clear()
        message = f"{why_not.splitlines()[0]} The browser is starting again: repeat the request."
        for number in list(self._jobs):
            self._end(number, {"failure": {"name": "SessionError", "message": message}})

    def _receive(self, message: str) -> None:
        self._loop.call_soon_threadsafe(self._deliver, json.loads(message))

    def _deliver(self, message: Json) -> None:
        for number, part in message.get("parts", ()):
            if job := self._jobs.get(number):
                job.parts.append(part)
                job.news.set()
        if "outcome" in message:
            self._end(*message["outcome"])

    def _end(self, number: int, outcome: Json) -> None:
        if job := self._jobs.pop(number, None):
            job.outcome = outcome
            job.news.set()


def _load(session: Session, source: str, options: Json) -> Json:
    outcome = session.call(f"{_GUEST}load", source, options)
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr)
    if failure := outcome.get("failure"):
        raise HostError(failure.get("traceback") or failure["message"])
    return dict(outcome["result"])


def _show_progress(message: str) -> None:
    _, (done, total) = json.loads(message)["parts"][-1]
    if sys.stderr.isatty():
        print(f"\rLoading: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB", end="", file=sys.stderr)
