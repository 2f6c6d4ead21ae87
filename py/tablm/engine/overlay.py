"""What changes a network's results and leaves its weights alone: an adapter, steering vectors."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tablm import gpu, nn
from tablm.engine.adapter import Adapter
from tablm.engine.cache import Cache
from tablm.ops import Tensor


class Overlay:
    """It calls `on_change` when the programs must be recorded again."""

    def __init__(
        self, network: nn.Network, arena: gpu.Arena, cache: Cache, on_change: Callable[[], None]
    ) -> None:
        self._network, self._arena, self._cache, self._on_change = network, arena, cache, on_change
        self.low_ranks: dict[str, nn.LowRank] = {}  # an adapter's weights
        self.adapter: Adapter | None = None  # if they are its own copy
        self.head: tuple[tuple[str, ...], Tensor] | None = None  # a classifier's labels and rows
        self.vectors: dict[str, NDArray[np.float32]] = {}  # added to the values of those names
        self.additions: dict[str, gpu.View] = {}  # the same on the GPU

    def use_adapter(self, adapter: Adapter | None) -> None:
        placed = adapter.place(self._network, self._arena) if adapter else {}
        for a, b, _ in self.low_ranks.values() if self.adapter else ():
            self._arena.free(a.storage)
            self._arena.free(b.storage)
        if self.head:
            self._arena.free(self.head[1].storage)
        self.adapter, self.low_ranks, self.head = adapter, placed, None
        if adapter and adapter.head:
            self.head = adapter.head.labels, Tensor.zeros(self._arena, adapter.head.weight.shape)
            self.head[1].assign(adapter.head.weight)
        self._on_change()
        self._cache.forget()

    def steer(self, vectors: dict[str, NDArray[np.float32]]) -> None:
        """New values under the same names need no new programs."""
        if vectors.keys() != self.vectors.keys():
            for view in self.additions.values():
                self._arena.free(view.storage)
            self.additions = {n: Tensor.zeros(self._arena, v.shape) for n, v in vectors.items()}
            self._on_change()
        for name, vector in vectors.items():
            self._arena.write(self.additions[name], vector)
        self.vectors = vectors
        self._cache.forget()

    def copy_from(self, other: "Overlay") -> None:
        self.steer(other.vectors)
        if other.adapter:
            self.use_adapter(other.adapter)
