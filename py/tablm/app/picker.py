"""Loading and unloading the current model, and the models that the browser keeps."""

import asyncio
import contextlib
import inspect
import time
import weakref
from collections.abc import Iterator
from typing import Any

import tablm
from tablm import browser
from tablm.app import catalogue
from tablm.app.figures import duration, read_number, size
from tablm.app.fit import check_fit
from tablm.app.panel import Panel, checked_options
from tablm.app.session import Session, full_name

SWITCHES = {"on": True, "off": False}
STEADY_SECONDS = 2  # before which a rate says little


class PickerPanel(Panel):
    name = "picker"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._progress: dict[str, Any] | None = None
        self._first_bytes: tuple[float, int] | None = None  # when they came, and how many
        self._cached: list[tablm.CachedModel] = []
        self._unlisted: str | None = None  # why there is no list
        self._alternatives: list[str] = []
        self._origins = weakref.WeakKeyDictionary[tablm.Model, tuple[object, dict[str, Any]]]()
        self._looking = asyncio.Lock()  # or an older list could arrive last
        self._memory_gib = getattr(browser.scope().navigator, "deviceMemory", None)
        self._choices = catalogue.choices([], self._memory_gib)
        session.on_storage_change.append(lambda: asyncio.ensure_future(self.call("look")))

    def state(self) -> dict[str, Any]:
        model = self.session.model
        return {
            "choices": self._choices,
            "model": _summary(model, model in self._origins) if model else None,
            "retired": [
                f"{each.name} keeps {size(each.gpu_bytes)} on the GPU until the run that "
                "fine-tunes it is closed."
                for each in self.session.retired
            ],
            "progress": self._progress,
            "alternatives": self._alternatives,
            "cached": [_cached_row(each) for each in self._cached],
            "cachedNote": self._unlisted or (None if self._cached else "None yet."),
        }

    async def submit(self, action: str, source: object, typed: dict[str, str]) -> object:
        """`load` or `check` a source, or load the `cached` model of an id. Blank is the default."""
        options: dict[str, Any] = {name: text for name, text in typed.items() if text.strip()}
        if "context" in options:
            options["context"] = read_number("Context", options["context"])
        options |= {k: SWITCHES[options[k]] for k in ("cache", "low_memory") if k in options}
        if action == "check":
            options.pop("low_memory", None)
            return await self._check(source, options)
        if action == "cached":
            source = next((each for each in self._cached if each.id == source), None)
            if not source:
                raise tablm.UsageError("That download has been deleted meanwhile.")
            options["cache"] = True
        await self.load(source, options)
        return None

    async def load(
        self, source: object, options: object, adapter: tablm.Adapter | None = None
    ) -> None:
        """The old model stays until the new one is whole, so a failure or a stop costs nothing."""
        with self._working(source, "Opening the file…"):
            names = [*inspect.signature(tablm.load).parameters]
            chosen = checked_options("load", options, names[1:])
            model = await tablm.load(source, progress=self._show_bytes, **chosen)
            if adapter:
                await model.use_adapter(adapter)
            self._origins[model] = source, chosen
            self.session.replace_model(model)
        await self.look()

    async def reload(self, context: int) -> None:
        """Load the current model again as it was, but for its context."""
        model = self.session.require_model()
        if model not in self._origins:
            raise tablm.UsageError(
                f"{model.name} was made in Python. Load it again there, with a larger context."
            )
        source, options = self._origins[model]
        await self.load(source, {**options, "context": context}, model.adapter)

    async def _check(self, source: object, options: dict[str, Any]) -> object:
        with self._working(source, "Reading the file's header…"):
            estimate = await tablm.estimate(source, **options)
            self._show("Asking the GPU for the memory…")
            return (await check_fit(estimate))._asdict()
        return None

    def current(self) -> dict[str, Any]:
        model = self.session.require_model()
        return {"name": model.name, "context": model.context, "gpu_bytes": model.gpu_bytes}

    def unload(self) -> None:
        self.error = None
        self.session.replace_model(None)

    async def remove_adapter(self) -> None:
        await self.session.require_model().use_adapter(None)

    async def look(self) -> None:
        async with self._looking:
            try:
                self._cached, self._unlisted = await tablm.cached_models(), None
            except tablm.Error as error:
                self._cached, self._unlisted = [], str(error)
            self._choices = catalogue.choices(self._cached, self._memory_gib)

    async def delete(self, id: str) -> None:
        with self.job():
            await tablm.delete_cached_model(id)
        await self.look()

    @contextlib.contextmanager
    def _working(self, source: object, text: str) -> Iterator[None]:
        with self.job():
            self._alternatives, self._first_bytes = [], None
            try:
                self._show(text)
                yield
            except tablm.ChoiceError as error:
                if not isinstance(source, str):  # picked files have to be picked again
                    raise
                self._alternatives = error.choices
                raise tablm.ChoiceError(str(error).partition("\n")[0], error.choices) from None
            finally:
                self._progress = None

    def _show_bytes(self, done: int, total: int) -> None:
        if done >= total:
            return self._show("Compiling kernels…")
        text, now = f"Loading {size(done)} of {size(total)}", time.perf_counter()
        since, before = self._first_bytes = self._first_bytes or (now, done)
        if now - since > STEADY_SECONDS and done > before:
            rate = (done - before) / (now - since)
            text += f" · {size(int(rate))}/s · {duration((total - done) / rate)} left"
        return self._show(text, done / total)

    def _show(self, text: str, fraction: float | None = None) -> None:
        self._progress = {"text": text, "fraction": fraction}
        self.session.refresh()


def _summary(model: tablm.Model, can_reload: bool) -> dict[str, Any]:
    details = f"{size(model.gpu_bytes)} on the GPU · context {model.context:,}"
    details += " · low-memory mode" if model.low_memory else ""
    return {
        "name": full_name(model),
        "hasAdapter": bool(model.adapter),
        "context": model.context,
        "largest_context": model.engine.network.trained_context,
        "can_reload": can_reload,
        "details": details,
        "notes": " ".join(model.notes),
    }


def _cached_row(model: tablm.CachedModel) -> dict[str, Any]:
    held = (
        size(model.size) if model.complete else f"{size(model.stored_bytes)} of {size(model.size)}"
    )
    return {
        "id": model.id,
        "name": model.name,
        "details": model.problem or f"{held} · {model.url}",
        "verb": None if model.problem else "Load" if model.complete else "Resume",
    }
