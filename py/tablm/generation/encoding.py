"""The pass that makes a vector or a score of each text. Texts lie side by side, unpadded."""

import asyncio
from collections.abc import Awaitable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tablm import browser, nn, ops
from tablm.arguments import Progress
from tablm.engine import Engine, Recording
from tablm.errors import GPUError, OutOfMemoryError
from tablm.generation.scheduler import Scheduler
from tablm.models.recipe import recipe_of
from tablm.models.transformer import Transformer
from tablm.ops import Tensor
from tablm.ops.matmul import product
from tablm.ops.pool import pool

FEW_ROWS = 512  # of a pass with few tokens
MANY_NUMBERS = 1 << 22  # in the rows of a pass with more: 8,192 rows of MiniLM
PASSES_IN_FLIGHT = 4
NOT_FINITE = (
    "The model gave NaN or infinity. The file may be damaged, or its values too large for f16: "
    'try precision="exact".'
)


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
        if recipe.template:  # the logit of yes, less that of no
            signs = Tensor.constant(np.array([[1.0, -1.0]]))
            x = product(x, signs, Tensor.empty((x.rows, 1)), exact=True)
        return {"pooled": recipe.score(x)}


async def program(engine: Engine, rows: int, pooling: str | None) -> Recording:
    bounds, segments = _marks(engine, rows := min(rows, engine.most_uncached_rows))
    return await engine.program(_Pooled(bounds, segments, pooling == "max"), rows, cached=False)


def _marks(engine: Engine, rows: int) -> tuple[Tensor, Tensor]:
    return engine.buffer("bounds", (2, rows), "U32"), engine.buffer("segments", (1, rows), "U32")


async def width(scheduler: Scheduler, pooling: str) -> int:
    """Of what a text gives."""
    async with scheduler.alone() as engine:
        engine.arena.check()
        return (await program(engine, FEW_ROWS, pooling)).outputs["pooled"].width


async def encode(
    scheduler: Scheduler,
    texts: Iterable[Text],
    results: NDArray[np.float32],
    pooling: str,
    progress: Progress | None = None,
) -> int:
    """Fill a row of `results` for each text, and give the count of their tokens.

    The GPU works on the first texts while later ones are tokenized. Replies and other calls get
    their turn between any two passes.
    """
    in_flight, most_rows = asyncio.Semaphore(PASSES_IN_FLIGHT), usual_rows(scheduler.engine)
    passes, begun, done, tokens = list[asyncio.Future[None]](), 0, 0, 0

    async def finish(first: int, some: list[Text]) -> None:
        nonlocal done
        async with in_flight:
            async with scheduler.alone() as engine:
                reads = await _queue(engine, some, pooling)
            rows = np.concatenate([await read for read in reads])
        if not np.isfinite(rows).all():
            raise GPUError(NOT_FINITE)
        results[first : first + len(rows)] = rows[:, : results.shape[1]]
        if progress:
            progress(done := done + len(rows), len(results))

    try:
        for some in packed(texts, most_rows):
            passes.append(asyncio.ensure_future(finish(begun, some)))
            begun, tokens = begun + len(some), tokens + _length(some)
            await browser.next_turn()
        await asyncio.gather(*passes)
    finally:
        for each in passes:
            each.cancel()
        await asyncio.gather(*passes, return_exceptions=True)
    return tokens


def usual_rows(engine: Engine) -> int:
    """Of a pass with many texts. A software GPU gains nothing from a second size."""
    if engine.arena.device.is_software:
        return FEW_ROWS
    widest = max(384, next(iter(engine.network.parameters().values())).width)
    rows = 1 << max(FEW_ROWS, MANY_NUMBERS // widest).bit_length() - 1
    return min(rows, engine.most_uncached_rows)


def packed(texts: Iterable[Text], rows: int) -> Iterator[list[Text]]:
    """In their order, with a longer one alone. Empty rows cost no work, so sorting is no use."""
    some, used = list[Text](), 0
    for text in texts:
        if some and used + len(text.tokens) > rows:
            yield some
            some, used = [], 0
        some.append(text)
        used += len(text.tokens)
    if some:
        yield some


def _length(texts: list[Text]) -> int:
    return sum(len(text.tokens) for text in texts)


async def _queue(engine: Engine, texts: list[Text], pooling: str) -> list[Awaitable[NDArray[Any]]]:
    """One pass, or several if the GPU lacks the room or the speed. Each size has its kernels."""
    fitting = 1 << (_length(texts) - 1).bit_length()
    rows = FEW_ROWS if fitting <= FEW_ROWS else max(fitting, usual_rows(engine))
    try:
        recording = await program(engine, rows, pooling)
    except OutOfMemoryError:
        if len(parts := list(packed(texts, FEW_ROWS))) == 1:
            raise
        return [read for part in parts for read in await _queue(engine, part, pooling)]
    reads, longest = [], max(len(text.tokens) for text in texts)
    for part in packed(texts, recording.rows_in_time(longest)):
        await _run(engine, recording, part, pooling)
        reads.append(engine.arena.read(recording.outputs["pooled"].row_range(0, len(part))))
    return reads


async def _run(engine: Engine, recording: Recording, texts: list[Text], pooling: str) -> None:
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
