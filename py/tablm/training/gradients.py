"""`tablm.value_and_grad`: a function of tensors, together with its backward pass."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tablm import autograd, gpu, ops
from tablm.errors import UsageError
from tablm.gpu import recomputing
from tablm.ops import Tensor
from tablm.ops.tape import Tape
from tablm.training.weights import Weights

Gradients = dict[str, Tensor]


def value_and_grad(
    function: Callable[..., Any],
    weights: Mapping[str, Tensor],
    *,
    recompute: bool = False,
    spare_bytes: int = 0,
) -> Callable[..., tuple[Any, Gradients]]:
    """A function that gives what `function` does, and its gradient for each of `weights`.

    function     gives one number, or a tuple that starts with one
    recompute    keeps only what `nn.expose` names layer.N, and makes the rest again when needed
    spare_bytes  with `recompute`, how much of the rest it keeps all the same: the costliest first
    """
    if not callable(function) or not isinstance(weights, Mapping):
        raise UsageError("value_and_grad takes a function, and then weights by name.")
    scaled = weights if isinstance(weights, Weights) and weights.precision != "f32" else None

    @functools.wraps(function)
    def differentiated(*arguments: Any, **keywords: Any) -> tuple[Any, Gradients]:
        tape = gpu.Trace.current()
        if not isinstance(tape, Tape) or tape.is_training:
            raise UsageError("Call value_and_grad under `tablm.jit`, and not inside another.")
        start, tape.entries, tape.named, tape.is_training = len(tape.dispatches), [], {}, True
        with tape.precision(scaled.precision if scaled else "f32"):
            result = function(*arguments, **keywords)
            loss, forward = _one_number(result), len(tape.dispatches) - start
            seed = scaled.loss_scale if scaled else Tensor.constant(np.ones((1, 1)))
            gradients = {}
            for name, slope in autograd.gradients(tape, loss, seed, weights, start):
                whole = Tensor.empty(weights[name].shape)
                parts = ("{0} / {1}", slope, seed) if scaled else ("{0}", slope)
                gradients[name] = ops.formula(*parts, into=whole)
        if recompute:
            ends = [x for name, x in tape.named.items() if re.fullmatch(r"layer\.\d+", name)]
            tape.dispatches[start:] = recomputing.recompute(
                tape.dispatches[start:], ends, forward, gradients.values(), spare_bytes
            )
            tape.conversions.clear()
        tape.is_training = False
        return result, gradients

    return differentiated


def _one_number(result: object) -> Tensor:
    loss = result[0] if isinstance(result, tuple) and result else result
    if not isinstance(loss, Tensor) or loss.rows * loss.width != 1:
        raise UsageError(
            f"The loss must be a tensor of one number, not {loss!r:.60}. Take its `.mean()`."
        )
    return loss
