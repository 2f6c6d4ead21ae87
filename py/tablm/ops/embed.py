"""Looking up by whole numbers, such as tokens: rows of a table, and numbers of a row."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tablm import gpu
from tablm.errors import UsageError
from tablm.gpu.layout import pieces
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.tape import NoGradient, like, remember
from tablm.ops.tensor import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class SortedTokens(Tensor):
    """Ids that Python uploads, with the order that a table's gradient reads their rows in."""

    sorted: Tensor
    below: int  # what all of them are known to be below, or 0
    limits: set[int]  # the sizes of all that they index

    @classmethod
    def allocate(cls, arena: gpu.Arena, count: int, below: int = 0) -> Self:
        ids, rows = (Tensor.zeros(arena, (count,), "U32") for _ in range(2))
        return cls(**vars(ids), sorted=rows, below=below, limits={2**32})

    def write(self, arena: gpu.Arena, ids: NDArray[Any]) -> None:
        """The GPU would read past a table's end without a word, so the range is checked here."""
        limit, worst = min(self.limits), ids.min() if ids.min() < 0 else ids.max()
        if not 0 <= worst < limit:
            raise UsageError(f"These ids must be from 0 to {limit - 1:,}, not {worst:,}.")
        arena.write(self, ids.astype(np.uint32))
        arena.write(self.sorted, np.argsort(ids, kind="stable").astype(np.uint32))


def check_ids(ids: Tensor, limit: int, of: Tensor | None = None) -> None:
    """They index `limit` things, and there is one for each row `of` that tensor."""
    if not isinstance(ids, Tensor) or ids.dtype != "U32":
        raise UsageError(f"Expected a tensor of whole numbers, not {ids!r:.60}.")
    spare = not isinstance(ids, SortedTokens)  # a buffer that programs share may be longer
    if of and (ids.width < of.rows if spare else ids.width != of.rows):
        raise UsageError(f"Each row of {of} needs one whole number, and there are {ids}.")
    if isinstance(ids, SortedTokens):
        if limit < ids.below:
            raise UsageError(
                f"A table of {limit:,} rows is looked up with ids below {ids.below:,}."
            )
        ids.limits.add(limit)


class _GatherConstants(gpu.Shader):
    """Constant ids are not the batch's, so even a short pass needs all of them."""

    path, batched = "embed/gather", False


def embed(tokens: Tensor, table: Tensor) -> Tensor:
    """[len(tokens), width] from a [vocabulary, width] table of any weight type."""
    check_ids(tokens, table.rows)
    y = Tensor.empty((tokens.width, table.width))
    for first_row, part in table.slices():
        gpu.dispatch(
            _GatherConstants() if tokens.storage.content else "embed/gather",
            one_thread_each(pieces(table.dtype, table.width), y.rows),
            reads={"tokens": tokens, "w": part},
            writes={"y": y},
            first_row=first_row,
            threads=THREADS,
        )

    def backward(dy: Tensor) -> tuple[Tensor | NoGradient]:
        if not isinstance(tokens, SortedTokens):
            return (NoGradient("A table learns only if it is looked up by token or by position"),)
        return (_scatter(dy, tokens, Tensor.empty(table.shape)),)

    return remember(y, (table,), backward)


def segment_sum(x: Tensor, segments: Tensor, count: int) -> Tensor:
    """[count, width]: for each segment, the sum of the rows of x that are in it."""
    check_ids(segments, count, x)
    if not isinstance(segments, SortedTokens):
        raise UsageError("The segments must be an argument of a function under `tablm.jit`.")
    y = _scatter(x, segments, Tensor.empty((count, x.width)))
    return remember(y, (x,), lambda dy: (embed(segments, dy),))


def _scatter(x: Tensor, ids: SortedTokens, y: Tensor) -> Tensor:
    gpu.dispatch(
        "embed/scatter",
        one_thread_each(y.quads, y.rows),
        reads={"x": x, "ids": ids, "sorted": ids.sorted},
        writes={"y": y},
        threads=THREADS,
    )
    return y


def gather(x: Tensor, ids: Tensor) -> Tensor:
    """[rows, 1]: of each row, the number that its id names."""
    check_ids(ids, x.width, x)

    def pick(source: Tensor, y: Tensor, backwards: bool) -> Tensor:
        gpu.dispatch(
            "embed/pick",
            one_thread_each(y.quads, y.rows),
            reads={"x": source, "ids": ids},
            writes={"y": y},
            backwards=backwards,
            threads=THREADS,
        )
        return y

    y = pick(x, Tensor.empty((x.rows, 1)), backwards=False)
    return remember(y, (x,), lambda dy: (pick(dy, like(x), backwards=True),))
