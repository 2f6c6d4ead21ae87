"""Recording functions of a network, and running them as passes."""

import functools
import weakref
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tablm import fusion, gpu, nn
from tablm.browser import JsValue
from tablm.engine.cache import UNKNOWN, Cache, PictureToken
from tablm.engine.overlay import Overlay
from tablm.engine.report import Report
from tablm.engine.sampling import Sampler
from tablm.errors import UsageError
from tablm.gpu.arena import Readings
from tablm.gpu.program import DISPATCHES_PER_SUBMIT
from tablm.ops import Tensor, table

MOST_ROWS = 512  # of a pass
FEWEST_ROWS = 16  # that a slow GPU is given: fewer fill a tile no quicker
MOST_UNCACHED_ROWS = 1 << 15  # of one without a cache, in which a text must lie whole
KV_TYPES = {"F32": "F32", "F16": "F16", "Q8_0": "KV8"}  # as users name them, and as kernels do

# Is given the network, the `nn.Batch` and any inputs, and gives the values to read, by name.
Function = Callable[..., Mapping[str, gpu.View]]


class Origin(Protocol):
    """The files that a network was loaded from."""

    async def place(self) -> "Engine": ...
    async def merged(self, engine: "Engine", kind: str) -> JsValue: ...
    def tower(self) -> Any: ...  # a `TowerSource`: see generation/seeing.py
    def close(self) -> None: ...


