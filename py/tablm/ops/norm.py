"""Root-mean-square normalization."""

from dataclasses import dataclass, replace

from tablm import gpu
from tablm.errors import UsageError
from tablm.gpu.view import ceil_div
from tablm.ops import naive
from tablm.ops.elementwise import column_sums
from tablm.ops.launch import on_software, team_size
from tablm.ops.tape import activation, like, remember
from tablm.ops.tensor import Tensor


@dataclass(frozen=True)
class Norm(gpu.Shader):
    path = "norm/rms"

    size: int
    eps: float
    lanes: int  # threads on one head
    teams: int  # heads in a workgroup


def rms_norm(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    """x / sqrt(mean(x²) + eps) · weight, over the last axis."""
    size = x.shape[-1]
    heads = x.width // size
    if weight and (weight.rows, weight.width) != (1, size):
        raise UsageError(f"A norm over the last axis of {x} cannot have the weight {weight}.")
    lanes = 1 if on_software() else team_size(ceil_div(size, 4), 256)
    teams = min(heads, max(1, 128 // lanes))
    grid = (ceil_div(heads, teams), x.rows, 1)
    reads = {"x": x} | ({"weight": weight} if weight else {})
    if naive.is_pinned("norm"):
        return naive.norm(reads, eps)
    norm = Norm(size, float(eps), lanes, teams)
    y = activation(x.shape)
    gpu.dispatch(norm, grid, reads=reads, writes={"y": y})

    def backward(dy: Tensor) -> tuple[Tensor, Tensor | None]:
        dx, scales = like(x), Tensor.empty((x.rows, heads, 4))
        writes = {"y": dx, "scales": scales}
        gpu.dispatch(
            "norm/rms_backward", grid, reads=reads | {"dy": dy}, writes=writes, **vars(norm)
        )
        if not weight:
            return dx, None
        return dx, replace(column_sums(x, heads, dy=dy, scales=scales), shape=(size,))

    return remember(y, (x, weight), backward)
