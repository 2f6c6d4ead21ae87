"""Turns a conversation into a prompt, with the model's own Jinja template.

Nothing that a user types may become a token of the conversation's structure, however the template
joins or edits it. So `encode` does not look for such tokens in the prompt. Before rendering, it
replaces those of the template itself by stand-ins made of lone surrogates, which no input may hold.
Afterwards the stand-ins are the tokens, and all else is text.
"""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tablm.arguments import flag
from tablm.errors import TemplateError, UsageError
from tablm.text.tokenizer import Tokenizer, check_text
from tablm.text.vocabulary import Piece

Message = Mapping[str, Any]

_ROLES = ("system", "developer", "user", "assistant", "tool")
THINKING_FIELDS = ("reasoning_content", "thinking", "reasoning")  # of a message: any may hold it

TILE, TILE_ID = "\0", (1 << 20) - 1  # where a picture's vectors go: in a text, and among ids

_PADDING = "\udfff"
_SEAM = "\udffe"  # follows the "<|" of a template that writes "<|" + role + "|>"
_STAND_IN = re.compile(f"([\ud800-\udbff][\udc00-\udfff]){_PADDING}*")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Expansions(NamedTuple):
    """The token that a template writes for a picture, and the text that replaces it each time."""

    marker: str
    texts: Sequence[str]


class _WithToolUse(str):
    """A file's default template. Its template for tools goes wherever it goes, and is replaced
    along with it when a user sets `model.chat_template`.
    """

    tool_use: str


def with_tool_use(default: object, tool_use: object) -> str | None:
    """A file's two named templates as one source. As in llama.cpp, either may serve for both."""
    sources = [each for each in (default, tool_use) if isinstance(each, str) and each.strip()]
    if len(sources) < 2:
        return next(iter(sources), None)
    both = _WithToolUse(sources[0])
    both.tool_use = sources[1]
    return both


