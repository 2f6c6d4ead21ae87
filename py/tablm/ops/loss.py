"""Softmax cross-entropy, fused: the probabilities are never stored."""

from tablm import gpu
from tablm.ops.embed import check_ids
from tablm.ops.launch import on_software, team_size, wide_groups
from tablm.ops.tape import like, remember
from tablm.ops.tensor import Tensor

LONG_ROW = 1 << 16


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """[rows, 1]: minus the log of the probability that each row gives its target."""
    check_ids(targets, logits.width, logits)
    losses, log_sums = Tensor.empty((logits.rows, 1)), Tensor.empty((logits.rows, 1))
    # Such long rows come a few at a time, too few to occupy a GPU with small workgroups.
    most = gpu.Trace.current().arena.device.most_threads if logits.width > LONG_ROW else 256
    gpu.dispatch(
        "loss/cross_entropy",
        (1, logits.rows, 1),
        reads={"logits": logits, "targets": targets},
        writes={"y": losses, "log_sums": log_sums},
        threads=team_size(logits.quads, 4 if on_software() else most),
    )

    def backward(dy: Tensor) -> tuple[Tensor]:
        gradient = like(logits)
        grid, threads = wide_groups(logits.quads, logits.rows)
        gpu.dispatch(
            "loss/cross_entropy_backward",
            grid,
            reads={"logits": logits, "targets": targets, "log_sums": log_sums, "dy": dy},
            writes={"y": gradient},
            threads=threads,
        )
        return (gradient,)

    return remember(losses, (logits,), backward)
