"""Plots, pictures and Markdown in the Python panel."""

import base64
import io
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tablm.arguments import in_order
from tablm.errors import UsageError

MOST_POINTS = 1_000_000
MOST_LINES = 24
LONGEST_SIDE = 8192  # pixels; a canvas may refuse more
MOST_PIXELS = 1 << 22
MOST_CELLS = 16_384
# The methods by which IPython asks an object for a picture of itself.
PICTURE_METHODS = {
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_svg_": "image/svg+xml",
}
SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
LOW_TO_HIGH = np.array([[23, 90, 160], [247, 247, 243], [184, 60, 15]])


class Display:
    """`show` takes each piece of output as plain data."""

    for_matplotlib: ClassVar["Display"]

    def __init__(self, show: Callable[[dict[str, Any]], None]) -> None:
        self._show = show

    def serve_matplotlib(self) -> None:
        """Have `plt.show()` draw here, should matplotlib ever be installed."""
        Display.for_matplotlib = self
        os.environ["MPLBACKEND"] = "module://tablm.app.matplotlib_backend"

    def plot(
        self,
        y: ArrayLike | Mapping[str, ArrayLike],
        x: ArrayLike | None = None,
        *,
        log: bool = False,
    ) -> None:
        """Draw a line through the numbers `y`, or one for each entry of a dict.

        plot(losses)
        plot({"sin": np.sin(t), "cos": np.cos(t)}, x=t)
        """
        named = y if isinstance(y, Mapping) else {"y": y}
        if not 0 < len(named) <= MOST_LINES:
            raise UsageError(f"plot draws 1 to {MOST_LINES} lines, not {len(named)}.")
        lines = {str(name): _line(str(name), values) for name, values in named.items()}
        count = len(next(iter(lines.values())))
        across = np.arange(count) if x is None else _line("x", x)
        for name, line in lines.items():
            if len(line) != len(across):
                raise UsageError(f"{name} has {len(line):,} numbers for {len(across):,} places.")
        if not np.isfinite(across).all():
            raise UsageError("x must hold no NaN or infinity.")
        order = np.argsort(across, kind="stable")
        drawn = [
            {"label": name, "values": _with_gaps(line[order], log)} for name, line in lines.items()
        ]
        self._show({"kind": "plot", "x": across[order].tolist(), "lines": drawn, "log": log})

    def display(self, *values: object) -> None:
        """Show each value as a picture: an array, the bytes of a PNG, JPEG or GIF, a figure of
        matplotlib, or an object with IPython's _repr_png_, _repr_jpeg_, _repr_svg_ or
        _repr_markdown_.

        An array [height, width] is a heat map. [height, width, 3 or 4] is colour: whole numbers
        from 0 to 255, or floats from 0 to 1.
        """
        for value in values:
            if isinstance(value, np.ndarray | list):
                self._show(_pixels(_numbers("The picture", value, keep_whole=True)))
            elif isinstance(value, bytes | bytearray):
                kinds = [kind for start, kind in SIGNATURES.items() if value.startswith(start)]
                if not kinds:
                    raise UsageError("These bytes are not a PNG, a JPEG or a GIF.")
                self._show(_picture(kinds[0], bytes(value)))
            elif not self.show_if_rich(value):
                print(repr(value))

    def heatmap(
        self,
        values: ArrayLike,
        rows: Iterable[object] | None = None,
        columns: Iterable[object] | None = None,
        *,
        text: Iterable[Iterable[object]] | None = None,
    ) -> None:
        """Draw an array [rows, columns] as colours, with labels, which by default are numbers.
        `text` has a few letters for each cell.

        heatmap(pattern[3], model.labels(prompt), model.labels(prompt))
        """
        from tablm.app.heatmap import svg

        array = _numbers("A heat map", values)
        if array.ndim != 2 or not 0 < array.size <= MOST_CELLS:
            raise UsageError(
                f"A heat map is [rows, columns], of up to {MOST_CELLS:,} cells, not "
                f"{list(array.shape)}. For a larger one without labels, use display."
            )
        height, width = array.shape
        lines = [] if text is None else _counted("text", text, height)
        texts = [list(map(str, _counted("A row of text", line, width))) for line in lines]
        down, across = (
            list(map(str, range(count) if labels is None else _counted(name, labels, count)))
            for name, labels, count in (("rows", rows, height), ("columns", columns, width))
        )
        colours, legend = _colours(array)
        self._show(_picture("image/svg+xml", svg(colours, down, across, texts)))
        print(legend)

    def show_if_rich(self, value: object) -> bool:
        """Whether `value` has shown itself, by one of IPython's methods or as matplotlib's do."""
        for name, kind in (*PICTURE_METHODS.items(), ("_repr_markdown_", None)):
            # Asked of the class, as a proxy or a mock claims to have every attribute.
            data = getattr(value, name)() if hasattr(type(value), name) else None
            if data := data[0] if isinstance(data, tuple) else data:  # the rest is metadata
                self._show(
                    _picture(kind, data) if kind else {"kind": "markdown", "text": str(data)}
                )
                return True
        if savefig := getattr(type(value), "savefig", None):
            savefig(value, png := io.BytesIO(), format="png", bbox_inches="tight")
            self._show(_picture("image/png", png.getvalue()))
        return savefig is not None


