"""How large a picture may be. docs/pictures.md states these."""

from tablm.errors import UsageError

MOST_BYTES = 100_000_000
MOST_PIXELS = 120_000_000
LONGEST_SIDE = 32_767  # of a canvas, in every browser


def check_bytes(name: str, size: int) -> None:
    if size > MOST_BYTES:
        raise UsageError(
            f"{name} is larger than {MOST_BYTES / 1e6:.0f} MB, the most that a picture may take. "
            "Save a smaller copy."
        )


def check_pixels(name: str, width: int, height: int) -> None:
    if width * height > MOST_PIXELS or max(width, height) > LONGEST_SIDE:
        raise UsageError(
            f"{name} has {width:,} × {height:,} pixels. A picture may have {MOST_PIXELS / 1e6:.0f} "
            f"megapixels, and {LONGEST_SIDE:,} pixels on a side. Make a smaller copy."
        )
