"""Rules for mat-vecs: joining those of one input, and laying that input out for them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tablm.fusion.graph import Graph
from tablm.gpu import Dispatch, Storage, View, layout
from tablm.gpu.view import ceil_div
from tablm.ops.matvec import MatVec, matvec_grid
from tablm.ops.tilings import Rounding


def join_siblings(steps: list[Dispatch], graph: Graph) -> list[Dispatch]:
    """Mat-vecs of one x become one: q, k and v side by side, or gate and up in the same threads."""
    writers = Counter(view.storage for step in steps for view in step.outputs())

    def whole(step: Dispatch) -> bool:
        made = [view.storage for view in step.outputs()]
        return isinstance(step.shader, MatVec) and writers[made[0]] == 1 and not made[0].lasting

    for index, first in enumerate(steps):
        if not (isinstance(plan := first.shader, MatVec) and whole(first)):
            continue
        parts, unready = [first], {first.writes["y"].storage}
        for later in steps[index + 1 : index + 16]:
            sibling = whole(later) and _input(later) == _input(first)
            waits_for = [view for view in later.inputs() if view.storage in unready]
            chained = sibling and _chains(parts[-1], later, waits_for, graph)
            if chained or (sibling and not waits_for):
                joined = _matvec_of([*parts, later], plan.for_two() if chained else plan, chained)
                if graph.can_bind(joined):
                    parts.append(later)
                    steps[index] = joined
                    steps.remove(later)
                    if chained:
                        parts[-2].writes["y"].storage.space = "private"
                        break
            unready.update(view.storage for view in later.outputs())
    return steps


def _input(matvec: Dispatch) -> tuple[object, ...]:
    """Siblings take the plan of the first, so the same ones must join for any number of rows."""
    return matvec.reads["x"].place, "routes" in matvec.reads


def _chains(first: Dispatch, later: Dispatch, waits_for: list[View], graph: Graph) -> bool:
    """Whether all that `later` waits for is, quad by quad, what `first` made for it alone."""
    y, a, b = first.writes["y"], first.reads["w"], later.reads["w"]
    same_size = first.constants["n"] == later.constants["n"]
    alike = same_size and layout(a.dtype).quantized == layout(b.dtype).quantized
    return alike and {view.place for view in waits_for} == {y.place} and graph.is_private(y)


def _matvec_of(parts: Sequence[Dispatch], plan: MatVec, chained: bool) -> Dispatch:
    x, x_rows = parts[0].reads["x"], parts[0].constants["x_rows"]
    groups = [ceil_div(part.constants["n"], 4 * plan.teams) for part in parts]
    groups[-1] *= not chained  # it is then done by the workgroups of the part before it
    members = tuple(
        replace(part, constants={**part.constants, "first_quad": 0, "groups": count})
        for part, count in zip(parts, groups, strict=True)
    )
    grid = matvec_grid(x, x_rows, sum(groups))
    constants = {**parts[0].constants, **vars(plan), "chained": chained, "groups_across": grid[0]}
    return Dispatch(plan.path, grid, {}, {}, constants, parts=members, shader=plan)


def interleave_activations(steps: list[Dispatch], graph: Graph) -> list[Dispatch]:
    """A mat-vec's thread reads many quads of x in a row. Interleaved, x gives neighbouring threads
    neighbouring addresses, which a GPU serves together. The same goes for rounding.
    """
    shapes: dict[Storage, set[tuple[object, ...]]] = {}
    for step in steps:
        for view in (*step.inputs(), *step.outputs()):
            shapes.setdefault(view.storage, set()).add((view.dtype, view.offset, view.width))

    def interleave(x: View, ways: int) -> None:
        temporary = not x.storage.lasting and x.storage not in graph.outputs
        if temporary and shapes[x.storage] == {(x.dtype, 0, x.width)} and not x.width % (4 * ways):
            x.storage.interleave = ways

    for step in steps:
        for member in (step, *step.prologue):
            if isinstance(member.shader, Rounding):
                interleave(member.reads["x"], 8)
        first = step.parts[0] if step.parts else step
        if isinstance(step.shader, MatVec) and layout(first.reads["w"].dtype).quantized:
            x, runs = first.reads["x"], step.shader.runs
            interleave(x, 3 * ceil_div(runs, 2) if x.dtype == "BITS" else 4 * runs)
    return steps
