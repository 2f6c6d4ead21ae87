"""Rotary position embedding."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tablm import gpu
from tablm.errors import UnsupportedError, UsageError
from tablm.ops.elementwise import formula
from tablm.ops.embed import check_ids
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.tape import activation, like, remember
from tablm.ops.tensor import Tensor


@dataclass(frozen=True)
class Rotation:
    """Pair i of a head's first `size` numbers turns by base^(-2i / size) / divisors[i] a step.

    It is also multiplied by gain · (1 + growth · ln(1 + position // period)).
    """

    size: int
    base: float
    interleaved: bool  # pairs are (2i, 2i + 1), else (i, i + size / 2)
    divisors: Sequence[float] | float = 1.0
    gain: float = 1.0
    growth: float = 0.0
    period: int = 1

    @functools.cached_property
    def turns(self) -> Tensor:
        """Each pair's step, in 2³²nds of a turn."""
        if self.size % (4 if self.interleaved else 8):
            raise UnsupportedError(f"RoPE over {self.size} numbers of a head is not supported.")
        radians = self.base ** -(np.arange(0, self.size, 2) / self.size) / np.array(self.divisors)
        return Tensor.constant(np.rint(radians / math.tau % 1 * 2**32).astype(np.int64))


@dataclass(frozen=True)
class Turn(gpu.Shader):
    path = "rope/rotate"

    head_size: int
    interleaved: bool
    backwards: bool
    gain: tuple[float, float, int]  # with its growth and period


def rope(x: Tensor, positions: Tensor, rotation: Rotation) -> Tensor:
    """Rotate each head of x, which is [rows, heads, size], by its row's position."""
    if x.shape[-1] < rotation.size:
        raise UsageError(f"The heads of {x} are shorter than their rotation of {rotation.size}.")
    check_ids(positions, 2**32, x)
    y = _rotate(x, positions, rotation, activation(x.shape), backwards=False)
    return remember(
        y, (x,), lambda dy: (_rotate(dy, positions, rotation, like(x), backwards=True),)
    )


def rope_by_axes(
    x: Tensor, positions: Sequence[Tensor], rotation: Rotation, axes: NDArray[np.integer]
) -> Tensor:
    """For rows with several positions, such as a patch's row and column. `axes` says by which of
    them each number turns, and is repeated along the row.
    """
    y = rope(x, positions[0], rotation)
    for axis in range(1, len(positions)):
        own = Tensor.constant(np.resize(axes == axis, x.width).astype(np.float32))
        y = formula("select({0}, {1}, {2} > vec4f())", y, rope(x, positions[axis], rotation), own)
    return y


def _rotate(x: Tensor, positions: Tensor, rotation: Rotation, y: Tensor, backwards: bool) -> Tensor:
    gain = float(rotation.gain), float(rotation.growth), rotation.period
    gpu.dispatch(
        Turn(y.shape[-1], rotation.interleaved, backwards, gain),
        one_thread_each(x.quads, x.rows),
        reads={"x": x, "positions": positions, "turns": rotation.turns},
        writes={"y": y},
        threads=THREADS,
    )
    return y
