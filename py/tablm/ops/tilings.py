"""The kernels for a matrix product: the settings of each, and the operands that it takes."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import ClassVar

from tablm import gpu
from tablm.gpu.view import ceil_div
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.tape import Tape
from tablm.ops.tensor import Tensor

DECODING = 2.5  # how much dearer a quantized weight is to stage than a plain number


@dataclass(frozen=True)
class Product:
    """y[m, n] = Σ x[m, k] · w[n, k], where either operand may be stored transposed."""

    x: Tensor
    w: Tensor
    x_transposed: bool = False
    w_transposed: bool = False

    @property
    def m(self) -> int:
        return self.x.width if self.x_transposed else self.x.rows

    @property
    def n(self) -> int:
        return self.w.width if self.w_transposed else self.w.rows

    @property
    def k(self) -> int:
        return self.x.rows if self.x_transposed else self.x.width

    @property
    def constants(self) -> dict[str, Hashable]:
        names = ("m", "n", "k", "x_transposed", "w_transposed")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Tiling:
    """The settings of shaders/matmul/`kernel`.wgsl, which sees each field under its name."""

    transposes: ClassVar[bool] = True  # whether it takes transposed operands
    # As measured on one core of an H200. Only their ratios matter.
    products_per_ns: ClassVar[int] = 177
    staging: ClassVar[int] = 8  # what it costs to bring in one number, counted in products
    resident: ClassVar[int] = 1  # workgroups that it takes to keep the core busy

    tile_m: int  # the outputs of a workgroup
    tile_n: int
    depth: int  # how far along k it goes in one step

    @property
    def kernel(self) -> str:
        return type(self).__name__.lower()

    @property
    def workgroup_bytes(self) -> int:
        return 0

    @property
    def bits(self) -> int:
        """Of the numbers that it multiplies."""
        return 32

    def nanoseconds(self, quantized: bool) -> float:
        """A guess at a workgroup's time for each number along k."""
        staged = self.tile_m + self.tile_n * (DECODING if quantized else 1)
        return (self.tile_m * self.tile_n + self.staging * staged) / self.products_per_ns

    def takes(self, task: Product) -> bool:
        return self.transposes or not (task.x_transposed or task.w_transposed)

    def operands(self, task: Product) -> dict[str, Tensor]:
        return {"x": task.x, "w": task.w}


@dataclass(frozen=True)
class Plain(Tiling):
    """It never splits k."""


@dataclass(frozen=True)
class Custom(Plain):
    transposes = False

    source: str


@dataclass(frozen=True)
class Stated(Tiling):
    """Of a kernel whose own file states all that there is to know: see variants.py."""

    transposes = False

    file: str
    memory: int  # of a workgroup, in bytes
    operand_bits: int = 32

    @property
    def kernel(self) -> str:
        return self.file

    @property
    def workgroup_bytes(self) -> int:
        return self.memory

    @property
    def bits(self) -> int:
        return self.operand_bits


@dataclass(frozen=True)
class Register(Tiling):
    transposes = False

    lanes: int  # of a subgroup


@dataclass(frozen=True)
class Tile(Tiling):
    resident = 3

    blocks_m: int  # the 4×4 blocks of a thread
    blocks_n: int

    @property
    def workgroup_bytes(self) -> int:
        return 4 * self.depth * (self.tile_m + self.tile_n + 8)


@dataclass(frozen=True)
class Dot8(Tiling):
    transposes = False
    products_per_ns = 370

    rows: int  # in each of which a thread sums one quad

    @property
    def workgroup_bytes(self) -> int:
        return 40 * self.depth // 32 * (self.tile_m + self.tile_n)

    @property
    def bits(self) -> int:
        return 8

    def takes(self, task: Product) -> bool:
        """It has one sum of x for each 32, so not Q2_K, which has an offset for each 16."""
        layout = gpu.layout(task.w.dtype)
        return super().takes(task) and (layout.scale_weights == 32 or layout.zero is not None)

    def operands(self, task: Product) -> dict[str, Tensor]:
        w = task.w if gpu.layout(task.w.dtype).quantized else as_bytes(task.w, batched=False)
        return {"x": as_bytes(task.x), "w": w}


@dataclass(frozen=True)
class Matrix(Tiling):
    products_per_ns = 2400
    staging = 90

    subgroups_m: int
    subgroups_n: int
    lanes: int
    element: str
    unit: tuple[int, int, int]

    @property
    def workgroup_bytes(self) -> int:
        size = self.bits // 8
        padding = sum(max(self.depth, side) for side in (self.tile_m, self.tile_n)) * 16
        staged = (self.tile_m + self.tile_n) * self.depth * size + padding
        results = self.subgroups_m * self.unit[0] * (4 * self.tile_n + 16 * self.subgroups_n)
        return max(staged, results)

    @property
    def bits(self) -> int:
        return 16 if self.element == "f16" else 32

    def operands(self, task: Product) -> dict[str, Tensor]:
        if self.bits == 32:
            return super().operands(task)
        # Training reads w again on the way back. Inference converts it while staging.
        copied = task.w.dtype == "F16" or isinstance(gpu.Trace.current(), Tape)
        w = _once(as_halves, task.w, False) if copied else task.w
        return {"x": _once(as_halves, task.x), "w": w}


def _once(convert: Callable[[Tensor], Tensor], x: Tensor, batched: bool = True) -> Tensor:
    """Products that share an operand, as q, k and v do, share its conversion."""
    trace, key = gpu.Trace.current(), (convert, x.place)
    if key not in trace.conversions:
        start = len(trace.dispatches)
        trace.conversions[key] = convert(x)
        trace.dispatches[start:] = [replace(d, batched=batched) for d in trace.dispatches[start:]]
    converted: Tensor = trace.conversions[key]
    return converted


class Rounding(gpu.Shader):
    path = "matmul/quantize"


def as_bytes(x: Tensor, batched: bool = True) -> Tensor:
    return _once(_round, x, batched)


def _round(x: Tensor) -> Tensor:
    blocks = Tensor.empty((x.rows, 12 * ceil_div(x.width, 32)), "BITS")
    grid = one_thread_each(blocks.quads // 3, x.rows)
    gpu.dispatch(Rounding(), grid, reads={"x": x}, writes={"blocks": blocks}, threads=THREADS)
    return blocks


def shared_halves(x: Tensor) -> Tensor:
    return _once(as_halves, x)


def as_halves(x: Tensor) -> Tensor:
    """Words of eight f16, which a kernel only has to copy. It converts other operands itself."""
    if gpu.layout(x.dtype).quantized or x.width % 8:
        return x
    if x.storage.pooled and x.extent < x.storage.size and not (x.offset | x.stride) % 32:
        pool = Tensor(x.storage, (x.storage.size // 4096, 1024), "F32", 0, 4096)
        halves = _once(as_halves, pool, False).storage  # one dispatch for all its weights
        return Tensor(halves, (x.rows, x.width // 2), "BITS", x.offset // 2, x.stride // 2)
    if x.dtype != "F16" or x.offset % 16 or x.stride % 16:
        x, original = Tensor.empty((x.rows, x.width), "F16"), x
        gpu.dispatch_formula(x, "{0}", [original])
    return replace(x, shape=(x.rows, x.width // 2), dtype="BITS")
