"""BERT's tokenizer: from the start of a word, it takes the longest piece that it knows."""

import string
import unicodedata
from collections.abc import Mapping

from tablm.text.segmenter import Segmenter, Translation

_IDEOGRAPHS = (
    *((0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2A6DF)),
    *((0x2A700, 0x2B81F), (0x2B920, 0x2CEAF), (0x2F800, 0x2FA1F)),
)


class WordPiece(Segmenter):
    """A piece that goes on with a word starts with ##."""

    def __init__(
        self,
        ids: Mapping[str, int],
        unknown: int,
        *,
        lowercase: bool,
        strip_accents: bool,
        splits_chinese: bool = True,
        longest_word: int = 100,
    ) -> None:
        super().__init__()
        self._ids, self._unknown, self._longest_word = ids, unknown, longest_word
        self._endings = {token[2:]: id for token, id in ids.items() if token.startswith("##")}
        self._strips_accents = strip_accents

        def clean(character: str) -> str:
            if character in "\t\n\r":
                return " "
            if unicodedata.category(character) in ("Cc", "Cf", "Co") or character == "\ufffd":
                return ""
            is_chinese = any(first <= ord(character) <= last for first, last in _IDEOGRAPHS)
            return f" {character} " if is_chinese and splits_chinese else character

        def fold(character: str) -> str:
            category = unicodedata.category(character)
            if category[0] == "P" or character in string.punctuation:
                return f" {character} "
            if category == "Mn" and strip_accents:
                return ""
            return character.lower() if lowercase else character

        self._cleaned, self._folded = Translation(clean), Translation(fold)

    def adds_space(self, *, first: bool) -> bool:
        return first

    def to_bytes(self, token: str, *, user_defined: bool) -> bytes:
        return (token[2:] if token.startswith("##") else f" {token}").encode()

    def _words(self, text: str, first: bool) -> list[str]:
        """As they stand, capitals and commas and all, so that the cache spares all the rest."""
        return text.replace("\n", " ").split(" ")

    def _encode_word(self, word: str) -> list[int]:
        text = word.translate(self._cleaned)
        if self._strips_accents:
            text = unicodedata.normalize("NFD", text)
        ids: list[int] = []
        for part in text.translate(self._folded).split():
            ids += self._pieces(part)
        return ids

    def _pieces(self, word: str) -> list[int]:
        if len(word) > self._longest_word:
            return [self._unknown]
        ids, known = [], self._ids
        while word:
            piece = word
            while piece not in known:
                if not (piece := piece[:-1]):
                    return [self._unknown]
            ids.append(known[piece])
            word, known = word[len(piece) :], self._endings
        return ids
