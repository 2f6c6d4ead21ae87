"""Numbers as people read and write them."""

import math
import re
from decimal import Decimal

import tablm
from tablm.errors import UsageError

# With training's, the fields that take no fraction, so that a comma can only mark thousands.
COUNTS = {
    *("steps", "rank", "max_tokens", "top_k", "image_tokens"),
    *("prefill", "decode", "runs", "tokens", "layer"),
}
GROUPED = re.compile(r"[1-9]\d{0,2}([,\s'’])\d{3}(\1\d{3})*(\.\d+)?")


def read_number(name: str, text: str) -> float:
    """`name` is the field's in Python. Much of the world swaps the roles of comma and point."""
    text = text.strip()
    doubtful_mark = (
        "." if name.lower() in {*COUNTS, *tablm.training.settings.WHOLE_NUMBERS} else ","
    )
    if doubt := re.fullmatch(rf"([1-9]\d{{0,2}})[{doubtful_mark}](\d{{3}})", text):
        readings = f"{float('.'.join(doubt.groups())):g} or {''.join(doubt.groups())}"
        raise UsageError(f"{name} could be {readings}. Write the one that you mean.")
    digits = text.replace(grouped[1], "") if (grouped := GROUPED.fullmatch(text)) else text
    try:
        number = float(digits)
    except ValueError:
        raise UsageError(
            f"{name} must be a number written like 2000, 0.001 or 1e-3, not {text!r:.40}."
        ) from None
    return int(Decimal(digits)) if number.is_integer() else number  # a float rounds a long seed


def size(count: int) -> str:
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:,.{1 if count < 1e7 else 0}f} MB"


def amount(count: int) -> str:
    return f"{count / 1e6:,.1f} million" if count >= 1e6 else f"{count:,}"


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    if minutes < 60:
        return f"{minutes} min"
    if minutes < 48 * 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes / (24 * 60):,.0f} days"
