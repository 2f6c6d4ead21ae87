"""Rewriting a recorded list of dispatches into less work with the same results."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from tablm.gpu import grids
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
    last_use: defaultdict[Storage, int] = defaultdict(lambda: -1)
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
        if not places or last_use[y.storage] >= places[0]:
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
            last_use[view.storage] = max(last_use[view.storage], places[-1])
    return fused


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
