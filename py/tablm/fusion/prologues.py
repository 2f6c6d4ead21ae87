"""Rules for the steps that prepare a row for a mat-vec: its norms, and its rounding to bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tablm.fusion.graph import FEW_ROWS, Graph
from tablm.gpu import Dispatch, View
from tablm.gpu.view import round_up
from tablm.ops.matvec import MatVec
from tablm.ops.norm import Norm
from tablm.ops.tilings import Rounding

STAGES = (Norm, Rounding)
CHAIN_THREADS = 256
MOST_LOADED_QUADS = 6  # of a row, in the registers of each thread


def fold_prologues(steps: list[Dispatch], graph: Graph) -> list[Dispatch]:
    """Into their mat-vec, where its plan `folds` and a workgroup has one row."""
    kept: list[Dispatch] = []
    for step in steps:
        host, taken = step, 0
        if isinstance(plan := step.shader, MatVec) and plan.folds:
            x = (step.parts or (step,))[0].reads["x"]
            for stages in _leading_to(x, kept) if 1 in (x.rows, plan.together) else ():
                if _size(stages) < stages[0].reads["x"].width:  # left to `chain_prologues`
                    host, taken = step, 0
                    break
                longer = _into_matvec(step, stages, graph)
                if not longer or not _fits(longer, plan.threads, graph):
                    break
                host, taken = longer, len(stages)
        kept[len(kept) - taken :] = [host]
    return kept


def chain_prologues(steps: list[Dispatch], graph: Graph) -> list[Dispatch]:
    """Into each other, where no mat-vec took them."""
    chained: list[Dispatch] = []
    whole_subgroup = max(32, graph.device.lanes)
    while steps:
        host, taken = steps[-1], 1
        for stages in _leading_to(next(host.outputs()), steps):
            threads = min(CHAIN_THREADS, round_up(_size(stages) // 4, whole_subgroup))
            longer = _by_themselves(stages, threads, graph)
            if not _fits(longer, threads, graph):
                break
            if isinstance(stages[0].shader, Norm):
                host, taken = longer, len(stages)
        del steps[-taken:]
        chained.append(host)
    return chained[::-1]


def _leading_to(x: View, steps: Sequence[Dispatch]) -> Iterator[Sequence[Dispatch]]:
    """Ever longer ends of `steps` in which each feeds the next, and the last makes x."""
    for start in reversed(range(len(steps))):
        step = steps[start]
        if not isinstance(step.shader, STAGES) or next(step.outputs()).place != x.place:
            return
        made, x = x.storage, step.reads["x"]
        # A stage's result is in storage only after the dispatch, so no later stage may look there.
        needed_later = any(v.storage is made for later in steps[start:] for v in later.operands())
        if needed_later or made.lasting or x.rows > FEW_ROWS or x.width % 4 or x.dtype != "F32":
            return
        size, kinds = _size(steps[start:]), [type(later.shader) for later in steps[start:]]
        if size != x.width and (size % 32 or kinds != [Norm, Rounding]):
            return  # a norm of heads joins only the rounding after it
        yield steps[start:]


def _size(stages: Sequence[Dispatch]) -> int:
    """The numbers that a workgroup takes through them: a head, or a whole row."""
    first = stages[0]
    return first.shader.size if isinstance(first.shader, Norm) else first.reads["x"].width


def workgroup_bytes(host: Dispatch, threads: int, graph: Graph) -> int:
    held = {view.storage for view in host.outputs() if view.storage.space == "workgroup"}
    sums = 2048 + (0 if graph.device.subgroup_for(threads) else 48 * threads)
    squares = sum(stage.shader.size for stage in host.prologue if isinstance(stage.shader, Norm))
    return sum(storage.size + 256 for storage in held) + sums + squares


def _fits(host: Dispatch, threads: int, graph: Graph) -> bool:
    first = host.prologue[0]
    loaded = first.shader.size // 4 if isinstance(first.shader, Norm) else 0
    # What a chain could not take is never folded, as norm/rms.wgsl adds in another order.
    return (
        loaded <= MOST_LOADED_QUADS * min(threads, CHAIN_THREADS)
        and workgroup_bytes(host, threads, graph) <= graph.device.workgroup_memory
        and graph.can_bind(host)
    )


def _in_workgroup(width: int, dtype: str = "F32") -> View:
    row = View.empty((1, width), dtype)
    row.storage.space = "workgroup"
    return row


def _linked(stages: Sequence[Dispatch], graph: Graph, takers: int) -> list[Dispatch]:
    """Norms pass their row on in registers, and to a rounding in workgroup memory."""
    linked: list[Dispatch] = []
    for stage in stages:
        reads, writes = dict(stage.reads), dict(stage.writes)
        if linked and isinstance(stage.shader, Rounding):
            reads["x"] = _in_workgroup(_size(stages))
            linked[-1] = replace(linked[-1], writes={**linked[-1].writes, "held": reads["x"]})
        elif linked:
            del reads["x"]
        count = takers if stage is stages[-1] else 1
        if isinstance(stage.shader, Norm) and count and graph.is_private(writes["y"], count):
            del writes["y"]
        linked.append(replace(stage, reads=reads, writes=writes))
    return linked


def _into_matvec(matvec: Dispatch, stages: Sequence[Dispatch], graph: Graph) -> Dispatch | None:
    parts = matvec.parts or (matvec,)
    x, made = parts[0].reads["x"], {view.storage for stage in stages for view in stage.outputs()}
    if any(view.storage in made for part in parts for view in part.operands()):
        return None
    *earlier, last = _linked(stages, graph, len(parts))
    if isinstance(last.shader, Rounding) and not graph.is_private(x, len(parts)):
        return None
    held = _in_workgroup(x.width, x.dtype)
    name = "blocks" if isinstance(last.shader, Rounding) else "held"
    prologue = (*earlier, replace(last, writes={**last.writes, name: held}))
    members = tuple(replace(part, reads={**part.reads, "x": held}) for part in parts)
    return replace(matvec, reads={}, writes={}, epilogue=(), parts=members, prologue=prologue)


def _by_themselves(stages: Sequence[Dispatch], threads: int, graph: Graph) -> Dispatch:
    x = stages[0].reads["x"]
    constants = {"threads": threads, "subgroup": graph.device.subgroup_for(threads)}
    prologue = tuple(_linked(stages, graph, takers=0))
    grid = x.width // _size(stages), x.rows, 1
    return Dispatch("norm/chain", grid, {}, {}, constants, prologue=prologue)
