"""Rewriting a recorded list of dispatches into less work with the same results."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from tablm.gpu import grids
from tablm.gpu.layout import layout
from tablm.gpu.trace import FORMULA_KERNEL, Dispatch, Formula
from tablm.gpu.view import Storage, View


def prune(dispatches: Sequence[Dispatch], outputs: Collection[Storage]) -> list[Dispatch]:
    """Drop whatever reaches neither an output nor a lasting buffer.

    A prefill asks for no output and only fills the cache. So this alone removes the head, the
    rest of the last layer, and all of Gemma 4's layers that write no keys of their own.
    """
    needed, kept = set(outputs), []
    for step in reversed(dispatches):
        if any(view.storage.lasting or view.storage in needed for view in step.writes.values()):
            # A kernel may also read what it writes.
            needed.update(view.storage for view in (*step.inputs(), *step.outputs()))
            kept.append(step)
    return kept[::-1]


def fuse(
    dispatches: Sequence[Dispatch], outputs: Collection[Storage], binding_count: int
) -> list[Dispatch]:
    """Fold each formula into the kernel that made its newest operand, if nothing else reads that.

    A residual add, an activation or a scale then costs no dispatch and no trip through memory.
    """
    readers = Counter(s for step in dispatches for s in {view.storage for view in step.inputs()})
    readers.update(outputs)
    writers: defaultdict[Storage, list[int]] = defaultdict(list)
    uses: defaultdict[Storage, list[tuple[int, View]]] = defaultdict(list)
    fused: list[Dispatch] = []

    def fold(step: Dispatch) -> list[int]:
        """The places of the dispatches that took it in: several, when the weights are sliced."""
        y, operands = step.writes["y"], list(step.inputs())
        newest = max(operands, key=lambda view: writers[view.storage][-1:], default=None)
        if not newest or newest.storage.lasting or readers[newest.storage] > 1:
            return []
        # It would run earlier, so its other operands must be ready and its output unused by then.
        places = writers[newest.storage]
        others = [view for view in operands if view is not newest]
        if any(writers[view.storage][-1:] >= places[:1] for view in others):
            return []
        if not places or any(
            at in places or (at > places[0] and not _side_by_side(view, y))
            for at, view in uses[y.storage]
        ):
            return []
        hosts = [fused[place] for place in places]
        if not all(_can_host(host, newest, y, len(others), binding_count) for host in hosts):
            return []
        (formula,) = step.epilogue
        running = tuple(None if view is newest else view for view in formula.operands)
        for place, host in zip(places, hosts, strict=True):
            epilogue = (*host.epilogue, Formula(formula.expression, running))
            fused[place] = replace(host, writes={**host.writes, "y": y}, epilogue=epilogue)
        return places

    for step in dispatches:
        places = fold(step) if step.kernel == FORMULA_KERNEL else []
        if not places:
            places = [len(fused)]
            fused.append(step)
        for view in step.writes.values():
            writers[view.storage] = sorted([*writers[view.storage], *places])
        for view in (*step.inputs(), *step.writes.values()):
            uses[view.storage] += [(place, view) for place in places]
    return fused


def fold_copies(dispatches: Sequence[Dispatch], binding_count: int) -> list[Dispatch]:
    """A kernel whose result is needed both as f32 and as f16 stores it twice."""
    writers = Counter(view.storage for step in dispatches for view in step.outputs())
    places: dict[Storage, int] = {}
    folded: list[Dispatch] = []
    for step in dispatches:
        match step.kernel, step.epilogue:
            case "elementwise/formula", [Formula("{0}", [View() as x])] if x.storage in places:
                host, y = folded[places[x.storage]], step.writes["y"]
                if (
                    writers[x.storage] == writers[y.storage] == 1
                    and not (y.storage.lasting or host.parts or host.prologue)
                    and _can_host(host, x, y, 1, binding_count)
                ):
                    folded[places.pop(x.storage)] = replace(host, writes={**host.writes, "copy": y})
                    continue
        places |= {view.storage: len(folded) for view in step.writes.values()}
        folded.append(step)
    return folded


def _side_by_side(a: View, b: View) -> bool:
    """Whether they are different columns of the same rows."""
    left, right = sorted((a, b), key=lambda view: view.offset)
    left_end, right_end = (v.offset + layout(v.dtype).row_bytes(v.width) for v in (left, right))
    return a.stride == b.stride and left_end <= right.offset and right_end <= left.offset + a.stride


def _can_host(host: Dispatch, operand: View, y: View, added: int, binding_count: int) -> bool:
    made = host.writes.get("y")
    inputs = [*host.inputs()]
    return (
        made is not None
        and made.storage is operand.storage
        and (made.offset, made.stride) == (operand.offset, operand.stride)
        and (made.rows, made.width) == (operand.rows, operand.width) == (y.rows, y.width)
        and len(inputs) + len(grids.needed_by(inputs)) + len(host.writes) + added <= binding_count
    )
