"""How kernels spread over threads."""

from tablm.gpu.trace import WIDE_FORMULA_THREADS, Grid, Trace, grid_of_rows
from tablm.gpu.view import ceil_div

THREADS = 64
LAVAPIPE_TURNS = 65535


def on_software() -> bool:
    """A software GPU is slow to compile barriers and slower to run them, so plans avoid them."""
    return Trace.current().arena.device.is_software


def one_thread_manages(turns: int) -> bool:
    """Whether a software GPU gets through this many turns of one thread's loops, all added up.

    Mesa's lavapipe, which Firefox uses, leaves every loop after that, and reports nothing.
    """
    is_swiftshader = Trace.current().arena.device.vendor == "google"
    return on_software() and (is_swiftshader or turns < LAVAPIPE_TURNS)


def subgroup_for(threads: int) -> int:
    return Trace.current().arena.device.subgroup_for(threads)


def one_thread_each(across: int, rows: int) -> Grid:
    """Workgroups of `THREADS` for `across` items in each row."""
    return grid_of_rows(ceil_div(across, THREADS), rows)


def wide_groups(across: int, rows: int) -> tuple[Grid, int]:
    """The same in as few workgroups as may be, and their size. Starting each one takes time."""
    threads = team_size(across, WIDE_FORMULA_THREADS)
    return grid_of_rows(ceil_div(across, threads), rows), threads


def team_size(items: int, most: int) -> int:
    """The fewest threads that get through `items` in as few turns as `most` threads would."""
    return ceil_div(items, ceil_div(items, most))