class ChatTemplate:
    """The template is compiled when it is first used, so a broken one raises only then."""

    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        if not isinstance(source, str) or not source.strip():
            raise TemplateError(
                "This model has no chat template. Use its instruction-tuned form, "
                "or continue plain text with generate()."
            )
        self.source, self._tokenizer = source, tokenizer
        self._vocabulary = vocabulary = tokenizer._vocabulary
        self._structural = vocabulary.markers.union(vocabulary.control)
        self._ordinary = vocabulary.user_defined.keys() - vocabulary.markers
        self._role_tokens: dict[str, str] = {}  # from the spelling with a seam to the stand-in
        self._tool_use = (
            ChatTemplate(source.tool_use, tokenizer) if isinstance(source, _WithToolUse) else None
        )

    def chosen_for(self, tools: object) -> "ChatTemplate":
        """The file's `tool_use` template, if there are tools and it has one."""
        return self._tool_use if tools and self._tool_use else self

    def render(
        self, messages: Sequence[Message], *, add_generation_prompt: bool = True, **variables: Any
    ) -> str:
        """The prompt as text, to be read. Only `encode` can tell its tokens from users' text."""
        chosen = self.chosen_for(variables.get("tools"))
        context = _context(messages, add_generation_prompt, variables)
        return chosen._plain(self._bos_and_eos(self._vocabulary.tokens.__getitem__) | context)

    def encode(
        self,
        messages: Sequence[Message],
        expansions: Expansions | None = None,
        *,
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> list[int]:
        """The prompt's ids, with one BOS first if the model wants one."""
        chosen = self.chosen_for(variables.get("tools"))
        return chosen._encode(_context(messages, add_generation_prompt, variables), expansions)

    def _encode(self, context: dict[str, Any], expansions: Expansions | None = None) -> list[int]:
        for message in context["messages"]:
            if message["role"] in ("assistant", "model"):
                self._keep_markers(message)
            if isinstance(text := message.get("content"), str) and self._takes_only_parts:
                message["content"] = [{"type": "text", "text": text}]
        try:
            pieces = self._pieces(context, expansions)
        except TemplateError as error:
            spelled = _STAND_IN.sub(
                lambda match: self._vocabulary.tokens[_id(match[1])], str(error)
            )
            raise TemplateError(_SURROGATE.sub("", spelled)) from None
        if self._assembles_tokens and self._has_structure_as_text(pieces):
            raise TemplateError(
                "The chat template assembles special tokens from parts, so tablm cannot tell them "
                "from users' text. Use a template that spells them out."
            )
        return self._with_one_bos(pieces)

    @functools.cached_property
    def _plain(self) -> Callable[[dict[str, Any]], str]:
        from tablm.text.sandbox import compile_template  # importing Jinja is slow

        return compile_template(self.source)

    @functools.cached_property
    def _with_stand_ins(self) -> Callable[[dict[str, Any]], str]:
        from tablm.text.sandbox import compile_template

        return compile_template(self.source, self._edit_literals)

    @functools.cached_property
    def _assembles_tokens(self) -> bool:
        """Whether tokens come out as text even from a conversation that holds none."""
        try:
            greeting = _context([{"role": "user", "content": "Hello"}], True, {})
            return self._has_structure_as_text(self._pieces(greeting))
        except TemplateError:
            return False

    @functools.cached_property
    def _takes_only_parts(self) -> bool:
        """The first templates of SmolVLM leave out a content that is a plain text."""
        if "<image>" not in self.source:
            return False
        try:
            return "Probe" not in self.render([{"role": "user", "content": "Probe"}])
        except TemplateError:
            return False

    def _expanded(self, prompt: str, marker: str, texts: Sequence[str]) -> str:
        """Before it is cut into tokens, as white space beside a picture joins that of the text."""
        first, *rest = prompt.split(self._stand_in(self._vocabulary.special[marker]))
        if len(rest) != len(texts):
            raise TemplateError(
                f"The chat template must write one {marker} for each picture, and wrote "
                f"{len(rest)} for {len(texts)}. It may take pictures only from the user."
            )
        own = (
            self._replace_tokens(t, self._structural).replace(TILE, _pair(TILE_ID)) for t in texts
        )
        return first + "".join(text + after for text, after in zip(own, rest, strict=True))

    def _has_structure_as_text(self, pieces: list[Piece]) -> bool:
        text = "\0".join(piece for piece in pieces if isinstance(piece, str))
        return any(token in text for token in self._structural)

    def _pieces(self, context: dict[str, Any], expansions: Expansions | None = None) -> list[Piece]:
        prompt = self._with_stand_ins(self._bos_and_eos(self._stand_in) | context)
        for spelling, stand_in in self._role_tokens.items():
            prompt = prompt.replace(spelling, stand_in)
        prompt = self._expanded(prompt, *expansions) if expansions else prompt
        pieces: list[Piece] = []
        for index, part in enumerate(_STAND_IN.split(prompt)):
            if index % 2:
                pieces.append(_id(part))
            elif _SURROGATE.search(text := part.replace(_SEAM, "")):
                raise TemplateError("The chat template cuts a special token in two.")
            else:
                pieces += self._vocabulary.split(text, self._ordinary)
        return self._vocabulary.stripped(pieces)

    def _with_one_bos(self, pieces: list[Piece]) -> list[int]:
        ids = self._tokenizer._encode_pieces(pieces)
        bos = self._tokenizer.bos_id
        if bos is None or not self._tokenizer.adds_bos:
            return ids
        while ids[:2] == [bos, bos]:
            del ids[0]
        first = next((piece for piece in pieces if isinstance(piece, int) or piece.strip()), None)
        return ids if first == bos else [bos, *ids]

    def _bos_and_eos(self, spell: Callable[[int], str]) -> dict[str, Any]:
        ids = {"bos_token": self._tokenizer.bos_id, "eos_token": self._tokenizer.eos_id}
        return {name: "" if id is None else spell(id) for name, id in ids.items()}

    def _stand_in(self, id: int) -> str:
        """The id in two surrogates, padded to the token's length for templates that slice."""
        return _pair(id).ljust(len(self._vocabulary.tokens[id]), _PADDING)

    def _replace_tokens(self, text: str, tokens: Collection[str]) -> str:
        pieces = self._vocabulary.split(text, tokens)
        return "".join(self._stand_in(p) if isinstance(p, int) else p for p in pieces)

    def _edit_literals(self, literals: list[str]) -> list[str]:
        all_text = "\0".join(literals)
        written = [token for token in self._structural if token in all_text]
        literals = [self._replace_tokens(literal, written) for literal in literals]
        openings = set()
        for token in self._structural:
            for opening, role, closing in map(token.partition, _ROLES):
                if opening and role and any(text.startswith(closing) for text in literals):
                    openings.add(opening)
                    stand_in = self._stand_in(self._vocabulary.special[token])
                    self._role_tokens[opening + _SEAM + role + closing] = stand_in
        return [text + _SEAM if text.endswith(tuple(openings)) else text for text in literals]

    def _keep_markers(self, message: dict[str, Any]) -> None:
        """The markers in the model's own words, around its thinking for one, stay tokens."""
        content = message.get("content")
        parts = content if isinstance(content, list) else []
        for holder in (message, *(part for part in parts if isinstance(part, dict))):
            for field in ("content", "text", *THINKING_FIELDS):
                if isinstance(holder.get(field), str):
                    holder[field] = self._replace_tokens(holder[field], self._vocabulary.markers)


def _pair(id: int) -> str:
    return chr(0xD800 + (id >> 10)) + chr(0xDC00 + (id & 1023))


def _id(stand_in: str) -> int:
    return (ord(stand_in[0]) - 0xD800) << 10 | (ord(stand_in[1]) - 0xDC00)


def _context(
    messages: Sequence[Message], add_generation_prompt: bool, variables: dict[str, Any]
) -> dict[str, Any]:
    """What the template sees: a copy, in the form that transformers would give it."""
    try:
        copies, variables = _plain_data(messages), _plain_data(variables)
    except RecursionError:
        raise UsageError("The messages contain themselves, or are nested too deeply.") from None
    if not isinstance(copies, list) or not copies:
        raise UsageError('messages must be a list such as [{"role": "user", "content": "Hello"}].')
    for index, message in enumerate(copies):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise UsageError(f'Message {index} must be a dict with a "role", such as "user".')
        message = copies[index] = {key: v for key, v in message.items() if v is not None}
        if reasoning := [message[field] for field in THINKING_FIELDS if field in message]:
            message["reasoning_content"] = reasoning[0]
            message.setdefault("thinking", reasoning[0])
    opens = flag("add_generation_prompt", add_generation_prompt)
    fixed = {"messages": copies, "add_generation_prompt": opens}
    return {"tools": None, "documents": None, **variables, **fixed}


def _plain_data(value: Any) -> Any:
    """A copy in JSON's types. Any other object would hand the template its methods."""
    if isinstance(value, str):
        check_text(value)
        return str.__str__(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping):
        return {_plain_data(key): _plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_data(item) for item in value]
    raise UsageError(
        f"A chat template cannot take a {type(value).__name__}. "
        "Give it only text, numbers, booleans, None, lists and dicts."
    )
