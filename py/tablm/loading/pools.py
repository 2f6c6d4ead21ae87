"""Room for a model's weights. Neighbours share a buffer.

The browser tracks each buffer of each dispatch, and a small model on a fast GPU can end up waiting
for that. With a layer's weights in one buffer, it has fewer to track.
"""

from collections.abc import Mapping
from dataclasses import replace

from tablm import gpu
from tablm.gpu.kernel import BINDING_ALIGNMENT
from tablm.gpu.view import round_up
from tablm.ops import SlicedTensor, Tensor
from tablm.ops.tensor import as_matrix

POOL_BYTES = 128 << 20  # which every GPU can bind

Kind = tuple[tuple[int, ...], str]  # a shape and a type


def allocate(arena: gpu.Arena, kinds: Mapping[str, Kind]) -> dict[str, Tensor]:
    """A tensor of zeros for each name."""
    room = used = min(POOL_BYTES, arena.device.binding_limit)
    weights: dict[str, Tensor] = {}
    pools: list[dict[str, Tensor]] = []
    for name, (shape, dtype) in kinds.items():
        weight = Tensor.empty(as_matrix(shape), dtype)
        if (size := round_up(weight.extent, BINDING_ALIGNMENT)) > room:
            weights[name] = SlicedTensor.allocate(arena, shape, dtype)
            continue
        if used + size > room:
            pools.append({})
            used = 0
        pools[-1][name] = replace(weight, offset=used)
        used += size
    for pool in pools:
        storage = arena.allocate(max(weight.offset + weight.extent for weight in pool.values()))
        weights |= {name: replace(weight, storage=storage) for name, weight in pool.items()}
    return weights
