"""A table of colours with labels, as an SVG picture."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

LONGEST_LABEL = 14  # characters
LETTER, CELL = 7, 18  # pixels


def svg(
    colours: NDArray[Any],
    rows: Sequence[str],
    columns: Sequence[str],
    texts: Sequence[Sequence[str]],
) -> str:
    """`colours` is [rows, columns, 3]. `texts` has one for each cell, or is empty."""
    rows, columns = ([_shown(label) for label in labels] for labels in (rows, columns))
    texts = [[_shown(text) for text in line] for line in texts]
    wide = max([CELL, *(LETTER * len(text) + 6 for line in texts for text in line)])
    left, top = (LETTER * max(map(len, labels)) + 8 for labels in (rows, columns))
    if is_level := top <= wide + 8:
        top = CELL
    parts = [_text(left - 4, top + CELL * (y + 0.5), label, "end") for y, label in enumerate(rows)]
    for x, label in enumerate(columns):
        middle = left + wide * (x + 0.5)
        upright = (
            f'<g transform="rotate(-90 {middle} {top - 4})">{_text(middle, top - 4, label)}</g>'
        )
        parts.append(_text(middle, top / 2, label, "middle") if is_level else upright)
    for (y, x), light in np.ndenumerate(colours.mean(-1)):
        place = f'x="{left + wide * x}" y="{top + CELL * y}" width="{wide}" height="{CELL}"'
        parts.append(f'<rect {place} fill="#{bytes(colours[y, x]).hex()}"/>')
        if texts:
            centre = left + wide * (x + 0.5), top + CELL * (y + 0.5)
            parts.append(_text(*centre, texts[y][x], "middle", "#fff" if light < 140 else "#222"))
    width, height = left + wide * len(columns) + 4, top + CELL * len(rows) + 4
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="monospace" font-size="11.5">'
        f'<rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>'
    )


def _shown(label: str) -> str:
    """A token's spaces and line ends matter, and XML has no control characters."""
    text = "".join(each if each.isprintable() else repr(each)[1:-1] for each in label)
    text = text.replace(" ", "·") if label.startswith(" ") else text
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = "#222") -> str:
    style = f'text-anchor="{anchor}" dominant-baseline="central" fill="{colour}"'
    return f'<text x="{x}" y="{y}" {style}>{html.escape(text)}</text>'
