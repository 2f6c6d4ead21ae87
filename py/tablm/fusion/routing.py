"""The rule that hides the choice of experts behind work which does not wait for it."""

from dataclasses import replace

from tablm.fusion.graph import Graph, join_neighbours
from tablm.fusion.prologues import workgroup_bytes
from tablm.gpu import Dispatch
from tablm.ops.matvec import MatVec

BYTES_OF_AN_EXPERT = 16  # in the workgroup memory of shaders/experts/routing.wgsl, at most


def route_meanwhile(steps: list[Dispatch], graph: Graph) -> list[Dispatch]:
    """One token's routing becomes one more workgroup of the mat-vec after it: the shared MLP's."""
    return join_neighbours(steps, graph, _joined)


def _joined(route: Dispatch, host: Dispatch, graph: Graph) -> Dispatch | None:
    if route.kernel != "experts/route":
        return None
    waits = any(view.storage is route.writes["routes"].storage for view in host.inputs())
    is_flat = route.grid[1] == 1 and host.grid[1:] == (1, 1)
    if not (isinstance(plan := host.shader, MatVec) and host.parts and is_flat) or waits:
        return None
    both = replace(
        host,
        grid=(host.grid[0] + 1, 1, 1),
        reads=route.reads,
        writes=route.writes,
        constants={**host.constants, "by_sigmoid": route.constants["by_sigmoid"]},
    )
    memory = workgroup_bytes(host, plan.threads, graph)
    memory += BYTES_OF_AN_EXPERT * route.reads["logits"].width
    return both if memory <= graph.device.workgroup_memory else None
