"""Who uses the model when. Requests that wait for a token take their steps together."""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tablm.engine import Engine
from tablm.engine.cache import PictureToken, Slot
from tablm.engine.report import logprobs_in
from tablm.errors import GPUError, OutOfMemoryError
from tablm.generation import stepping
from tablm.generation.acceptance import Drafting
from tablm.generation.decoding import Decoding
from tablm.generation.draft_lengths import DraftLengths, Kind
from tablm.generation.feeding import Feed, paced_pass
from tablm.nn import Span
from tablm.nn.recurrent import STEPS_BACK
from tablm.ops.matvec import MATVEC_ROWS
from tablm.ops.sample import CORRECTED, LOOKED_UP, NO_TOKEN, RANKED, UNDECIDED

# A token takes about 4 ms to come back, which on a fast GPU is two steps. Any may be taken back.
STEPS_IN_FLIGHT = STEPS_BACK  # or as many bursts
BURST_SECONDS = 8e-3  # shorter steps go several at once, or the GPU would wait for Python
NOT_FINITE = (
    "The model's logits are NaN or infinite. The file may be damaged, or its values too large for "
    'f16: try precision="exact".'
)


class _Burst(NamedTuple):
    """Steps that are queued and read as one."""

    members: list[tuple[Decoding, object]]  # each request, and its run
    kind: Kind
    reports: Awaitable[NDArray[Any]]
    logits: dict[int, Awaitable[NDArray[Any]]]  # of the rows that have a processor


