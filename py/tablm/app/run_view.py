"""A run's curves and figures, kept up to date at the cost of its new steps alone."""

from __future__ import annotations

import math
import statistics
import time
from typing import Any

import tablm
from tablm.app.figures import amount, duration, size

MOST_POINTS = 400  # even, as they are merged in pairs
MOST_SAMPLES = 20
RECENT_STEPS = 20


class RunView:
    def __init__(self, run: tablm.Run) -> None:
        self.run = run
        self._parameters = run.parameter_count
        self._seen = self._skipped = 0
        self._stride = 1  # the steps in a point of the curve
        self._points: list[tuple[float, int]] = []  # the sum and the count of their finite losses
        self._clock: tuple[int, float] | None = None  # the first step seen since the last pause
        self._seconds_left: float | None = None
        self.catch_up(training=False)

    def catch_up(self, *, training: bool) -> None:
        """Take in the new steps."""
        new = self.run.history[self._seen :]
        for step in new:
            self._add(step.loss)
            self._skipped += step.skipped
        # By the clock, so that it counts the time for evaluations, samples and saves.
        if not training:
            self._clock = self._seconds_left = None
        elif new and not self._clock:
            self._clock = self._seen, time.perf_counter()
        elif new and self._clock:
            first, since = self._clock
            each = (time.perf_counter() - since) / (self._seen - first)
            self._seconds_left = max(0, self.run.total_steps - self._seen) * each

    def _add(self, loss: float) -> None:
        if self._seen == MOST_POINTS * self._stride:
            pairs = zip(self._points[::2], self._points[1::2], strict=True)
            self._points = [(a[0] + b[0], a[1] + b[1]) for a, b in pairs]
            self._stride *= 2
        if self._seen % self._stride == 0:
            self._points.append((0.0, 0))
        if math.isfinite(loss):
            total, count = self._points[-1]
            self._points[-1] = total + loss, count + 1
        self._seen += 1

    def state(self) -> dict[str, Any]:
        run = self.run
        details = [f"{amount(self._parameters)} parameters", run.data.name]
        details.append(f"{size(run.gpu_bytes)} on the GPU")
        if self._skipped:
            details.append(f"steps skipped: {self._skipped:,}")
        return {
            "name": run.name or "Unsaved run",
            "details": " · ".join(details),
            "warnings": [*run.data.warnings],
            "exportable": isinstance(run, tablm.training.FinetuningRun)
            or getattr(run.config, "architecture", "") == "llama",
            "classifies": isinstance(run, tablm.training.FinetuningRun) and bool(run.config.labels),
            "step": self._seen,
            "totalSteps": run.total_steps,
            "figures": self._figures(),
            "curves": self._curves(),
            "samples": [sample._asdict() for sample in reversed(run.samples[-MOST_SAMPLES:])],
        }

    def _figures(self) -> list[list[str]]:
        """A label, a value and a note for each."""
        run, recent = self.run, self.run.history[-RECENT_STEPS:]
        loss = speed = validation = left = "–"
        remark = ""
        if losses := [step.loss for step in recent if math.isfinite(step.loss)]:
            loss = f"{statistics.fmean(losses):.3f}"
        if recent:
            speed = f"{len(recent) / sum(1 / step.tokens_per_second for step in recent):,.0f}"
        if run.evaluations:
            last = run.evaluations[-1]
            validation = f"{last.loss:.3f}"
            if isinstance(last, tablm.training.Accuracy):
                remark = f"{last.accuracy:.0%} right"
            else:
                remark = f"{last.bits_per_byte:.3f} bits/byte"
        if self._seconds_left is not None:
            left = duration(self._seconds_left)
        return [
            ["Step", f"{self._seen:,}", f"of {run.total_steps:,}"],
            ["Train loss", loss, f"last {len(recent)} steps" if len(recent) > 1 else ""],
            ["Validation loss", validation, remark],
            ["Tokens/s", speed, f"{amount(self._seen * run.config.step_tokens)} seen"],
            ["Time left", left, ""],
        ]

    def _curves(self) -> list[list[list[float | None]]]:
        """The steps and the losses, for training and for validation. JSON has no NaN."""
        ends = [min((index + 1) * self._stride, self._seen) for index in range(len(self._points))]
        means = [round(total / count, 4) if count else None for total, count in self._points]
        held_out = [each for each in self.run.evaluations if math.isfinite(each.loss)]
        return [
            [[*ends], means],
            [[each.step for each in held_out], [round(each.loss, 4) for each in held_out]],
        ]
