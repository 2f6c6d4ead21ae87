"""Gated DeltaNet: a short convolution, then a matrix for each head that every token corrects.

In place of keys and values it keeps a state of fixed size, which cannot be rewound. So there are
several state slots, and a pass reads one and writes another. Without a cache, as in training,
the ops go to `delta_packed`, and have a backward pass.
"""

import math
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

from tablm import gpu
from tablm.errors import UnsupportedError
from tablm.gpu.view import ceil_div
from tablm.ops.elementwise import silu
from tablm.ops.launch import THREADS, on_software
from tablm.ops.tensor import Tensor

TAPS = 4
LARGEST_KEY = 256
ROW_THREADS = 8  # the most that add up the products of a row's q and k
NO_SLOT = 0xFFFFFFFF


class Route(NamedTuple):
    """One span's way through the slots, which must all differ."""

    source: int  # NO_SLOT at the start of a sequence
    rows: int
    target: int
    snapshot_rows: int = 0  # the state after this many rows also goes to `snapshot`
    snapshot: int = NO_SLOT

    def shifted(self, first_slot: int) -> Self:
        slots = {name: getattr(self, name) for name in ("source", "target", "snapshot")}
        return self._replace(**{k: v + first_slot for k, v in slots.items() if v != NO_SLOT})


@dataclass(frozen=True)
class DeltaHeads:
    """Value head j uses key head j mod `key_heads`, which is how GGUF orders them."""

    key_heads: int
    key_size: int
    value_heads: int
    value_size: int
    grouped: bool = False  # as in transformers: the value heads of one key head are neighbours

    def __post_init__(self) -> None:
        uneven = self.key_size % 4 or self.value_size % 4 or self.value_heads % self.key_heads
        if uneven or self.key_size > LARGEST_KEY:
            raise UnsupportedError(f"DeltaNet with {self} is not supported.")

    @property
    def value_width(self) -> int:
        return self.value_heads * self.value_size

    @property
    def channels(self) -> int:
        """Of q, k and v side by side."""
        return 2 * self.key_heads * self.key_size + self.value_width

    @property
    def note_size(self) -> int:
        """The numbers that replay one row: see shaders/delta_net/recur.wgsl."""
        return self.value_width + self.key_heads * self.key_size + 4 * self.value_heads


@dataclass(frozen=True)
class DeltaState:
    heads: DeltaHeads
    history: Tensor  # [slots, TAPS - 1, channels]: the convolution's last inputs
    matrices: Tensor  # [slots, value heads, value size, key size]
    route: Tensor  # a `Route` for each span of the pass in turn, and then any with no rows
    apart: bool = False  # the spans are of one row, or few. It only chooses the kernels' layout

    @classmethod
    def allocate(cls, arena: gpu.Arena, heads: DeltaHeads, slots: int, route: Tensor) -> Self:
        """For running these ops by themselves. In a network, `nn.Recurrent` holds the slots."""
        history, matrices = (
            Tensor.zeros(arena, (slots, *shape), purpose="DeltaNet's state")
            for shape in (
                (TAPS - 1, heads.channels),
                (heads.value_heads, heads.value_size, heads.key_size),
            )
        )
        return cls(heads, history, matrices, route)


@dataclass(frozen=True)
class DeltaSequences:
    """In place of a `DeltaState`: whole sequences one after another, which leave nothing behind."""

    heads: DeltaHeads
    positions: Tensor  # as in `nn.Batch`


@dataclass(frozen=True)
class Plan:
    """How the kernels of shaders/delta_net/ are laid out."""

    columns: int  # of a head's state in a workgroup: a multiple of 4 that divides the value size
    lanes: int  # threads on a column, dividing the key's quads; more than 1 costs a barrier a row
    steps: int  # rows staged at a time, at most columns × lanes
    convolved: int  # rows for a thread of the convolution


def choose_plan(rows: int, heads: DeltaHeads) -> Plan:
    """One token waits for memory, so many threads load its state. A prompt waits for each row in
    turn, and the lanes of a column share that arithmetic.
    """
    if on_software():
        columns, lanes = 16, 1
    else:
        columns, lanes = (16, 8) if rows == 1 else (32, 4)
    columns, lanes = math.gcd(columns, heads.value_size), math.gcd(lanes, heads.key_size // 4)
    # A staged row is q, k, v and y. The threads' partial sums take under 5 KiB.
    trace = gpu.Trace.current()
    room = trace.arena.device.workgroup_memory - 5 * 1024
    fitting = room // (8 * (heads.key_size + columns))
    # A draft is staged at once, as far as each row keeps its threads and so its order of sums.
    together = min(trace.step_rows, columns * lanes // ROW_THREADS)
    steps = min(max(rows, together), 16, columns * lanes, 1 << fitting.bit_length() - 1)
    return Plan(columns, lanes, steps, convolved=min(rows, 8))


def convolve(x: Tensor, taps: Tensor, state: DeltaState | DeltaSequences) -> Tensor:
    """SiLU of a causal convolution of each channel by itself. `taps` is [channels, TAPS]."""
    if isinstance(state, DeltaSequences):
        from tablm.ops import delta_packed  # late, as only training needs it

        return silu(delta_packed.convolve(x, taps, state.positions))
    steps = choose_plan(1 if state.apart else x.rows, state.heads).convolved
    return convolve_after(state.history, state.route, x, taps, steps, with_silu=True)


def convolve_after(
    history: Tensor, route: Tensor, x: Tensor, taps: Tensor, steps: int, *, with_silu: bool = False
) -> Tensor:
    """With up to `TAPS` taps, after the inputs in `history`. A thread takes `steps` rows."""
    y, spans = Tensor.empty(x.shape), min(route.rows, x.rows)
    gpu.dispatch(
        "delta_net/convolve",
        (ceil_div(x.quads, THREADS), ceil_div(x.rows, steps), 1),
        reads={"x": x, "taps": taps, "route": route},
        writes={"y": y, "history": history},
        silu=with_silu,
        steps=steps,
        spans=spans,
        no_slot=NO_SLOT,
        threads=THREADS,
    )
    return y


def delta_rule(
    qkv: Tensor,
    beta: Tensor,
    alpha: Tensor,
    alpha_bias: Tensor,
    rate: Tensor,
    state: DeltaState | DeltaSequences,
    eps: float,
) -> Tensor:
    """[rows, value heads, value size]. For each head and row, with q and k scaled to length 1:

    S *= exp(rate · softplus(alpha + alpha_bias))
    S += k (sigmoid(beta) (v − kS))ᵀ
    y = qS / sqrt(key size)
    """
    gates = {"beta": beta, "alpha": alpha, "alpha_bias": alpha_bias, "rate": rate}
    if isinstance(state, DeltaSequences):
        from tablm.ops import delta_packed

        return delta_packed.delta_rule(qkv, gates, state, eps)
    step_rows = gpu.Trace.current().step_rows
    heads, spans = state.heads, min(state.route.rows, qkv.rows // step_rows)
    plan = choose_plan(1 if state.apart else qkv.rows, heads)
    y = Tensor.empty((qkv.rows, heads.value_heads, heads.value_size))
    gpu.dispatch(
        "delta_net/recur",
        (heads.value_size // plan.columns, 1, spans * heads.value_heads),
        reads={"qkv": qkv, **gates, "route": state.route},
        writes={"y": y, "matrices": state.matrices},
        eps=float(eps),
        drafts=step_rows > 1,
        row_threads=ROW_THREADS,
        spans=spans,
        no_slot=NO_SLOT,
        **asdict(heads),
        **asdict(plan),
    )
    return y
