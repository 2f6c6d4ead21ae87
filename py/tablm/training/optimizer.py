"""Optimizers. Clipping, loss scaling and skipping a step are all decided on the GPU."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tablm import gpu, ops
from tablm.errors import UsageError, check_range
from tablm.ops import Tensor, optimize
from tablm.training.settings import checked_betas
from tablm.training.weights import Weights

FIRST_LOSS_SCALE = 2.0**16
GROWTH_STEPS = 500  # clean steps after which the loss scale doubles


class Verdict(NamedTuple):
    applied: bool
    gradient_norm: float
    loss_scale: float  # for the next step


class Optimizer:
    """A subclass names its `slots`, and defines `rule`.

    The gradients are first clipped to the global norm `clip`, unless that is 0. A step in which
    they are not finite changes nothing.
    """

    slots: ClassVar[tuple[str, ...]] = ()  # what it keeps for each weight, at first as zeros
    _betas = (0.0, 0.0)  # of which `state` keeps the powers

    def __init__(self, weights: Weights, learning_rate: float, *, clip: float = 0) -> None:
        if not isinstance(weights, Weights):
            raise UsageError(f"Expected what `await tablm.trainable` gave, not {weights!r:.60}.")
        if gpu.Trace.is_open():
            raise UsageError("Make the optimizer once, outside the function under `tablm.jit`.")
        check_range("clip", clip, 0, 1e9)
        self.weights, self._clip, arena = weights, float(clip), weights.arena
        self._rate = Tensor.zeros(arena, (1,))
        self.learning_rate = learning_rate
        self._buffers = {"weights": weights.buffers} | {
            role: [pool.allocate() for pool in weights.pools] for role in ("gradients", *self.slots)
        }
        self.state = Tensor.zeros(arena, (8,))  # see shaders/optimizer/state.wgsl
        self.set_state(1 if weights.precision == "f32" else FIRST_LOSS_SCALE)
        weights.loss_scale = self.state.column_range(0, 1)

    @property
    def learning_rate(self) -> float:
        """It may be set between steps, and nothing is recorded again."""
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if gpu.Trace.is_open():
            raise UsageError("Set learning_rate between the calls of a function under `tablm.jit`.")
        check_range("learning_rate", rate, 0, 1e9)
        self._rate.assign([rate])
        self._learning_rate = rate

    def rule(
        self, weight: Tensor, gradient: Tensor, rate: Tensor, *slots: Tensor
    ) -> Tensor | Sequence[Tensor]:
        """The new weight, and after it the new value of each slot."""
        raise UsageError(f"{type(self).__name__} must define `rule`.")

    def update(self, gradients: Mapping[str, Tensor]) -> None:
        """Record one step."""
        self.store(gradients)
        self.apply()

    def store(self, gradients: Mapping[str, Tensor], adding: Tensor | None = None) -> None:
        """Where `adding` is not zero, they are added to those that it holds."""
        held = self.tensors("gradients")
        if not isinstance(gradients, Mapping) or gradients.keys() != held.keys():
            raise UsageError(f"Expected a gradient for each of {[*held]!r:.200}, and no other.")
        for name, gradient in gradients.items():
            if adding:
                addition = "{0} + select(vec4f(), {1}, {2} != vec4f())"
                ops.formula(addition, gradient, held[name], adding, into=held[name])
            else:
                held[name].assign(gradient)

    def apply(self) -> None:
        """Record a step by the gradients that it holds."""
        growth_steps = 0 if self.weights.precision == "f32" else GROWTH_STEPS
        gradients = self._buffers["gradients"]
        optimize.judge(gradients, self.state, self._clip, self._betas, growth_steps)
        self._change_weights()

    def _change_weights(self) -> None:
        factor, applied = (self.state.column_range(at, 1) for at in (4, 5))
        gradients, slots = self.tensors("gradients"), [self.tensors(role) for role in self.slots]
        for name, weight in self.weights.items():
            olds = [weight, *(slot[name] for slot in slots)]
            given = self.rule(weight, gradients[name] * factor, self._rate, *olds[1:])
            news: Sequence[Any] = given if isinstance(given, tuple | list) else [given]
            if len(news) != len(olds) or not all(isinstance(new, Tensor) for new in news):
                wanted = ", ".join(("weight", *self.slots))
                raise UsageError(f"`rule` must give the new {wanted}; not {given!r:.80}.")
            choice = "select({1}, {0}, {2} != vec4f())"
            kept = [ops.formula(choice, *pair, applied) for pair in zip(news, olds, strict=True)]
            for old, new in zip(olds, kept, strict=True):
                old.assign(new)

    def set_state(self, loss_scale: float) -> None:
        self.state.assign([loss_scale, 0, 1, 1, 0, 0, 0, 0])

    def tensors(self, role: str) -> dict[str, Tensor]:
        """By the weights' names: "weights", the last "gradients", or one of the slots."""
        return self.weights.views(self._buffers[role])

    def lasting(self) -> dict[str, Tensor]:
        """All that the next step depends on."""
        roles = ("weights", *self.slots)
        views = {f"{role}/{n}": view for role in roles for n, view in self.tensors(role).items()}
        return {**views, "optimizer": self.state}

    @staticmethod
    def verdict(state: NDArray[np.float32]) -> Verdict:
        applied = bool(state[5])
        return Verdict(applied, float(state[6]) if applied else np.nan, float(state[0]))


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    slots = ("velocities",)

    def __init__(
        self, weights: Weights, learning_rate: float, *, momentum: float = 0, clip: float = 0
    ) -> None:
        check_range("momentum", momentum, 0, 1)
        super().__init__(weights, learning_rate, clip=clip)
        self._momentum = momentum

    def rule(self, weight: Tensor, gradient: Tensor, rate: Tensor, *slots: Tensor) -> list[Tensor]:
        velocity = self._momentum * slots[0] + gradient
        return [weight - rate * velocity, velocity]


class AdamW(Optimizer):
    """Matrices decay, and vectors do not. One kernel takes a whole pool of weights."""

    slots = ("means", "squares")

    def __init__(
        self,
        weights: Weights,
        learning_rate: float,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        clip: float = 0,
    ) -> None:
        check_range("eps", eps, 1e-30, 1)
        check_range("weight_decay", weight_decay, 0, 10)
        self._betas, self._eps, self._decay = checked_betas(betas), float(eps), float(weight_decay)
        super().__init__(weights, learning_rate, clip=clip)

    def _change_weights(self) -> None:
        for at, pool in enumerate(self.weights.pools):
            wholes = {role: buffers[at] for role, buffers in self._buffers.items()}
            decay = self._decay if pool.of_matrices else 0.0
            optimize.adamw(wholes, self.state, self._rate, self._betas, self._eps, decay)
