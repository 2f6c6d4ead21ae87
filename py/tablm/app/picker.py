"""Loading and unloading the current model, and the models that the browser keeps."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import weakref
from collections.abc import Iterator
from typing import Any

import tablm
from tablm import browser
from tablm.app import catalogue
from tablm.app.figures import read_number, size
from tablm.app.fit import Room, check_fit, room_of
from tablm.app.load_progress import LoadProgress, name_of
from tablm.app.panel import Panel, checked_options
from tablm.app.session import Session, full_name
from tablm.storage import http, hub

SWITCHES = {"on": True, "off": False}


class PickerPanel(Panel):
    name = "picker"
    shows_warnings = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._progress: LoadProgress | None = None
        self._cached: list[tablm.CachedModel] = []
        self._unlisted: str | None = None  # why there is no list
        self._unfinished: str | None = None  # the id of the copy that the last load left
        self._alternatives: list[str] = []
        self._origins: weakref.WeakKeyDictionary[tablm.Model, tuple[object, dict[str, Any]]]
        self._origins = weakref.WeakKeyDictionary()
        self._looking = asyncio.Lock()  # or an older list could arrive last
        self._room: Room | None = None
        self._death: tuple[str, int] | None = None  # what a tab was loading when it died
        self._choices = catalogue.choices([], None)
        session.on_storage_change.append(lambda: asyncio.ensure_future(self.call("look")))
        session.on_model_change.append(self._change_model)

    def state(self) -> dict[str, Any]:
        model = self.session.model
        unfinished = (each for each in self._cached if each.id == self._unfinished)
        death = [catalogue.advice_after_a_death(*self._death, self._choices)] if self._death else []
        return {
            "choices": self._choices,
            "model": _summary(model, model in self._origins) if model else None,
            "retired": [
                f"{each.name} keeps {size(each.gpu_bytes)} on the GPU until the run that "
                "fine-tunes it is closed."
                for each in self.session.retired
            ],
            "notes": " ".join([*(model.notes if model else ()), *self.warnings, *death]),
            "progress": self._progress.state if self._progress else None,
            "unfinished": next((_offer(each) for each in unfinished if not each.complete), None),
            "alternatives": self._alternatives,
            "cached": [_cached_row(each) for each in self._cached],
            "cachedNote": self._unlisted or (None if self._cached else "None yet."),
        }

    async def survey(self, touch_points: int) -> None:
        """Find out what room this device has. Only the page knows of a touch screen."""
        navigator = browser.scope().navigator
        room = room_of(navigator.userAgent, getattr(navigator, "deviceMemory", None), touch_points)
        try:
            await tablm.gpu.device()
        except tablm.GPUError:  # the device panel says why
            room = room._replace(has_gpu=False)
        self._room = room
        self._update_choices()

    def report_death(self, name: str, file_bytes: int) -> None:
        self._death = name, file_bytes
        self._update_choices()

    async def submit(self, action: str, source: object, typed: dict[str, str]) -> object:
        """`load` or `check` a source, load the `cached` model of an id, or `reload` the current
        one. Blank is the default.
        """
        options: dict[str, Any] = {name: text for name, text in typed.items() if text.strip()}
        if "context" in options:
            options["context"] = read_number("context", options["context"])
        options |= {k: SWITCHES[options[k]] for k in ("cache", "low_memory") if k in options}
        if action == "check":
            options.pop("low_memory", None)
            return await self._check(source, options)
        if action == "cached":
            source = next((each for each in self._cached if each.id == source), None)
            if not source:
                raise tablm.UsageError("That download has been deleted meanwhile.")
            options["cache"] = True
        if action == "reload":
            await self.reload(options.get("context"))
        else:
            await self.load(source, options)
        return None

    async def load(
        self, source: object, options: object, adapter: tablm.Adapter | None = None
    ) -> None:
        """If there is room, the old model stays until the new one is whole, in case that fails."""
        before, may_go_on = self._cached, False
        with self._working(source, "Opening the file…"):
            names = [*inspect.signature(tablm.load).parameters]
            chosen = checked_options("load", options, names[1:])
            try:
                model = await tablm.load(source, progress=self._take_bytes, **chosen)
            except (tablm.Error, asyncio.CancelledError) as error:
                from tablm.app.picked_adapters import is_adapter

                if isinstance(error, tablm.Error) and await is_adapter(source):
                    return await self._use_adapter_in(source)
                may_go_on = isinstance(error, tablm.SourceError | asyncio.CancelledError)
                raise
            if adapter:
                await model.use_adapter(adapter)
            self._origins[model] = source, chosen
            warned = [each for each in self.warnings if each not in model.notes]
            self.session.replace_model(model)
            self.warnings = warned
        await self.look()
        if may_go_on:
            self._unfinished = _left_by(source, before, self._cached)
        return None

    def _take_bytes(self, done: int, total: int) -> None:
        old, room = self.session.model, self._room_now()
        if old and room and not room.holds_both(old.gpu_bytes, total):
            self.session.replace_model(None)
        if self._progress:
            self._progress.show_bytes(done, total)

    async def reload(self, context: int | None) -> None:
        """Load the current model again as it was, but for its context."""
        model = self.session.require_model()
        if model not in self._origins:
            raise tablm.UsageError(
                f"{model.name} was made in Python. Load it again there, with another context."
            )
        source, options = self._origins[model]
        await self.load(source, {**options, "context": context}, model.adapter)

    async def _check(self, source: object, options: dict[str, Any]) -> object:
        with self._working(source, "Reading the file's header…") as progress:
            estimate = await tablm.estimate(source, **options)
            progress.show("Checking the memory…")
            held = self.session.model.gpu_bytes if self.session.model else 0
            return (await check_fit(estimate, self._room_now() or Room(), held))._asdict()
        return None

    def current(self) -> dict[str, Any]:
        model = self.session.require_model()
        return {"name": model.name, "context": model.context, "gpu_bytes": model.gpu_bytes}

    def unload(self) -> None:
        self.dismiss()
        self.session.replace_model(None)

    def dismiss(self) -> None:
        super().dismiss()
        self._alternatives, self._unfinished = [], None

    def _change_model(self) -> None:
        self.dismiss()
        self.warnings, self._death = [], None
        self._update_choices()

    async def open_adapter(self, files: list[object]) -> None:
        with self._working(files, "Opening the adapter…"):
            await self._use_adapter_in(files)

    async def _use_adapter_in(self, files: object) -> None:
        await tablm.load_adapter(self._model_to_adapt(name_of(files)), files)

    async def use_saved_adapter(self, name: str) -> None:
        """That of the saved run of this name."""
        from tablm.training.lora.saved_adapter import saved_adapter

        with self._working(name, "Opening the adapter…"):
            model = self._model_to_adapt(name)
            await model.use_adapter(await saved_adapter(model, name))

    def _model_to_adapt(self, adapter: str) -> tablm.Model:
        if not self.session.model:
            raise tablm.UsageError(
                f"{adapter} needs a model to adapt. Load the model that it was made for, and then "
                "open it again."
            )
        return self.session.model

    async def remove_adapter(self) -> None:
        await self.session.require_model().use_adapter(None)

    async def look(self) -> None:
        async with self._looking:
            try:
                self._cached, self._unlisted = await tablm.cached_models(), None
            except tablm.Error as error:
                self._cached, self._unlisted = [], str(error)
            self._update_choices()

    def _update_choices(self) -> None:
        self._choices = catalogue.choices(self._cached, self._room_now())

    def _room_now(self) -> Room | None:
        if self._room and self._death and self._death[1]:
            return self._room.after_a_death(self._death[1])
        return self._room

    async def delete(self, id: str) -> None:
        with self.job():
            await tablm.delete_cached_model(id)
        await self.look()

    @contextlib.contextmanager
    def _working(self, source: object, text: str) -> Iterator[LoadProgress]:
        with self.job():
            self.dismiss()
            self._progress = LoadProgress(source, self.draw)
            try:
                self._progress.show(text)
                with http.reporting_retries(self._progress.show_retry):
                    yield self._progress
            except tablm.ChoiceError as error:
                if not isinstance(source, str):  # picked files have to be picked again
                    raise
                self._alternatives = error.choices
                raise tablm.ChoiceError(str(error).partition("\n")[0], error.choices) from None
            finally:
                self._progress = None


def _left_by(
    source: object, before: list[tablm.CachedModel], after: list[tablm.CachedModel]
) -> str | None:
    """The id of the unfinished copy that a load of `source` added to, or would have."""
    url = getattr(source, "url", None)
    if isinstance(source, str):
        url = http.shown(http.absolute(hub.resolve(hub.cleaned(source))))
    partial = (each for each in after if each.stored_bytes and not (each.complete or each.problem))
    return next((each.id for each in partial if each not in before or each.url == url), None)


def _offer(copy: tablm.CachedModel) -> dict[str, str]:
    held = f"{size(copy.stored_bytes)} of the {size(copy.size)}"
    return {"id": copy.id, "text": f"This browser keeps {held} of {copy.name}."}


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
