"""Backward passes, derived from the tape while it is still recording."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np

from tablm import gpu, ops
from tablm.errors import UnsupportedError
from tablm.ops import Tensor
from tablm.ops.tape import Columns, NoGradient, Tape, like, remember

SLOPE_SCALE = 256.0  # lifts small probabilities into the range of f16


def gradients(
    tape: Tape, output: Tensor, seed: Tensor, wanted: Mapping[str, Tensor], start: int = 0
) -> Iterator[tuple[str, Tensor]]:
    """Record the gradients of `wanted`, given `seed` as the gradient of `output`.

    Each is yielded as soon as it is whole, so that it can be stored and its buffer reused. A tensor
    is known by where it lies, so that cutting it into heads does not make another. What the
    dispatches before `start` made is constant.
    """
    entries, tape.entries = tape.entries, []
    names = {tensor.place: name for name, tensor in wanted.items()}
    uses = Counter(x.place for entry in entries for x in entry.inputs if x)
    guard = _Guard(tape, wanted, start)
    sums: dict[Hashable, Tensor] = {output.place: seed}
    parts: defaultdict[Hashable, list[Columns]] = defaultdict(list)
    reached = {output.place: output}  # by a gradient that has not been passed on yet

    def accumulate(x: Tensor, gradient: Tensor) -> None:
        earlier = sums.get(x.place)
        sums[x.place] = earlier + gradient if earlier else gradient

    def total(x: Tensor) -> Tensor | None:
        reached.pop(x.place, None)
        if x.place in parts:
            accumulate(x, _join(parts.pop(x.place), x))
        return sums.pop(x.place, None)

    for result, inputs, backward, end in reversed(entries):
        if upstream := total(result):
            guard.refuse_overwritten((result, *filter(None, inputs)), end)
        downstream = backward(upstream) if upstream else [None] * len(inputs)
        for x, gradient in zip(inputs, downstream, strict=True):
            if not x:
                continue
            if isinstance(gradient, NoGradient):
                guard.refuse_loss(x, gradient.cause)
            elif isinstance(gradient, Columns):
                parts[x.place].append(gradient)
            elif gradient:
                accumulate(x, gradient)
            if x.place in sums or x.place in parts:
                reached[x.place] = x
            uses[x.place] -= 1
            if not uses[x.place] and x.place in names and (whole := total(x)):
                yield names.pop(x.place), whole
    for x in reached.values():
        guard.refuse_loss(x)
    if names:
        raise UnsupportedError(f"No gradient reaches {', '.join(names.values())}.")


def row_by_row(function: Callable[[Tensor, int], Tensor], x: Tensor, rows: int) -> Tensor:
    """[rows of x, 1], from function(part, its first row) on parts of that many `rows`.

    Each row gives one number, so its slope can be taken at once and scaled later. Then nothing
    inside `function`, such as a vocabulary's logits, outlasts its part. Its weights are frozen.
    """
    tape = gpu.Trace.current()
    assert isinstance(tape, Tape)
    y, slopes, outer = Tensor.empty((x.rows, 1)), Tensor.empty(x.shape), tape.entries
    for first in range(0, x.rows, rows):
        count, start, tape.entries = min(rows, x.rows - first), len(tape.dispatches), []
        values = function(part := x.row_range(first, count), first)
        ops.formula("{0}", values, into=y.row_range(first, count))
        if tape.is_training:
            seed = Tensor.constant(np.full((count, 1), SLOPE_SCALE))
            for _, slope in gradients(tape, values, seed, {"the rows": part}, start):
                ops.formula("{0}", slope, into=slopes.row_range(first, count))
    tape.entries = outer
    scaled = f"{{0}} * {{1}} / {SLOPE_SCALE}"
    return remember(y, (x,), lambda dy: (ops.formula(scaled, slopes, dy),))


class _Guard:
    """Goes by the dispatches, so that it also sees work which left nothing on the tape."""

    def __init__(self, tape: Tape, wanted: Mapping[str, Tensor], start: int) -> None:
        self._steps, self._writers = tape.dispatches, defaultdict[gpu.Storage, list[int]](list)
        for place in range(start, len(self._steps)):
            for view in self._steps[place].outputs():
                self._writers[view.storage].append(place)
        self._wanted = defaultdict[gpu.Storage, list[gpu.View]](list)
        for tensor in wanted.values():
            self._wanted[tensor.storage].append(tensor)

    def refuse_overwritten(self, tensors: tuple[Tensor, ...], end: int) -> None:
        for x in tensors:
            later = (self._steps[at] for at in self._writers.get(x.storage, ()) if at >= end)
            if any(_overlap(x, view) for step in later for view in step.outputs()):
                raise UnsupportedError(
                    f"{x} is written to after its use, which cannot be differentiated. "
                    "Leave out `into=`."
                )

    def refuse_loss(self, x: Tensor, cause: str | None = None) -> None:
        """The gradient of x goes no further. That is right only if no wanted weight made x."""
        pending: list[gpu.View] = [x]
        seen: set[int] = set()
        while pending and not any(map(self._is_wanted, pending)):
            places = {at for each in pending for at in self._writers.get(each.storage, ())} - seen
            pending = [view for at in places for view in self._steps[at].inputs()]
            seen |= places
        if pending:
            makers = [self._steps[at] for at in self._writers.get(x.storage, ())]
            whole = [s.kernel for s in makers if x.place in (view.place for view in s.outputs())]
            cause = cause or (
                f"The kernel {whole[0]} has no backward pass"
                if whole
                else f"{x} was cut out or put together by other means than `columns`"
            )
            raise UnsupportedError(f"{cause}, so the weights before it cannot be trained.")

    def _is_wanted(self, view: gpu.View) -> bool:
        return any(_overlap(view, each) for each in self._wanted.get(view.storage, ()))


def _overlap(a: gpu.View, b: gpu.View) -> bool:
    """Weights share their storages, so that alone does not tell."""
    meet = a.offset < b.offset + b.extent and b.offset < a.offset + a.extent
    return meet and a.storage is b.storage


def _join(parts: list[Columns], x: Tensor) -> Tensor:
    """The gradient of x from those of its columns, with zeros between them."""
    aligned = not any(part.start % 4 or part.gradient.width % 4 for part in parts)
    whole, filled = like(x) if aligned else Tensor.empty(x.shape), 0

    def zeros_until(end: int) -> None:
        if end < filled:
            raise UnsupportedError(f"Columns of {x} that overlap cannot be differentiated.")
        if end > filled:
            ops.formula("vec4f()", into=whole.column_range(filled, end - filled))

    for start, gradient in sorted(parts, key=lambda part: part.start):
        zeros_until(start)
        ops.formula("{0}", gradient, into=whole.column_range(start, gradient.width))
        filled = start + gradient.width
    zeros_until(x.width)
    return whole
