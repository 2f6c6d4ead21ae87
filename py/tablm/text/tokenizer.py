"""Text to token ids and back."""

import codecs
import operator
from collections.abc import Iterable, Set
from typing import NamedTuple

from tablm.arguments import flag, in_order
from tablm.errors import UsageError, shown
from tablm.text.segmenter import Segmenter
from tablm.text.vocabulary import Kind, Piece, Vocabulary

_UNSPELLED = frozenset(map(int, (Kind.CONTROL, Kind.UNKNOWN, Kind.UNUSED)))


class Frame(NamedTuple):
    """Besides BOS, the tokens that an encoder wants around a text, or around a pair of texts."""

    end: tuple[int, ...] = ()
    between: tuple[int, ...] = ()
    second_segment: int = 0  # the token type of a pair's second text


class Tokenizer:
    """Made by `tokenizer_from_gguf` or `tokenizer_from_json`.

    `adds_bos` says whether the model wants `bos_id` first. `stop_ids` end generation.
    `bos_id` and `eos_id` are None if the file names none.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        segmenter: Segmenter,
        *,
        bos_id: int | None,
        eos_id: int | None,
        adds_bos: bool,
        stop_ids: Iterable[int],
        frame: Frame | None = None,
    ) -> None:
        self._vocabulary, self._segmenter = vocabulary, segmenter
        self.vocab_size = len(vocabulary.tokens)
        self.bos_id, self.eos_id = bos_id, eos_id
        self.adds_bos = adds_bos and bos_id is not None
        self.stop_ids = frozenset(stop_ids)
        self._frame = frame or Frame()

    def encode(self, text: str, *, bos: bool = False, special: bool = False) -> list[int]:
        """`bos` puts BOS first. With `special`, the spelling of a control token is that token."""
        check_text(text)
        vocabulary, special = self._vocabulary, flag("special", special)
        pieces = vocabulary.split(text, vocabulary.special if special else vocabulary.user_defined)
        ids = self._encode_pieces(pieces)
        if not flag("bos", bos):
            return ids
        if self.bos_id is None:
            raise UsageError("This tokenizer has no BOS token. Encode with bos=False.")
        return [self.bos_id, *ids]

    def decode(self, ids: Iterable[int], *, special: bool = True) -> str:
        """Control tokens are spelled out, unless `special` is false. Broken UTF-8 gives U+FFFD."""
        # The order of a set is as good as any for a look at `stop_ids`.
        ids = in_order(list(ids) if isinstance(ids, Set) else ids, "a list of token ids")
        decoder = self.stream_decoder(special=special)
        return "".join(map(decoder.push, ids)) + decoder.finish()

    def stream_decoder(self, *, continues: bool = False, special: bool = False) -> "StreamDecoder":
        """`continues` says that the ids follow some text, so that a space before them is real."""
        continues, special = flag("continues", continues), flag("special", special)
        return StreamDecoder(self, continues=continues, special=special)

    def token_bytes(self, id: int) -> bytes:
        """What a token stands for, which may be part of a character. A control token's spelling."""
        id = self._checked(id)
        token, kind = self._vocabulary.tokens[id], self._vocabulary.kinds[id]
        if kind == Kind.UNUSED:
            return b""
        if kind in (Kind.CONTROL, Kind.UNKNOWN):
            return token.encode()
        return self._segmenter.to_bytes(token, user_defined=kind == Kind.USER_DEFINED)

    def _all_bytes(self) -> list[bytes]:
        """As `token_bytes`, with nothing for a control token."""
        spell, own, unspelled = self._segmenter.to_bytes, int(Kind.USER_DEFINED), _UNSPELLED
        pairs = zip(self._vocabulary.tokens, self._vocabulary.kinds, strict=True)
        return [b"" if k in unspelled else spell(t, user_defined=k == own) for t, k in pairs]

    def _encode_further(self, text: str) -> list[int]:
        """As it follows other text: without the space that some tokenizers put first."""
        if self._segmenter.adds_space(first=True):
            start, whole = self.encode("\n"), self.encode("\n" + text)
            if whole[: len(start)] == start:
                return whole[len(start) :]
        return self.encode(text)

    def _encode_pieces(self, pieces: Iterable[Piece]) -> list[int]:
        ids: list[int] = []
        for piece in pieces:
            ids += (
                [piece] if isinstance(piece, int) else self._segmenter.encode(piece, first=not ids)
            )
        return ids

    def _checked(self, id: int) -> int:
        try:
            id = operator.index(id)  # NumPy's integers pass
        except TypeError:
            raise UsageError(f"A token id is a whole number, not {type(id).__name__}.") from None
        if not 0 <= id < self.vocab_size:
            raise UsageError(
                f"Token id {shown(id)} is not in the range 0 to {self.vocab_size - 1}."
            )
        return id


class StreamDecoder:
    """Decodes one id at a time, holding back the bytes of an unfinished character."""

    def __init__(self, tokenizer: Tokenizer, *, continues: bool, special: bool) -> None:
        self._tokenizer, self._special = tokenizer, special
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._first = not continues  # no text has come yet
        self._after_special = False

    def continue_text(self) -> None:
        self._first = False

    def push(self, id: int) -> str:
        """The text that this token completes; it may be empty."""
        data = self._tokenizer.token_bytes(id)
        kind = self._tokenizer._vocabulary.kinds[id]
        if kind in (Kind.CONTROL, Kind.UNKNOWN):
            self._after_special = True
            return self._utf8.decode(data) if self._special else ""
        if kind == Kind.USER_DEFINED:
            self._first, self._after_special = False, True
        elif self._first or self._after_special:
            if self._tokenizer._segmenter.adds_space(first=self._first):
                data = data.removeprefix(b" ")
            self._first = self._after_special = False
        return self._utf8.decode(data)

    def finish(self) -> str:
        """U+FFFD if the ids ended inside a character, else nothing."""
        return self._utf8.decode(b"", final=True)


def check_text(text: object) -> None:
    if not isinstance(text, str):
        raise UsageError(f"Text must be a str, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UsageError(
            f"The text holds a lone surrogate, U+{ord(text[error.start]):04X} at index "
            f"{error.start}: half of a character. Remove it, or decode the text again."
        ) from None
