"""A mixture of experts, which takes the place of a gated MLP."""

from collections.abc import Callable
from dataclasses import dataclass

from tablm.nn.layers import Linear
from tablm.nn.module import Module, Part, parameter
from tablm.nn.points import point
from tablm.ops import Tensor, experts
from tablm.ops.experts import Routes, Stack
from tablm.ops.tape import exactly


@dataclass(frozen=True)
class Mixture:
    experts: int
    used: int  # by each token
    hidden: int  # the neurons of one expert
    merged: bool = False  # gate and up are one weight, in which each expert has its gate first
    biased: bool = False


class Router(Linear):
    """Its logits are never rounded, since a small error there changes which experts run."""

    scale: Tensor | None = None  # Gemma's, of its input

    def __init__(self, width: int, count: int, *, biased: bool = False) -> None:
        super().__init__(width, count)
        self.bias = parameter(count) if biased else None

    def __call__(self, x: Tensor) -> Tensor:
        with exactly():
            logits = super().__call__(x)
            return point("router", logits + self.bias if self.bias else logits)


class Matrices(Module):
    """One for each expert. On the GPU they are one tall matrix."""

    scale: Tensor | None = None  # Gemma's, of each expert

    def __init__(self, mixture: Mixture, inputs: int, outputs: int) -> None:
        self.weight = parameter(mixture.experts, outputs, inputs)
        self.bias = parameter(mixture.experts, outputs) if mixture.biased else None


class Experts(Part):
    def __init__(
        self, width: int, mixture: Mixture, activation: Callable[[Tensor], Tensor]
    ) -> None:
        self.width, self.mixture, self.activation = width, mixture, activation
        self.ffn_gate_inp = Router(width, mixture.experts, biased=mixture.biased)
        if mixture.merged:
            self.ffn_gate_up_exps = Matrices(mixture, width, 2 * mixture.hidden)
        else:
            self.ffn_gate_exps = Matrices(mixture, width, mixture.hidden)
            self.ffn_up_exps = Matrices(mixture, width, mixture.hidden)
        self.ffn_down_exps = Matrices(mixture, mixture.hidden, width)

    def route(self, x: Tensor) -> Routes:
        return experts.route(self.ffn_gate_inp(x), self.mixture.used)

    def neurons(self, gate: Tensor, up: Tensor) -> Tensor:
        return self.activation(gate) * up

    def __call__(self, x: Tensor) -> Tensor:
        return point("mlp", self.mix(x, self.route(x)))

    def mix(self, x: Tensor, routes: Routes) -> Tensor:
        count, hidden, down = self.mixture.experts, self.mixture.hidden, self.ffn_down_exps
        if self.mixture.merged:
            stacks = [Stack(count, hidden, 2 * hidden, first_row) for first_row in (0, hidden)]
            inner = [self.ffn_gate_up_exps] * 2
        else:
            stacks = [Stack(count, hidden, hidden)] * 2
            inner = [self.ffn_gate_exps, self.ffn_up_exps]
        outer = Stack(count, self.width, self.width)
        # Biases are looked up first, so that adding them can be folded into the products.
        biases = [
            experts.pick(each.bias, stack, routes) if each.bias else None
            for each, stack in zip([*inner, down], [*stacks, outer], strict=True)
        ]
        shift = experts.combine(biases[2], routes) if biases[2] else None
        gate, up = (
            _plus(experts.spread(x, each.weight, stack, routes), bias)
            for each, stack, bias in zip(inner, stacks, biases, strict=False)
        )
        return _plus(experts.join(self.neurons(gate, up), down.weight, outer, routes), shift)


def _plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x + bias if bias else x
