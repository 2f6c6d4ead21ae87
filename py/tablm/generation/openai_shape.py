"""Replies as the dictionaries of OpenAI's Chat Completions."""

import functools
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator

from tablm.arguments import flag
from tablm.engine.report import Logprob
from tablm.generation.openai_request import (
    Json,
    in_openai_shape,
    messages_of,
    options_of,
    streams_usage,
    switches_of,
    tool_choice_of,
    tools_of,
)
from tablm.generation.request import each_choice
from tablm.generation.stream import Stream
from tablm.generation.turns import Switches, Tools, Turns, message_of
from tablm.tasks import together
from tablm.text import Tokenizer


class Exchange:
    def __init__(
        self,
        turns: Callable[[Tools, Switches], Turns],
        tokenizer: Tokenizer,
        name: str,
        messages: object,
        request: Json,
        *,
        may_fetch: bool = True,
    ) -> None:
        request = {key: value for key, value in request.items() if value is not None}
        with in_openai_shape():
            tools, options = tools_of(request), options_of(request)
            history = messages_of(messages, options.get("image_tokens"), may_fetch=may_fetch)
            must_call, tool = tool_choice_of(request.get("tool_choice", "auto"))
            self._streams_usage, switches = streams_usage(request), switches_of(request)
        several = flag("parallel_tool_calls", request.get("parallel_tool_calls", True))
        continues = flag("continue_final_message", request.get("continue_final_message"))
        starter, names = turns(tools, switches), {each["function"]["name"] for each in tools}
        calls = starter.must_call(tool, several=several) if must_call else None
        self._choices = [
            _Choice(
                at, starter.begin(history, own, continues=continues, calls=calls), names, several
            )
            for at, own in enumerate(each_choice(options, request.get("n", 1)))
        ]
        self._tokenizer, self._wants_logprobs = tokenizer, "logprobs" in options
        self._has_pictures = any(isinstance(each["content"], list) for each in history)
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": name,
        }

    async def whole(self) -> Json:
        await together(*(each.turn.finish() for each in self._choices))
        choices = [self._spelled(each, "message", *each.message()) for each in self._choices]
        return {
            **self._head,
            "object": "chat.completion",
            "choices": choices,
            "usage": self._usage(),
        }

    async def chunks(self) -> AsyncIterator[Json]:
        try:
            for chunk in self._first_chunks():
                yield chunk
            while going := [each for each in self._choices if not each.turn.finish_reason]:
                texts = await together(*(each.turn.advance() for each in going))
                for each, text in zip(going, texts, strict=True):
                    for delta, ending in each.deltas(text):
                        yield self._chunk(each, delta, ending)
            if self._streams_usage:
                yield self._usage_chunk()
        finally:
            for each in self._choices:
                each.turn.cancel()

    async def send_chunks(self, send: Callable[[Json], object]) -> None:
        """The same chunks, with no task to wake for each: that would hold up a large batch."""
        unsent = self._first_chunks()

        def begin() -> None:
            while unsent:
                send(unsent.pop(0))

        def send_deltas(choice: _Choice, text: str) -> None:
            begin()
            for delta, ending in choice.deltas(text):
                send(self._chunk(choice, delta, ending))

        for each in self._choices:
            each.turn.listener = functools.partial(send_deltas, each)
        if not self._has_pictures:  # those are checked later, and a begun stream has its status
            begin()
        await together(*(each.turn.finish() for each in self._choices))
        if self._streams_usage:
            send(self._usage_chunk())

    def _first_chunks(self) -> list[Json]:
        return [self._chunk(each, {"role": "assistant", "content": ""}) for each in self._choices]

    def _chunk(self, choice: "_Choice", delta: Json, ending: str | None = None) -> Json:
        choices = [self._spelled(choice, "delta", delta, ending)]
        return {**self._head, "object": "chat.completion.chunk", "choices": choices}

    def _usage_chunk(self) -> Json:
        ending = {"choices": [], "usage": self._usage()}
        return {**self._head, "object": "chat.completion.chunk", **ending}

    def _spelled(self, choice: "_Choice", key: str, content: Json, ending: str | None) -> Json:
        scored = map(self._logprob, choice.new_logprobs()) if self._wants_logprobs else None
        return {
            "index": choice.index,
            key: content,
            "logprobs": {"content": list(scored)} if scored else None,
            "finish_reason": ending,
        }

    def _usage(self) -> Json:
        stats = [each.turn.completion.stats for each in self._choices]
        prompt, written = stats[0].prompt_tokens, sum(each.generated_tokens for each in stats)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": stats[0].cached_tokens},
        }

    def _logprob(self, each: Logprob) -> Json:
        def scored(token: int, logprob: float) -> Json:
            data = self._tokenizer.token_bytes(token)
            return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}

        return scored(*each[:2]) | {"top_logprobs": [scored(*other) for other in each.top]}


class _Choice:
    """One of the n replies, and how much of it has been sent."""

    def __init__(self, index: int, turn: Stream, tool_names: set[str], several: bool) -> None:
        self.index, self.turn, self._tool_names, self._several = index, turn, tool_names, several
        self._thought, self._told = "", 0

    def message(self) -> tuple[Json, str]:
        """And why it ended."""
        calls, unread = self._calls()
        message = message_of(self.turn.reader)
        message["content"] = message["content"] + unread or (None if calls else "")
        return message | ({"tool_calls": calls} if calls else {}), self._ending(calls)

    def deltas(self, text: str) -> Iterator[tuple[Json, str | None]]:
        if len(thinking := self.turn.reader.thinking) > len(self._thought):
            yield {"reasoning_content": thinking[len(self._thought) :]}, None
            self._thought = thinking
        calls, unread = self._calls() if self.turn.finish_reason else ([], "")
        yield from (({"content": each}, None) for each in (text, unread) if each)
        if calls:
            yield {"tool_calls": [{"index": at, **call} for at, call in enumerate(calls)]}, None
        if self.turn.finish_reason:
            yield {}, self._ending(calls)

    def new_logprobs(self) -> list[Logprob]:
        logprobs = self.turn.logprobs[self._told :]
        self._told += len(logprobs)
        return logprobs

    def _calls(self) -> tuple[list[Json], str]:
        """The calls of the given tools, and the text of any other, which becomes content."""
        calls, unread = [], ""
        for call in self.turn.reader.calls:
            if call.well_formed and call.name in self._tool_names:
                id = f"call_{secrets.token_hex(12)}"
                arguments = json.dumps(call.arguments, ensure_ascii=False)
                function = {"name": call.name, "arguments": arguments}
                calls.append({"id": id, "type": "function", "function": function})
            elif not unread.endswith(call.text):  # the calls of a list share their text
                unread += call.text
        return calls if self._several else calls[:1], unread

    def _ending(self, calls: list[Json]) -> str:
        if self.turn.finish_reason != "stop":
            return "length"
        return "tool_calls" if calls else "stop"
