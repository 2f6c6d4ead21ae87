"""How a grammar sees special tokens: as a byte that UTF-8 never has, and then a number."""

import re
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from tablm.text import channels
from tablm.text.calls import CALLS, CLOSERS
from tablm.text.replies import THINKING
from tablm.text.schemas.grammar import Byte, Repeat, Rule, between, choice, sequence
from tablm.text.tokenizer import Tokenizer

Spellings = tuple[NDArray[np.intp], NDArray[np.uint8]]  # where each token starts; all their bytes

GEMMA_QUOTE = '<|"|>'
MARKERS = (*THINKING, *THINKING.values(), *CALLS, *CLOSERS, GEMMA_QUOTE, "[ARGS]", "[CALL_ID]")
MARKERS += channels.MARKERS
_SPECIAL, _OTHER, _STOP = 0xFF, 0xFE, 0xFF  # a marker's number is its place in MARKERS
_MARKER = re.compile(f"({'|'.join(map(re.escape, MARKERS))})")


def _symbol(number: int) -> Rule:
    return sequence(between(_SPECIAL, _SPECIAL), between(number, number))


END = _symbol(_STOP)


def spellings(tokenizer: Tokenizer) -> Spellings:
    vocabulary, other = tokenizer._vocabulary, bytes([_SPECIAL, _OTHER])
    texts = [data if data and _SPECIAL not in data else other for data in tokenizer._all_bytes()]
    for token in (*vocabulary.control, *vocabulary.markers):
        known = token in MARKERS
        texts[vocabulary.special[token]] = (
            bytes([_SPECIAL, MARKERS.index(token)]) if known else other
        )
    for id in tokenizer.stop_ids:
        texts[id] = bytes([_SPECIAL, _STOP])
    starts = np.cumsum([0, *map(len, texts)], dtype=np.intp)
    return starts, np.frombuffer(b"".join(texts), np.uint8)


def markers_of(tokenizer: Tokenizer) -> frozenset[str]:
    """Those that are tokens of their own."""
    return frozenset(each for each in MARKERS if each in tokenizer._vocabulary.special)


def marked(text: str, markers: Collection[str]) -> Rule:
    parts = _MARKER.split(text)
    return sequence(*(_symbol(MARKERS.index(each)) if each in markers else each for each in parts))


def anything(but: str | None = None) -> Rule:
    """Any tokens that neither end the reply nor are this marker."""
    numbers = between(0, _OTHER).allowed & ~(1 << MARKERS.index(but) if but else 0)
    special = sequence(between(_SPECIAL, _SPECIAL), Byte(numbers))
    return Repeat(choice([between(0, _SPECIAL - 1), special]))
