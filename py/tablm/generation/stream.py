"""A reply as it is written: tokens become text, until something ends it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

from tablm.engine import Engine
from tablm.engine.report import Logprob
from tablm.engine.sampling import SamplerConfig
from tablm.errors import ContextFullError, IncompleteError, UsageError
from tablm.generation.acceptance import Drafting
from tablm.generation.decoding import Decoding
from tablm.generation.drafters import DraftChoice
from tablm.generation.request import Request
from tablm.generation.tools import ToolCall
from tablm.ops.sample import Source
from tablm.text import StreamDecoder
from tablm.text.replies import ReplyReader
from tablm.text.schemas import Guide

FinishReason = Literal["stop", "length", "context", "cancelled", "tool_calls"]
LaterPrompt = Callable[[], Awaitable[list[int]]]  # of one that waits for pictures


@dataclass(frozen=True)
class Stats:
    """The counts and speeds of one reply."""

    prompt_tokens: int
    cached_tokens: int  # of the prompt's, those that were not computed again
    generated_tokens: int
    first_token_seconds: float
    prefill_tokens_per_second: float
    decode_tokens_per_second: float
    drafted_tokens: int = 0  # that a drafter guessed, and a step checked
    accepted_tokens: int = 0  # those among them that were right


@dataclass(frozen=True)
class Completion:
    """A generated reply. Printing it prints its text."""

    text: str
    tokens: list[int]  # without the end token
    finish_reason: FinishReason | None  # None while it is being written
    stats: Stats
    thinking: str = ""  # in a chat, where it is no part of `text`
    tool_calls: list[ToolCall] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)  # one for each token, if asked for
    _parse: Callable[[str], Any] | None = field(default=None, repr=False, compare=False)

    @property
    def value(self) -> Any:
        """The text as the object that `schema=` asked for."""
        if not self._parse:
            raise UsageError("Only a reply that was given a schema has a value.")
        try:
            if self.finish_reason == "stop":
                return self._parse(self.text)
        except (ValueError, KeyError):
            if self.text:  # else the model stopped while it was thinking
                raise
        raise IncompleteError(
            f"The reply ended ({self.finish_reason}) after {len(self.tokens):,} tokens, before its "
            "value was whole. Raise max_tokens, or bound the schema's strings and arrays."
        )

    def __str__(self) -> str:
        return self.text


class TokenSource(Protocol):
    """The scheduler, unless the reply has edits."""

    @property
    def engine(self) -> Engine: ...
    async def next(self, decoding: Decoding) -> int | None: ...
    def end(self, decoding: Decoding) -> None: ...


class Stream:
    """Iterate it with `async for` to get the text as it comes. Nothing runs until then."""

    def __init__(
        self,
        scheduler: TokenSource,
        prompt: Sequence[int],
        request: Request,
        decoder: StreamDecoder,
        stop_ids: frozenset[int],
        guide: Guide | None = None,
        draft: DraftChoice | None = None,
        later: LaterPrompt | None = None,
    ) -> None:
        """What `later` gives at the first wait takes the place of `prompt`."""
        source, drafting = (draft.source, Drafting(draft)) if draft else (Source.PYTHON, None)
        config = SamplerConfig(request.sampling, request.seed, request.logit_bias, guide, source)
        self._decoding = Decoding([], 0, config, 0, request.processor, request.logprobs, drafting)
        self._scheduler, self._request, self._decoder = scheduler, request, decoder
        self._later, self._unsettled, self._given = later, 1, list[int]()
        self._preparing: asyncio.Future[list[int]] | None = None
        self._use_prompt(prompt)
        self._decoding.stop_ids = frozenset() if request.ignore_eos else stop_ids
        self.reader = ReplyReader(request.stop)
        self._tokens: list[int] = []
        self._times: list[float] = []  # of the start, then of each step
        self.finish_reason: FinishReason | None = None
        self._reading = False
        self.listener: Callable[[str], object] | None = None  # gets each token's text, at once

    def _use_prompt(self, prompt: Sequence[int]) -> None:
        context, decoding = self._scheduler.engine.context, self._decoding
        most = self._request.max_tokens
        room = context - len(prompt)
        if room < 1:
            raise ContextFullError(
                f"The prompt has {len(prompt):,} tokens, which leaves no room for a reply in the "
                f"context of {context:,}. Shorten it, start a new chat, or load the model "
                "with a larger `context`."
            )
        self._limit, self._prompt_length = room if most is None else min(room, most), len(prompt)
        decoding.tokens, decoding.prompt_length = [*prompt], len(prompt)
        decoding.end, decoding.settled = len(prompt) + self._limit, len(prompt) - self._unsettled

    @property
    def logprobs(self) -> list[Logprob]:
        return self._decoding.logprobs[: len(self._tokens)]

    @property
    def draws(self) -> list[Logprob]:
        """`logprobs`, and then that of the token with which the model ended the reply."""
        ends = self.finish_reason == "stop" and not self.reader.stopped
        return self._decoding.logprobs[: len(self._tokens) + ends]

    @property
    def completion(self) -> Completion:
        """What has been written so far."""
        parse = self._request.target.parse if self._request.target else None
        figures = self.reader.answer, list(self._tokens), self.finish_reason, self._stats()
        return Completion(*figures, self.reader.thinking, logprobs=self.logprobs, _parse=parse)

    def expect_rewrite(self, count: int) -> None:
        """Say that the next prompt may differ from this one's last `count` tokens on."""
        self._unsettled = max(1, count)
        self._decoding.settled = self._prompt_length - self._unsettled

    def continue_text(self) -> None:
        """Say that the prompt ends with the start of the reply."""
        self._decoder.continue_text()
        self.reader.resume()

    def start_with(self, tokens: Sequence[int]) -> str:
        """Go on as if the model had sampled these tokens, and give the part of the answer that they
        spell. Text would not do: it may be cut into other tokens, or end inside a character.

        They count as the prompt's, and so are in the completion's text but not among its tokens.
        """
        if self._times:
            raise UsageError("Give a stream its start before reading from it.")
        self._use_prompt([*self._decoding.tokens, *tokens])
        self._given += tokens
        self.expect_rewrite(self._unsettled + len(tokens))
        return self.reader.push("".join(map(self._decoder.push, tokens)))

    def cancel(self) -> None:
        """End the stream where it is. Another task may call this."""
        if self._preparing:
            self._preparing.cancel()
        self._scheduler.end(self._decoding)
        self.finish_reason = self.finish_reason or "cancelled"

    async def aclose(self) -> None:
        self.cancel()

    async def finish(self) -> Completion:
        """Write the rest."""
        while not self.finish_reason:
            await self.advance(to_the_end=True)
        return self.completion

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        while not self.finish_reason:
            if text := await self.advance():
                return text
        self.raise_if_cut_short()
        raise StopAsyncIteration

    def raise_if_cut_short(self) -> None:
        """A loop over the text would never learn of it."""
        if self.finish_reason == "context":
            raise ContextFullError(
                f"The reply was cut short: the context of {self._prompt_length + self._limit:,} "
                "tokens is full. Start a new chat, or load the model with a larger `context`."
            )

    async def advance(self, *, to_the_end: bool = False) -> str:
        """Take one token, and return the text that it releases.

        With `to_the_end`, tokens that are still to come are taken without waking this task, which
        for a large batch would cost more time than the GPU needs.
        """
        token = await self._next_token(self._take if to_the_end else None)
        return "" if self.finish_reason else self._take(token)  # it may have ended during the wait

    def _take(self, token: int | None) -> str:
        if token is not None and self._decoding.reused is not None:  # else it was forced at once
            self._times.append(time.perf_counter())
        ended, text = token in self._decoding.stop_ids, ""
        if token is not None and not ended:
            self._tokens.append(token)
            text = self._decoder.push(token)
        if final := ended or len(self._tokens) == self._limit:
            text += self._decoder.finish()
        text = self.reader.push(text, final=final, cut_short=not ended)
        if ended or self.reader.stopped:
            self.finish_reason = "stop"
        elif final:
            self.finish_reason = "length" if self._limit == self._request.max_tokens else "context"
        if self.finish_reason:
            self._scheduler.end(self._decoding)
        if self.listener:
            self.listener(text)
        return text

    async def _next_token(self, sink: Callable[[int], object] | None) -> int | None:
        if self._reading:
            raise UsageError("Another task is reading this stream.")
        self._reading, self._decoding.sink = True, sink
        self._times = self._times or [time.perf_counter()]
        try:
            if self._later and not self.finish_reason:
                await self._prepare(self._later)
            return await self._scheduler.next(self._decoding) if self._limit else None
        except asyncio.CancelledError:
            self.cancel()
            raise
        finally:
            self._reading, self._decoding.sink = False, None

    async def _prepare(self, later: LaterPrompt) -> None:
        """A task of its own, so that a cancel ends the tower's download."""
        self._preparing = task = asyncio.ensure_future(later())
        await asyncio.wait([task])
        self._preparing = None
        if not task.cancelled():
            self._use_prompt([*task.result(), *self._given])
            self._later = None

    def _stats(self) -> Stats:
        times = self._times
        reused = min(self._decoding.reused or 0, max(0, self._prompt_length - 1))
        first = times[1] - times[0] if len(times) > 1 else 0.0
        rest = times[-1] - times[1] if len(times) > 2 else 0.0
        drafting = self._decoding.drafting
        return Stats(
            prompt_tokens=self._prompt_length,
            cached_tokens=reused,
            generated_tokens=len(self._tokens),
            first_token_seconds=first,
            prefill_tokens_per_second=(self._prompt_length - reused) / first if first else 0.0,
            decode_tokens_per_second=(len(times) - 2) / rest if rest else 0.0,
            drafted_tokens=drafting.drafted if drafting else 0,
            accepted_tokens=drafting.accepted if drafting else 0,
        )
