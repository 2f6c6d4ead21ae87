"""What BPE, WordPiece and Unigram share: text is cut into words, and each is encoded only once."""

import abc
from collections.abc import Callable

SPACE = "\u2581"  # how SentencePiece spells a space
_CACHED_WORDS = 150_000  # some 20 MB; a training corpus soon has more than a chat ever will
_LONGEST_CACHED_WORD = 64


class Translation(dict[int, str]):
    """A table for `str.translate` that asks `function` about each character when it first comes."""

    def __init__(self, function: Callable[[str], str]) -> None:
        self._function = function

    def __missing__(self, code: int) -> str:
        self[code] = replacement = self._function(chr(code))
        return replacement


class Segmenter(abc.ABC):
    """Encodes text that holds no special tokens."""

    def __init__(self) -> None:
        self._cache: dict[str, list[int]] = {}

    def encode(self, text: str, *, first: bool) -> list[int]:
        """`first` says that the text starts the input; otherwise it follows a special token."""
        ids: list[int] = []
        cache = self._cache
        for word in self._words(text, first):
            if (encoded := cache.get(word)) is None:
                encoded = self._encode_word(word)
                if len(cache) >= _CACHED_WORDS:
                    cache.clear()
                if len(word) <= _LONGEST_CACHED_WORD:
                    cache[word] = encoded
            ids += encoded
        return ids

    def adds_space(self, *, first: bool) -> bool:
        """Whether `encode` puts a space before such a text."""
        return False

    @abc.abstractmethod
    def to_bytes(self, token: str, *, user_defined: bool) -> bytes: ...

    @abc.abstractmethod
    def _words(self, text: str, first: bool) -> list[str]: ...

    @abc.abstractmethod
    def _encode_word(self, word: str) -> list[int]: ...
