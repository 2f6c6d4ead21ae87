"""Running a network with users' functions applied to its points.

On the GPU every edit is x · scale + shift. Most are known without a look at x. For one that is not,
an earlier sweep fetches x, and the function's result becomes the shift.
"""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from tablm import nn
from tablm.arguments import float32s
from tablm.engine import Engine, Recording
from tablm.engine.cache import UNKNOWN, Slot
from tablm.errors import UsageError
from tablm.generation.feeding import paced_rows, pass_end
from tablm.generation.inspection import pass_rows
from tablm.generation.points import Array, Edit, Look, Points, for_user, keys_for
from tablm.generation.unread import ValuesNeeded, noted
from tablm.ops import Tensor

FAMILY_BYTES = 32 << 20  # up to which one program can edit a point in any of the layers

Tensors = dict[str, tuple[Tensor, Tensor]]  # for each point, 1 − scale and shift


class EditedSequence:
    """One sequence, which may grow. An edit is given all its tokens so far, and what it does to
    those that are new counts.
    """

    def __init__(self, points: Points, edits: Mapping[str, Edit]) -> None:
        self._points, self._edits = points, edits
        self._read: dict[str, Array] = {}  # the values so far, for the edits that look at them
        self._length = 0
        self.slot: Slot | None = None

    async def extend(
        self, engine: Engine, tokens: list[int], keep: Sequence[str], last: int
    ) -> dict[str, Array]:
        """The points in `keep`, for the `last` tokens, with a row for each."""
        self._points.check_size(self._edits, len(tokens), len(tokens))
        slot, start, self._length = self.slot, self._length, 0
        if not (start and slot and slot.owner is self and not slot.stale):
            slot, start, self._read = engine.cache.take([], self), 0, {}
        self.slot, sweep = slot, _Sweep(engine, self._points, slot, tokens, start, [*self._edits])
        for name, function in self._edits.items():
            shape = self._points.shape(name, len(tokens), len(tokens))
            scale, shift = np.ones(shape, np.float32), np.zeros(shape, np.float32)
            views = [for_user(name, each, len(tokens)) for each in (scale, shift)]
            try:
                if name in self._read:
                    raise ValuesNeeded
                result = noted(function, *views)
            except ValuesNeeded:
                if start and name not in self._read:  # its earlier values were not kept
                    return await self.extend(engine, tokens, keep, last)
                result = await self._on_values(sweep, name, function, start)
            if result is not None:
                views[0][...], views[1][...] = 0, checked_result(name, result, views[1].shape)
            if not (np.isfinite(scale).all() and np.isfinite(shift).all()):
                raise UsageError(f"The edit of {name} gives NaN or infinity.")
            sweep.changes[name] = 1 - scale, shift
        found = await sweep.run(keep, len(tokens) - last)
        self._length = len(tokens)
        return found

    async def _on_values(self, sweep: "_Sweep", name: str, function: Edit, start: int) -> object:
        count = len(sweep.tokens)
        whole = np.zeros(self._points.shape(name, count, count), np.float32)
        whole[start:] = (await sweep.run([name], start))[name][..., : whole.shape[-1]]
        if start:
            whole[:start, ..., : self._read[name].shape[-1]] = self._read[name]
        self._read[name] = whole
        result = function(given := for_user(name, whole, count).copy())
        return given if result is None else result


def checked_result(name: str, result: object, shape: tuple[int, ...]) -> Array:
    values = float32s(result, f"an array or None from the edit of {name}")
    if values.shape != shape:
        raise UsageError(f"The edit of {name} was given {shape}, and gave {values.shape}.")
    return values


class _Sweep:
    """The passes over the tokens from `start` on, with the `changes` that are known so far."""

    def __init__(
        self,
        engine: Engine,
        points: Points,
        slot: Slot,
        tokens: list[int],
        start: int,
        names: list[str],
    ) -> None:
        self._engine, self._points, self._slot, self._names = engine, points, slot, names
        self.tokens, self._start = tokens, start
        self.changes: dict[str, tuple[Array, Array]] = {}

    async def run(self, keep: Sequence[str], first: int) -> dict[str, Array]:
        engine, slot, count = self._engine, self._slot, len(self.tokens)
        rows = 1 if count - self._start == 1 else pass_rows(engine, self.tokens[self._start :])
        keys = keys_for([*keep, *self._names], count)
        tensors = self._tensors(rows, keys)
        program = await engine.program(Look(tuple(keep), keys, tuple(tensors.items())), rows)
        engine.cache.rewind(slot, [UNKNOWN] * self._start)
        engine.cache.commit(slot, self._start)  # for the next sweep
        parts: dict[str, list[Array]] = {name: [] for name in keep}
        end = self._start
        while (start := end) < count:
            end = pass_end(self.tokens, start + paced_rows(program, self.tokens, start))
            ran = await self._one_pass(program, tensors, keys, start, end)
            if end > first:
                found = await ran.read(end - start, skip=max(0, first - start))
                for name, values in found.items():
                    parts[name].append(values)
        return {name: np.concatenate(own) for name, own in parts.items()}

    async def _one_pass(
        self, program: Recording, tensors: Tensors, keys: int, start: int, end: int
    ) -> Recording:
        engine, written = self._engine, list[tuple[Tensor, Array]]()
        for name, both in self.changes.items():
            for tensor, values in zip(tensors[name], both, strict=True):
                part = np.zeros(self._points.shape(name, end - start, keys), np.float32)
                part[..., : values.shape[-1]] = values[start:end]
                written.append((tensor, part))
        try:
            for tensor, part in written:
                engine.arena.write(tensor, part)
            ran = await engine.run(
                program, [nn.Span(self._slot.index, start, end)], self.tokens[start:end]
            )
            self._slot.tokens[start:] = [UNKNOWN] * (end - start)  # so that nobody builds on them
            return ran
        finally:
            for tensor, part in written:  # other calls share them, and count on zeros
                engine.arena.write(tensor, np.zeros_like(part))

    def _tensors(self, rows: int, keys: int) -> Tensors:
        """A sweep over the layers would otherwise record a program for each."""
        shape, names = self._points.shape, self._names
        family = self._points.matching([re.sub(r"^layer\.\d+", "layer.*", name) for name in names])
        if 8 * sum(math.prod(shape(name, rows, keys)) for name in family) <= FAMILY_BYTES:
            names = family

        def tensor(name: str, role: str) -> Tensor:
            return self._engine.buffer((name, role), (rows, math.prod(shape(name, 1, keys))), "F32")

        return {name: (tensor(name, "cut"), tensor(name, "shift")) for name in names}
