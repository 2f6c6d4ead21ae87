"""What every rule needs to know of the program around the dispatches that it joins."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from tablm.gpu import Device, Dispatch, Storage, View
from tablm.gpu.kernel import binding_count
from tablm.ops.attention import STEP_ROWS

FEW_ROWS = STEP_ROWS  # with more, a dispatch has enough work to be worth its launch


class Graph:
    def __init__(
        self, steps: Sequence[Dispatch], outputs: Collection[Storage], device: Device
    ) -> None:
        self.outputs, self.device = outputs, device
        self._readers = Counter(s for step in steps for s in {v.storage for v in step.inputs()})
        self._readers.update(outputs)

    def is_private(self, view: View, count: int = 1) -> bool:
        """Whether nothing reads it but the `count` dispatches that the caller knows of."""
        return self._readers[view.storage] == count and not view.storage.lasting

    def can_bind(self, step: Dispatch) -> bool:
        return binding_count(step) <= self.device.binding_count


def join_neighbours(
    steps: list[Dispatch],
    graph: Graph,
    joined: Callable[[Dispatch, Dispatch, Graph], Dispatch | None],
) -> list[Dispatch]:
    """Put what `joined` makes of two dispatches in their place, if the device can bind it."""
    kept: list[Dispatch] = []
    for step in steps:
        if kept and (both := joined(kept[-1], step, graph)) and graph.can_bind(both):
            kept[-1] = both
        else:
            kept.append(step)
    return kept
