"""The kernels for a prompt's attention over a paged cache, whose workgroups take 32 rows each."""

from dataclasses import dataclass

from tablm import gpu
from tablm.ops.launch import on_software
from tablm.ops.tensor import Tensor
from tablm.ops.tilings import as_halves


@dataclass(frozen=True)
class Tiles(gpu.Shader):
    path = "attention/tile"

    keys: int  # whose scores a thread sums
    depth: int  # quads that are staged at a time
    unrolled: int  # values that a thread loads together

    @property
    def workgroup_bytes(self) -> int:
        line = self.depth + 1
        return 16 * (32 * line + 32 * self.keys * max(line, 8) + 256 + 8)

    def operands(self, **views: Tensor) -> dict[str, Tensor]:
        return views


@dataclass(frozen=True)
class Matrices(gpu.Shader):
    path = "attention/matrix"

    subgroups: int
    lanes: int
    unit: int  # the side of the adapter's matrices
    head_size: int
    taken: int  # keys whose values are staged at a time
    depth: int = 8  # words of a key that are staged at a time

    @property
    def workgroup_bytes(self) -> int:
        scores = 32 * (self.subgroups + 1) * (self.depth + 1)
        values = 32 * (4 * self.subgroups + 1) + self.taken * (self.head_size // 8 + 1)
        return 16 * max(scores, values) + 16

    def operands(self, **views: Tensor) -> dict[str, Tensor]:
        return {name: as_halves(view) for name, view in views.items()}


def choose_tiles(q: Tensor, keys: Tensor) -> Tiles | Matrices | None:
    trace, size = gpu.Trace.current(), q.shape[-1]
    device, options = trace.arena.device, list[Tiles | Matrices]()
    if on_software() or q.rows % 32 or size & size - 1 or size > 512:
        return None
    # Only where the tuner has checked matrices, and the user has not pinned something else.
    if trace.arena.variants.get("quantized", "").startswith("matrix") and keys.dtype == "F16":
        (element, (m, n, k)), lanes = device.matrix_units[0], device.subgroup_size or 0
        # With over 64 numbers of the head, a subgroup's sums would not fit in its registers.
        plans = [(8, 16), (4, 16)] if size > 128 else [(4, 32)]
        if element == "f16" and m == n == k <= 16 and lanes >= 8:
            options += [
                Matrices(count, lanes, m, size, taken)
                for count, taken in plans
                if 16 <= size // count <= 64 and count * lanes <= 256
            ]
    if size >= 128:
        options += [Tiles(8, 8, 16), Tiles(4, 8, 16)]
    return next((each for each in options if each.workgroup_bytes <= device.workgroup_memory), None)
