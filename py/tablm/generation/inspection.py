"""The passes that look at a network: its logits, its activations, and the logit lens."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm import gpu, nn, ops
from tablm.engine import Engine, Function
from tablm.engine.cache import PictureToken
from tablm.generation import stepping
from tablm.generation.feeding import Feed, paced_rows, pass_end
from tablm.gpu.trace import ROWS_PER_LAYER
from tablm.gpu.view import round_up
from tablm.nn.network import checked_logits
from tablm.ops import Tensor
from tablm.ops.matmul import product
from tablm.ops.tape import like

INSPECT_ROWS = 64  # each has a row of logits, which is 1 MB for Gemma
WEIGHT_NUMBERS = 1 << 22  # that are decoded at a time
FEW_LOGITS = 1 << 22  # if a whole batch has no more, inspecting shares the kernels of a prefill


@dataclass(frozen=True)
class Activations:
    """All that the network exposes, and what the parts of the layer `inside` take and give."""

    inside: int | None = None

    def __call__(self, network: nn.Network, batch: nn.Batch) -> dict[str, gpu.View]:
        logits, trace = stepping.logits(network, batch), gpu.Trace.current()
        inner = {} if self.inside is None else network.blocks()[self.inside].insides(trace)
        return {
            **trace.named,
            **logits,
            **{f"layer.{self.inside}.{k}": v for k, v in inner.items()},
        }


def _lens(network: nn.Network, _: nn.Batch, hidden: Tensor) -> dict[str, Tensor]:
    whole = checked_logits(network, network.lens(hidden), hidden.rows)
    return {"logits": whole.columns(0, network.vocab_size)}


def pass_rows(engine: Engine, tokens: Sequence[int] = ()) -> int:
    """A picture among the `tokens` may need all its rows in one pass."""
    own = (t.sight.count for t in tokens if isinstance(t, PictureToken) and t.sight.both_ways)
    whole = engine.most_rows * engine.network.vocab_size <= FEW_LOGITS
    rows = round_up(max(own, default=1), INSPECT_ROWS)
    return engine.most_rows if whole else min(rows, engine.most_rows)


def exposed_widths(engine: Engine) -> dict[str, int]:
    return {name: view.width for name, view in engine.trace(Activations(), 1)[1].items()}


async def inspect(
    engine: Engine, function: Function, tokens: list[int], last: int
) -> dict[str, NDArray[Any]]:
    """The outputs of `function` for the `last` tokens."""
    start = first = pass_end(tokens, len(tokens) - last)
    program = await engine.program(function, pass_rows(engine, tokens[first:]))
    slot = engine.cache.take(tokens[:first])
    await stepping.prefill(engine, [Feed(slot, tokens[:first])])
    count = len(tokens) - first
    results = {k: np.empty((count, view.width), np.float32) for k, view in program.outputs.items()}
    while part := tokens[start : pass_end(tokens, start + paced_rows(program, tokens, start))]:
        ran = await engine.run(program, [nn.Span(slot.index, start, start + len(part))], part)
        for name, values in (await ran.read(len(part))).items():
            results[name][start - first :][: len(part)] = values.reshape(len(part), -1)
        start += len(part)
    return {name: values[count - last :] for name, values in results.items()}


async def lens(engine: Engine, hidden: NDArray[np.float32]) -> NDArray[np.float32]:
    program, parts = await engine.program(_lens, pass_rows(engine), hidden.shape[1]), []
    for start in range(0, len(hidden), program.rows):
        engine.arena.write(program.inputs[0], part := hidden[start : start + program.rows])
        program.program.run(len(part) / program.rows)
        parts.append((await program.read(len(part)))["logits"])
    return np.concatenate(parts)


async def weight_rows(
    engine: Engine, tensor: Tensor, low_rank: nn.LowRank | None = None
) -> AsyncIterator[NDArray[np.float32]]:
    """Some at a time, decoded by the kernel that looks up embeddings, with an adapter merged in."""
    count = max(1, min(tensor.rows, WEIGHT_NUMBERS // tensor.width, ROWS_PER_LAYER))
    with gpu.Arena(engine.arena.device) as arena:
        numbers = Tensor.zeros(arena, (count,), "U32")
        with gpu.Trace(arena) as trace:
            rows = ops.embed(numbers, tensor)
            if low_rank:
                a, b, scale = low_rank
                change = product(ops.embed(numbers, b), a, like(rows), w_transposed=True)
                rows = rows + change * scale
        program = await gpu.Program.build(trace, [rows])
        for start in range(0, tensor.rows, count):
            arena.write(numbers, np.arange(start, start + count, dtype=np.uint32))
            program.run()
            yield (await arena.read(rows))[: tensor.rows - start]