@dataclass(frozen=True)
class Recording:
    """A function as a program. It serves until the overlay or the choice of kernels changes."""

    key: tuple[Function, int, tuple[int, ...], bool]  # what `Engine.program` was given
    program: gpu.Program
    table: Tensor
    inputs: Sequence[Tensor]
    outputs: Mapping[str, gpu.View]
    cached: bool

    @property
    def rows(self) -> int:
        return self.table.width

    def rows_in_time(self, keys: int) -> int:
        """How many rows a pass should have on this GPU, if they see up to so many keys."""
        if (share := self.program.share_in_time(keys)) >= 1:
            return self.rows
        return min(self.rows, max(1, int(share * self.rows) // FEWEST_ROWS) * FEWEST_ROWS)

    async def read(self, rows: int, skip: int = 0) -> dict[str, NDArray[Any]]:
        """The first rows of each output. Ask before another program of the engine runs."""
        read, count = self.program.arena.read, rows - skip
        reads = {name: read(view.row_range(skip, count)) for name, view in self.outputs.items()}
        return {name: await values for name, values in reads.items()}


class Engine:
    """The only code that runs a network, but for training. `Model.alone` lends it out."""

    def __init__(
        self,
        network: nn.Network,
        arena: gpu.Arena,
        context: int,
        *,
        exact: bool,
        fuse: bool = True,
        kv: str | None = None,
        draft_head: nn.DraftHead | None = None,
    ) -> None:
        self.draft_head = draft_head
        self.network, self.arena, self.context, self.kv = network, arena, context, kv
        self.exact, self.fuse, self.most_rows = exact, fuse, min(MOST_ROWS, context)
        self._recordings: dict[Hashable, Recording] = {}
        self._buffers: dict[Hashable, Tensor] = {}
        # A method of the dict, since one of the engine would make a cycle that keeps it alive.
        self.discard_programs = discard = self._recordings.clear
        dtype = KV_TYPES[kv or ("F32" if exact else "F16")]
        self.cache = Cache(arena, context, self.most_rows, dtype)
        self.overlay = Overlay(network, arena, self.cache, discard)
        self.tokens = Tensor.zeros(arena, (self.most_rows,), "U32")  # of the next pass
        self.origin: Origin | None = None
        self.borrowed_from: Origin | None = None  # if another engine holds its weights
        # In low-memory mode, it fetches what the next pass will look up for these tokens.
        self.stage: Callable[[Sequence[int]], Awaitable[None]] | None = None
        # A dropped model is freed at once. The browser would get round to it only much later.
        weakref.finalize(self, arena.close)

    @functools.cached_property
    def sampler(self) -> Sampler:
        sizes = self.network.vocab_size, len(self.cache.slots), self.context
        return Sampler(self.arena, *sizes, self.draft_head.width if self.draft_head else 4)

    @functools.cached_property
    def report(self) -> Report:
        """For any pass but a decode step, which has the sampler's."""
        return Report(self.arena, self.most_rows)

    @property
    def most_uncached_rows(self) -> int:
        return self.most_rows if self.stage else MOST_UNCACHED_ROWS

    @property
    def gpu_bytes(self) -> int:
        return self.arena.bytes_held

    def close(self) -> None:
        self.discard_programs()
        self.arena.close()

    def use_variants(self, variants: dict[str, str], *, keep_recordings: bool = False) -> None:
        """With `keep_recordings`, those that were given out still run, on their own kernels."""
        kept = [*self._recordings.values()] if keep_recordings else []
        self.arena.variants = variants
        self.discard_programs()
        self._recordings.update((id(each), each) for each in kept)

    async def program(
        self, function: Function, rows: int, *widths: int, cached: bool = True
    ) -> Recording:
        """`function` for passes of up to `rows` rows, less the work that its outputs do not need.

        It gets an input of each of the `widths`. Unless `cached`, rows see only their own span,
        and leave nothing behind. Equal functions are recorded only once.
        """
        if (key := (function, rows, widths, cached)) not in self._recordings:
            inputs = [self.buffer(at, (rows, width), "F32") for at, width in enumerate(widths)]
            trace, outputs = self.trace(function, rows, *inputs, cached=cached)
            async with self.arena.tentatively():
                dispatches = fusion.plan(trace, outputs.values(), fuse=self.fuse)
            program = await gpu.Program.link(dispatches, self.arena)
            recording = Recording(key, program, self._table(rows), inputs, outputs, cached)
            self._recordings[key] = recording
        return self._recordings[key]

    def recorded(self, function: Function, rows: int) -> Recording | None:
        """What `program` has given before, with no wait."""
        return self._recordings.get((function, rows, (), True))

    def trace(
        self, function: Function, rows: int, *inputs: Tensor, cached: bool = True
    ) -> tuple[gpu.Trace, Mapping[str, gpu.View]]:
        """Its dispatches and its outputs, with nothing compiled."""
        if not 0 < rows <= (most := self.most_rows if cached else self.most_uncached_rows):
            raise UsageError(f"A pass has 1 to {most} rows, not {rows}.")
        batch = nn.Batch(self._table(rows), room=self.cache.room if cached else None)
        batch.tokens = replace(self._tokens(rows), shape=(rows,))
        batch.draft_head = self.draft_head
        with (
            gpu.Trace(self.arena, self.exact, additions=self.overlay.additions) as trace,
            nn.adapted(self.network, self.overlay.low_ranks),
        ):
            return trace, function(self.network, batch, *inputs)

    async def run(
        self,
        recording: Recording,
        spans: Sequence[nn.Span],
        tokens: Sequence[int],
        *inputs: NDArray[Any],
        options: int = 0,
    ) -> Recording:
        """Queue one pass, with a token and a row of each input for each row of the spans.

        In the cache, a span goes on from what its slot holds. For `options`, see `gpu.Shader`.
        It gives the recording that ran, which is another if some tokens belong to pictures.
        """
        self._check(recording, spans, tokens, inputs)
        if recording.cached:
            await self.cache.make_room(spans)
        if self.stage:
            await self.stage(tokens)
        placed = spans
        if PictureToken in map(type, tokens):
            from tablm.engine import picture_rows

            function, rows, widths, _ = recording.key
            own_rows = await picture_rows.gather(self.arena, self.buffer, rows, tokens)
            recording = await self.program(
                picture_rows.WithPictures(function, own_rows), rows, *widths
            )
            placed = picture_rows.place(self.cache, own_rows, spans, tokens)
        self.set_tokens(tokens, recording.rows)
        for tensor, values in zip(recording.inputs, inputs, strict=True):
            self.arena.write(tensor, np.asarray(values, np.float32))
        self.queue(recording, placed, options=options)
        row = 0
        for span in spans if recording.cached else ():
            own = tokens[row : row + span.end - span.start]
            plain = not inputs and span.positions is None and not span.bidirectional
            self.cache.slots[span.sequence].tokens += own if plain else [UNKNOWN] * len(own)
            row += len(own)
        return recording

    def set_tokens(self, tokens: Sequence[int], rows: int = 1) -> None:
        self.arena.write(self._tokens(rows), np.array(tokens, np.uint32))

    def queue(
        self,
        recording: Recording,
        spans: Sequence[nn.Span],
        per_submit: int = DISPATCHES_PER_SUBMIT,
        options: int = 0,
        readings: Readings | None = None,
    ) -> None:
        """The bare pass, on whatever tokens are on the GPU. The caller makes room in the cache
        before, and tells the slots of the tokens.

        With several `readings` there are as many passes, which share each span equally. The table
        is that of the first, and the program must move it on.
        """
        self.arena.check()
        first = [span.first_of(readings.count) for span in spans] if readings else spans
        if recording.cached:
            first = [self.cache.slots[span.sequence].placed(span) for span in first]
        contents = table.fill(first, recording.rows, cached=recording.cached)
        self.arena.write(recording.table, contents)
        if recording.cached:
            self.cache.advance(spans)
        live = sum(span.end - span.start for span in first)
        recording.program.keys = max(span.end for span in spans)
        recording.program.run(live / recording.rows, per_submit, options, readings)

    def _check(
        self,
        recording: Recording,
        spans: Sequence[nn.Span],
        tokens: Sequence[int],
        inputs: Sequence[NDArray[Any]],
    ) -> None:
        self.arena.check()
        if not any(each is recording for each in self._recordings.values()):
            raise UsageError("The adapter or the kernels have changed. Ask for the program again.")
        live = sum(span.end - span.start for span in spans)
        shapes = [(live, tensor.width) for tensor in recording.inputs]
        if not 0 < live == len(tokens) <= recording.rows or [*map(np.shape, inputs)] != shapes:
            raise UsageError(
                f"The spans have {live} rows, of at most {recording.rows}. That takes as many "
                f"tokens, and inputs of the shapes {shapes}."
            )
        held = {slot.index: len(slot.tokens) for slot in self.cache.slots}
        for span in spans:
            count = span.end - span.start
            if count < 1 or (span.positions is not None and len(span.positions) != count):
                raise UsageError(f"{span} needs some rows, and one position for each.")
            follows = held.pop(span.sequence, None) == span.start
            if recording.cached and not (follows and span.end <= self.context):
                raise UsageError(f"{span} must go on from a slot of its own, and fit the context.")

    def _tokens(self, rows: int) -> Tensor:
        return self.tokens if rows <= self.most_rows else self.buffer("tokens", (1, rows), "U32")

    def _table(self, rows: int) -> Tensor:
        return self.buffer("table", (len(table.LINES), rows), "U32")

    def buffer(self, name: Hashable, shape: tuple[int, int], dtype: str) -> Tensor:
        """Shared by the programs, and kept when they are recorded again."""
        if (name, shape) not in self._buffers:
            self._buffers[name, shape] = Tensor.zeros(self.arena, shape, dtype)
        return self._buffers[name, shape]
