"""The product of a few rows with a matrix, whose time goes to reading the matrix."""

from collections.abc import Hashable
from dataclasses import dataclass

from tablm import gpu
from tablm.errors import UnsupportedError
from tablm.gpu.layout import pieces
from tablm.gpu.trace import Grid, flat_grid
from tablm.gpu.view import ceil_div, round_up
from tablm.ops.launch import on_software, subgroup_for
from tablm.ops.tensor import Tensor
from tablm.ops.tilings import as_bytes

MATVEC_ROWS = 8
SMALL = 1 << 27  # weights times rows of x, up to which tiles would leave most of a GPU idle
LARGE = 1 << 25  # weights, from which repeating a norm in each workgroup costs more than a dispatch


@dataclass(frozen=True)
class Style:
    rounds: bool  # x to bytes, for 8-bit dot products
    wide: bool  # many threads on a row, to keep a large GPU occupied


# Saved tunings hold these names.
STYLES = {
    "float": Style(rounds=False, wide=False),
    "float-wide": Style(rounds=False, wide=True),
    "dot8": Style(rounds=True, wide=False),
    "dot8-wide": Style(rounds=True, wide=True),
}


def style(name: str, device: gpu.Device) -> Style:
    if STYLES[name].rounds and "packed_4x8_integer_dot_product" not in device.language:
        raise UnsupportedError(
            f"The variant {name!r} cannot run on {device.description}: it needs 8-bit dot products."
        )
    return STYLES[name]


@dataclass(frozen=True)
class MatVec(gpu.Shader):
    path = "matmul/matvec"

    lanes: int  # threads that read along one row of the matrix
    teams: int  # in a workgroup, each with four rows
    runs: int = 1  # of quantized weights, that a thread takes from each row in one turn
    rounds: bool = False
    folds: bool = True  # whether each workgroup may repeat the norms before it, to save a dispatch
    share: int = 4  # of a team's rows, that one thread takes
    ahead: int = 1  # turns whose loads start before the prologue

    @property
    def threads(self) -> int:
        return self.lanes * 4 // self.share * self.teams


def suits_matvec(x: Tensor, w: Tensor) -> bool:
    """A step of many sequences goes through a small matrix once for each `MATVEC_ROWS` of them."""
    is_small = gpu.Trace.current().is_step and x.rows * w.rows * w.width <= SMALL
    return x.rows <= MATVEC_ROWS or (is_small and not x.rows % MATVEC_ROWS)


def matvec_grid(x: gpu.View, x_rows: int, workgroups: int) -> Grid:
    across, _, layers = flat_grid(workgroups)
    return across, ceil_div(x.rows, x_rows), layers


def choose_matvec(x: Tensor, w: Tensor) -> MatVec:
    trace, quantized = gpu.Trace.current(), gpu.layout(w.dtype).quantized
    device, weights = trace.arena.device, w.rows * w.width
    chosen = style(trace.arena.variants.get("matvec", "float"), device)
    rounds = chosen.rounds and quantized and not trace.exact
    if on_software():
        return MatVec(lanes=1, teams=16, rounds=rounds, ahead=0)

    def plan(turns: int, threads: int, runs: int, share: int, ahead: int) -> MatVec:
        # Floats of x are many loads, which all four rows had better share.
        runs, share = (runs, share) if rounds else (2 if quantized else 1, 4)
        threads = min(threads, device.most_threads if subgroup_for(threads) else 256)
        lanes = ceil_div(pieces(w.dtype, w.width) // runs, turns)
        lanes = round_up(lanes, 8 * share) if lanes > 8 * share else 1 << (lanes - 1).bit_length()
        lanes = min(lanes, threads * share // 4, 64 if weights >= LARGE else 256)
        lanes = lanes if chosen.wide else min(lanes, 16)
        teams = threads * share // 4 // lanes
        return MatVec(lanes, teams, runs, rounds, weights < LARGE, share, ahead)

    if x.rows > 1:  # adding up across lanes costs more with each row
        return plan(6 if w.rows >= 8 * w.width else 3, 128, runs=2, share=2, ahead=0)
    if weights >= LARGE or not quantized or not chosen.wide:
        share = 2 if gpu.layout(w.dtype).grid else 4  # more threads hide the wait for a lookup
        return plan(3 if w.width > 512 else 1, 128, runs=2, share=share, ahead=1)
    if rounds and weights > LARGE // 8 and w.width in range(2048, 3073, 256):  # fills 16 lanes
        return plan(3, 256, runs=4, share=1, ahead=0)
    # A small matrix is read all at once. A larger one needs less work for each weight.
    if weights < LARGE // 4:
        return plan(1, 256, runs=2, share=2, ahead=1)
    if weights < LARGE // 2 or w.width % 64 or not rounds:
        return plan(3, 256, runs=2, share=2, ahead=1)
    return plan(3, 512, runs=4, share=1, ahead=0)


def matvec(x: Tensor, w: Tensor, y: Tensor, first_quad: int) -> None:
    x_rows = min(x.rows, MATVEC_ROWS)
    launch_matvec(choose_matvec(x, w), x, {"w": w}, y, w.rows, x_rows, first_quad)


def launch_matvec(
    plan: MatVec,
    x: Tensor,
    reads: dict[str, Tensor],
    y: Tensor,
    outputs: int,
    x_rows: int,
    first_quad: int = 0,
    **constants: Hashable,
) -> None:
    """`x_rows` rows of x share each reading of w."""
    grid = matvec_grid(x, x_rows, ceil_div(outputs, 4 * plan.teams))
    gpu.dispatch(
        plan,
        grid,
        reads={"x": as_bytes(x) if plan.rounds else x, **reads},
        writes={"y": y},
        n=outputs,
        k=x.width,
        first_quad=first_quad,
        groups_across=grid[0],
        chained=False,
        x_rows=x_rows,
        subgroup=subgroup_for(plan.threads),
        **constants,
    )
