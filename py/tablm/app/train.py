"""Starting, pausing and closing the current run."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import tablm
from tablm.app.figures import read_number
from tablm.app.panel import Panel
from tablm.app.run_view import RunView
from tablm.app.session import Session

DRAW_SECONDS = 0.25
TRAINING, FROM_PYTHON, PAUSING = "Training", "Training from Python", "Pausing…"


class TrainPanel(Panel):
    name = "train"
    shows_warnings = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._view: RunView | None = None
        self._progress: dict[str, Any] | None = None  # until there is a run
        self._activity: str | None = None  # what is being done with it
        self._own_task: asyncio.Task[Any] | None = None  # the last in which this tab trained
        self._stopped_at: int | None = None  # the step at which Pause last stopped Python's code
        self._copy: tuple[tablm.Adapter, int] | None = None  # given to the chat, and of which step
        session.on_model_change.append(self.forget_refusal)  # it may have asked for this model

    def form(self) -> dict[str, Any]:
        from tablm.app import run_form

        return run_form.offer()

    async def watch(self) -> None:
        """Draws on a timer: steps can come faster than frames, and from the prompt as well."""
        while True:
            await asyncio.sleep(DRAW_SECONDS)
            self.session.follow()
            if self._view:
                self.draw()

    def state(self) -> dict[str, Any]:
        if not (view := self._follow()):
            return {"run": None, "progress": self._progress}
        run, activity = view.run, self._status()
        finished = run.step >= run.total_steps
        controls = {
            "pause": activity in (TRAINING, FROM_PYTHON),
            "resume": not activity and not finished,
            "finish": activity in (TRAINING, None) and run.step > 0 and not finished,
            "close": not activity,
        }
        rest = "Finished" if finished else "Paused" if run.step else "Ready"
        drawn = view.state()
        drawn["warnings"] = [*dict.fromkeys([*drawn["warnings"], *self.warnings])]
        return {
            "run": {**drawn, "status": activity or rest, "controls": controls},
            "adapting": self._chat_adapter()
            if isinstance(run, tablm.training.FinetuningRun)
            else None,
            "progress": None,
            "stored": bool(run.name),
            "mayLoseSteps": bool(activity or self.error or (run.step and not run.name)),
        }

    def _chat_adapter(self) -> dict[str, Any]:
        adapter = self.session.model.adapter if self.session.model else None
        if self._copy and self._copy[0] is adapter:
            return {"inChat": True, "which": f"as it was at step {self._copy[1]:,}"}
        return {
            "inChat": False,
            "which": f"in place of {adapter.name}" if adapter else "as it is now",
        }

    def _follow(self) -> RunView | None:
        """Notice what the prompt has done with `run`."""
        run = self.session.run
        if run is not (self._view.run if self._view else None):
            if self._activity == TRAINING:
                self.pause()
            self._view, self._copy = RunView(run) if run else None, None
            if run and not self._job:  # what went wrong before is not about this run
                self.error, self.warnings = None, []
        if self._view:
            self._view.catch_up(training=self._status() in (TRAINING, FROM_PYTHON))
        return self._view

    def _pythons_task(self) -> asyncio.Task[Any] | None:
        """The one in which the user's code trains the run: the prompt's, or one behind it."""
        task = self.session.run.training_task if self.session.run else None
        return None if task is self._own_task else task

    def _status(self) -> str | None:
        if self._activity or not (task := self._pythons_task()):
            return self._activity
        is_stopping = task.cancelling() and self._stopped_at == self.session.require_run().step
        return PAUSING if is_stopping else FROM_PYTHON

    async def start(self, form: dict[str, Any]) -> None:
        from tablm.app import run_form

        with self.job():
            with self._preparing("Reading the data…"):
                preset = form["preset"]
                settings = run_form.read_settings(preset, form["settings"], form["steps"])
                name = await _new_name(form["name"], preset) if form["keep"] else None
                options = run_form.read_data(form["data"])
                usual = (
                    None if options.get("tokenizer") else tablm.training.PRESETS[preset].vocab_size
                )
                vocab_size = settings.pop("vocab_size", usual)
                data = await tablm.dataset(**options, vocab_size=vocab_size, progress=self._show)
                self._show("Compiling kernels")
                run = await tablm.pretrain(data, preset=preset, name=name, **settings)
            await self._begin(run)

    async def finetune(self, form: dict[str, Any]) -> None:
        with self.job():
            model, examples = self.session.require_model(), self.session.examples
            if not examples:
                raise tablm.UsageError("Choose a file of examples that can be read.")
            with self._preparing("Compiling kernels…"):
                typed = {key: text for key, text in form["settings"].items() if text.strip()}
                settings: dict[str, Any] = {
                    k: v if k == "targets" else read_number(k, v) for k, v in typed.items()
                }
                name = await _new_name(form["name"], "tuned") if form["keep"] else None
                run = await tablm.finetune(
                    model, examples, name=name, skip_long=form["skipLong"], **settings
                )
            await self._begin(run)

    async def _begin(self, run: tablm.Run) -> None:
        self.session.namespace["run"] = run
        if run.name:
            with self._doing("Saving…"):
                await run.checkpoint()  # so that a reload finds it, and its data
        await self._train(run)

    async def open(self, name: str) -> None:
        """Go on with a saved run."""
        with self.job():
            await self._train(await self._open(name))

    async def _open(self, name: str) -> tablm.Run:
        with self._preparing(f"Opening {name}…"):
            tasks = {saved.name: saved.task for saved in await tablm.saved_runs()}
            if tasks.get(name) != tablm.training.FinetuningRun.task:
                run: tablm.Run = await tablm.pretrain(name=name)
            elif model := self.session.model:
                run = await tablm.finetune(model, name=name)
            else:
                raise tablm.UsageError(f"{name} fine-tunes a model. Load that model first.")
        self.session.namespace["run"] = run
        return run

    async def resume(self) -> None:
        with self.job():
            run = self.session.require_run()
            if isinstance(run, tablm.training.FinetuningRun) and run.base.closed:
                if not run.name:
                    raise tablm.UsageError(
                        f"{run.base.name} has been closed. This run is not saved, so it cannot "
                        "go on with another copy of that model."
                    )
                run = await self._open(run.name)
            await self._train(run)

    def pause(self) -> None:
        if self._activity == TRAINING:  # only once, or it would interrupt the save that follows
            self._activity = PAUSING
            self.stop()
        elif self._status() == FROM_PYTHON and (task := self._pythons_task()):
            self._stopped_at = self.session.require_run().step
            task.cancel()

    async def finish(self) -> None:
        self.session.require_run().finish_now()
        if not self._status():
            await self.resume()

    async def save(self, ending: str = "safetensors") -> None:
        self.forget_refusal()
        run = self.session.require_run()
        plain = "".join(c if c.isalnum() or c in " -_" else "_" for c in run.name or "model")
        saved = await run.adapter() if isinstance(run, tablm.training.FinetuningRun) else run.model
        await saved.save(f"{plain}.{ending}")

    async def use_in_chat(self, wanted: bool) -> None:
        self.forget_refusal()
        model, run = self.session.require_model(), self.session.require_run()
        if not wanted:
            await model.use_adapter(None)
        elif isinstance(run, tablm.training.FinetuningRun):
            await tablm.training.lora.finetuning.check_adapts(run, model)
            step, adapter = run.step, await run.adapter()
            self._copy = adapter, step
            await model.use_adapter(adapter)

    async def close(self, save: bool = True) -> None:
        with self.job(), self._doing("Closing…"):
            run = self.session.require_run()
            await (run.close() if save else run.discard())
            if self.session.namespace.get("run") is run:
                self.session.namespace["run"] = None

    async def _train(self, run: tablm.Run) -> None:
        self._own_task = asyncio.current_task()
        with self._doing(TRAINING):
            async with contextlib.aclosing(run.steps()) as steps:
                async for step in steps:
                    if step.step >= run.total_steps:
                        self._activity = "Finishing…"
                        if run.config.eval_every:
                            await run.evaluate()
                        if run.config.sample_every:
                            await run.sample()

    @contextlib.contextmanager
    def _doing(self, activity: str) -> Iterator[None]:
        self._follow()  # a run that has just been opened is no reason to pause
        self._activity = activity
        try:
            self.session.refresh()
            yield
        except tablm.StorageError as error:
            raise tablm.StorageError(f"{error} Export downloads the run as it is now.") from None
        finally:
            self._follow()  # while the job lasts, a change of run leaves its error in view
            self._activity = None
            self.session.storage_changed()

    @contextlib.contextmanager
    def _preparing(self, text: str) -> Iterator[None]:
        self._progress = {"text": text, "fraction": None}
        try:
            self.draw()
            yield
        finally:
            self._progress = None

    def _show(self, stage: str, done: int = 0, total: int = 0) -> None:
        if self._progress:
            fraction = done / total if total else None
            self._progress = {"text": f"{stage.capitalize()}…", "fraction": fraction}
            self.draw()


async def _new_name(typed: str, preset: str) -> str:
    """One that is not saved yet, as `pretrain` would go on with that run."""
    taken = {saved.name for saved in await tablm.saved_runs()}
    if not typed.strip():
        return next(name for n in itertools.count(1) if (name := f"{preset}-{n}") not in taken)
    if (name := tablm.training.store.check_name(typed)) in taken:
        raise tablm.UsageError(
            f"A run named {name!r} is saved already. Continue it, or choose another name."
        )
    return name
