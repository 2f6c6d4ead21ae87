"""The product of a few rows with a matrix, whose time goes to reading the matrix."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from tablm import gpu
from tablm.errors import UnsupportedError
from tablm.gpu.layout import pieces
from tablm.gpu.trace import Grid, flat_grid
from tablm.gpu.view import ceil_div
from tablm.ops import naive
from tablm.ops.launch import on_software, subgroup_for
from tablm.ops.tensor import Tensor
from tablm.ops.tilings import Product, as_bytes

MATVEC_ROWS = 8
SMALL = 1 << 27  # weights times rows of x, up to which tiles would leave most of a GPU idle
LARGE = 1 << 25  # weights, from which repeating a norm in each workgroup costs more than a dispatch
TINY = 1 << 22  # weights, below which the time goes to waiting, and not to reading them
BUSY_RUNS = 750_000  # that the threads of a large GPU have in flight together
FEW_OUTPUTS = 8192  # of all rows of x, below which each row may have its own workgroups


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
    runs: int = 1  # of quantized weights, that a thread takes from each row in a turn: 1, 2 or 4
    rounds: bool = False
    folds: bool = True  # whether each workgroup may repeat the norms before it, to save a dispatch
    w_rows: int = 4  # of a team's rows, that one thread takes
    ahead: int = 1  # 1 if the first turn's loads start before the prologue
    together: int = MATVEC_ROWS  # rows of x that share each reading of w

    @property
    def threads(self) -> int:
        return self.lanes * 4 // self.w_rows * self.teams

    def for_two(self) -> "MatVec":
        """For two matrices in the same threads, whose sums would take too many registers."""
        if not self.rounds or self.w_rows * self.runs < 8:
            return self
        return replace(self, w_rows=self.w_rows // 2, teams=ceil_div(self.teams, 2))


def suits_matvec(x: Tensor, w: Tensor) -> bool:
    """A step of many sequences goes through a small matrix once for each `MATVEC_ROWS` of them."""
    is_small = gpu.Trace.current().is_step and x.rows * w.rows * w.width <= SMALL
    return x.rows <= MATVEC_ROWS or (is_small and not x.rows % MATVEC_ROWS)


def matvec_grid(x: gpu.View, x_rows: int, workgroups: int) -> Grid:
    across, _, layers = flat_grid(workgroups)
    return across, ceil_div(x.rows, x_rows), layers


def choose_lanes(w: Tensor, runs: int, *, rounds: bool, wide: bool) -> int:
    """With `runs`, this fixes the order of each sum. So it must not depend on the rows of x: a
    token's logits are then the same to the bit, whether it is decoded alone or beside others.
    """
    weights, count = w.rows * w.width, pieces(w.dtype, w.width) // runs
    if rounds and wide:  # as many as fill a large GPU, if each has a piece and none too many
        filling = _power_up_to(BUSY_RUNS // runs // w.rows)
        lanes = min(max(filling, _power_from(ceil_div(count, 9))), _power_from(count))
        lanes = min(lanes, 16) if _has_dear_prologue(w) else lanes
    else:  # the smallest matrices are read in one turn
        at_once = w.width <= 512 or (wide and runs > 1 and weights < 2 * TINY)
        lanes = _power_from(ceil_div(count, 1 if at_once else 3))
    return min(max(lanes, MATVEC_ROWS), 16 if not wide else 64 if weights >= LARGE else 128)


def _has_dear_prologue(w: Tensor) -> bool:
    """Each workgroup repeats the norms of a long x, so there had better be few workgroups."""
    return 2048 < w.width < 4096 and w.rows >= 2048 and w.rows * w.width < LARGE


def _power_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _power_up_to(count: int) -> int:
    return _power_from(count + 1) // 2


def choose_matvec(x: Tensor, w: Tensor) -> MatVec:
    trace, layout = gpu.Trace.current(), gpu.layout(w.dtype)
    device, weights = trace.arena.device, w.rows * w.width
    chosen = style(trace.arena.variants.get("matvec", "float"), device)
    rounds = chosen.rounds and layout.quantized and not trace.exact
    if on_software():
        return MatVec(lanes=1, teams=16, rounds=rounds, ahead=0)
    runs = layout.runs_together if rounds else 2 if layout.quantized else 1
    lanes = choose_lanes(w, runs, rounds=rounds, wide=chosen.wide)
    folds = weights < LARGE

    def plan(threads: int, w_rows: int, ahead: int, together: int = MATVEC_ROWS) -> MatVec:
        # Floats of x are many loads, which all four rows had better share.
        w_rows = w_rows if rounds or (weights < TINY and not layout.quantized) else 4
        threads = min(threads, device.most_threads if subgroup_for(threads) else 256)
        teams = max(1, threads * w_rows // 4 // lanes)
        return MatVec(lanes, teams, runs, rounds, folds, w_rows, ahead, together)

    most = min(4, 8 // runs)  # rows of w whose pieces fit in a thread's registers
    if not chosen.wide:
        return plan(128, most, ahead=1) if x.rows == 1 else plan(128, w_rows=2, ahead=0)
    if weights < TINY and x.rows <= MATVEC_ROWS:
        # It leaves a large GPU idle, so each row or two of x reads it again.
        if x.rows == 1 or (x.rows * w.rows < FEW_OUTPUTS and x.rows * weights < 4 * TINY):
            return plan(256, w_rows=2, ahead=1, together=1)
        if x.rows % 2 == 0:
            return plan(128, w_rows=2, ahead=0, together=2)
    if x.rows > 1:  # with many rows, loading x costs more than registers do
        return plan(128, w_rows=2 if x.rows <= 4 and folds else 4, ahead=0)
    if not rounds:
        return plan(256 if layout.quantized and folds else 128, w_rows=4, ahead=1)
    # Fewer and larger workgroups repeat the prologue less often.
    is_large = w.width > 8192 or (_has_dear_prologue(w) and w.rows >= 4096)
    return plan(128 if not folds else 512 if is_large else 256, w_rows=2, ahead=0)


def matvec(x: Tensor, w: Tensor, y: Tensor, first_quad: int) -> None:
    if naive.is_pinned("matvec"):
        naive.product("matvec", Product(x, w), y, first_quad)
        return
    plan = choose_matvec(x, w)
    launch_matvec(plan, x, {"w": w}, y, w.rows, min(x.rows, plan.together), first_quad)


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
