"""The pass that makes a vector or a score of each text. Texts lie side by side, unpadded."""

import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tablm import nn, ops
from tablm.engine import Engine, Recording
from tablm.errors import GPUError, OutOfMemoryError
from tablm.generation.scheduler import Scheduler
from tablm.models.recipe import recipe_of
from tablm.models.transformer import Transformer
from tablm.ops import Tensor
from tablm.ops.pool import pool

FEW_ROWS = 512  # of a pass for a call with few tokens
FEW_TOKENS = 2048
MANY_NUMBERS = 1 << 22  # in the rows of a pass for a larger call: 8,192 rows of MiniLM
PASSES_IN_FLIGHT = 3


class Text(NamedTuple):
    tokens: list[int]
    first_pooled: int = 0
    second_segment: int | None = None  # where it starts


@dataclass(frozen=True)
class _Pooled:
    """Row i of the output belongs to text i. There are never more texts than live rows."""

    bounds: Tensor
    segments: Tensor
    maximum: bool

    def __call__(self, network: nn.Network, batch: nn.Batch) -> dict[str, Tensor]:
        batch.segments, recipe = self.segments, recipe_of(network)
        x = network.body(network.embed(batch.tokens), batch)
        x = pool(x, self.bounds, maximum=self.maximum)
        if isinstance(network, Transformer):
            x = network.stages(x)
            if recipe.answers:
                head = (network.output or network.token_embd).weight
                x = ops.matmul(x, ops.embed(Tensor.constant(np.array(recipe.answers)), head))
        if recipe.template:  # the logits of yes and no
            x = ops.matmul(x, Tensor.constant(np.array([[1.0, -1.0]])))
        return {"pooled": recipe.score(x)}


async def program(engine: Engine, rows: int, pooling: str | None) -> Recording:
    bounds, segments = _marks(engine, rows := min(rows, engine.most_uncached_rows))
    return await engine.program(_Pooled(bounds, segments, pooling == "max"), rows, cached=False)


def _marks(engine: Engine, rows: int) -> tuple[Tensor, Tensor]:
    return engine.buffer("bounds", (2, rows), "U32"), engine.buffer("segments", (1, rows), "U32")


async def _fitting_program(engine: Engine, lengths: list[int], pooling: str) -> Recording:
    """Rows come in powers of two, as each count has kernels of its own."""
    needed = max(FEW_ROWS, 1 << (max(lengths, default=1) - 1).bit_length())
    if sum(lengths) > FEW_TOKENS and not engine.arena.device.is_software:
        width = next(iter(engine.network.parameters().values())).width
        many = max(needed, 1 << (MANY_NUMBERS // max(width, 384)).bit_length() - 1)
        with contextlib.suppress(OutOfMemoryError):
            return await program(engine, many, pooling)
    return await program(engine, needed, pooling)


async def encode(
    scheduler: Scheduler,
    texts: Sequence[Text],
    pooling: str,
    progress: Callable[[int, int], object] | None,
) -> NDArray[np.float32]:
    """A row for each text. Replies and other calls get their turn between any two passes."""
    async with scheduler.alone() as engine:
        engine.arena.check()
        first = await _fitting_program(engine, [len(text.tokens) for text in texts], pooling)
    results, done = np.empty((len(texts), first.outputs["pooled"].width), np.float32), 0
    waiting, reads = deque(_packed(texts, first.rows)), deque[Awaitable[NDArray[Any]]]()
    while waiting or reads:
        if waiting:
            async with scheduler.alone() as engine:
                recording = await program(engine, first.rows, pooling)
                await _run(engine, recording, some := waiting.popleft(), pooling)
                reads.append(engine.arena.read(recording.outputs["pooled"].row_range(0, len(some))))
        if len(reads) == PASSES_IN_FLIGHT or not waiting:
            rows = await reads.popleft()
            results[done : (done := done + len(rows))] = rows
            if progress:
                progress(done, len(texts))
    if not np.isfinite(results).all():
        raise GPUError(
            "The model gave NaN or infinity. The file may be damaged, or its values too large for "
            'f16: try precision="exact".'
        )
    return results


def _packed(texts: Sequence[Text], rows: int) -> Iterator[Sequence[Text]]:
    """In their order. Rows that stay empty cost no work, so nothing is gained by sorting."""
    start = used = 0
    for index, text in enumerate(texts):
        if used + len(text.tokens) > rows:
            yield texts[start:index]
            start, used = index, 0
        used += len(text.tokens)
    if used:
        yield texts[start:]


async def _run(engine: Engine, recording: Recording, texts: Sequence[Text], pooling: str) -> None:
    bounds, segments = (np.zeros(each.shape, np.uint32) for each in _marks(engine, recording.rows))
    tokens: list[int] = []
    for index, text in enumerate(texts):
        start, end = len(tokens), len(tokens) + len(text.tokens)
        first = end - 1 if pooling == "last" else start + text.first_pooled
        bounds[:, index] = first, first + 1 if pooling == "first" else end
        if text.second_segment is not None:
            segments[0, start + text.second_segment : end] = 1
        tokens += text.tokens
    for tensor, values in zip(_marks(engine, recording.rows), (bounds, segments), strict=True):
        engine.arena.write(tensor, values)
    both_ways = recipe_of(engine.network).bidirectional
    spans = [nn.Span(0, 0, len(text.tokens), bidirectional=both_ways) for text in texts]
    await engine.run(recording, spans, tokens)
