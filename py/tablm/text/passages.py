"""Cutting a long text into passages that are short enough to embed, at its natural joints."""

import re
from collections.abc import Callable, Iterator

Span = tuple[int, int]  # a start and an end, in characters

# From the best place for a cut to the worst: a paragraph's end, a sentence's, a line's, a word's.
_JOINTS = (r"\n\s*\n", r"[.!?][\"'”\u2019)]*\s+|[。\uff01\uff1f]", r"\n", r"\s+")
_CHARACTERS_A_TOKEN = 8  # more than prose has, so that white space and unknown words count too


def split_passages(text: str, count: Callable[[str], int], limit: int) -> Iterator[Span]:
    """Each has about `limit` tokens at most, by `count`. None crosses a page break."""
    for page in re.finditer(r"[^\f]+", text):
        start, end, held = page.start(), page.start(), 0
        for piece_end, tokens in _pieces(text, page.span(), count, limit, _JOINTS):
            if held + tokens > limit:
                yield from _trimmed(text, start, end)
                start, held = end, 0
            end, held = piece_end, held + tokens
        yield from _trimmed(text, start, end)


def _pieces(
    text: str, span: Span, count: Callable[[str], int], limit: int, joints: tuple[str, ...]
) -> Iterator[tuple[int, int]]:
    """The end and the tokens of each. Only what is too long is cut, at the best joints it has."""
    start, end = span
    least = -(-(end - start) // _CHARACTERS_A_TOKEN)
    if least <= limit and ((tokens := count(text[start:end])) <= limit or end - start == 1):
        yield end, max(tokens, least)
        return
    if joints:
        cuts = [found.end() for found in re.compile(joints[0]).finditer(text, start, end)]
    else:
        cuts = [(start + end) // 2]
    for part in zip([start, *cuts], [*cuts, end], strict=True):
        yield from _pieces(text, part, count, limit, joints[1:])


def _trimmed(text: str, start: int, end: int) -> Iterator[Span]:
    if kept := (passage := text[start:end]).strip():
        start += len(passage) - len(passage.lstrip())
        yield start, start + len(kept)
