"""What a pass needs besides its tokens, when some of its rows belong to pictures."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tablm import gpu, nn
from tablm.engine.cache import Cache, PictureToken
from tablm.nn.batch import PictureRows
from tablm.ops import Tensor, table

Buffers = Callable[[Hashable, tuple[int, int], str], Tensor]


@dataclass(frozen=True)
class WithPictures:
    """Any function of the engine's, with those rows in its batch."""

    function: Callable[..., Mapping[str, gpu.View]]
    rows: PictureRows

    def __call__(
        self, network: nn.Network, batch: nn.Batch, *inputs: Tensor
    ) -> Mapping[str, gpu.View]:
        batch.pictures = self.rows
        return self.function(network, batch, *inputs)


async def gather(
    arena: gpu.Arena, buffer: Buffers, rows: int, tokens: Sequence[int]
) -> PictureRows:
    """Copy each picture's vectors to its rows of the pass. They never leave the GPU."""
    own = [(row, token) for row, token in enumerate(tokens) if isinstance(token, PictureToken)]
    for _, run in itertools.groupby(own, lambda each: (each[1].sight, each[0] - each[1].index)):
        (row, first), *rest = run
        source = (await first.sight.vectors()).row_range(first.index, 1 + len(rest))
        vectors = buffer("pictures", (rows, source.width), "F32")
        arena.copy(source, vectors.row_range(row, source.rows))
    marks = buffer("is picture", (rows, 1), "F32")
    arena.write(marks, np.array([isinstance(token, PictureToken) for token in tokens], np.float32))
    axes = buffer("y", (1, rows), "U32"), buffer("x", (1, rows), "U32")
    causal = buffer("causal", (len(table.LINES), rows), "U32")
    return PictureRows(vectors, marks, axes, causal if first.sight.both_ways == "sliding" else None)


def place(
    cache: Cache, rows: PictureRows, spans: Sequence[nn.Span], tokens: Sequence[int]
) -> list[nn.Span]:
    """The spans with each row's position and last key. Their slots learn of any new lag."""
    placed, left, ys, xs = [], iter(tokens), [], []
    for span in spans:
        slot, positions, last_keys = cache.slots[span.sequence], [], []
        for cell, token in zip(range(span.start, span.end), left, strict=False):
            position, last_key, y, x = cell - slot.lag, cell, 0, 0
            if isinstance(token, PictureToken):
                sight, end = token.sight, cell - token.index + token.sight.count
                last_key = end - 1 if sight.both_ways else cell
                if sight.grid:
                    position, (y, x) = position - token.index, divmod(token.index, sight.grid[1])
                    if cell == end - 1:  # the text goes on after its longer side
                        slot.lags.append((end, end - position - max(sight.grid)))
            positions.append(position)
            last_keys.append(last_key)
            ys.append(position + y)
            xs.append(position + x)
        placed.append(span._replace(positions=positions, last_keys=last_keys))
    arena = cache.room.arena
    for tensor, values in zip(rows.axes, (ys, xs), strict=True):
        arena.write(tensor, np.array(values, np.uint32))
    if rows.causal:
        arena.write(rows.causal, table.fill(spans, rows.causal.width, cached=True))
    return placed