class Scheduler:
    """The GPU runs a few steps ahead, each taking the tokens that the one before left there.

    Requests join and leave between any two steps. A newcomer's prompt gets one pass before each.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self._lengths = engine, DraftLengths(engine)
        self._active: dict[Decoding, None] = {}  # those that are being read, the oldest first
        self._waiting: dict[Decoding, asyncio.Future[None]] = {}
        self._in_flight: deque[_Burst] = deque()
        self._last_pass: Awaitable[None] | None = None
        self._crowd = math.inf  # how many requests the cache has room for, as far as is known
        self._lock = asyncio.Lock()
        self._pump: asyncio.Future[None] | None = None

    @property
    def must_reload(self) -> bool:
        arena = self.engine.arena
        return bool(self.engine.origin and arena.device.lost and not arena.closed)

    async def next(self, decoding: Decoding) -> int | None:
        """Its next token, or None once it is ended."""
        if not decoding.unread and not decoding.over:
            self._active[decoding] = None
            self._waiting[decoding] = arrival = asyncio.get_running_loop().create_future()
            self._resume()
            await arrival
        if decoding.unread:
            return decoding.unread.popleft()
        if decoding.error:
            raise decoding.error
        return None

    def end(self, decoding: Decoding, error: Exception | None = None) -> None:
        decoding.over, decoding.error = True, error
        self._crowd += 0.25  # the next ones may be shorter. Finding out can cost a prompt's work
        decoding.release_slot()
        if decoding.drafting and decoding.drafting.proposal:
            decoding.drafting.proposal.cancel()
        self._active.pop(decoding, None)
        self._wake(decoding)

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[Engine]:
        """The engine, between two steps. Requests wait, and then catch their slots up again."""
        async with self._lock:
            if self._lengths.compiling:  # the caller may change what it is recorded from
                await asyncio.wait([self._lengths.compiling])
            await self._recover(needed=True)
            for decoding in self._slot_owners():
                decoding.halt()
            yield self.engine

    def _resume(self) -> None:
        self._pump = self._pump or asyncio.ensure_future(self._serve())

    async def _serve(self) -> None:
        """A task of its own, so that a reader who is cancelled disturbs nobody."""
        try:
            while not all(each.is_proposing for each in self._waiting):
                async with self._lock:
                    await self._recover(needed=False)
                    if self._waiting:
                        await self._advance()
                await asyncio.sleep(0)  # the readers take their tokens, and ask for the next
        except Exception as error:
            for decoding in self._slot_owners():
                decoding.halt()
            for decoding in list(self._waiting):
                self.end(decoding, error)
        finally:
            self._pump, self._crowd = None, math.inf

    async def _recover(self, *, needed: bool) -> None:
        """After the GPU was lost, replies under way end with that error. Later ones reload."""
        if not self.must_reload or not (origin := self.engine.origin):
            return
        self._last_pass = None
        try:
            self.engine.arena.check()
        except GPUError as loss:
            for decoding in self._slot_owners():
                self.end(decoding, loss)
        if needed or self._waiting:
            old, self.engine = self.engine, await origin.place()
            self.engine.overlay.copy_from(old.overlay)
            self._lengths = DraftLengths(self.engine)
            if old.arena.closed:  # during the wait
                self.engine.close()
            old.close()

    def _slot_owners(self) -> list[Decoding]:
        owners = (slot.owner for slot in self.engine.cache.slots)
        return [owner for owner in owners if isinstance(owner, Decoding)]

    async def _advance(self) -> None:
        """Every wait in here may end a request, so each part looks again at who is left."""
        steps = self._in_flight
        while steps and not any(each.run is run for each, run in steps[0].members):
            steps.popleft()
        depth = STEPS_IN_FLIGHT
        if not all(each.run and each.slot and each.slot.owner is each for each in self._active):
            await self._assign_slots()
            if await self._catch_up() or not steps:
                # A first token should not wait for many later steps to be encoded.
                depth = min(depth, len(steps) + 2)
        while len(steps) < depth and await self._step():
            pass
        if steps:
            await self._read(steps.popleft())

    async def _assign_slots(self) -> None:
        cache, busy = self.engine.cache, self._busy()
        most, before = int(min(self._crowd, stepping.most_sequences(self.engine))), len(busy)
        for each in list(self._active):
            if each.slot and each.slot.owner is not each:
                each.release_slot()
            if each.run or each.feed or (not each.slot and len(busy) >= most):
                continue
            with self._ending_on_error(each):
                each.take_forced()
            self._offer(each)
            if each not in self._active:
                continue
            # The last token goes through a decode step, the only program that has a head.
            tokens = each.tokens[:-1]
            if each.slot:
                cache.rewind(each.slot, tokens)
            else:
                each.slot = cache.take(tokens, each, busy)
                busy.add(each.slot)
            cache.commit(each.slot, each.settled)
            each.feed = Feed(each.slot, tokens, each.settled, len(each.slot.tokens))
        if len(busy) > before:
            try:
                step = await stepping.decode_program(self.engine, min(len(busy), most))
            except OutOfMemoryError as refusal:
                self._thin_out(len(busy) // 2, refusal)
                return
            keys = max((len(each.tokens) for each in self._active), default=1)
            if (rows := step.rows_in_time(keys)) < min(len(busy), step.rows):
                self._thin_out(rows)

    def _busy(self) -> set[Slot]:
        return {each.slot for each in self._active if each.slot and each.slot.owner is each}

    async def _catch_up(self) -> bool:
        """Say whether any slot lacked tokens, and got a pass. The others start to step."""
        engine = self.engine
        program = await engine.program(stepping.fill_cache, engine.most_rows)
        feeds = [each.feed for each in self._active if each.feed and not each.feed.is_done]
        spans, tokens = paced_pass(engine.cache, feeds, program)
        if spans and await self._encode(spans, tokens) and await self._make_room(spans):
            await engine.run(program, spans, tokens)
            # One pass runs and one waits: the GPU stays busy, and a cancel comes through soon.
            self._last_pass, earlier = engine.arena.finish(), self._last_pass
            if earlier and not all(feed.is_done for feed in feeds):
                await earlier
        for each in list(self._active):
            if each.feed and each.feed.is_done:
                each.reused = each.feed.reused if each.reused is None else each.reused
                each.feed, each.run = None, object()
                with self._ending_on_error(each):
                    await self._configure(each)
        return bool(spans)

    async def _encode(self, spans: Sequence[Span], tokens: list[int]) -> bool:
        """The pass's pictures, if it has any. One that fails ends only its own request."""
        for span in spans if PictureToken in map(type, tokens) else ():
            own, tokens = tokens[: span.end - span.start], tokens[span.end - span.start :]
            try:
                for sight in {token.sight for token in own if isinstance(token, PictureToken)}:
                    await sight.vectors()
            except Exception as error:
                if isinstance(owner := self.engine.cache.slots[span.sequence].owner, Decoding):
                    self.end(owner, error)
                return False
        return True

    async def _configure(self, each: Decoding) -> None:
        if each.slot:
            sampler = self.engine.sampler
            await sampler.configure(each.slot.index, each.config, each.tokens, each.prompt_length)

    async def _make_room(self, spans: Sequence[Span]) -> bool:
        try:
            await self.engine.cache.make_room(spans, self._busy())
        except OutOfMemoryError as refusal:
            self._thin_out(len(self._busy()) - 1, refusal)
            return False
        return True

    def _thin_out(self, count: int, refusal: OutOfMemoryError | None = None) -> None:
        """The newest requests beyond that count give up their slots until others have ended."""
        self._crowd = max(1, count)
        for each in [each for each in self._active if each.slot][max(0, count) :]:
            if count > 0:
                each.release_slot()
            else:
                self.end(each, refusal)

    async def _step(self) -> bool:
        """Queue one for all that can take one, and say whether any could."""
        engine, (ready, kind) = self.engine, self._next_step()
        spans, members = list[Span](), [(each, each.run) for each in ready]
        count = self._burst_length(ready, kind)
        options = top_count = 0
        for each in ready:
            assert each.slot
            start = len(each.tokens) + each.ahead - 1  # as if all drafts in flight were accepted
            end = start + count * kind.rows
            spans.append(Span(each.slot.index, start, end, drafted=kind.rows - 1))
            options, top_count = options | each.options, max(top_count, each.top_count or 0)
        if not ready or not await self._make_room(spans):
            return False
        try:
            recording = await self._lengths.program(kind, ready)
        except OutOfMemoryError as refusal:
            self._thin_out(len(spans) // 2, refusal)
            return False
        if options & RANKED:
            await engine.sampler.report.expect(top_count)
        if engine.stage:
            await engine.stage([each.tokens[-1] for each in ready])
        if kind.rows == 1 and 2 * len(ready) > MATVEC_ROWS:  # too many for drafts to pay
            options &= ~LOOKED_UP
        options |= CORRECTED * any(step.kind.rows > 1 for step in self._in_flight)
        for each in ready * count:
            each.begin_step(engine.sampler, kind.rows)
        reports = stepping.step(engine, recording, spans, options, count, not self._in_flight)
        logits = {}
        for at, each in enumerate(ready):
            if each.processor:
                own = recording.outputs["logits"].row_range(at * kind.rows, 1)
                logits[at] = engine.arena.read(own)
        self._in_flight.append(_Burst(members, kind, reports, logits))
        return True

    def _burst_length(self, ready: Sequence[Decoding], kind: Kind) -> int:
        most = self._lengths.steps_in(BURST_SECONDS, kind)
        if most < 2 or not self.engine.cache.takes_bursts:
            return 1
        return max(1, min([most, *(each.most_steps(self.engine, kind.rows) for each in ready)]))

    def _next_step(self) -> tuple[list[Decoding], Kind]:
        """Who takes it, and with how many rows. Those whose draft is still to be made sit out."""
        engine = self.engine
        ready = [each for each in self._active if each.can_step(engine)]
        del ready[stepping.most_sequences(engine) :]
        while True:
            kind = self._lengths.choose(ready)
            waiting = [each for each in ready if each.lacks_draft] if kind.rows > 1 else []
            if not waiting:
                return ready, kind
            for each in waiting:
                ready.remove(each)
                if each.drafting and not each.ahead:
                    proposal = self._propose(each, each.drafting, kind.rows - 1)
                    each.drafting.proposal = asyncio.ensure_future(proposal)

    async def _propose(self, each: Decoding, drafting: Drafting, count: int) -> None:
        """A task of its own, so that a drafter holds up no other request, and may use the model."""
        with self._ending_on_error(each):
            vocab_size = self.engine.network.vocab_size
            drafting.draft = await drafting.choice.propose(each.tokens, count, vocab_size)
        drafting.proposal = None
        self._resume()

    async def _read(self, burst: _Burst) -> None:
        reports = await burst.reports
        self._lengths.note_read(burst.kind, burst.members[0][1], len(reports))
        for lines in reports:
            await self._read_step(burst, lines)
        for each, _ in burst.members:
            self._offer(each, len(reports) * burst.kind.rows)

    async def _read_step(self, burst: _Burst, lines: NDArray[Any]) -> None:
        sampled, rows, engine = lines[0].tolist(), burst.kind.rows, self.engine
        for at, (each, run) in enumerate(burst.members):
            if each.run is not run:
                continue
            try:
                first = at * rows
                verdict = sampled[engine.sampler.verdicts + at]
                last = first + each.settle(engine.cache, rows, verdict)
                if at in burst.logits and sampled[first] != NO_TOKEN:
                    await self._resample(each, (await burst.logits[at])[0])
                    continue
                for row in range(first, last + 1):
                    if each.run is run and len(each.tokens) < each.end:
                        if each.drafting and row < last:
                            each.drafting.accepted += 1
                        self._deliver(each, sampled[row], lines, row)
            except Exception as error:  # one request's processor or schema must not end the others
                self.end(each, error)

    async def _resample(self, each: Decoding, logits: NDArray[Any]) -> None:
        edited = each.edited(logits)
        await self._configure(each)  # the first sample has been counted
        await self.engine.sampler.report.expect(each.top_count or 0)
        if each.slot:
            place = each.slot.index, len(each.tokens) - 1
            lines = await stepping.resample(self.engine, *place, each.options, logits, edited)
            self._deliver(each, int(lines[0, 0]), lines, 0)

    def _deliver(self, each: Decoding, token: int, lines: NDArray[Any], row: int) -> None:
        if not (slot := each.slot) or slot.owner is not each:
            each.release_slot()
        elif token == NO_TOKEN:
            slot.stale = True
            raise GPUError(NOT_FINITE)
        elif token == UNDECIDED:
            assert each.config.guide
            each.config.guide.explore()
            each.halt()
        else:
            if each.top_count is not None:
                each.logprobs += logprobs_in(lines[:, row : row + 1], each.top_count)
            slot.tokens.append(each.tokens[-1])
            each.take(token)
            if each.config.guide and each.take_forced():
                each.halt()

    def _offer(self, each: Decoding, fresh: int = 1) -> None:
        """With more than the `fresh` tokens unread, it sits out until its reader is back."""
        if each.unread:
            self._wake(each)
            if len(each.unread) > fresh or len(each.tokens) == each.end:
                self._active.pop(each, None)

    def _wake(self, decoding: Decoding) -> None:
        if (arrival := self._waiting.pop(decoding, None)) and not arrival.done():
            arrival.set_result(None)

    @contextlib.contextmanager
    def _ending_on_error(self, decoding: Decoding) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.end(decoding, error)
