"""The rule that moves DeltaNet's convolution into the recurrence that reads it."""

from dataclasses import replace

from tablm.fusion.graph import FEW_ROWS, Graph, join_neighbours
from tablm.gpu import Dispatch


def join_convolution(steps: list[Dispatch], graph: Graph) -> list[Dispatch]:
    """Each workgroup then convolves the q and k of its head again, so it pays for few rows only."""
    return join_neighbours(steps, graph, _joined)


def _joined(first: Dispatch, host: Dispatch, graph: Graph) -> Dispatch | None:
    if (first.kernel, host.kernel) != ("delta_net/convolve", "delta_net/recur") or first.epilogue:
        return None
    y, reads = first.writes["y"], {**first.reads, **host.reads}
    if reads.pop("qkv").place != y.place or y.rows > FEW_ROWS or not graph.is_private(y):
        return None
    both = replace(
        host,
        reads=reads,
        writes={**host.writes, "history": first.writes["history"]},
        constants={**host.constants, "silu": first.constants["silu"]},
    )
    return None if any(view.storage is y.storage for view in both.inputs()) else both
