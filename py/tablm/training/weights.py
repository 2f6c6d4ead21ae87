"""Weights that learn. Many lie in one buffer, so that one dispatch updates them all."""

import math
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tablm import gpu, nn
from tablm.arguments import check_choice
from tablm.errors import UsageError, check_range
from tablm.gpu.view import ceil_div, round_up
from tablm.nn.initializers import Initializer, first_values
from tablm.ops import Tensor

ROW = 1024
ALIGNMENT = 64  # numbers: 256 bytes, so that each weight can be bound by itself
ROOM = 1 << 25  # numbers: 128 MiB, which every GPU can bind
USUAL_STD = 0.02
STEADY_LOSS_SCALE = 1024.0  # seldom overflows, so it serves where no optimizer adjusts one


class Pool:
    """One layout for several buffers, each with a role: weights, gradients, moments."""

    def __init__(self, arena: gpu.Arena, of_matrices: bool) -> None:
        self._arena, self.of_matrices, self.size = arena, of_matrices, 0
        self._places: dict[str, tuple[tuple[int, ...], int]] = {}

    def add(self, name: str, shape: tuple[int, ...]) -> None:
        self._places[name] = shape, self.size
        self.size += round_up(math.prod(shape), ALIGNMENT)

    def allocate(self) -> Tensor:
        shape = ceil_div(self.size, ROW), ROW
        return Tensor.zeros(self._arena, shape, purpose=next(iter(self._places)))

    def views(self, whole: Tensor) -> dict[str, Tensor]:
        return {
            name: replace(Tensor.empty(shape), storage=whole.storage, offset=4 * start)
            for name, (shape, start) in self._places.items()
        }


class Weights(Mapping[str, Tensor]):
    """From `tablm.trainable`: tensors on the GPU, by name."""

    def __init__(self, arena: gpu.Arena, declared: Mapping[str, Tensor], precision: str) -> None:
        """`precision` is that of `Tape.precision`."""
        self.arena, self.precision, self._declared = arena, precision, declared
        self.pools = _fill_pools(arena, declared)
        self.buffers = [pool.allocate() for pool in self.pools]
        for whole in self.buffers:
            whole.storage.pooled = True
        views = self.views(self.buffers)
        self._tensors = {name: views[name] for name in declared}
        # The loss is multiplied by it, so that small gradients do not vanish in f16.
        self.loss_scale = Tensor.constant(np.array([[STEADY_LOSS_SCALE]]))

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        count = sum(math.prod(weight.shape) for weight in self.values())
        return f"<Weights: {count:,} numbers in {len(self):,} tensors>"

    def views(self, buffers: list[Tensor]) -> dict[str, Tensor]:
        """Each weight's part of buffers that are like its own."""
        parts = (pool.views(whole) for pool, whole in zip(self.pools, buffers, strict=True))
        return {name: view for part in parts for name, view in part.items()}

    async def numpy(self) -> dict[str, NDArray[Any]]:
        """A copy of them all, as they are after the work that is queued so far."""
        reads = {name: weight.numpy() for name, weight in self.items()}
        return {name: await read for name, read in reads.items()}

    def assign(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Overwrite those that are named. A mistake in one changes none."""
        checked = {name: np.asarray(array, np.float32) for name, array in arrays.items()}
        for name, array in checked.items():
            if name not in self:
                raise UsageError(f"There is no weight {name!r}, only {[*self]!r:.300}.")
            if array.shape != self[name].shape:
                raise UsageError(f"{name} is {self[name]}, not {list(array.shape)}.")
        for name, array in checked.items():
            self[name].assign(array)

    async def initialize(
        self, seed: int, std: float = USUAL_STD, zeros: tuple[str, ...] = ()
    ) -> None:
        """A weight is 0 if its name ends in one of `zeros`, unless it has an `init`."""
        for name, declared in self._declared.items():
            usual: Initializer = 1 if len(declared.shape) == 1 else nn.normal(std)
            usual = 0 if name.endswith(("bias", *zeros)) else usual
            self[name].assign(first_values(name, declared, seed, usual))
            await self.arena.finish()  # or all the uploads would wait in memory

    def close(self) -> None:
        """Free them, and what their optimizers hold."""
        self.arena.close()


async def trainable(module: nn.Module, *, seed: int = 0, precision: str = "f32") -> Weights:
    """Put a module's weights on the GPU, with their first values.

    precision  "f32"; or "mixed", in which `value_and_grad` stores activations as f16
    """
    if not isinstance(module, nn.Module) or not (declared := module.parameters()):
        raise UsageError(f"Expected an nn.Module that has weights, not {module!r:.60}.")
    if any(part.storage.lasting for w in declared.values() for _, part in w.slices()):
        raise UsageError("This module has had its weights placed already. Make a new one.")
    check_range("seed", seed, 0, math.inf, whole=True)
    check_choice("precision", precision, ("f32", "mixed"))
    arena = gpu.Arena(await gpu.device())
    try:
        weights = Weights(arena, declared, precision)
        await weights.initialize(seed, USUAL_STD, getattr(module, "residual_outputs", ()))
    except BaseException:
        arena.close()
        raise
    module.bind(lambda name, _: weights[name])
    # They last while either is in use, and are then freed sooner than the browser would.
    vars(module)["_weights"] = weights
    weakref.finalize(weights, arena.close)
    return weights


def _fill_pools(arena: gpu.Arena, declared: Mapping[str, Tensor]) -> list[Pool]:
    """As few as will hold them, cut alike on every GPU so that sums are alike."""
    kinds: dict[bool, list[Pool]] = {}
    for name, weight in declared.items():
        pools = kinds.setdefault(is_matrix := len(weight.shape) > 1, [])
        if not pools or pools[-1].size + math.prod(weight.shape) > ROOM:
            pools.append(Pool(arena, is_matrix))
        pools[-1].add(name, weight.shape)
    return [pool for pools in kinds.values() for pool in pools]
