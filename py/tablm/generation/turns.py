"""One turn: a prompt from messages, and a stream that reads the reply's parts."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tablm.arguments import optional_flag
from tablm.engine.cache import shared_start
from tablm.errors import TemplateError, UsageError, shown
from tablm.generation.stream import Stream
from tablm.generation.tool_rounds import Message, ToolRounds
from tablm.text import Tokenizer, channels
from tablm.text.calls import CALLS, CallFinder
from tablm.text.replies import THINKING, THINKING_SPACE, ReplyReader, open_thinking
from tablm.text.schemas import Target, target_in
from tablm.text.schemas.targets import CONSTRAINTS
from tablm.text.template import TILE_ID, ChatTemplate, Expansions

if TYPE_CHECKING:
    from tablm.vision.tower import Tower

Tools = list[dict[str, Any]]  # declarations, in OpenAI's shape
Switches = Mapping[str, Any]  # variables of a template

_FIXED = ("messages", "tools", "add_generation_prompt", "bos_token", "eos_token")


def has_any(images: object) -> bool:
    return bool(images) if isinstance(images, list | tuple | None) else True


def _has_pictures(message: object) -> bool:
    parts = message.get("content") if isinstance(message, Mapping) else None
    parts = parts if isinstance(parts, list | tuple) else ()
    kinds = [part.get("type") for part in parts if isinstance(part, Mapping)]
    if "image_url" in kinds:  # a template would write its marker, and the model would see nothing
        raise UsageError(
            'In a chat, a picture\'s part is {"type": "image", "image": PICTURE}. '
            "OpenAI's image_url is for chat_completion."
        )
    return "image" in kinds


def message_of(reader: ReplyReader, begun: Mapping[str, Any] | None = None) -> Message:
    """The template decides whether earlier thinking is shown to the model again."""
    thought, said = ((begun or {}).get(key) or "" for key in ("reasoning_content", "content"))
    thinking = {"reasoning_content": thought + reader.thinking} if reader.thinking else {}
    return {"role": "assistant", "content": said + reader.answer, **thinking}


class Turns:
    """Starts turns with one template, its switches, and one set of tools."""

    def __init__(
        self,
        template: ChatTemplate,
        tokenizer: Tokenizer,
        start: Callable[[list[int], dict[str, Any]], Stream],
        tools: Tools,
        switches: Switches,
    ) -> None:
        self._template, self._tokenizer, self._start = template.chosen_for(tools), tokenizer, start
        self._tools, self._rounds = tools or None, ToolRounds(self._template, tools or None)
        self._schemas = {
            t["function"]["name"]: t["function"].get("parameters") or {} for t in tools
        }
        self._has_channels = channels.is_template(self._template.source)
        self._openings: dict[bool | None, list[int]] = {}
        self._special, self._switches = tokenizer._vocabulary.special, dict(switches)
        self._thinking = optional_flag("thinking", self._switches.pop("enable_thinking", None))
        for name in self._switches:
            if name in _FIXED or not re.search(rf"\b{re.escape(name)}\b", self._template.source):
                raise UsageError(f"This model's chat template has no switch {shown(name)}.")

    def begin(
        self,
        messages: Sequence[Message],
        options: dict[str, Any],
        *,
        continues: bool = False,
        calls: Target | None = None,
    ) -> Stream:
        """If it `continues`, the last message is the reply's start. `calls` is from `must_call`.

        A content may be a list of parts, among them {"type": "image", "image": PICTURE}. The
        option `image_tokens` bounds those that have no such key of their own.
        """
        if self._tools and "tools" not in self._template.source:
            raise TemplateError("This model's chat template has no place for tools.")
        target, thinking = calls or target_in(options), self._thinking
        begun = self._unfinished(messages, target) if continues else None
        messages = self._rounds.arranged(messages[:-1] if continues else messages)
        marked, pictures, tokens = messages, None, list[int]()
        if [*filter(_has_pictures, messages)]:  # every message is checked
            from tablm.generation import picture_parts, seeing

            # Until the tower is known, the text alone says how the prompt ends.
            marked, messages, pictures = picture_parts.take_out(marked, options.get("image_tokens"))
        prompt, may_think = self._prompt(messages, thinking), bool(thinking)
        # A constraint's first token would take the place of the one that opens the thinking.
        if target and thinking is None and not self._is_thinking(prompt):
            prompt, thinking = self._prompt(messages, False), False
            may_think = self._always_thinks(messages, prompt)
        opened, unsettled = open_thinking(self._ending(prompt)), len(self._opening(thinking))
        if begun:
            tokens, opened = self._as_written(begun, opened)
            prompt, unsettled = prompt + tokens, unsettled + len(tokens)
        if target:
            framed = self._framed(target, opened, may_think, may_call=not calls)
            options = options | dict.fromkeys(CONSTRAINTS) | {"schema": framed}
        if pictures:

            def encode(tower: "Tower", texts: list[str]) -> list[int]:
                return self._prompt(marked, thinking, Expansions(tower.marker, texts)) + tokens

            options = options | {"images": seeing.Unseen(pictures, encode)}
        stream, has_schema = self._start(prompt, options), bool(target and not calls)
        stream.expect_rewrite(unsettled)
        if self._has_channels:
            stream.reader.expect_channels(opened or "")
        else:
            stream.reader.expect_parts(opened, self._finder(has_schema), keeps_space=has_schema)
        if begun and tokens:
            stream.continue_text()
        return stream

    def must_call(self, name: str | None, *, several: bool) -> Target:
        """This tool, or with None any."""
        from tablm.text.schemas import framing, symbols

        if not self._schemas or (name is not None and name not in self._schemas):
            raise UsageError(f"tool_choice needs {'tools' if name is None else shown(name)}.")
        schemas = self._schemas if name is None else {name: self._schemas[name]}
        markers, sample = symbols.markers_of(self._tokenizer), self._rounds.sample
        return framing.calls_of(schemas, markers, sample, several=several and name is None)

    def _prompt(
        self, messages: Sequence[Message], thinking: bool | None, pictures: Expansions | None = None
    ) -> list[int]:
        prompt = self._template.encode(messages, pictures, **self._variables(thinking))
        if messages[-1]["role"] == "tool":
            spelled = (
                id
                for id in reversed(prompt)
                if id == TILE_ID or self._tokenizer.token_bytes(id).strip()
            )
            if next(spelled, None) in self._tokenizer.stop_ids:  # the template has ended the turn
                return prompt + self._opening(thinking)
        return prompt

    def _variables(self, thinking: bool | None) -> dict[str, Any]:
        stated = {} if thinking is None else {"enable_thinking": thinking}
        return {"tools": self._tools, **self._switches, **stated}

    def _ending(self, prompt: list[int]) -> str:
        return b"".join(map(self._tokenizer.token_bytes, prompt[-32:])).decode(errors="replace")

    def _has_tokens_for(self, opener: str | None) -> bool:
        return opener in self._special and THINKING[opener] in self._special

    def _is_thinking(self, prompt: list[int]) -> bool:
        """Whether the prompt leaves thinking open, which a token will close."""
        return self._has_tokens_for(open_thinking(self._ending(prompt)))

    def _always_thinks(self, messages: Sequence[Message], told_not_to: list[int]) -> bool:
        """Whether the template knows of thinking, and yet cannot turn it off here."""
        closers = tuple(THINKING.values())
        return (
            any(closer in self._template.source for closer in closers)
            and not self._ending(told_not_to).rstrip().endswith(closers)
            and self._prompt(messages, True) == told_not_to
        )

    def _framed(
        self, target: Target, opened: str | None, may_think: bool, may_call: bool
    ) -> Target:
        from tablm.text.schemas import framing, symbols

        markers, may_answer = symbols.markers_of(self._tokenizer), may_call
        may_call = may_call and bool(self._tools)
        if self._has_channels:
            return framing.in_channels(target, markers, is_answer=may_answer, may_call=may_call)
        if opened and not self._has_tokens_for(opened):
            raise TemplateError(
                "A schema must wait for the token that ends the thinking, and this model has "
                "none. Use thinking=False, with a chat template that follows it."
            )
        return framing.after_thinking(
            target, markers, opened, may_think=may_think, may_call=may_call
        )

    def _unfinished(self, messages: Sequence[Message], target: Target | None) -> Message:
        last = messages[-1] if messages and isinstance(messages[-1], dict) else {}
        texts = (last.get(key) or "" for key in ("reasoning_content", "content"))
        is_text = all(isinstance(text, str) for text in texts) and not last.get("tool_calls")
        if last.get("role") != "assistant" or not is_text:
            raise UsageError("Only a last message of the assistant's, in text, can be continued.")
        if target:
            raise UsageError("A constraint is for a whole reply, and cannot continue one.")
        return last

    def _as_written(self, begun: Message, opened: str | None) -> tuple[list[int], str | None]:
        """The tokens of a reply's start, and the marker that they leave open. A template would
        close the message, and may leave out its thinking.
        """
        thought, said = (begun.get(key) or "" for key in ("reasoning_content", "content"))
        if self._has_channels:
            thinking, answer = channels.THINKS + thought, channels.ANSWERS + said
            text = channels.NEXT.join([thinking] * bool(thought) + [answer] * bool(said))
            header = channels.ANSWERS if said else channels.THINKS if thought else None
            return self._tokenizer._encode_further(text), header
        opener = opened or next((each for each in THINKING if each in self._template.source), None)
        if not opener or not (opened or thought):
            return self._tokenizer._encode_further(said), None
        first, before, after = THINKING_SPACE[opener]
        text = ("" if opened else opener + first) + thought
        text += before + THINKING[opener] + after + said if said else ""
        return self._tokenizer._encode_further(text), None if said else opener

    def _finder(self, has_schema: bool) -> CallFinder | None:
        if not self._tools:
            return None
        if has_schema:
            return CallFinder(self._schemas, only_first=True)
        has_markers = any(marker in self._template.source for marker in CALLS)
        return CallFinder(self._schemas, "first" if has_markers else "first or last")

    def _opening(self, thinking: bool | None) -> list[int]:
        """The tokens that open a reply. A template may spell them otherwise once the reply is
        history: Qwen's then leaves out the thinking, with the token that starts it.
        """
        if thinking not in self._openings:
            greeting, variables = [{"role": "user", "content": "Hello"}], self._variables(thinking)
            try:
                opened, bare = (
                    self._template.encode(greeting, add_generation_prompt=opens, **variables)
                    for opens in (True, False)
                )
            except TemplateError:  # it wants more of a conversation
                opened = bare = []
            self._openings[thinking] = opened[shared_start(opened, bare) :]
        return self._openings[thinking]
