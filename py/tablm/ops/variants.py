"""The named variants of the matrix product, and which tiling of a variant suits a shape."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from tablm import gpu
from tablm.errors import UnsupportedError
from tablm.gpu import templates
from tablm.gpu.adapter import MatrixUnit
from tablm.gpu.view import ceil_div, round_up
from tablm.ops.tilings import Dot8, Matrix, Plain, Product, Register, Stated, Tile, Tiling

# The large GPU that plans are made for. WebGPU does not tell the size of the real one.
CORES = 132
WAITING = 4  # nanoseconds for each number along k, in which a core waits for loads
OVERHEAD = 64  # of starting a tile and storing it, as a length along k
LAUNCH = 2500  # nanoseconds
SUMS_PER_NS = 500  # partial sums that are stored, and read again
MOST_PARTIAL_SUMS = 1 << 23  # more would cost a small GPU too much, which gains nothing by them

SHORTEST_SPLIT = 256  # of k: below this, adding up the splits costs more than they gain
DEEPEST_DECODED = 64  # a deeper step leaves a core too few workgroups to hide the decoding
LOW_TILE = 32  # rows, below which decoding the weights again costs more than empty rows do
# Matrices along m, n and k; then subgroups along m.
MATRIX_TILES = (
    (16, 8, 2, 4), (16, 4, 4, 4), (8, 8, 4, 4), (12, 6, 4, 4),
    (8, 6, 4, 4), (8, 4, 4, 4), (4, 4, 2, 2), (4, 6, 8, 4),
)  # fmt: skip
STATEMENT = re.compile(r"\{# variant: (.*?) #\}", re.DOTALL)

Variant = Callable[[gpu.Device], list[Tiling]]  # its tilings for a device, the usual ones first


def _lanes(device: gpu.Device) -> int:
    if "subgroups" not in device.features or not device.lanes:
        raise UnsupportedError("it needs subgroups")
    return device.lanes


def _fixed_lanes(device: gpu.Device) -> int:
    """A matrix product takes a whole subgroup, so a wider one cannot stand in for several."""
    if _lanes(device) != device.subgroup_size:
        raise UnsupportedError("it needs subgroups of one fixed size")
    return device.lanes


def _register(device: gpu.Device) -> list[Tiling]:
    if (lanes := _lanes(device)) > 32:
        raise UnsupportedError(f"it needs subgroups of 32 or fewer, not {lanes}")
    return [Register(2 * lanes, 64, 16, lanes)]


def _dot8(device: gpu.Device) -> list[Tiling]:
    if "packed_4x8_integer_dot_product" not in device.language:
        raise UnsupportedError("it needs 8-bit dot products")
    return [Dot8(rows, 64, 64, rows // 8) for rows in (64, 32, 16)]


def _unit(device: gpu.Device) -> MatrixUnit:
    if not device.matrix_units:
        raise UnsupportedError("it needs subgroup matrices with f32 sums")
    return device.matrix_units[0]


def _matrix(device: gpu.Device) -> list[Tiling]:
    unit = _unit(device)
    return [Matrix(64, 64, 32, 2, 2, _fixed_lanes(device), *unit)]


def _large_matrix(device: gpu.Device) -> list[Tiling]:
    """Counted in the adapter's units, as each of a subgroup's is unrolled and takes registers."""
    unit = _unit(device)
    (m, n, k), lanes = unit.shape, _fixed_lanes(device)
    return [Matrix(a * m, b * n, c * k, rows, 2, lanes, *unit) for a, b, c, rows in MATRIX_TILES]


def _stated(device: gpu.Device, needs: Sequence[str] = (), **settings: Any) -> list[Tiling]:
    if missing := sorted({*needs} - device.features - device.language):
        raise UnsupportedError(f"it needs {missing[0]}")
    return [Stated(**settings)]


def stated_variants() -> dict[str, Variant]:
    """The files that give, as JSON, the fields of a `Stated` and any features that they need."""
    return {
        path.stem: functools.partial(_stated, file=path.stem, **json.loads(statement[1]))
        for path in sorted((templates.folder() / "matmul").glob("*.wgsl"))
        if (statement := STATEMENT.search(path.read_text("utf-8")))
    }


# Saved runs hold these names.
VARIANTS: dict[str, Variant] = {
    "plain": lambda _: [Plain(8, 64, 4)],
    **stated_variants(),
    "register": _register,
    "tile": lambda _: [Tile(64, 128, 16, 2, 2), Tile(32, 128, 16, 1, 2), Tile(64, 96, 16, 1, 3)],
    "dot8": _dot8,
    "matrix": _matrix,
    "matrix-large": _large_matrix,
}
CUSTOM: set[str] = set()  # the names that users have added


def tilings(variant: str, device: gpu.Device) -> list[Tiling]:
    """Those that fit the device. If none does, the error says why."""
    try:
        every = VARIANTS[variant](device)
        if fitting := [each for each in every if each.workgroup_bytes <= device.workgroup_memory]:
            return fitting
        raise UnsupportedError("it needs more workgroup memory")
    except UnsupportedError as reason:
        raise UnsupportedError(
            f"The variant {variant!r} cannot run on {device.description}: {reason}."
        ) from None


def portable_variant(device: gpu.Device) -> str:
    """The one that takes any operands, and needs no feature."""
    return "plain" if device.is_software else "tile"


def job_of(task: Product, exact: bool) -> str:
    transposed = task.x_transposed or task.w_transposed
    quantized = gpu.layout(task.w.dtype).quantized and not transposed
    return "exact" if exact or gpu.Trace.current().exact else "quantized" if quantized else "dense"


def _options(task: Product, exact: bool) -> list[Tiling]:
    trace = gpu.Trace.current()
    device, job = trace.arena.device, job_of(task, exact)
    options = tilings(trace.arena.variants.get(job) or portable_variant(device), device)
    return options if options[0].takes(task) else tilings(portable_variant(device), device)


def choose_grouped_tiling(task: Product, experts: int) -> Tiling:
    """For rows that are shared out among `experts`. Each wastes half a tile, so tiles are low."""
    options, device = _options(task, exact=False), gpu.Trace.current().arena.device
    last = options[-1]
    rounds_w = isinstance(last, Dot8) and not gpu.layout(task.w.dtype).quantized
    if type(last) not in (Plain, Tile, Dot8, Matrix) or rounds_w or task.k % 32:
        options = tilings(portable_variant(device), device)
    elif isinstance(last, Matrix):
        m, n, k = last.unit
        options.append(Matrix(2 * m, 8 * n, 2 * k, 1, 4, last.lanes, last.element, last.unit))
    most = max(LOW_TILE, task.m // experts // 2)
    return next((each for each in options if each.tile_m <= most), options[-1])


def choose_tiling(task: Product, exact: bool) -> tuple[Tiling, int]:
    """The tiling for this product, and into how many parts to split k."""
    options = _options(task, exact)
    if isinstance(options[0], Plain):
        return options[0], 1
    if quantized := gpu.layout(task.w.dtype).quantized:
        options = [each for each in options if each.depth <= DEEPEST_DECODED] or options
    return _quickest(tuple(options), task.m, task.n, task.k, quantized)


@functools.lru_cache(maxsize=1024)
def _quickest(
    options: tuple[Tiling, ...], m: int, n: int, k: int, quantized: bool
) -> tuple[Tiling, int]:
    """On a large GPU, where a last wave of a few workgroups takes as long as a full one.

    A small GPU has many waves of any tiling, so there the choice matters less.
    """

    def nanoseconds(plan: tuple[Tiling, int]) -> float:
        tiling, splits = plan
        waves = ceil_div(ceil_div(m, tiling.tile_m) * ceil_div(n, tiling.tile_n) * splits, CORES)
        length = round_up(ceil_div(k, splits), tiling.depth) + OVERHEAD
        adding = LAUNCH + splits * m * n / SUMS_PER_NS if splits > 1 else 0
        each = max(waves, tiling.resident) * tiling.nanoseconds(quantized) + WAITING
        return each * length + adding

    most_splits = max(1, min(k // SHORTEST_SPLIT, MOST_PARTIAL_SUMS // (m * n), CORES))
    return min(itertools.product(options, range(1, most_splits + 1)), key=nanoseconds)
