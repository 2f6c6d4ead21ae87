"""Rotary position embedding."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tablm import gpu
from tablm.errors import UnsupportedError, UsageError
from tablm.ops.attention import STEP_ROWS
from tablm.ops.elementwise import formula
from tablm.ops.embed import check_ids
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.tape import Tape, activation, like, remember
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
    if rotation.interleaved and isinstance(gpu.Trace.current(), Tape) and x.rows > STEP_ROWS:
        return _rope_as_formula(x, _angles(x, positions, rotation))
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


def _rope_as_formula(x: Tensor, angles: Tensor) -> Tensor:
    """Interleaved pairs lie within a quad, so turning them can fold into the kernel before."""

    def turn(source: Tensor, sign: str, y: Tensor) -> Tensor:
        partners = "{0}.yxwz * {1}.yyww * vec4f(-1.0, 1.0, -1.0, 1.0)"
        gpu.dispatch_formula(y, f"{{0}} * {{1}}.xxzz {sign} {partners}", [source, angles])
        return y

    return remember(turn(x, "+", activation(x.shape)), (x,), lambda dy: (turn(dy, "-", like(x)),))


def _angles(x: Tensor, positions: Tensor, rotation: Rotation) -> Tensor:
    """[rows, size]: the cosine and sine of each pair. Layers that turn alike share them."""
    shape, made = (x.rows, x.shape[-1]), gpu.Trace.current().conversions
    gain = rotation.gain, rotation.growth, rotation.period
    if (key := ((shape, gain, rotation.turns.storage.content), positions.place)) not in made:
        gpu.dispatch_formula(unturned := Tensor.empty(shape), "vec4f(1.0, 0.0, 1.0, 0.0)", [])
        made[key] = _rotate(unturned, positions, rotation, Tensor.empty(shape), backwards=False)
    angles: Tensor = made[key]
    return angles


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
