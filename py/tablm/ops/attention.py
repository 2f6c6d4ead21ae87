"""Attention, over a cache or over the batch itself. `positions` is the table of the pass."""

import math
from collections.abc import Hashable
from dataclasses import asdict, dataclass, replace

from tablm import gpu
from tablm.errors import UnsupportedError, UsageError
from tablm.gpu.view import ceil_div
from tablm.ops import naive
from tablm.ops.launch import THREADS, on_software, one_thread_each, one_thread_manages, subgroup_for
from tablm.ops.matvec import MATVEC_ROWS
from tablm.ops.prompt_attention import choose_tiles
from tablm.ops.tape import NoGradient, Tape, activation, remember
from tablm.ops.tensor import Tensor

LARGEST_HEAD = 1024
MOST_SPLITS = 128
SHORT_WINDOW = 512
STEP_ROWS = 64  # the most of a decode step


@dataclass(frozen=True)
class KeyValues:
    """Keys and values, each [cells, heads, size]."""

    keys: Tensor
    values: Tensor
    window: int | None  # how many positions a query sees, its own included
    cached: bool  # a sequence's cell s lies at s % ring; else there is one for each row of queries
    longest: int | None = None  # of the sequences in those rows, which bounds the backward pass
    seats: int = 1  # sequences, each with a ring
    apart: bool = False  # whether each row gets its own workgroups, which suits a pass of few
    # [sequences, pages]. With it, `keys` and `values` are the first of many pages, which take the
    # place of rings: cell s lies in the page that this names for s // ring.
    pages: Tensor | None = None

    @property
    def ring(self) -> int:
        return self.keys.rows // self.seats

    @property
    def constants(self) -> dict[str, Hashable]:
        """For shaders/attention/span.wgsl."""
        place = {"window": self.window, "cached": self.cached, "ring": self.ring}
        return {"head_size": self.keys.shape[-1], **place}

    def reads(self, positions: Tensor) -> dict[str, Tensor]:
        """What a kernel needs to find a cell."""
        return {"positions": positions} | ({"pages": self.pages} if self.pages else {})

    @property
    def visible(self) -> int:
        """The most keys of the cache that one query sees."""
        cells = self.ring * (self.pages.width if self.pages else 1)
        return min(self.window or cells, cells)


@dataclass(frozen=True)
class Scoring:
    """How q·k becomes a softmax: see shaders/attention/scoring.wgsl."""

    scale: float
    cap: float = 0.0
    sinks: Tensor | None = None

    @property
    def constants(self) -> dict[str, Hashable]:
        return {"scale": float(self.scale), "cap": float(self.cap)}

    @property
    def reads(self) -> dict[str, Tensor]:
        return {"sinks": self.sinks} if self.sinks else {}


@dataclass(frozen=True)
class Walk:
    """How shaders/attention/forward.wgsl goes through the keys."""

    threads: int
    blocks: int  # of four queries, in a workgroup
    lanes: int  # threads that share the scores of four keys
    unrolled: int  # values that a thread loads together
    splits: int = 1

    @property
    def tile(self) -> int:
        """The keys of one turn."""
        return 4 * self.threads // self.blocks // self.lanes


@dataclass(frozen=True)
class Teams:
    """How shaders/attention/decode.wgsl does."""

    lanes: int  # threads that share a query
    teams: int  # on one head, in a workgroup
    heads: int  # in a workgroup
    splits: int

    @property
    def tile(self) -> int:
        return 4 * self.teams


