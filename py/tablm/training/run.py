"""The training loop."""

import asyncio
import math
import time
import warnings
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from typing import Any, ClassVar, Protocol

from tablm import gpu
from tablm.browser import JsValue
from tablm.errors import DivergedError, Error, GPUError, StorageError, UsageError, check_range
from tablm.generation import Model
from tablm.text import Tokenizer
from tablm.training.checkpoint import Snapshot
from tablm.training.history import Accuracy, Evaluation, History, Sample, Step
from tablm.training.schedule import Schedule
from tablm.training.store import RunStore, in_memory
from tablm.training.trainer import Batch, Outcome, Trainer

MOST_STEPS_AHEAD, QUEUED_SECONDS = 7, 0.05  # so that the GPU works on through pauses of the tab
MOST_SKIPS_IN_A_ROW = 40  # enough to halve the largest loss scale all the way down
BETWEEN_LOOPS_SECONDS = (
    2  # for which code that trains a few steps at a time still counts as training
)


class Data(Protocol):
    """What the loop needs of a `Dataset`, or of examples."""

    name: str
    tokenizer: Tokenizer
    tokenizer_json: str

    @property
    def warnings(self) -> list[str]: ...
    async def batch(self, seed: int, index: int, rows: int, length: int) -> Batch: ...
    async def held_out(self, rows: int, length: int) -> Batch: ...
    def count_targets(self, rows: Batch) -> tuple[int, int]: ...
    def describe(self) -> tuple[dict[str, Any], list[JsValue]]: ...


