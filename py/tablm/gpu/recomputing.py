"""Trading time for memory: a layer's activations are made again for its backward pass."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from tablm.gpu.passes import prune
from tablm.gpu.trace import Dispatch, Formula
from tablm.gpu.view import Storage, View
from tablm.gpu.work import work_of


def recompute(
    dispatches: Sequence[Dispatch],
    ends: Sequence[View],
    forward: int,
    outputs: Collection[View],
    spare_bytes: int,
) -> list[Dispatch]:
    """Of the first `forward` dispatches, those up to each of `ends` are a segment.

    What passes between segments stays in memory, and so do `spare_bytes` of the costliest other
    values. When a later dispatch first needs anything else, a copy of that segment runs before it.
    Pruning then drops what the copy need not make.
    """
    made_at = {
        v.storage: at for at, step in enumerate(dispatches[:forward]) for v in step.outputs()
    }
    bounds = [0, *sorted(made_at[end.storage] + 1 for end in ends)]
    segments = [dispatches[start:end] for start, end in pairwise(bounds)]
    owners = {
        view.storage: index
        for index, segment in enumerate(segments)
        for step in segment
        for view in step.outputs()
        if not view.storage.lasting
    }
    for index, segment in enumerate([*segments, dispatches[bounds[-1] : forward]]):
        for view in (view for step in segment for view in step.inputs()):
            if owners.get(view.storage, index) != index:
                del owners[view.storage]
    needed = prune(dispatches, {view.storage for view in outputs})
    for storage in _costliest(needed, owners):
        if storage.size <= spare_bytes:
            spare_bytes -= storage.size
            del owners[storage]

    result, copies = list(dispatches[:forward]), dict[Storage, Storage]()
    for step in dispatches[forward:]:
        for view in step.inputs():
            if view.storage in owners and view.storage not in copies:
                segment = segments[owners[view.storage]]
                fresh = {v.storage: replace(v.storage) for s in segment for v in s.outputs()}
                copies |= {old: new for old, new in fresh.items() if old in owners}
                result += [_moved(each, copies, fresh) for each in segment]
        result.append(_moved(step, copies, {}))
    return result


def _costliest(dispatches: Sequence[Dispatch], among: Collection[Storage]) -> list[Storage]:
    """By the time to make a byte. What only one kernel reads counts towards that one's results."""
    readers = Counter(s for step in dispatches for s in _read_by(step))
    costs = defaultdict[Storage, float](float)
    for step in dispatches:
        if not (made := [view.storage for view in step.outputs() if view.storage in among]):
            continue
        work = work_of(step)
        time = work.fixed + work.rows + work.per_key * work.most_keys
        time += sum(costs.pop(s, 0) * s.size for s in _read_by(step) if readers[s] == 1)
        for storage in made:  # to make any one of them takes the whole time
            costs[storage] += time / storage.size
    return sorted(costs, key=costs.__getitem__, reverse=True)


def _read_by(step: Dispatch) -> Collection[Storage]:
    return dict.fromkeys(view.storage for view in step.inputs())


def _moved(
    step: Dispatch, reads: Mapping[Storage, Storage], writes: Mapping[Storage, Storage]
) -> Dispatch:
    def move(view: View, places: Mapping[Storage, Storage]) -> View:
        return replace(view, storage=places[view.storage]) if view.storage in places else view

    return replace(
        step,
        reads={name: move(view, reads) for name, view in step.reads.items()},
        writes={name: move(view, writes) for name, view in step.writes.items()},
        epilogue=tuple(
            Formula(formula.expression, tuple(v and move(v, reads) for v in formula.operands))
            for formula in step.epilogue
        ),
    )
