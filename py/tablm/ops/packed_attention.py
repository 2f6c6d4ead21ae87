"""Attention in training: causal sequences that lie one after another, and their backward pass."""

from dataclasses import dataclass

from tablm import gpu
from tablm.gpu.view import ceil_div
from tablm.ops.attention import KeyValues, Scoring
from tablm.ops.elementwise import sum_to
from tablm.ops.launch import THREADS, on_software, one_thread_each, one_thread_manages
from tablm.ops.matmul import add_splits
from tablm.ops.tape import activation, like, remember
from tablm.ops.tensor import Tensor
from tablm.ops.tilings import shared_halves

MOST_SUMS = 128  # of a thread: twice as many do not fit in its registers


@dataclass(frozen=True)
class Tiles:
    """The settings of shaders/attention/packed/tiles.wgsl."""

    own: int  # rows of a workgroup
    others: int  # rows that it takes at a time
    depth: int  # words of a row that it stages at a time
    unit: int = 0  # the side of the adapter's matrices, if they are used
    lanes: int = 0

    @property
    def words(self) -> int:
        """Room for the staged rows and a number for each pair of them, or for the results."""
        line = self.depth | 1
        staged = self.others * line + max(self.own * line, self.others * (self.own // 4 + 1))
        return max(staged, self.own * (2 * self.depth + 1) if self.unit else 0)

    @property
    def workgroup_bytes(self) -> int:
        return 16 * self.words + (2 * self.others * (self.own + 8) if self.unit else 0)


def choose_tiles(q: Tensor) -> Tiles:
    trace, size = gpu.Trace.current(), q.shape[-1]
    device, options = trace.arena.device, list[Tiles]()

    def depths(words: int, most: int, step: int = 1) -> list[int]:
        return [depth for depth in range(most, 0, -step) if words % depth == 0]

    # Only where the tuner has checked matrices, and the user has not pinned something else.
    variant = "" if trace.exact or on_software() else trace.arena.variants.get("dense", "")
    if variant.startswith("matrix"):
        (element, (m, n, k)), lanes = device.matrix_units[0], device.lanes
        peers = ceil_div(size * m, MOST_SUMS * lanes)  # subgroups on each unit of own rows
        others = peers * 16 * lanes // m
        whole = others % (peers * m) == size % (peers * m) == 0
        if element == "f16" and m == n == k and 16 <= others <= 64 and whole:
            options += [
                Tiles(own, others, depth, m, lanes)
                for own in (4 * m, 2 * m)
                for depth in depths(size // 8, 8, peers * m // 8)
            ]
    others, owns = (16, (16,)) if on_software() else (64, (64, 32))
    options += [Tiles(own, others, d) for d in depths(size // 4, others // 4) for own in owns]
    return next(each for each in options if each.workgroup_bytes <= device.workgroup_memory)


def packed_attention(q: Tensor, kv: KeyValues, positions: Tensor, scoring: Scoring) -> Tensor:
    (rows, heads, size), tiles = q.shape, choose_tiles(q)
    sharing, longest = q.width // kv.keys.width, kv.longest or rows
    is_plain = one_thread_manages((longest + 1) * (3 * size // 4 + 4))

    def operands(**tensors: Tensor) -> dict[str, Tensor]:
        return {name: shared_halves(x) if tiles.unit else x for name, x in tensors.items()}

    def launch(
        kernel: str, pairs: str, term: str, reads: dict[str, Tensor], **writes: Tensor
    ) -> None:
        """It weighs the rows of `term` by what it makes of the dot products of `pairs`."""
        gpu.dispatch(
            f"attention/packed/{'plain' if is_plain else kernel}",
            (heads, ceil_div(rows, tiles.own), 1),
            reads=operands(q=q, k=kv.keys, v=kv.values) | reads,
            writes=writes,
            pairs=tuple(tuple(pair.split("·")) for pair in pairs.split()),
            term=term,
            longest=longest,
            head_words=size // (8 if tiles.unit else 4),
            words=tiles.words,
            **vars(tiles),
            **kv.constants,
            **scoring.constants,
        )

    y, softmax = activation(q.shape), Tensor.empty((rows, heads, 4))
    launch("forward", "q·k", "v", {"positions": positions, **scoring.reads}, y=y, softmax=softmax)

    def backward(dy: Tensor) -> tuple[Tensor | None, ...]:
        dq, terms = like(q), Tensor.empty(softmax.shape)
        reads = operands(dy=dy, attended=y) | {"softmax": softmax}
        launch("backward", "q·k dy·v", "k", reads, y=dq, terms=terms)
        dk, dv = like(kv.keys), like(kv.values)
        for gradient, pairs, term in ((dk, "k·q v·dy", "q"), (dv, "k·q", "dy")):
            parts = gradient if sharing == 1 else Tensor.empty(q.shape)
            launch("backward", pairs, term, operands(dy=dy) | {"terms": terms}, y=parts)
            if sharing > 1:
                add_splits(parts, sharing, gradient)
        return dq, dk, dv, _sinks_gradient(scoring.sinks, terms) if scoring.sinks else None

    return remember(y, (q, kv.keys, kv.values, scoring.sinks), backward)


def _sinks_gradient(sinks: Tensor, terms: Tensor) -> Tensor:
    each = Tensor.empty(terms.shape[:2])
    gpu.dispatch(
        "attention/sink_terms",
        one_thread_each(each.quads, each.rows),
        reads={"sinks": sinks, "terms": terms},
        writes={"y": each},
        threads=THREADS,
    )
    return sum_to(sinks, each)
