"""XLM-RoBERTa's tokenizer: of all ways to cut a word into pieces, it takes the likeliest."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from tablm.errors import FormatError
from tablm.text.segmenter import SPACE, Segmenter, Translation
from tablm.text.vocabulary import WHITE_SPACE

Normalizer = Callable[[str], str]

_UNKNOWN_PENALTY = 10
_NOT_SPACE = re.compile(f"[^{WHITE_SPACE}]+")
_JOINERS = re.compile("[\u0e33\u0eb3\u200c\u200d\uff9e\uff9f\U0001f3fb-\U0001f3ff]")


class Unigram(Segmenter):
    """`scores` has the log-probability of each token."""

    def __init__(
        self,
        ids: Mapping[str, int],
        scores: Sequence[float],
        unknown: int,
        normalizers: Sequence[Normalizer],
    ) -> None:
        super().__init__()
        self._ids, self._scores, self._unknown = ids, scores, unknown
        self._normalizers, self._longest = normalizers, max(map(len, ids))
        self._unknown_score = min(scores) - _UNKNOWN_PENALTY

    def adds_space(self, *, first: bool) -> bool:
        return first

    def to_bytes(self, token: str, *, user_defined: bool) -> bytes:
        return token.replace(SPACE, " ").encode()

    def _words(self, text: str, first: bool) -> list[str]:
        """Each without the space that starts it."""
        for normalize in self._normalizers:
            text = normalize(text)
        return text.replace(" ", SPACE).removeprefix(SPACE).split(SPACE) if text else []

    def _encode_word(self, word: str) -> list[int]:
        """Viterbi's algorithm: the best way to a place extends the best way to an earlier one."""
        word, ids, scores = SPACE + word, self._ids, self._scores
        best = [0.0] + [-math.inf] * len(word)
        last_piece = [(0, 0)] * len(best)  # of that way: where it starts, and its id
        for start in range(len(word)):
            for end in range(start + 1, min(start + self._longest, len(word)) + 1):
                if (id := ids.get(word[start:end])) is not None:
                    score = best[start] + scores[id]
                elif end == start + 1:
                    id, score = self._unknown, best[start] + self._unknown_score
                else:
                    continue
                if score > best[end]:
                    best[end], last_piece[end] = score, (start, id)
        found, end = list[int](), len(word)
        while end:
            end, id = last_piece[end]
            if id != self._unknown or found[-1:] != [id]:  # unknown neighbours are one token
                found.append(id)
        return found[::-1]


def single_spaced(text: str) -> str:
    """With one space before each word, and no other."""
    words = _NOT_SPACE.findall(text)
    return "".join([word if word[0] == SPACE else f" {word}" for word in words])


class CharacterMap:
    """SentencePiece's `precompiled_charsmap`, which is much like NFKC, as `tokenizers` applies it.

    It holds a count of bytes, a double-array trie of that size, and replacements that end in NUL.
    """

    def __init__(self, table: bytes) -> None:
        size = int.from_bytes(table[:4], "little")
        if size % 1024 or not 0 < size < len(table) - 4:
            raise self._damage()
        self._nodes = memoryview(table[4 : 4 + size]).cast("I")
        self._replacements = table[4 + size :]
        self._alone, self._roles = Translation(self._replaced), Translation(_role)

    def __call__(self, text: str) -> str:
        """A character and its marks are replaced together, if they take under six bytes."""
        parts, done = list[str](), 0
        for cluster in re.finditer("rn|[bm]m+", text.translate(self._roles)):
            start, end = cluster.span()
            whole = text[start:end]
            if len(whole.encode()) < 6 and (replacement := self._look_up(whole)) is not None:
                parts += text[done:start].translate(self._alone), replacement
                done = end
        return "".join(parts) + text[done:].translate(self._alone)

    def _replaced(self, character: str) -> str:
        return character if (found := self._look_up(character)) is None else found

    def _look_up(self, text: str) -> str | None:
        """The replacement for the shortest start of the text that has one."""

        def offset(node: int) -> int:
            return node >> 10 << (8 if node & 512 else 0)

        try:
            index = offset(self._nodes[0])
            for byte in text.encode():
                node = self._nodes[index := index ^ byte]
                if not byte or node & 0x800000FF != byte:
                    break
                index ^= offset(node)
                if node & 256:
                    start = self._nodes[index] & 0x7FFFFFFF
                    return self._replacements[start : self._replacements.index(0, start)].decode()
        except (IndexError, ValueError):
            raise self._damage() from None
        return None

    def _damage(self) -> FormatError:
        return FormatError("The tokenizer's precompiled_charsmap is damaged. Download it again.")


def _role(character: str) -> str:
    """In a cluster: a base, a mark, CR, LF, or another control, which takes no marks."""
    category = unicodedata.category(character)
    if category[0] == "M" or _JOINERS.match(character):
        return "m"
    is_control = category in ("Cc", "Cf", "Zl", "Zp")
    return {"\r": "r", "\n": "n"}.get(character, "c" if is_control else "b")
