"""The tokens of a model, and which of them are matched whole rather than built by merging."""

import enum
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

Piece = str | int  # text that is still to be merged, or a finished token

# Unicode's. Python would add four controls.
WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class Kind(enum.IntEnum):
    """Numbered as in GGUF."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


# Files name one EOS, but models end a turn in several ways. The likeliest EOS comes first.
_END_TOKENS = (
    *("<eos>", "<|im_end|>", "<|eot_id|>", "<|end_of_text|>", "<|endoftext|>", "</s>"),
    *("<turn|>", "<|tool_response>", "<end_of_turn>", "<|eom_id|>", "<|end|>", "<EOT>"),
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
    *("<end_of_utterance>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", "<reponame>"),
)
CHANNEL_ENDS = "<|return|>", "<|call|>"  # of gpt-oss
_HTML_TAG = (
    "</?(a|b|bbox|blockquote|body|br|caption|code|div|em|footer|h[1-6]|head|hr|html|i|iframe|img"
    "|li|ol|p|pre|s|span|strong|sub|sup|table|tbody|td|tfoot|th|thead|tr|u|ul)>"
)


def end_tokens(tokens: Iterable[str]) -> list[str]:
    """Those of `tokens` that end generation."""
    found = {*_END_TOKENS, *CHANNEL_ENDS}.intersection(tokens)
    if found >= {*CHANNEL_ENDS}:  # there, <|end|> only closes one message of a reply
        return [*CHANNEL_ENDS, *found & {"<|endoftext|>"}]
    if "<|tool_response>" in found:
        found.discard("</s>")  # in Gemma 4 it closes an HTML tag
    return [token for token in _END_TOKENS if token in found]


class Vocabulary:
    """Where two special tokens overlap in a text, the one with the lower `precedence` wins.

    `strips_before` and `strips_after` have, by id, the white space that a token takes in.
    """

    def __init__(
        self,
        tokens: Sequence[str],
        kinds: Iterable[int],
        precedence: Callable[[str], int],
        strips_before: Mapping[int, str] | None = None,
        strips_after: Mapping[int, str] | None = None,
    ) -> None:
        self.tokens = tokens
        self._strips_before, self._strips_after = strips_before or {}, strips_after or {}
        self.kinds = bytes(kinds)
        self._precedence = precedence
        self.control = self._of_kind(Kind.CONTROL) | self._of_kind(Kind.UNKNOWN)
        self.user_defined = self._of_kind(Kind.USER_DEFINED)
        self.special = self.control | self.user_defined
        # Markers give a conversation its structure, as <think> does; white space and <b> do not.
        self.markers = {token for token in self.user_defined if _looks_like_marker(token)}
        self.mergeable = dict(zip(tokens, itertools.count()))
        for token in (*self.control, *self.markers):
            self.mergeable.pop(token, None)

    def split(self, text: str, special: Collection[str]) -> list[Piece]:
        """Cuts the tokens named in `special` out of the text."""
        pieces: list[Piece] = [text] if text else []
        present = [token for token in special if token in text]
        present.sort(key=lambda token: (self._precedence(token), -len(token)))
        for _, group in itertools.groupby(present, self._precedence):
            pattern = re.compile(f"({'|'.join(map(re.escape, group))})")
            pieces = self.stripped([part for piece in pieces for part in self._cut(piece, pattern)])
        return pieces

    def stripped(self, pieces: list[Piece]) -> list[Piece]:
        """Without the white space that the tokens among them take in."""
        if not (self._strips_before or self._strips_after):
            return pieces
        kept: list[Piece] = []
        for before, piece, after in zip(["", *pieces], pieces, [*pieces[1:], ""], strict=False):
            if isinstance(piece, str) and isinstance(before, int):
                piece = piece.lstrip(self._strips_after.get(before, ""))
            if isinstance(piece, str) and isinstance(after, int):
                piece = piece.rstrip(self._strips_before.get(after, ""))
            if piece != "":
                kept.append(piece)
        return kept

    def _cut(self, piece: Piece, pattern: re.Pattern[str]) -> Iterator[Piece]:
        if isinstance(piece, int):
            yield piece
            return
        parts = pattern.split(piece)
        for text, token in itertools.zip_longest(parts[::2], parts[1::2]):
            if text:
                yield text
            if token:
                yield self.special[token]

    def _of_kind(self, kind: Kind) -> dict[str, int]:
        ids = (match.start() for match in re.finditer(bytes([kind]), self.kinds))
        return {self.tokens[id]: id for id in ids if self.tokens[id]}


def _looks_like_marker(token: str) -> bool:
    return bool(re.search(r"[<\[◁].*[>\]▷]", token)) and not re.fullmatch(_HTML_TAG, token)
