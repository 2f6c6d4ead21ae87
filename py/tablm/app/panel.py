"""The Python half of a panel."""

import asyncio
import contextlib
import contextvars
import inspect
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import tablm
from tablm.app.session import Session

# Why the call that this task carries out has failed. A script is told, as it cannot see the page.
_failure: contextvars.ContextVar[dict[str, str] | None] = contextvars.ContextVar("failure")
_caller: contextvars.ContextVar["Panel"] = contextvars.ContextVar("caller")  # whose call it is

STILL_RUNNING = "The last request is still running. Wait for it, or stop it."


class Panel:
    """The page calls its methods by name, and is sent its `state` whenever that changes."""

    name: ClassVar[str]
    shows_warnings: ClassVar[bool] = False  # if not, those of its calls go to the prompt

    def __init__(self, session: Session) -> None:
        self.session = session
        self.error: str | None = None
        self.warnings: list[str] = []  # since its last job began
        self._refused = False  # whether the error is that of a request that could not be made
        self._job: asyncio.Task[Any] | None = None
        self._drawn: dict[str, Any] | None = None
        session.on_refresh.append(self.draw)

    def state(self) -> dict[str, Any]:
        """What the page draws, as new plain data. `busy` and `error` are added to it."""
        return {}

    def emit(self, event: str, data: object) -> None:
        """For what comes too often to send the whole state, such as a reply's next word."""
        self.session.emit(self.name, event, data)

    async def call(self, action: str, *arguments: object) -> dict[str, object]:
        """The method's `result`, and its `failure` with a name and a message. Each may be None."""
        result = None
        _failure.set(None)
        _caller.set(self)
        self.session.refresh()
        with self._showing_errors():
            answer = getattr(self, action)(*arguments)
            result = await answer if inspect.isawaitable(answer) else answer
        self.session.refresh()
        return {"result": result, "failure": _failure.get()}

    @contextlib.contextmanager
    def job(self) -> Iterator[None]:
        """Long work, one piece at a time. A `stop` or an error leaves the block quietly."""
        if self._job:
            raise tablm.UsageError(STILL_RUNNING)
        self._job, self.error, self.warnings = asyncio.current_task(), None, []
        try:
            with self._showing_errors():
                self.session.refresh()
                yield
        except asyncio.CancelledError:
            _failure.set({"name": "AbortError", "message": "It was stopped."})
        finally:
            self._job = None
            if self.error == STILL_RUNNING:
                self.error = None

    def stop(self) -> None:
        if self._job:
            self._job.cancel()

    def dismiss(self) -> None:
        """The user has turned to something that the error is not about."""
        self.error = None

    def forget_refusal(self) -> None:
        """For when its cause may have gone. An error in the work itself stays in view."""
        if self._refused:
            self.error = None

    @contextlib.contextmanager
    def _showing_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._refused = isinstance(error, tablm.UsageError)
            if isinstance(error, tablm.Error):
                self.error = str(error)
            else:
                traceback.print_exc()
                self.error = f"Unexpected {error!r}. The Python panel has the traceback."
            _failure.set({"name": type(error).__name__, "message": self.error})

    def draw(self) -> None:
        """Send this panel's state, if it has changed."""
        state = {**self.state(), "busy": self._job is not None, "error": self.error}
        if state != self._drawn:
            self._drawn = state
            self.emit("state", state)


def route_warnings() -> None:
    """From now on, a warning goes to the panel whose call caused it."""
    at_the_prompt = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        panel, is_advice = _caller.get(None), issubclass(category, UserWarning)
        if is_advice and panel and panel.shows_warnings:
            if str(message) not in panel.warnings:
                panel.warnings = [*panel.warnings, str(message)]
                panel.draw()
        elif is_advice and where[0].startswith(tablm.__path__[0]):  # a line of ours tells nothing
            print(f"{category.__name__}: {message}", file=sys.stderr)
        else:
            at_the_prompt(message, category, *where, **more)

    warnings.showwarning = show
    # Python would show each only once, though the action may be done again.
    warnings.filterwarnings("always", category=UserWarning, module=r"tablm\.")


def checked_options(function: str, options: object, parameters: list[str]) -> dict[str, Any]:
    """A script's object, as keyword arguments. The panel supplies `progress` itself."""
    names = [name for name in parameters if name != "progress"]
    if not isinstance(options, dict):
        raise tablm.UsageError(f"{function} takes an object of options, not {options!r:.40}.")
    if unknown := sorted(options.keys() - names):
        known = ", ".join(names) or "none"
        raise tablm.UsageError(
            f"{function} has no option {unknown[0]!r:.40}. Its options: {known}."
        )
    return options
