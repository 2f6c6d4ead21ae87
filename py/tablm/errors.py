"""Every error that a user can cause. Each message names the cause and what to do about it."""

import linecache
import math
import numbers
import reprlib
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Any


class Error(Exception):
    """The base of all of tablm's errors. A caller with better `advice` repeats only the cause."""

    def __init__(self, cause: object = "", *, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}" if advice else cause)
        self.cause = str(cause)


class UsageError(Error, ValueError):
    """A call was given an argument that it cannot take, or came at the wrong time."""


class SourceError(Error):
    """A file could not be found or read."""


class MissingFileError(SourceError):
    """There is no file of that name."""


class ChangedFileError(SourceError):
    """A file changed on its server while it was read."""


class TransientError(SourceError):
    """The network or the server failed in a way that another try may get past."""

    def __init__(self, message: str, wait: float = 0, *, unreachable: bool = False) -> None:
        super().__init__(message)
        self.wait, self.unreachable = wait, unreachable


class ChoiceError(UsageError):
    """A source holds several models. `choices` has a source for each."""

    def __init__(self, message: str, choices: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.choices = list(choices)


class StorageError(Error):
    """The browser's storage is missing, full, or in use by another tab."""


class FormatError(Error):
    """A file is damaged, or is not what it was taken for."""


class UnsupportedError(Error):
    """A valid file needs an architecture, a weight type or a tokenizer that tablm lacks."""


class TemplateError(Error):
    """A chat template is missing, broken, or refused the conversation."""


class ContextFullError(Error):
    """The tokens do not fit in the model's context."""


class IncompleteError(Error):
    """A reply ended before the value that its schema asked for was whole."""


class GPUError(Error):
    """The GPU refused or failed some work."""


class NoWebGPUError(GPUError):
    """There is no WebGPU here, or it offers no adapter."""


class OutOfMemoryError(GPUError):
    """The GPU refused an allocation."""


class ShaderError(GPUError):
    """A kernel did not compile."""


class DivergedError(Error):
    """Training keeps giving NaN or infinity."""


def name_users_line(error: Error, frames: TracebackType | None) -> None:
    """Add the last line outside tablm that led to it, since tablm's errors show no traceback."""
    others = {"tablm", "numpy", *sys.stdlib_module_names}
    for frame, number in reversed([*traceback.walk_tb(frames)]):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in others:
            file = frame.f_code.co_filename
            place = f"In {Path(file).name}, line {number}"
            line = linecache.getline(file, number).strip()
            error.args = (f"{error}\n  {place}: {line}" if line else f"{error} {place}.",)
            return


def shown(value: object) -> str:
    """A value for a message: short, however large or deep it is."""
    try:
        return f"{reprlib.repr(value):.80}"
    except ValueError:  # Python refuses to spell a huge int
        return f"a huge {type(value).__name__}"


def check_range(name: str, value: Any, low: float, high: float, *, whole: bool = False) -> None:
    kind = numbers.Integral if whole else numbers.Real
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if not is_number or not low <= value <= high:
        noun = "a whole number" if whole else "a number"
        bounds = f"{low:,} or more" if high == math.inf else f"from {low:,} to {high:,}"
        raise UsageError(f"{name} must be {noun} {bounds}, not {shown(value)}.")
