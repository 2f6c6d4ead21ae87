"""OpenAI's Completions: a text goes on as it stands. Evaluation tools score texts through it."""

import asyncio
import functools
import secrets
import time
from collections.abc import Callable, Iterable
from typing import Any

from tablm.arguments import flag
from tablm.errors import UsageError, check_range, shown
from tablm.generation import Model, Score, Stream
from tablm.generation.model import MOST_BEGUN
from tablm.generation.openai_request import Json, in_openai_shape, sampling_options, streams_usage
from tablm.generation.request import MOST_CHOICES, each_choice
from tablm.tasks import together
from tablm.text import Tokenizer

DEFAULT_MAX_TOKENS = 16  # as OpenAI's
_OWN = ("n", "echo", "logprobs", "stream_options", "model", "user")


class TextExchange:
    def __init__(self, model: Model, prompt: Any, request: Json) -> None:
        n = request.get("n", 1)
        with in_openai_shape():
            options = sampling_options(request, _OWN, {"best_of": n, "suffix": ""})
            self._streams_usage = streams_usage(request)
        options = {"max_tokens": DEFAULT_MAX_TOKENS, "logprobs": request.get("logprobs"), **options}
        self._model, self._echo = model, flag("echo", request.get("echo"))
        self._top = None if options["logprobs"] is False else options["logprobs"]
        several = isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)
        prompts = prompt if several else [prompt]
        self._prompts, each_own = list(map(self._ids, prompts)), each_choice(options, n)
        self._texts = [
            each if isinstance(each, str) else model.tokenizer.decode(each) for each in prompts
        ]
        check_range("n times the number of prompts", n * len(prompts), 1, MOST_CHOICES)
        self._streams = [model.stream(ids, **own) for ids in self._prompts for own in each_own]
        self._head = {
            "id": f"cmpl-{secrets.token_hex(12)}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": model.name,
        }

    async def whole(self) -> Json:
        choices = await self._choices()
        await self._finish()
        parts = [each.part(each.stream.reader.answer) for each in choices]
        return {**self._head, "choices": parts, "usage": self._usage()}

    async def send_chunks(self, send: Callable[[Json], object]) -> None:
        def send_part(choice: _Choice, text: str) -> None:
            if text or choice.stream.finish_reason:
                send({**self._head, "choices": [choice.part(text)]})

        for each in await self._choices():
            each.stream.listener = functools.partial(send_part, each)
        await self._finish()
        if self._streams_usage:
            send({**self._head, "choices": [], "usage": self._usage()})

    def _ids(self, prompt: object) -> list[int]:
        """The caller may have applied a chat template, so control tokens and BOS count as such."""
        if not isinstance(prompt, str | list):
            raise UsageError(f"A prompt is a text or a list of token ids, not {shown(prompt)}.")
        tokenizer = self._model.tokenizer
        if isinstance(prompt, str):
            prompt = tokenizer.encode(prompt, special=True)
            if tokenizer.adds_bos and prompt[:1] != [tokenizer.bos_id]:
                prompt = [tokenizer.bos_id, *prompt]
        return self._model._ids(prompt)

    async def _choices(self) -> list["_Choice"]:
        scores: list[Score | None] = [None] * len(self._prompts)
        if self._echo and self._top is not None:
            pairs = [(ids[:1], ids[1:]) for ids in self._prompts]
            scores[:] = await self._model.score(pairs, top=int(self._top))
        choices, n = [], len(self._streams) // len(self._prompts)
        for at, stream in enumerate(self._streams):
            choices.append(_Choice(at, stream, self._model.tokenizer, self._top is not None))
            own = at // n
            choices[-1].begin(self._texts[own], self._prompts[own][0], self._echo, scores[own])
        return choices

    async def _finish(self) -> None:
        begun = asyncio.Semaphore(MOST_BEGUN)

        async def finish(stream: Stream) -> None:
            async with begun:
                await stream.finish()

        await together(*map(finish, self._streams))

    def _usage(self) -> Json:
        prompt = sum(map(len, self._prompts))
        written = sum(each.completion.stats.generated_tokens for each in self._streams)
        total = prompt + written
        return {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": total}


class _Choice:
    """One reply to one prompt, and how much of it has been sent."""

    def __init__(self, index: int, stream: Stream, tokenizer: Tokenizer, scored: bool) -> None:
        self.stream, self._index, self._tokenizer, self._scored = stream, index, tokenizer, scored
        self._decoder = tokenizer.stream_decoder()
        self._echoed, self._rows, self._offset, self._told = "", list[Json](), 0, 0

    def begin(self, prompt: str, first: int, echo: bool, score: Score | None) -> None:
        """`score` is of the prompt's tokens after the `first`."""
        self._echoed = prompt if echo else ""
        if score:
            self._decoder = self._tokenizer.stream_decoder(special=True)
            self._add_row(first, None, ())
            if first == self._tokenizer.bos_id and not prompt.startswith(self._spelled(first)):
                self._offset = 0  # it was added
            for row in zip(score.tokens, score.logprobs, score.top, strict=True):
                self._add_row(*row)
        self._offset = len(prompt)
        self._decoder.continue_text()

    def part(self, text: str) -> Json:
        """With all else that is still to be sent."""
        # An end token is listed too: evaluation tools take the last one for what was generated.
        for each in (new := self.stream.draws[self._told :]):
            self._add_row(*each)
        self._told += len(new)
        text, rows, self._echoed, self._rows = self._echoed + text, self._rows, "", []
        keys = "tokens", "token_logprobs", "top_logprobs", "text_offset"
        logprobs = {key: [row[key] for row in rows] for key in keys} if self._scored else None
        ending = self.stream.finish_reason
        return {
            "index": self._index,
            "text": text,
            "logprobs": logprobs,
            "finish_reason": ending and ("stop" if ending == "stop" else "length"),
        }

    def _add_row(self, token: int, logprob: float | None, top: Iterable[tuple[int, float]]) -> None:
        likeliest = {self._spelled(id): value for id, value in (*top, (token, logprob))}
        row = {"tokens": self._spelled(token), "token_logprobs": logprob}
        top_logprobs = None if logprob is None else likeliest
        self._rows.append(row | {"top_logprobs": top_logprobs, "text_offset": self._offset})
        self._offset += len(self._decoder.push(token))

    def _spelled(self, token: int) -> str:
        """A part of a character is spelled as OpenAI does, so that no two tokens look alike."""
        data = self._tokenizer.token_bytes(token)
        try:
            return data.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)