class Run(ABC):
    """From `pretrain` or `finetune`. `history`, `evaluations` and `samples` are lists by step.

    It also has its `name`, its `data`, and in `config` the settings in use.
    """

    task: ClassVar[str]

    def __init__(
        self,
        trainer: Trainer,
        data: Data,
        store: RunStore | None,
        history: History,
        finish_from: int | None = None,
    ) -> None:
        self.config, self.data, self.name = trainer.config, data, store.name if store else None
        self.history, self.evaluations = history.steps, history.evaluations
        self.samples = history.samples
        self._history, self._trainer, self._store = history, trainer, store
        self._schedule = Schedule(self.config, finish_from)
        self._in_flight: deque[Outcome] = deque()
        self._lock = asyncio.Lock()
        self._model: Model | None = None
        self._task: weakref.ref[asyncio.Task[Any]] | None = None
        self._training_until = 0.0
        self._saved = (self.step, self._schedule)
        self._saved_at = self._last_outcome_at = time.perf_counter()

    def __repr__(self) -> str:
        progress = f"step {self.step:,} of {self.total_steps:,}"
        return f"<Run {self.name or 'unsaved'}: {self.parameter_count:,} parameters, {progress}>"

    @property
    def step(self) -> int:
        """The steps that the weights have had. While it trains, `history` may be a few behind."""
        return len(self.history) + len(self._in_flight)

    @property
    def total_steps(self) -> int:
        """The step at which the schedule ends."""
        return self._schedule.total_steps

    @property
    def skipped_steps(self) -> int:
        return self._history.skipped

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(w.shape) for w in self._trainer.weights.values())

    @property
    def gpu_bytes(self) -> int:
        return self._trainer.arena.bytes_held + (self._model.gpu_bytes if self._model else 0)

    @property
    def closed(self) -> bool:
        return self._trainer.arena.closed

    @property
    def training_task(self) -> asyncio.Task[Any] | None:
        """The task that is taking steps, or did a moment ago and may go on. Cancel it to pause."""
        task = self._task() if self._task and time.perf_counter() < self._training_until else None
        return task if task and not task.done() else None

    @property
    def model(self) -> Model:
        """An ordinary model on the live weights. Closing it leaves the run as it is."""
        self._trainer.arena.check()
        if not self._model or self._model.closed:
            arena = gpu.Arena(self._trainer.arena.device)
            arena.variants = self._trainer.arena.variants
            self._model = self._make_model(arena)
        return self._model

    async def train(self, steps: int | None = None) -> list[float]:
        """Take `steps` more steps, or go on to the end of the schedule, and give their losses."""
        return [step.loss async for step in self._steps(steps, MOST_STEPS_AHEAD)]

    def steps(self, count: int | None = None) -> AsyncGenerator[Step]:
        """The same, one step at a time. When the loop ends or is left, a named run is saved."""
        return self._steps(count, 1)

    def finish_now(self) -> None:
        """Lower the learning rate from here, over `decay_fraction` of the tokens so far."""
        early = replace(self._schedule, finish_from=self.step * self.config.step_tokens)
        if early.end < self._schedule.end:
            self._schedule = early

    async def evaluate(self) -> Evaluation | Accuracy:
        """The loss on the held-out set, which is the same every time."""
        async with self._lock:
            await self._recover()
            return await self._evaluate()

    async def sample(self) -> Sample:
        """What the weights now make of `sample_prompt`. It joins `samples`, once for a step."""
        async with self._lock:
            await self._recover()
            if not self.samples or self.samples[-1].step != self.step:
                await self._sample()
            return self.samples[-1]

    async def checkpoint(self) -> None:
        """Save now. A named run also saves itself on a timer, and whenever training stops."""
        if not self._store:
            raise UsageError("Only a run with a name is saved: tablm.pretrain(data, name=...).")
        async with self._lock:
            await self._checkpoint(self._store)

    async def checkpoint_in_memory(self) -> list[JsValue]:
        """The files that a save would store, as Blobs. The run does not count as saved."""
        async with self._lock:
            snapshot = await self._snapshot()
            return await in_memory(snapshot, self._trainer.optimizer.lasting(), self._trainer.arena)

    def close(self) -> Awaitable[None]:
        """Save, free the GPU, and let other tabs have the run. Await it to know when."""
        return asyncio.ensure_future(self._close())

    @abstractmethod
    async def _reserve(self) -> Trainer:
        """Another trainer like its own, on the GPU as it is now."""

    @abstractmethod
    def _make_model(self, arena: gpu.Arena) -> Model: ...

    @abstractmethod
    async def _sample_text(self) -> str: ...

    async def _recover(self) -> None:
        """After the GPU was lost, go back to the last checkpoint on a new one."""
        if self.closed or not (cause := self._trainer.arena.device.lost):
            return
        if not self._store or not (saved := await self._store.resume()):
            raise GPUError(
                f"The GPU was lost ({cause}) and this run had no checkpoint. Start it again; "
                "with a name, it saves itself as it goes."
            )
        snapshot = await saved.snapshot(self.config)
        trainer = await self._reserve()
        await trainer.compile()
        await saved.restore(trainer.optimizer.lasting(), trainer.arena)
        if self._model:
            self._model.close()
        self._trainer.arena.close()
        self._trainer = trainer
        self._history.go_back_to(snapshot.history)
        self._in_flight.clear()
        self._saved = (self.step, Schedule(self.config, snapshot.finish_from))
        warnings.warn(f"The GPU was lost. Going on from step {self.step:,}.", stacklevel=1)

    async def _steps(self, count: int | None, most_ahead: int) -> AsyncGenerator[Step]:
        if count is not None:
            check_range("The number of steps", count, 0, math.inf, whole=True)
        async with self._lock:
            await self._recover()
        first = number = self.step
        try:
            while number < (end := self.total_steps if count is None else first + count):
                number += 1
                if task := asyncio.current_task():
                    self._task, self._training_until = weakref.ref(task), math.inf
                async with self._lock:
                    await self._take_step(number, min(number + self._ahead(most_ahead), end))
                yield self.history[number - 1]
        except (GPUError, StorageError, DivergedError):
            raise  # a save would fail too, or keep weights that are of no use
        except (GeneratorExit, asyncio.CancelledError, Error):
            await self._come_to_rest()
            raise
        else:
            await self._come_to_rest()
        finally:
            self._training_until = time.perf_counter() + BETWEEN_LOOPS_SECONDS

    def _ahead(self, most: int) -> int:
        """How many steps to queue behind one. A cancel waits for them, so they must be quick."""
        rate = self.history[-1].tokens_per_second if self.history else 0
        return max(1, min(most, int(QUEUED_SECONDS * rate / self.config.step_tokens)))

    async def _take_step(self, number: int, last_to_queue: int) -> None:
        if self.step == number - 1:  # a loop that stopped may have left these undone
            for look in self._looks_due(self.step):
                await look()
        looks, unsaved_for = self._looks_due(number), time.perf_counter() - self._saved_at
        saves = self._store and unsaved_for >= self.config.checkpoint_seconds
        # No step is queued behind one whose weights are to be looked at.
        while self.step < number or (
            self.step < last_to_queue and not saves and not self._looks_due(self.step)
        ):
            await self._queue_step()
        while len(self.history) < number:
            await self._collect()
        recent = self.history[-MOST_SKIPS_IN_A_ROW:]
        if len(recent) == MOST_SKIPS_IN_A_ROW and all(step.skipped for step in recent):
            raise DivergedError(
                f"The last {len(recent)} steps gave NaN or infinity, and were skipped. "
                'Start again with a lower learning_rate, or with precision="f32".'
            )
        for look in looks:
            await look()
        if saves and self._store and not self._in_flight:  # or it would lack a later step's looks
            await self._checkpoint(self._store)

    def _looks_due(self, number: int) -> list[Callable[[], Awaitable[object]]]:
        """The evaluation and the sample that step `number` calls for, unless it has had them."""
        kinds = (
            (self._evaluate, self.config.eval_every, self.evaluations),
            (self._sample, self.config.sample_every, self.samples),
        )
        return [
            look
            for look, every, done in kinds
            if every and number % every == 0 and number > (done[-1].step if done else 0)
        ]

    async def _queue_step(self) -> None:
        config, first = self.config, self.step * self.config.accumulation
        batches = [
            await self.data.batch(config.seed, index, config.batch, config.context)
            for index in range(first, first + config.accumulation)
        ]
        if not self._in_flight:
            self._last_outcome_at = time.perf_counter()
        rate = self._schedule.rate((self.step + 1) * config.step_tokens)
        is_early = len(self._in_flight) > 1
        self._in_flight.append(self._trainer.queue_step(batches, rate, first, is_early))
        if self._model:
            self._model.engine.cache.forget()

    async def _collect(self) -> None:
        # A cancel must not reach the reads themselves: the save that follows needs them.
        loss, verdict = await asyncio.shield(self._in_flight[0]())
        self._in_flight.popleft()  # only now, as the wait may be cancelled
        number, now = len(self.history) + 1, time.perf_counter()
        tokens, seconds = number * self.config.step_tokens, now - self._last_outcome_at
        self._last_outcome_at = now
        self._history.add(
            Step(
                step=number,
                tokens=tokens,
                loss=loss,
                learning_rate=self._schedule.rate(tokens),
                gradient_norm=verdict.gradient_norm,
                loss_scale=verdict.loss_scale,
                skipped=not verdict.applied,
                tokens_per_second=self.config.step_tokens / max(seconds, 1e-4),
            )
        )

    async def _evaluate(self) -> Evaluation | Accuracy:
        rows = await self.data.held_out(self.config.eval_rows, self.config.context)
        if not len(rows):
            raise UsageError("This run holds nothing out. Give it more examples, or more held_out.")
        evaluation = await self._loss_on(rows)
        if not self.evaluations or self.evaluations[-1].step != self.step:
            self.evaluations.append(evaluation)
        return evaluation

    async def _loss_on(self, rows: Batch) -> Evaluation | Accuracy:
        means = await self._trainer.means(rows)
        if "accuracy" in means:
            return Accuracy(self.step, **means)
        tokens, size = self.data.count_targets(rows)
        bits = means["loss"] * tokens / math.log(2)
        return Evaluation(self.step, means["loss"], bits / max(1, size))

    async def _sample(self) -> None:
        text = await self._sample_text()
        self.samples.append(Sample(self.step, text))

    async def _snapshot(self) -> Snapshot[Any]:
        while self._in_flight:
            await self._collect()
        own = self._trainer.own_loss
        return Snapshot(
            self.config,
            self._history,
            self._schedule.finish_from,
            self.data.tokenizer_json,
            *self.data.describe(),
            variants=self._trainer.arena.variants,
            task=self.task,
            loss=getattr(own, "__name__", type(own).__name__) if own else None,
        )

    async def _checkpoint(self, store: RunStore) -> None:
        snapshot, schedule = await self._snapshot(), self._schedule
        await store.save(snapshot, self._trainer.optimizer.lasting(), self._trainer.arena)
        self._saved, self._saved_at = (self.step, schedule), time.perf_counter()

    async def _come_to_rest(self) -> None:
        """Wait for the steps in flight, and save if anything has changed."""
        async with self._lock:
            if self.closed:
                return
            while self._in_flight:
                await self._collect()
            if self._store and self._saved != (self.step, self._schedule):
                await self._checkpoint(self._store)

    async def _close(self) -> None:
        if not self._trainer.arena.failed:  # after a fault, the last checkpoint is all there is
            await self._come_to_rest()
        await self.discard()

    async def discard(self) -> None:
        """Close without saving. The last checkpoint stays."""
        if self._model:
            self._model.close()
        self._trainer.arena.close()
        if self._store:
            await self._store.close()
