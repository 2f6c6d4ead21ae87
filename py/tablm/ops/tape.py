"""Where each op leaves its backward pass, for `autograd` to record later."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tablm import gpu
from tablm.ops.tensor import Tensor


class Columns(NamedTuple):
    """The gradient of some of a tensor's columns."""

    start: int
    gradient: Tensor


class NoGradient(NamedTuple):
    """In place of a gradient that an op cannot give. It is an error only if a weight needs it."""

    cause: str


# From the output's gradient, one for each input. Those that nobody needs are pruned later.
Backward = Callable[[Tensor], Sequence[Tensor | Columns | NoGradient | None]]


class Entry(NamedTuple):
    output: Tensor
    inputs: Sequence[Tensor | None]
    backward: Backward
    end: int  # of its dispatches, in the tape


@dataclass
class Tape(gpu.Trace):
    """A trace that can be differentiated. If `mixed`, what passes between ops is stored as f16."""

    mixed: bool = False
    entries: list[Entry] = field(default_factory=list)
    is_training: bool = False  # while `value_and_grad` records
    seed: Tensor | None = None  # two whole numbers, which differ from one run to the next

    def __post_init__(self) -> None:
        self.exact = not self.mixed

    @contextlib.contextmanager
    def precision(self, name: str) -> Iterator[None]:
        """One of "f32", "mixed", and "products", in which only their operands are rounded."""
        before, self.mixed, self.exact = (self.mixed, self.exact), name == "mixed", name == "f32"
        yield
        self.mixed, self.exact = before


@contextlib.contextmanager
def exactly() -> Iterator[None]:
    """Inside, no product rounds its operands or its result."""
    trace = gpu.Trace.current()
    with trace.precision("f32") if isinstance(trace, Tape) else contextlib.nullcontext():
        before, trace.exact = trace.exact, True
        yield
        trace.exact = before


def remember(output: Tensor, inputs: Sequence[Tensor | None], backward: Backward) -> Tensor:
    if isinstance(tape := gpu.Trace.current(), Tape):
        tape.entries.append(Entry(output, inputs, backward, len(tape.dispatches)))
    return output


def activation(shape: tuple[int, ...]) -> Tensor:
    """Room for an op's result. Threads cannot share a word, so f16 needs whole quads."""
    tape = gpu.Trace.current()
    half = isinstance(tape, Tape) and tape.mixed and shape[-1] % 4 == 0
    return Tensor.empty(shape, "F16" if half else "F32")


def like(x: Tensor) -> Tensor:
    """Room for a value as precise as x, such as its gradient."""
    return Tensor.empty(x.shape, "F16" if x.dtype == "F16" and x.width % 4 == 0 else "F32")
