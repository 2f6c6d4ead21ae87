"""Dropout. Its mask is never stored: the backward pass draws the same one again."""

import numpy as np

from tablm import gpu
from tablm.errors import check_range
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.tape import Tape, like, remember
from tablm.ops.tensor import Tensor


def dropout(x: Tensor, chance: float) -> Tensor:
    """Zeroes each number by that chance and scales the others up, while gradients are taken."""
    check_range("The chance of dropout", chance, 0, 0.999)
    tape = gpu.Trace.current()
    if not (chance and isinstance(tape, Tape) and tape.is_training and tape.seed):
        return x
    # A tensor, so that the dropouts of all layers share one kernel.
    keys = {"seed": tape.seed, "salt": Tensor.constant(np.array([len(tape.dispatches)]))}

    def drop(source: Tensor) -> Tensor:
        y = like(source)
        gpu.dispatch(
            "elementwise/dropout",
            one_thread_each(y.quads, y.rows),
            reads={"x": source, **keys},
            writes={"y": y},
            chance=float(chance),
            threads=THREADS,
        )
        return y

    return remember(drop(x), (x,), lambda dy: (drop(dy),))
