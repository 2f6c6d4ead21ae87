"""Joining the small dispatches of a decode step. Each costs a few microseconds, whatever it does.

A dispatch is the only point at which workgroups may wait for each other. So these rules join only
work that is independent, or that each workgroup can repeat for itself.
"""

from collections.abc import Collection

from tablm import gpu
from tablm.fusion.delta_net import join_convolution
from tablm.fusion.graph import Graph
from tablm.fusion.heads import heads_into_attention, join_heads
from tablm.fusion.matvecs import interleave_activations, join_siblings
from tablm.fusion.prologues import chain_prologues, fold_prologues
from tablm.fusion.routing import route_meanwhile
from tablm.gpu import passes
from tablm.gpu.program import lend_buffers

# In order. Each takes the dispatches and their `Graph`, and gives dispatches with the same results.
RULES = (
    join_siblings,
    join_heads,
    heads_into_attention,
    join_convolution,
    fold_prologues,
    chain_prologues,
    interleave_activations,
    route_meanwhile,
)


def pays_on(device: gpu.Device) -> bool:
    """Joined kernels have barriers, which a software GPU is slow to compile and to run."""
    return not device.is_software


def plan(
    trace: gpu.Trace, outputs: Collection[gpu.View] = (), *, fuse: bool = True
) -> list[gpu.Dispatch]:
    """As `gpu.Program.plan`, with the rules applied."""
    device, kept = trace.arena.device, {view.storage for view in outputs}
    if not (fuse and pays_on(device)):
        return gpu.Program.plan(trace, outputs, fuse=fuse)
    steps = passes.fuse(passes.prune(trace.dispatches, kept), kept, device.binding_count)
    graph = Graph(steps, kept, device)
    for rule in RULES:
        steps = rule(steps, graph)
    steps = passes.fold_copies(steps, device.binding_count)
    lend_buffers(steps, kept, trace.arena)
    return steps


async def build(
    trace: gpu.Trace, outputs: Collection[gpu.View] = (), *, fuse: bool = True
) -> gpu.Program:
    return await gpu.Program.link(plan(trace, outputs, fuse=fuse), trace.arena)
