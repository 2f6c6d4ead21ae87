"""Attention in two plain halves, with its pattern between them for users to see and change."""

from tablm import gpu
from tablm.ops.attention import KeyValues, Scoring
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.rows import softmax
from tablm.ops.tensor import Tensor


def of(q: Tensor, kv: KeyValues, positions: Tensor, scoring: Scoring, keys: int) -> Tensor:
    """[rows, heads, keys]: how much each query takes from each of its sequence's first cells."""
    room = keys + 4 if scoring.sinks else keys
    scores = Tensor.empty((*q.shape[:2], room))
    gpu.dispatch(
        "attention/scores",
        one_thread_each(scores.quads, q.rows),
        reads={"q": q, "k": kv.keys, **kv.reads(positions), **scoring.reads},
        writes={"y": scores},
        **scoring.constants,
        keys=room,
        threads=THREADS,
        **kv.constants,
    )
    if not scoring.sinks:
        return softmax(scores)
    return softmax(scores).reshape(-1, room).columns(0, keys).reshape(*q.shape[:2], keys)


def mix(pattern: Tensor, kv: KeyValues, positions: Tensor) -> Tensor:
    """[rows, heads, size]. Keys that a query cannot see count for nothing, whatever it says."""
    rows, heads, keys = pattern.shape
    y = Tensor.empty((rows, heads, kv.values.shape[-1]))
    gpu.dispatch(
        "attention/mix",
        one_thread_each(y.quads, rows),
        reads={"pattern": pattern, "k": kv.values, **kv.reads(positions)},
        writes={"y": y},
        keys=keys,
        threads=THREADS,
        **kv.constants,
    )
    return y
