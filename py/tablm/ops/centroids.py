"""A head that computes the logits of only a few clusters of tokens."""

from tablm import gpu
from tablm.gpu.view import ceil_div
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.tensor import Tensor

LEFT_OUT = -1e9


def nearest_logits(
    x: Tensor, table: Tensor, scores: Tensor, cluster_of: Tensor, used: int
) -> Tensor:
    """x · tableᵀ for the tokens of the `used` clusters with the best `scores`, and `LEFT_OUT` for
    the others, whose rows are never read. The table holds floats.
    """
    ranks, y = Tensor.empty(scores.shape), Tensor.empty((x.rows, table.rows))
    gpu.dispatch(
        "centroids/rank",
        one_thread_each(scores.quads, x.rows),
        reads={"scores": scores},
        writes={"y": ranks},
        threads=THREADS,
    )
    for first_row, part in table.slices():
        gpu.dispatch(
            "centroids/logits",
            one_thread_each(ceil_div(part.rows, 4), x.rows),
            reads={"x": x, "w": part, "ranks": ranks, "cluster_of": cluster_of},
            writes={"y": y},
            first_row=first_row,
            used=used,
            left_out=LEFT_OUT,
            threads=THREADS,
        )
    return y
