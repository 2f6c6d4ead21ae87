"""The layers that model files are written with."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tablm import ops
from tablm.errors import UnsupportedError
from tablm.nn.initializers import Initializer
from tablm.nn.module import Module, Part, parameter
from tablm.nn.points import point
from tablm.ops import Tensor
from tablm.ops.embed import SortedTokens


class LowRank(NamedTuple):
    """With it, a matrix w acts as w + scale · b·a."""

    a: Tensor
    b: Tensor
    scale: float = 1.0


_adapted: dict[Module, LowRank] = {}  # only inside `adapted`


class Linear(Module):
    def __init__(self, inputs: int, outputs: int, init: Initializer | None = None) -> None:
        self.weight = parameter(outputs, inputs, init=init)

    def __call__(self, x: Tensor) -> Tensor:
        if self in _adapted:
            from tablm.ops.low_rank import adapted_matmul  # late, as few models have an adapter

            return self._noted(x, adapted_matmul(x, self.weight, *_adapted[self]))
        return self._noted(x, ops.matmul(x, self.weight))


class BiasedLinear(Linear):
    def __init__(self, inputs: int, outputs: int, init: Initializer | None = None) -> None:
        super().__init__(inputs, outputs, init)
        self.bias = parameter(outputs)

    def __call__(self, x: Tensor) -> Tensor:
        return self._noted(x, super().__call__(x) + self.bias)


@dataclass(frozen=True, eq=False, repr=False)
class DiskTable(Tensor):
    """A table that is not on the GPU. Before a run, the rows of its tokens are put in `held`."""

    held: Tensor
    order: Tensor  # 0, 1, 2, …


class Embedding(Module):
    def __init__(self, vocab_size: int, width: int, init: Initializer | None = None) -> None:
        self.weight = parameter(vocab_size, width, init=init)

    def __call__(self, tokens: Tensor) -> Tensor:
        if isinstance(self.weight, DiskTable):
            if isinstance(tokens, SortedTokens):  # nobody fetches the rows of these
                raise UnsupportedError("This needs the whole model: load it with low_memory=False.")
            return ops.embed(replace(self.weight.order, shape=tokens.shape), self.weight.held)
        return ops.embed(tokens, self.weight)

    def as_head(self, x: Tensor) -> Tensor:
        return ops.matmul(x, self.weight)


class RMSNorm(Module):
    def __init__(self, size: int, eps: float) -> None:
        self.weight, self.eps = parameter(size), eps

    def __call__(self, x: Tensor) -> Tensor:
        return self._noted(x, ops.rms_norm(x, self.weight, self.eps))


class LayerNorm(RMSNorm):
    """It first takes off the mean, and last adds a bias."""

    def __init__(self, size: int, eps: float = 1e-5) -> None:
        super().__init__(size, eps)
        self.bias = parameter(size)

    def __call__(self, x: Tensor) -> Tensor:
        return self._noted(x, super().__call__(ops.centered(x)) + self.bias)


class Scale(Module):
    """Multiplies by one learned number."""

    def __init__(self) -> None:
        self.weight = parameter(1)

    def __call__(self, x: Tensor) -> Tensor:
        return x * self.weight


class GatedMLP(Part):
    def __init__(self, width: int, hidden: int, activation: Callable[[Tensor], Tensor]) -> None:
        self.ffn_gate = Linear(width, hidden)
        self.ffn_up = Linear(width, hidden)
        self.ffn_down = Linear(hidden, width)
        self.activation = activation

    def __call__(self, x: Tensor) -> Tensor:
        neurons = point("neurons", self.activation(self.ffn_gate(x)) * self.ffn_up(x))
        return point("mlp", self.ffn_down(neurons))


@contextlib.contextmanager
def adapted(network: Module, low_ranks: Mapping[str, LowRank]) -> Iterator[None]:
    """Record with an adapter. Outside, the network is as it was, for others that share it."""
    layers = network.linears() if low_ranks else {}
    try:
        _adapted.update({layers[name]: low_rank for name, low_rank in low_ranks.items()})
        yield
    finally:
        _adapted.clear()
