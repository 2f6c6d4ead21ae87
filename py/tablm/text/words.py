r"""Cuts text into the words that byte-level BPE never merges across.

The published patterns use \p{L}, which `re` lacks. So they run on an outline of the text, in which
each character beyond ASCII is replaced by a stand-in of its class.
"""

import bisect
import functools
import itertools
import re

from tablm.text.pre_tokenizers import GAPLESS, LLAMA_CPP_PATTERNS, PATTERNS
from tablm.text.unicode_classes import RUNS
from tablm.text.vocabulary import WHITE_SPACE

_STAND_INS = dict(zip("UlLMPSNWO", "\x80\x81\x82\x83\x84\x85" + "0\t\0", strict=True))
# What each \p{...} is in an outline. Title case goes with Lu, and modifiers with Lo.
_CLASSES = {
    "L": "A-Za-z\x80-\x82",
    "Lu": "A-Z\x80",
    "Lt": "",
    "Ll": "a-z\x81",
    "Lm": "",
    "Lo": "\x82",
    "M": "\x83",
    "N": "0-9",
    "P": r"!-#%-*,-/:;?@\[-\]_{}" + "\x84",
    "S": "$+<=>^`|~\x85",
}
_WITHOUT_CASE = str.maketrans("\x80\x81", "\x82\x82")
_WIDE_SPACE = re.compile(f"[{WHITE_SPACE}](?<![\0-\x7f])")


def split_words(text: str, pre_tokenizer: str, *, like_llama_cpp: bool = False) -> list[str]:
    """llama.cpp knows no case beyond ASCII, and finds no wide space in a range of characters."""
    patterns = (LLAMA_CPP_PATTERNS if like_llama_cpp else PATTERNS)[pre_tokenizer]
    folds = not like_llama_cpp and "(?i:" in patterns[-1]  # a long s is then an s
    shape = outline(text.replace("'\u017f", "'s") if folds else text)
    if like_llama_cpp and r"\p{Lu}" in patterns[0]:
        shape = shape.translate(_WITHOUT_CASE)
    words, seen = [shape], shape
    for pattern in patterns:
        view = shape
        if not pattern.isascii() and not text.isascii():  # it names characters, not classes
            view = _WIDE_SPACE.sub("\t", text) if like_llama_cpp else text
        if view is not seen:
            words, seen = _cut_alike(view, words), view
        regex = compiled(pattern)
        if pattern in GAPLESS:  # which is quicker
            words = [word for piece in words for word in regex.findall(piece)]
        else:
            words = [word for piece in words for word in regex.split(piece) if word]
    return words if seen is text else _cut_alike(text, words)


def _cut_alike(text: str, words: list[str]) -> list[str]:
    edges = itertools.accumulate(map(len, words), initial=0)
    return [text[start:end] for start, end in itertools.pairwise(edges)]


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    if not pattern.isascii():
        pattern = pattern.replace(r"\s", f"[{WHITE_SPACE}]")
    # From the start of a run only, or the time would grow with the square of its length.
    pattern = pattern.replace(r"\s+$", r"(?<!\s)\s+$")
    bracketed = re.sub(r"\[((?:\\.|[^]])*)]|(\\p{\w+})", r"[\1\2]", pattern)
    plain = re.sub(r"\\p{(\w+)}", lambda match: _CLASSES[match[1]], bracketed)
    return re.compile(plain if pattern in GAPLESS else f"({plain})", re.ASCII)


def outline(text: str) -> str:
    if text.isascii():
        return text
    starts, stand_ins = _runs()
    table = {
        code: stand_ins[bisect.bisect(starts, code) - 1] if code > 127 else chr(code)
        for code in map(ord, set(text))
    }
    return text.translate(table)


@functools.cache
def _runs() -> tuple[list[int], list[str]]:
    entries = RUNS.split()
    return [int(entry[1:], 16) for entry in entries], [_STAND_INS[entry[0]] for entry in entries]
