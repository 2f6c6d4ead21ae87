"""A conversation."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from types import EllipsisType
from typing import Any, Self

from tablm.arguments import in_order
from tablm.engine.report import Logprob
from tablm.errors import UsageError, check_range
from tablm.generation.request import reusable
from tablm.generation.stream import Completion, FinishReason, Stream
from tablm.generation.tool_rounds import Message
from tablm.generation.tools import Toolbox, ToolCall
from tablm.generation.turns import Switches, Tools, Turns, has_any, message_of


class Chat:
    """Made by `Model.chat`. Each turn renders all of `messages`, which may be edited between turns;
    only what is not yet in the KV cache is computed.
    """

    def __init__(
        self,
        turns: Callable[[Tools, Switches], Turns],
        system: str | None,
        switches: Switches,
        tools: Iterable[Callable[..., Any]] | None,
        max_rounds: int,
    ) -> None:
        if not isinstance(system, str | None):
            raise UsageError(f"The system prompt must be a str, not {type(system).__name__}.")
        check_range("max_rounds", max_rounds, 1, math.inf, whole=True)
        self._system = system
        self._toolbox, self._max_rounds = Toolbox(() if tools is None else tools), max_rounds
        self._turns = turns(self._toolbox.declarations, switches)
        self.reset()

    def reset(self) -> None:
        """Forget all but the system prompt."""
        self.messages: list[Message] = []
        if self._system:
            self.messages.append({"role": "system", "content": self._system})

    def stream(
        self, text: str | EllipsisType = ..., *, images: Any = None, **options: Any
    ) -> "Reply":
        """The answer to `text`, streamed. It takes the options of `Model.generate`. Without a
        text, the last reply goes on from where it stopped.

        `images` is a list of pictures to show before the text, and `image_tokens` the most tokens
        of each. The first picture brings the tower, and `progress` is that of `Model.load_tower`.

        The turn joins `messages` with its first chunk and grows there, so a stop keeps what was
        read, and a refusal leaves the conversation as it was.
        """
        if not isinstance(text, str | EllipsisType):
            raise UsageError(f"A message must be a str, not {type(text).__name__}.")

        def begin(messages: list[Message], continues: bool) -> Stream:
            return self._turns.begin(messages, options, continues=continues)

        options = reusable(options)
        if not isinstance(self.messages, list):
            self.messages = in_order(self.messages, "a list as chat.messages")
        question: Message | None = None if text is ... else {"role": "user", "content": text}
        if has_any(images):
            from tablm.generation.picture_parts import content_of

            most = options.get("image_tokens")
            options = options | {"image_tokens": None}  # it is only for this turn's pictures
            content = content_of("" if text is ... else text, images, most)
            question = {"role": "user", "content": content}
        return Reply(self.messages, question, begin, self._toolbox, self._max_rounds)

    async def send(self, text: str | EllipsisType = ..., **options: Any) -> Completion:
        """The whole reply to `text`. Without a text, the rest of the last reply."""
        return await self.stream(text, **options).finish()


class Reply:
    """Like a `Stream`, of the answer alone. With tools, it goes on after each round of calls."""

    def __init__(
        self,
        history: list[Message],
        question: Message | None,
        begin: Callable[[list[Message], bool], Stream],
        toolbox: Toolbox,
        rounds: int,
    ) -> None:
        self._history, self._begin, self._toolbox, self._rounds = history, begin, toolbox, rounds
        self._turn = begin([*history, question] if question else history, not question)
        self._earlier: list[Completion] = []
        self._answer: Message = {} if question else history[-1]
        self._begun = dict(self._answer)
        self._unkept = [question, self._answer] if question else []
        self._calls: list[ToolCall] = []
        self._finish_reason: FinishReason | None = None
        self.on_thinking: Callable[[], object] | None = None  # when `thinking` has grown

    @property
    def thinking(self) -> str:
        parts = [*(each.thinking for each in self._earlier), self._turn.reader.thinking]
        return "\n\n".join(filter(None, parts))

    @property
    def completion(self) -> Completion:
        """What has been written so far. Its `stats` are those of the last round."""
        last = self._turn.completion
        rounds = [*self._earlier, last]
        return replace(
            last,
            text="".join(each.text for each in rounds),
            tokens=[token for each in rounds for token in each.tokens],
            logprobs=[logprob for each in rounds for logprob in each.logprobs],
            finish_reason=self._finish_reason,
            thinking=self.thinking,
            tool_calls=list(self._calls),
            _parse=last._parse and (lambda _: last.value),
        )

    @property
    def draws(self) -> list[Logprob]:
        """As `Stream.draws`, of the last round."""
        return self._turn.draws

    def start_with(self, tokens: Sequence[int]) -> str:
        """As `Stream.start_with`."""
        return self._turn.start_with(tokens)

    def cancel(self) -> None:
        """End the reply where it is. Another task may call this."""
        self._turn.cancel()
        self._finish_reason = self._finish_reason or "cancelled"

    async def aclose(self) -> None:
        self.cancel()

    async def finish(self) -> Completion:
        """Write the rest."""
        while not self._finish_reason:
            await self._advance()
        return self.completion

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        while not self._finish_reason:
            if text := await self._advance():
                return text
        self._turn.raise_if_cut_short()
        raise StopAsyncIteration

    async def _advance(self) -> str:
        turn, thought = self._turn, self._turn.reader.thinking
        if turn.finish_reason:  # and the reply goes on, so it has made calls
            await self._call_tools()
            return ""
        try:
            text = await turn.advance()
        finally:  # also if this task was cancelled
            if turn.finish_reason != "stop" or not turn.reader.calls:
                self._finish_reason = self._finish_reason or turn.finish_reason
        grew = turn.reader.thinking != thought
        if text or grew or turn.finish_reason not in (None, "cancelled"):
            self._answer.update(message_of(turn.reader, self._begun))
            self._history += self._unkept
            self._unkept = []
        if grew and self.on_thinking:
            self.on_thinking()
        return text

    async def _call_tools(self) -> None:
        if len(self._earlier) == self._rounds:
            self._finish_reason = "tool_calls"
            return
        for written in self._turn.reader.calls:
            if self._finish_reason:
                return
            try:
                self._calls.append(call := await self._toolbox.answer(written))
            except BaseException:
                self.cancel()
                raise
            id = f"call_{len(self._history)}"
            asked = {"name": call.name, "arguments": call.arguments}
            made = {"id": id, "type": "function", "function": asked}
            self._answer.setdefault("tool_calls", []).append(made)
            result = {"role": "tool", "tool_call_id": id, "name": call.name, "content": call.result}
            self._history.append(result)
        if not self._finish_reason:
            self._finish_reason = "context"  # if the prompt is refused, no tool may run again
            following, self._finish_reason = self._begin(self._history, False), None
            self._earlier.append(self._turn.completion)
            self._turn, self._answer, self._begun = following, {}, {}
            self._unkept = [self._answer]
