"""The first values of weights."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tablm.errors import UsageError
from tablm.ops import Tensor

# A number or an array; or a function of a NumPy generator and the shape.
# In quotes, since loading numpy.random would slow every start of the page.
Initializer = ArrayLike | Callable[["np.random.Generator", tuple[int, ...]], ArrayLike]


@dataclass(frozen=True, eq=False, repr=False)
class Declared(Tensor):
    """A weight that has no values yet, and knows which it starts with."""

    init: Initializer


def normal(std: float) -> Initializer:
    return lambda random, shape: random.standard_normal(shape, np.float32) * np.float32(std)


def uniform(bound: float) -> Initializer:
    """From −bound to bound."""
    return lambda random, shape: random.uniform(-1, 1, shape) * bound


def first_values(name: str, weight: Tensor, seed: int, usual: Initializer) -> NDArray[np.float32]:
    """Each weight has a generator of its own, so that adding one changes no other."""
    init = weight.init if isinstance(weight, Declared) else usual
    if callable(init):
        init = init(np.random.default_rng([seed, zlib.crc32(name.encode())]), weight.shape)
    if np.shape(init) not in ((), weight.shape):
        raise UsageError(f"{name} is {weight}, and its `init` gives {list(np.shape(init))}.")
    return np.full(weight.shape, init, np.float32)
