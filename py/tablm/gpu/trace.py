"""Recording. Ops do not run: they add dispatches to the open trace."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from tablm.errors import OutOfMemoryError, UsageError, name_users_line
from tablm.gpu.arena import Arena
from tablm.gpu.view import Storage, View, ceil_div

Grid = tuple[int, int, int]

FORMULA_KERNEL = "elementwise/formula"
FORMULA_THREADS = 64
WIDE_FORMULA_THREADS = 256  # a large GPU starts smaller workgroups more slowly than they end
MOST_WORKGROUPS = 65535  # along one axis of a grid
ROWS_PER_LAYER = 32768  # as in shaders/common/rows.wgsl


@dataclass(frozen=True)
class Formula:
    """A WGSL expression over quads, such as "{0} * {1}". A `None` operand is the value so far."""

    expression: str
    operands: tuple[View | None, ...]


@dataclass(frozen=True)
class Shader:
    """A kernel that later passes know by its type. Its fields are constants of its template."""

    path: ClassVar[str]  # under shaders/
    option: ClassVar[int] = 0  # if it has this bit, a program runs it only when asked to
    batched: ClassVar[bool] = True  # see `Dispatch.batched`


@dataclass(frozen=True, eq=False)
class Dispatch:
    """One launch of the kernel in shaders/`kernel`.wgsl."""

    kernel: str
    grid: Grid
    reads: Mapping[str, View]
    writes: Mapping[str, View]
    constants: Mapping[str, Any]
    epilogue: tuple[Formula, ...] = ()  # applied to each quad on its way into the output "y"
    batched: bool = True  # whether the grid's y axis runs over the batch, and may be cut short
    parts: tuple["Dispatch", ...] = ()  # that were joined into this one: see fusion/
    prologue: tuple["Dispatch", ...] = ()
    shader: Shader | None = None

    @property
    def option(self) -> int:
        return self.shader.option if self.shader else 0

    def operands(self) -> Iterator[View]:
        for formula in self.epilogue:
            yield from filter(None, formula.operands)

    def inputs(self) -> Iterator[View]:
        yield from self.reads.values()
        yield from self.operands()
        for member in (*self.prologue, *self.parts):
            yield from member.inputs()

    def outputs(self) -> Iterator[View]:
        yield from self.writes.values()
        for member in (*self.prologue, *self.parts):
            yield from member.outputs()


@dataclass
class Trace:
    """The dispatches of the ops called inside a `with` block, and the values given a name there."""

    arena: Arena
    exact: bool = True  # else a product may round its operands to f16, or its activations to bytes
    dispatches: list[Dispatch] = field(default_factory=list)
    named: dict[str, View] = field(default_factory=dict)
    additions: Mapping[str, View] = field(default_factory=dict)  # to the values of those names
    calls: dict[Hashable, tuple[View, View]] = field(default_factory=dict)  # each module's x and y
    # By function and place, so that each is made only once.
    conversions: dict[tuple[Any, Any], Any] = field(default_factory=dict)
    is_step: bool = False  # its rows are the next tokens of some sequences
    step_rows: int = 1  # of each sequence: its last token, and then those of a draft
    layer: Hashable = None  # that is being recorded
    points: dict[str, View] = field(default_factory=dict)  # `named`, and those inside the layers
    edits: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)  # see nn/points.py
    pattern_keys: int = 0  # if attention's patterns are points, they have room for this many
    _open: ClassVar[list["Trace"]] = []

    def __enter__(self) -> Self:
        self._open.append(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, frames: Any) -> None:
        self._open.pop()
        if isinstance(error, UsageError):
            name_users_line(error, frames)

    def forget_copies(self, storage: Storage) -> None:
        """It has been written to, so its conversions are stale."""
        for key in [key for key in self.conversions if key[1][0] is storage]:
            del self.conversions[key]

    @classmethod
    def is_open(cls) -> bool:
        return bool(cls._open)

    @classmethod
    def current(cls) -> "Trace":
        if not cls._open:
            raise UsageError(
                "Ops record their work: call them in a function under `tablm.jit`, or inside "
                "`with gpu.Trace(arena):`."
            )
        return cls._open[-1]


def grid_of_rows(across: int, rows: int) -> Grid:
    """`across` workgroups for each row. A very tall tensor's rows go on along z."""
    return across, min(rows, ROWS_PER_LAYER), ceil_div(rows, ROWS_PER_LAYER)


def flat_grid(workgroups: int) -> Grid:
    """Workgroups that are numbered along x, and go on along z."""
    layers = ceil_div(workgroups, MOST_WORKGROUPS)
    return ceil_div(workgroups, layers), 1, layers


def dispatch(
    kernel: str | Shader,
    grid: Grid,
    *,
    reads: Mapping[str, View],
    writes: Mapping[str, View],
    **constants: Hashable,
) -> None:
    """Record one launch. The kernel sees each view and each constant under its name.

    Unless a `Shader` says otherwise, the grid's y axis must run over the rows of the batch, so that
    a program recorded for many tokens can be replayed for fewer. An output named "y" must be
    written only through `store_y` (or its halves, `finish_y` and `put_y`), each quad once, so that
    later formulas can be folded into it.
    """
    if isinstance(kernel, str):
        step = Dispatch(kernel, grid, reads, writes, constants)
    else:
        path, constants = kernel.path, vars(kernel) | constants
        step = Dispatch(path, grid, reads, writes, constants, batched=kernel.batched, shader=kernel)
    if max(grid) > MOST_WORKGROUPS:
        raise OutOfMemoryError(f"{step.kernel} needs a grid of {grid}, past WebGPU's limit.")
    Trace.current().dispatches.append(step)


def dispatch_formula(y: View, expression: str, operands: Sequence[View]) -> None:
    """Record y = expression, quad by quad: a kernel that is all epilogue."""
    threads = FORMULA_THREADS if y.quads % WIDE_FORMULA_THREADS else WIDE_FORMULA_THREADS
    grid = grid_of_rows(ceil_div(y.quads, threads), y.rows)
    constants = {"threads": threads}
    epilogue = (Formula(expression, tuple(operands)),)
    Trace.current().dispatches.append(
        Dispatch(FORMULA_KERNEL, grid, {}, {"y": y}, constants, epilogue)
    )
