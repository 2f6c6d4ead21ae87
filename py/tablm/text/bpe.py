"""Byte-pair encoding in two dialects: over bytes (GPT-2) and over characters (SentencePiece)."""

import heapq
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from tablm.errors import UnsupportedError
from tablm.text.segmenter import SPACE, Segmenter
from tablm.text.words import split_words

Rank = Callable[[str, str], float | None]  # of merging two symbols: lowest first, None for never


def rank_by_merges(merges: Sequence[str]) -> Rank:
    """Each merge is "left right". Symbols hold no spaces, so the strings serve as they are."""
    ranks = dict(zip(reversed(merges), range(len(merges), 0, -1), strict=True))
    return lambda left, right: ranks.get(f"{left} {right}")


def rank_by_scores(ids: Mapping[str, int], scores: Sequence[float]) -> Rank:
    """Any two symbols that spell a token may merge, the highest score first."""
    return lambda left, right: None if (id := ids.get(left + right)) is None else -scores[id]


def merge(word: str, rank: Rank) -> list[str]:
    """Starting from characters, merges the best pair (the leftmost of equals) until none is left.

    A heap of pairs over a linked list of symbols makes that n log n.
    """
    end = len(word)
    symbols = list(word)  # by where they start; "" once merged into the symbol before
    previous = list(range(-1, end))
    pairs: list[tuple[float, int, str, str]] = []

    def offer(at: int, left: str, right: str) -> None:
        if (priority := rank(left, right)) is not None:
            heapq.heappush(pairs, (priority, at, left, right))

    for at in range(end - 1):
        offer(at, word[at], word[at + 1])
    while pairs:
        _, at, left, right = heapq.heappop(pairs)
        middle = at + len(left)
        if symbols[at] != left or symbols[middle] != right:
            continue  # one of the two has merged elsewhere since
        merged = symbols[at] = left + right
        symbols[middle] = ""
        after = middle + len(right)
        previous[after] = at
        if at > 0:
            offer(previous[at], symbols[previous[at]], merged)
        if after < end:
            offer(at, merged, symbols[after])
    return [symbol for symbol in symbols if symbol]


class Bpe(Segmenter):
    def __init__(self, ids: Mapping[str, int], rank: Rank) -> None:
        super().__init__()
        self._ids, self._rank = ids, rank

    def _look_up(self, symbols: list[str], spell: Callable[[str], list[str]]) -> list[int]:
        """A symbol that is no token is spelled in bytes. A byte that is none is left out."""
        ids = self._ids
        tokens = (token for s in symbols for token in ([s] if s in ids else spell(s)))
        return [ids[token] for token in tokens if token in ids]


# GPT-2 writes each byte as a visible character: itself if it can, else the next from U+0100 on.
_INVISIBLE_BYTES = [*range(33), *range(127, 161), 173]
_BYTE_TO_CHARACTER = {byte: 256 + index for index, byte in enumerate(_INVISIBLE_BYTES)}
_CHARACTER_TO_BYTE = {code: byte for byte, code in _BYTE_TO_CHARACTER.items()}


def spell_bytes(data: bytes) -> str:
    return data.decode("latin-1").translate(_BYTE_TO_CHARACTER)


class ByteLevelBpe(Bpe):
    """With `whole_words`, a word that is a token is taken without merging.

    A vocabulary may lack some bytes. Their neighbours can merge, but not `like_llama_cpp`.
    """

    def __init__(
        self,
        ids: Mapping[str, int],
        rank: Rank,
        pre_tokenizer: str,
        *,
        whole_words: bool,
        nfc: bool = False,
        like_llama_cpp: bool,
    ) -> None:
        super().__init__(ids, rank)
        self._pre_tokenizer, self._whole_words, self._nfc = pre_tokenizer, whole_words, nfc
        self._alphabet: dict[int, int | None] = dict(_BYTE_TO_CHARACTER)
        self._like_llama_cpp = like_llama_cpp
        if not like_llama_cpp:
            gaps = [b for b in range(256) if chr(_BYTE_TO_CHARACTER.get(b, b)) not in ids]
            self._alphabet.update(dict.fromkeys(gaps))

    def to_bytes(self, token: str, *, user_defined: bool) -> bytes:
        spelled = token.translate(_CHARACTER_TO_BYTE)
        if user_defined or max(spelled, default="") > "\xff":
            return token.encode()
        return spelled.encode("latin-1")

    def _words(self, text: str, first: bool) -> list[str]:
        if self._nfc:
            text = unicodedata.normalize("NFC", text)
        return split_words(text, self._pre_tokenizer, like_llama_cpp=self._like_llama_cpp)

    def _encode_word(self, word: str) -> list[int]:
        spelled = word.encode().decode("latin-1").translate(self._alphabet)
        if self._whole_words and spelled in self._ids:
            return [self._ids[spelled]]
        return self._look_up(merge(spelled, self._rank), list)


# Which stretches of text between special tokens get a space in front. A "bare" one has none yet.
Prefix = Literal["none", "all", "all bare", "first bare"]


class SentencePieceBpe(Bpe):
    """With `newline_runs`, each run of newlines is a word, and is taken whole if it is a token."""

    def __init__(
        self, ids: Mapping[str, int], rank: Rank, prefix: Prefix, *, newline_runs: bool = False
    ) -> None:
        super().__init__(ids, rank)
        self._prefix, self._newline_runs = prefix, newline_runs
        if not all(f"<0x{b:02X}>" in ids or (b < 128 and chr(b) in ids) for b in range(256)):
            raise UnsupportedError(
                "This SentencePiece vocabulary has no byte tokens (<0x00> to <0xFF>), "
                "which tablm needs for the characters that it lacks. Use another tokenizer."
            )
        # SentencePiece merges over the whole text. But nothing merges across the start of a
        # space, unless some token has that pair; so cutting there only makes words to cache.
        joiners = set(re.findall(f"{SPACE}(?<=([^ {SPACE}]){SPACE})", " ".join(ids)))
        cuts = f"(?<![{SPACE}{re.escape(''.join(sorted(joiners)))}])(?={SPACE})"
        if newline_runs:
            cuts += r"|(?<=\n)(?!\n)|(?<!\n)(?=\n)"
        self._cuts = re.compile(cuts)

    def adds_space(self, *, first: bool) -> bool:
        return first if self._prefix == "first bare" else self._prefix != "none"

    def to_bytes(self, token: str, *, user_defined: bool) -> bytes:
        if re.fullmatch("<0x[0-9A-F]{2}>", token):
            return bytes.fromhex(token[3:5])
        return token.replace(SPACE, " ").encode()

    def _words(self, text: str, first: bool) -> list[str]:
        text = text.replace(" ", SPACE)
        if self.adds_space(first=first) and (self._prefix == "all" or text[0] != SPACE):
            text = SPACE + text
        return [word for word in self._cuts.split(text) if word]

    def _encode_word(self, word: str) -> list[int]:
        if self._newline_runs and word[0] == "\n" and word in self._ids:
            return [self._ids[word]]
        return self._look_up(merge(word, self._rank), _byte_tokens)


def _byte_tokens(symbol: str) -> list[str]:
    return [f"<0x{byte:02X}>" for byte in symbol.encode()]