def choose_teams(q: Tensor, kv: KeyValues) -> Teams | None:
    """A short window fits in one workgroup, which saves the dispatch that merges splits."""
    device, quads = gpu.Trace.current().arena.device, q.shape[-1] // 4
    subgroup = device.subgroup_for(device.most_threads)
    lanes = math.gcd(quads, subgroup)
    if not subgroup or quads > 4 * lanes or lanes < min(subgroup, 16):
        return None
    room = min(device.most_threads // lanes, (device.workgroup_memory - 512) // (16 * quads))
    if kv.visible <= SHORT_WINDOW and room >= 16 and q.rows <= MATVEC_ROWS:
        return Teams(lanes, min(lanes, 1 << room.bit_length() - 1), heads=1, splits=1)
    heads = math.gcd(q.width // kv.keys.width, 4)
    teams = min(lanes, 1 << (room // heads).bit_length() - 1, 4) if room >= 2 * heads else 1
    return Teams(lanes, teams, heads, _splits(q, kv, 4 * teams, MOST_SPLITS // 2))


def _splits(q: Tensor, kv: KeyValues, tile: int, most: int) -> int:
    """Many rows occupy a GPU by themselves."""
    if q.rows > MATVEC_ROWS:
        most = max(1, most * MATVEC_ROWS // 2 // q.rows // (1 if kv.visible > SHORT_WINDOW else 2))
    return min(most, ceil_div(kv.visible, tile))


def choose_walk(q: Tensor, kv: KeyValues) -> Walk:
    """One token has too few queries to occupy a GPU, so its keys are split among workgroups."""
    quads = q.shape[-1] // 4
    if on_software():
        return Walk(4 * ceil_div(quads, 32), blocks=1, lanes=1, unrolled=1)
    if (q.rows > 1 and not kv.apart) or not kv.cached:
        return Walk(64, 2, 2, 4) if quads > 16 else Walk(64, 4, 1, 4)
    walk = Walk(128, blocks=1, lanes=32 if quads >= 64 else 16, unrolled=16)
    return replace(walk, splits=_splits(q, kv, walk.tile, MOST_SPLITS))


@dataclass(frozen=True)
class Append(gpu.Shader):
    path = "attention/append"

    ring: int


def append(kv: KeyValues, k: Tensor, v: Tensor, positions: Tensor) -> None:
    """Write each row of k and v into the cache, at its cell."""
    for x, cache in ((k, kv.keys), (v, kv.values)):
        in_bytes = cache.dtype == "KV8"
        gpu.dispatch(
            "attention/append_bytes" if in_bytes else Append(kv.ring),
            one_thread_each(ceil_div(x.quads, 16) if in_bytes else x.quads, x.rows),
            reads={"x": x, **kv.reads(positions)},
            writes={"cache": cache},
            ring=kv.ring,
            threads=THREADS,
        )


def attention(
    q: Tensor,
    kv: KeyValues,
    positions: Tensor,
    scale: float,
    *,
    cap: float = 0.0,
    sinks: Tensor | None = None,
) -> Tensor:
    """softmax(scale · q·kᵀ) · v for q of [rows, heads, size]. Neighbouring heads share keys.

    `cap` squeezes the scores as `softcap` does. `sinks` is one more score for each head, which
    takes its share of the softmax and has no value.
    """
    if len(q.shape) != 3 or q.shape[2:] != kv.keys.shape[2:] or kv.keys.shape != kv.values.shape:
        raise UsageError(
            f"Attention takes q, k and v in `heads` of one size, not {q}, {kv.keys}, {kv.values}."
        )
    rows, heads, size = q.shape
    key_heads = kv.keys.shape[1]
    if size > LARGEST_HEAD or heads % key_heads:
        raise UnsupportedError(f"Attention of {q} over {kv.keys} is not supported.")
    if sinks and sinks.shape != (heads,):
        raise UsageError(f"Attention takes one sink for each of its {heads} heads, not {sinks}.")
    if naive.is_pinned("attention"):
        if cap or sinks:
            naive.refuse("attention", "cap its scores, or use sinks")
        return naive.attention(_reads(q, kv, positions), scale, kv.visible, **kv.constants)
    scoring = Scoring(scale, cap, sinks)
    if isinstance(gpu.Trace.current(), Tape) and not kv.cached and positions.rows <= 2:
        from tablm.ops.packed_attention import packed_attention  # late, as only training needs it

        return packed_attention(q, kv, positions, scoring)
    if kv.cached and one_thread_manages((kv.visible + 1) * (size // 2 + 3)):
        return _plain(q, kv, positions, scoring)
    if kv.cached and (rows == 1 or kv.apart) and (teams := choose_teams(q, kv)):
        return _decode(q, kv, positions, scoring, teams)
    if kv.pages and rows > STEP_ROWS and (tiles := choose_tiles(q, kv.keys)):
        y = Tensor.empty(q.shape)
        gpu.dispatch(
            tiles,
            (heads, rows // 32, 1),
            reads=tiles.operands(q=q, k=kv.keys, v=kv.values) | kv.reads(positions) | scoring.reads,
            writes={"y": y},
            **scoring.constants,
            **kv.constants,
        )
        return y
    walk = choose_walk(q, kv)
    y = activation((rows, heads * walk.splits, size))
    softmax = Tensor.empty((rows, heads * walk.splits, 4))
    reads, constants = _reads(q, kv, positions), kv.constants | scoring.constants
    together = 1 if kv.apart else rows  # rows whose queries may share a workgroup
    groups = rows // together * ceil_div(together * heads // key_heads, 4 * walk.blocks)
    gpu.dispatch(
        "attention/forward",
        (key_heads, groups, walk.splits),
        reads=reads | scoring.reads,
        writes={"y": y, "softmax": softmax},
        apart=kv.apart,
        **constants,
        **asdict(walk),
    )
    if kv.cached:
        return y if walk.splits == 1 else _merge(y, softmax, positions, kv, walk)
    refusal = NoGradient("Attention has a backward pass only for causal sequences")
    return remember(y, (q, kv.keys, kv.values, sinks), lambda _: 4 * [refusal])


def _reads(q: Tensor, kv: KeyValues, positions: Tensor) -> dict[str, Tensor]:
    return {"q": q, "k": kv.keys, "v": kv.values, **kv.reads(positions)}


def _plain(q: Tensor, kv: KeyValues, positions: Tensor, scoring: Scoring) -> Tensor:
    rows, heads, _ = q.shape
    y = Tensor.empty(q.shape)
    gpu.dispatch(
        "attention/plain",
        (ceil_div(heads, 4), rows, 1),
        reads=_reads(q, kv, positions) | scoring.reads,
        writes={"y": y},
        **scoring.constants,
        **kv.constants,
        threads=4,
    )
    return y


def _decode(q: Tensor, kv: KeyValues, positions: Tensor, scoring: Scoring, plan: Teams) -> Tensor:
    rows, heads, size = q.shape
    y, softmax = (Tensor.empty((rows, heads * plan.splits, width)) for width in (size, 4))
    gpu.dispatch(
        "attention/decode",
        (heads // plan.heads, rows, plan.splits),
        reads=_reads(q, kv, positions) | scoring.reads,
        writes={"y": y, "softmax": softmax},
        **scoring.constants,
        **kv.constants,
        subgroup=subgroup_for(plan.lanes * plan.teams * plan.heads),
        **asdict(plan),
    )
    return y if plan.splits == 1 else _merge(y, softmax, positions, kv, plan)


def _merge(
    x: Tensor, softmax: Tensor, positions: Tensor, kv: KeyValues, walk: Walk | Teams
) -> Tensor:
    rows, parts, size = x.shape
    y = Tensor.empty((rows, parts // walk.splits, size))
    lanes = 16 if walk.splits > 32 else 8
    gpu.dispatch(
        "attention/merge",
        (ceil_div(y.quads, 128 // lanes), rows, 1),
        reads={"x": x, "softmax": softmax, "positions": positions},
        writes={"y": y},
        head_size=size,
        window=kv.window,
        cached=True,
        splits=walk.splits,
        tile=walk.tile,
        threads=128,
        lanes=lanes,
    )
    return y
