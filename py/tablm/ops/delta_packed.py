"""DeltaNet on whole sequences with no cache, and its backward pass."""

import math
from dataclasses import asdict

from tablm import gpu
from tablm.gpu.view import ceil_div, round_up
from tablm.ops.delta_net import DeltaHeads, DeltaSequences
from tablm.ops.launch import THREADS, on_software, one_thread_each
from tablm.ops.norm import rms_norm
from tablm.ops.tape import NoGradient, like, remember
from tablm.ops.tensor import Tensor

TILE = 64  # rows. Sequences that start in different tiles are walked at the same time
FROZEN = NoGradient("DeltaNet gives no gradient to its taps, its rates and alpha's bias")


def convolve(x: Tensor, taps: Tensor, positions: Tensor) -> Tensor:
    def mix(x: Tensor, backwards: bool) -> Tensor:
        y, reads = like(x), {"x": x, "taps": taps, "positions": positions}
        _each_quad("convolve", y, reads, {"y": y}, backwards=backwards)
        return y

    return remember(mix(x, False), (x, taps), lambda dy: (mix(dy, True), FROZEN))


def delta_rule(
    qkv: Tensor, gate_inputs: dict[str, Tensor], sequences: DeltaSequences, eps: float
) -> Tensor:
    """`gate_inputs` has beta, alpha, alpha_bias and rate, in that order."""
    heads, rows = sequences.heads, qkv.rows
    size, qk_width = heads.key_size, heads.channels - heads.value_width
    qk = rms_norm(qkv.columns(0, qk_width).heads(size), None, eps / size) * size**-0.5
    v = qkv.columns(qk_width, heads.value_width)
    gates = Tensor.empty((rows, heads.value_heads, 4))
    _each_quad("gates", gates, gate_inputs | {"positions": sequences.positions}, {"gates": gates})
    y, misses = (Tensor.empty((rows, heads.value_heads, heads.value_size)) for _ in range(2))
    shared = {"qk": qk, "gates": gates}
    _scan(heads, shared | {"v": v}, {"y": y, "misses": misses}, by_columns=True, backwards=False)

    def backward(dy: Tensor) -> tuple[Tensor | NoGradient, ...]:
        dv = Tensor.empty(v.shape)
        _scan(heads, shared | {"dy": dy}, {"y": dv}, by_columns=True, backwards=True)
        known = {"gates": gates, "misses": misses, "dy": dy, "dv": dv}
        dbeta, dalpha = _gate_gradients(heads, known | {"outputs": y, "v": v})
        return _key_gradients(heads, known | {"qk": qk}), dv, dbeta, dalpha, FROZEN, FROZEN

    return remember(y, (qk, v, *gate_inputs.values()), backward)


def _key_gradients(heads: DeltaHeads, reads: dict[str, Tensor]) -> Tensor:
    dqk = like(reads["qk"])
    dq, dk, s_dv = (Tensor.empty((dqk.rows, heads.value_heads, heads.key_size)) for _ in range(3))
    _scan(heads, reads, {"y": dq, "s_dv": s_dv}, by_columns=False, backwards=False)
    _scan(heads, reads | {"s_dv": s_dv}, {"y": dk}, by_columns=False, backwards=True)
    queries = dqk.column_range(0, dqk.width // 2)
    _each_quad("shared_keys", queries, {"dq": dq, "dk": dk}, {"y": dqk}, **asdict(heads))
    return dqk


def _gate_gradients(heads: DeltaHeads, reads: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    rows, count = reads["gates"].rows, heads.value_heads
    # In whole quads, which take no loop to read or write: lavapipe counts a long walk's turns.
    dbeta, dalpha, terms = (Tensor.empty((rows, round_up(count, 4))) for _ in range(3))
    writes = {"dbeta": dbeta, "terms": terms}
    _each_quad("gate_terms", terms, reads, writes, value_size=heads.value_size)
    _each_quad("decay_backward", terms, {"gates": reads["gates"], "terms": terms}, {"y": dalpha})
    return dbeta.column_range(0, count), dalpha.column_range(0, count)


def _scan(
    heads: DeltaHeads,
    reads: dict[str, Tensor],
    writes: dict[str, Tensor],
    *,
    by_columns: bool,
    backwards: bool,
) -> None:
    quads = heads.key_size // 4, heads.value_size // 4
    along, across = quads if by_columns else quads[::-1]
    lanes = 1 if on_software() else math.gcd(16, along)
    teams = math.gcd(THREADS // lanes, across)
    gpu.dispatch(
        "delta_net/packed/scan",
        (across // teams, ceil_div(writes["y"].rows, TILE), heads.value_heads),
        reads=reads,
        writes=writes,
        by_columns=by_columns,
        backwards=backwards,
        lanes=lanes,
        teams=teams,
        tile=TILE,
        **asdict(heads),
    )


def _each_quad(
    kernel: str, of: Tensor, reads: dict[str, Tensor], writes: dict[str, Tensor], **constants: int
) -> None:
    grid = one_thread_each(of.quads, of.rows)
    path = f"delta_net/packed/{kernel}"
    gpu.dispatch(path, grid, reads=reads, writes=writes, threads=THREADS, **constants)