def _numbers(name: str, values: object, keep_whole: bool = False) -> NDArray[Any]:
    try:
        array = np.asarray(values)
        whole = keep_whole and array.dtype.kind in "iu"
        return array if whole else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be an array of numbers: {error}") from None


def _line(name: str, values: object) -> NDArray[np.float64]:
    line = _numbers(name, values)
    if line.ndim != 1 or not 0 < line.size <= MOST_POINTS:
        raise UsageError(
            f"{name} must be a list of 1 to {MOST_POINTS:,} numbers, not of shape {line.shape}."
        )
    return line


def _with_gaps(line: NDArray[np.float64], log: bool) -> list[float | None]:
    drawable = np.isfinite(line) & ((line > 0) if log else True)
    return [value if ok else None for value, ok in zip(line.tolist(), drawable, strict=True)]


def _picture(kind: str, data: str | bytes) -> dict[str, Any]:
    content = data.encode() if isinstance(data, str) else data
    return {"kind": "picture", "type": kind, "base64": base64.b64encode(content).decode()}


def _pixels(array: NDArray[Any]) -> dict[str, Any]:
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))) or not array.size:
        raise UsageError(
            f"A picture is [height, width] or [height, width, 3 or 4], not {list(array.shape)}. "
            "For a line, use plot."
        )
    height, width = array.shape[:2]
    if max(height, width) > LONGEST_SIDE or height * width > MOST_PIXELS:
        raise UsageError(
            f"{height:,} × {width:,} is too large. A picture has up to {LONGEST_SIDE:,} pixels a "
            f"side and {MOST_PIXELS:,} in all: take a slice, such as array[::4, ::4]."
        )
    rgba, caption = np.full((height, width, 4), 255, np.uint8), f"{height:,} × {width:,}"
    if array.ndim == 3:
        scale = 1 if array.dtype.kind in "iu" else 255
        rgba[..., : array.shape[2]] = np.clip(np.nan_to_num(array * scale), 0, 255).round()
    else:
        rgba[..., :3], legend = _colours(array)
        caption += f" · {legend}"
    data = base64.b64encode(rgba.tobytes()).decode()
    return {"kind": "pixels", "width": width, "height": height, "base64": data, "text": caption}


def _colours(array: NDArray[Any]) -> tuple[NDArray[np.uint8], str]:
    """And what they mean."""
    finite = np.isfinite(array)
    reach = float(np.abs(array[finite].astype(float)).max(initial=0)) or 1.0
    shares = np.where(finite, array / reach, 0)
    colours = np.stack([np.interp(shares, (-1, 0, 1), each) for each in LOW_TO_HIGH.T], -1)
    blue = f"blue is {-reach:.3g}, white" if (shares < 0).any() else "white is"
    legend = f"{blue} 0, red {reach:.3g}"
    legend += "" if finite.all() else ", black NaN or infinity"
    return (colours * finite[..., None]).astype(np.uint8), legend


def _counted(name: str, values: object, count: int) -> list[Any]:
    if len(items := in_order(values, f"a list as {name.lower()}")) != count:
        raise UsageError(f"{name} has {len(items):,} entries, for {count:,} of the array.")
    return items
