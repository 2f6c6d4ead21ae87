"""The rule for what happens to q, k and v between their projections and attention."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from tablm.fusion.graph import FEW_ROWS, Graph, join_neighbours
from tablm.gpu import Dispatch, Storage
from tablm.ops.attention import Append
from tablm.ops.norm import Norm
from tablm.ops.rope import Turn

STEPS = (Norm, Turn, Append)  # in the order that heads.wgsl applies them


def join_heads(steps: list[Dispatch], graph: Graph) -> list[Dispatch]:
    """Neighbouring norms, rotations and cache writes of heads become one dispatch."""
    runs = groupby(steps, key=_head_size)
    return [step for size, run in runs for step in _joined(list(run), size, graph)]


def heads_into_attention(steps: list[Dispatch], graph: Graph) -> list[Dispatch]:
    """In a step of one row, each workgroup of attention prepares the heads that it needs."""
    return join_neighbours(steps, graph, _prepared)


def _prepared(heads: Dispatch, host: Dispatch, _: Graph) -> Dispatch | None:
    if (heads.kernel, host.kernel) != ("attention/heads", "attention/decode"):
        return None
    plan, made = host.constants, {part.writes["y"].place: part for part in heads.parts}
    parts = tuple(made[place] for name in "qkv" if (place := host.reads[name].place) in made)
    room, uneven = divmod(plan["lanes"] * plan["teams"] * plan["heads"], heads.constants["threads"])
    is_whole = host.grid[1] == 1 and host.reads["q"].place in made and len(parts) == len(made)
    fits = plan["heads"] + len(parts) - 1 <= room and not uneven
    adds_alike = heads.constants["subgroup"] == plan["subgroup"]  # to a norm's last bit
    both = replace(host, parts=parts, constants={**plan, "prepares": True})
    return both if is_whole and fits and adds_alike else None


def _head_size(step: Dispatch) -> int:
    """The size of the heads that `step` works on, if heads.wgsl could do that work, else 0."""
    backwards = isinstance(step.shader, Turn) and step.shader.backwards
    if not isinstance(step.shader, STEPS) or step.epilogue or backwards:
        return 0
    (y,), x = step.outputs(), step.reads["x"]
    size = y.shape[-1]
    return size if len(y.shape) == 3 and x.rows <= FEW_ROWS and size <= 1024 else 0


def _joined(run: list[Dispatch], size: int, graph: Graph) -> Iterator[Dispatch]:
    chains = _head_chains(run, graph) if size and len(run) > 1 else None
    if not chains:
        yield from run
        return
    subgroup = graph.device.subgroup_for(size // 4)
    constants = {"threads": size // 4, "subgroup": subgroup}

    def joined(parts: list[Dispatch]) -> Dispatch:
        grid = (sum(part.reads["x"].width // size for part in parts), parts[0].reads["x"].rows, 1)
        return Dispatch("attention/heads", grid, {}, {}, constants, parts=tuple(parts))

    parts: list[Dispatch] = []
    for chain in chains:
        x, (y,) = chain[0].reads["x"], chain[-1].outputs()
        reads = {name: view for step in chain for name, view in step.reads.items()} | {"x": x}
        settings = {name: value for step in chain for name, value in step.constants.items()}
        settings |= {"heads": x.width // size, "appends": isinstance(chain[-1].shader, Append)}
        part = replace(chain[0], reads=reads, writes={"y": y}, constants=settings)
        if parts and not graph.can_bind(joined([*parts, part])):
            yield joined(parts)
            parts = []
        parts.append(part)
    yield joined(parts)


def _head_chains(run: list[Dispatch], graph: Graph) -> list[list[Dispatch]] | None:
    """The steps that each tensor goes through, or None if they do not come apart that way."""
    chains: dict[Storage, list[Dispatch]] = {}
    for step in run:
        x, (y,) = step.reads["x"], step.outputs()
        chain = chains.pop(x.storage, [])
        if chain:
            in_order = STEPS.index(type(chain[-1].shader)) < STEPS.index(type(step.shader))
            if not (in_order and graph.is_private(x) and chain[-1].writes["y"].place == x.place):
                return None
        if y.storage in chains or x.rows != run[0].reads["x"].rows:
            return None
        chains[y.storage] = [*chain, step]
    return list(chains.values())
