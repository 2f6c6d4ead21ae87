"""What a run has seen so far."""

import struct
from collections.abc import Iterable
from typing import NamedTuple


class Step(NamedTuple):
    step: int  # from 1
    tokens: int  # trained on, with this step's
    loss: float
    learning_rate: float
    gradient_norm: float  # before clipping
    loss_scale: float
    skipped: bool  # its gradients were not finite, so it changed no weight and no moment
    tokens_per_second: float


class Evaluation(NamedTuple):
    """On the held-out set."""

    step: int
    loss: float  # nats a token
    bits_per_byte: float  # comparable between tokenizers


class Accuracy(NamedTuple):
    """In place of an `Evaluation`, for a classifier or for preferences."""

    step: int
    loss: float  # for each example
    accuracy: float  # the fraction with the right label, or in which the chosen reply gained more


class Sample(NamedTuple):
    step: int
    text: str


_ROW = struct.Struct(f"<{len(Step._fields)}d")


class History:
    """`table` is the steps as a checkpoint stores them, so that no save converts them all again."""

    def __init__(
        self,
        table: bytes = b"",
        evaluations: Iterable[Evaluation | Accuracy] = (),
        samples: Iterable[Sample] = (),
    ) -> None:
        self.table = bytearray(table)
        self.steps = [
            Step(int(step), int(tokens), loss, rate, norm, scale, bool(skipped), speed)
            for step, tokens, loss, rate, norm, scale, skipped, speed in _ROW.iter_unpack(table)
        ]
        self.skipped = sum(step.skipped for step in self.steps)
        self.evaluations, self.samples = list(evaluations), list(samples)

    def add(self, step: Step) -> None:
        self.table += _ROW.pack(*step)
        self.steps.append(step)
        self.skipped += step.skipped

    def go_back_to(self, earlier: "History") -> None:
        """The lists stay the same objects, since users hold them."""
        self.table, self.skipped = earlier.table, earlier.skipped
        self.steps[:] = earlier.steps
        self.evaluations[:] = earlier.evaluations
        self.samples[:] = earlier.samples
