"""Checks that several public functions make of their arguments. Each raises `UsageError`."""

import inspect
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm.errors import UsageError, shown

Progress = Callable[[int, int], object]  # is told how much is done, and how much there is
StageProgress = Callable[[str, int, int], object]  # the same, after the name of a stage


def flag(name: str, value: object) -> bool:
    """None is False. A text is refused, since "no" would count as true."""
    if value is None or (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
        return bool(value)
    raise UsageError(f"{name} must be True or False, not {shown(value)}.")


def optional_flag(name: str, value: object) -> bool | None:
    return None if value is None else flag(name, value)


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if not isinstance(value, Hashable) or value not in choices:  # an array cannot be compared
        raise UsageError(f"{name} must be one of {choices}, not {shown(value)}.")


def in_order(value: Any, expected: str) -> list[Any]:
    """Its items. A set has no order, and a text or a dict would be taken apart."""
    is_scalar = isinstance(value, np.ndarray) and not value.ndim
    is_whole = isinstance(value, str | bytes | Mapping | Set | type)
    if is_scalar or is_whole or not isinstance(value, Iterable):
        raise UsageError(f"Expected {expected}, not {type(value).__name__}.")
    return list(value)


def float32s(value: Any, expected: str) -> NDArray[np.float32]:
    """A new array, in which a number that is too large has become infinite."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise UsageError(f"Expected {expected}, not rows of different lengths.") from None
    if array.dtype.kind not in "fiu":
        raise UsageError(f"Expected {expected}, not {shown(value)}.")
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


def check_callback(name: str, function: Any, *parameters: str) -> None:
    """It will be called with these, and not awaited."""
    wanted = f"{name} must be a plain function of ({', '.join(parameters)})"
    if not callable(function):
        raise UsageError(f"{wanted}, not {shown(function)}.")
    for each in function, type(function).__call__:
        if inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each):
            raise UsageError(f"{wanted}. This one is async, and would never be awaited.")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return  # one that is not written in Python need not tell its parameters
    try:
        signature.bind(*parameters)
    except TypeError as error:
        raise UsageError(f"{wanted}, but calling it so fails: {error}.") from None


def check_progress(progress: object, *parameters: str) -> None:
    """None is allowed."""
    if progress is not None:
        check_callback("progress", progress, *parameters)
