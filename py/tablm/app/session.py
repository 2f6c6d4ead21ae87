"""What the panels share: the REPL's globals, and the way to the page."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import tablm


class Session:
    """The globals `model` and `run` are the one record of what is current, so none disagrees."""

    def __init__(self, post: Callable[[str], None], namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        namespace.update(tablm=tablm, model=None, run=None)
        self.on_model_change: list[Callable[[], None]] = []
        self.on_refresh: list[Callable[[], None]] = []
        self.on_storage_change: list[Callable[[], object]] = []
        self.examples: tablm.Examples | None = None  # those in the fine-tuning form
        self.retired: list[tablm.Model] = []  # replaced, but an open run adapts them
        self._post = post
        self._last_model: tablm.Model | None = None
        self._drawn: tuple[object, ...] = self._current()

    @property
    def model(self) -> tablm.Model | None:
        """None if the name is unbound, or holds a closed model or something else."""
        model = self.namespace.get("model")
        if model is None:  # asked first, here and for a run, as naming the class imports it
            return None
        return model if isinstance(model, tablm.Model) and not model.closed else None

    @property
    def run(self) -> tablm.Run | None:
        run = self.namespace.get("run")
        return run if run is not None and isinstance(run, tablm.Run) and not run.closed else None

    def require_model(self) -> tablm.Model:
        if not (model := self.model):
            raise tablm.UsageError("There is no model yet. Load one, then try this again.")
        return model

    def require_run(self) -> tablm.Run:
        if not (run := self.run):
            raise tablm.UsageError("No run is open. Start one, or continue a saved one.")
        return run

    def storage_changed(self) -> None:
        """Tell the panels that the saved runs and models may be different now."""
        for listener in self.on_storage_change:
            listener()

    def replace_model(self, model: tablm.Model | None) -> None:
        """Make `model` current, and close the old one unless a name or a run needs it."""
        old, self.namespace["model"] = self.model, model
        self.retired += [old] if old else []
        self.refresh()

    def _current(self) -> tuple[object, ...]:
        return self.model, self.model and self.model.adapter, self.run

    def follow(self) -> None:
        """Notice what code that is still running has done. This costs little if it is nothing."""
        if self._current() != self._drawn:
            self.refresh()
            self.storage_changed()

    def refresh(self) -> None:
        """Notice an assignment to `model`, and let every panel bring the page up to date."""
        self._drawn = self._current()
        if self.model is not self._last_model:
            self._last_model = self.model
            for listener in self.on_model_change:
                listener()
        if self.retired:
            self._close_retired()
        for listener in self.on_refresh:
            listener()

    def _close_retired(self) -> None:
        named = [value for name, value in self.namespace.items() if name != "_"]
        bases = [
            run.base
            for run in named
            if isinstance(run, tablm.training.FinetuningRun) and not run.closed
        ]
        retired, self.retired = self.retired, []
        for model in retired:
            if model.closed or any(value is model for value in named):
                continue
            if model in bases:
                self.retired.append(model)
            else:
                model.close()

    def emit(self, panel: str, event: str, data: object) -> None:
        self._post(json.dumps({"panel": panel, "event": event, "data": data}))


def full_name(model: tablm.Model) -> str:
    """With the adapter that is on, as a run's own model is named."""
    return f"{model.name} + {model.adapter.name}" if model.adapter else model.name
