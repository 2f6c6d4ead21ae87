"""The Lab tab: `tablm.lab`'s functions, on the current model."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import tablm
from tablm import browser
from tablm.app.figures import read_number
from tablm.app.panel import Panel, checked_options
from tablm.app.session import Session
from tablm.storage.downloads import download

WITHOUT_A_MODEL = ("tune", "report")
NUMBERS = ("prefill", "decode", "runs", "tokens", "layer", "tolerance")


class LabPanel(Panel):
    name = "lab"
    shows_warnings = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._progress: dict[str, Any] | None = None
        self._models = 0  # tells the page when what it shows is of an earlier model
        session.on_model_change.append(self._leave_model)

    def state(self) -> dict[str, Any]:
        model = self.session.model
        return {
            "model": model.name if model else None,
            "modelNumber": self._models,
            "sizes": tablm.lab.common.usual_sizes(model) if model else {},
            "progress": self._progress,
            "warnings": " ".join(self.warnings),
        }

    async def submit(self, verb: str, typed: dict[str, Any]) -> None:
        """From a form, whose blank fields keep their defaults."""
        given = {k: v for k, v in typed.items() if (v.strip() if isinstance(v, str) else v)}
        options = {k: read_number(k, v) if k in NUMBERS else v for k, v in given.items()}
        await self.run(verb, options)

    async def run(self, verb: str, options: object) -> object:
        with self.job():
            function: Callable[..., Awaitable[object]] = getattr(tablm.lab, verb)
            takes = inspect.signature(function).parameters
            chosen = checked_options(verb, options, [*takes][1:])
            model = self.session.model if verb in WITHOUT_A_MODEL else self.session.require_model()
            if verb == "bench" and model:
                chosen = tablm.lab.common.usual_sizes(model) | chosen
            if "progress" in takes:
                chosen["progress"] = self._show
            try:
                self._show("working")
                result = await function(model, **chosen)
            finally:
                self._progress = None
            self.emit("result", {"verb": verb, "data": result})
            return result
        return None

    async def save_report(self, markdown: str) -> None:
        await download("tablm-report.md", browser.blob([markdown.encode()]))

    def dismiss(self) -> None:
        super().dismiss()
        self.warnings = []

    def _show(self, stage: str, done: int = 0, total: int = 0) -> None:
        text = f"{stage[0].upper()}{stage[1:]}…"
        self._progress = {"text": text, "fraction": done / total if done else None}
        self.draw()

    def _leave_model(self) -> None:
        self.stop()
        self.dismiss()
        self._models += 1
