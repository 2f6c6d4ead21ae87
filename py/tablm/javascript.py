"""JavaScript's values as Python's, and back."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tablm import browser
from tablm.browser import ffi
from tablm.errors import UsageError

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_FOR_EACH_TOKEN = ("advance", "token_bytes")  # public methods that have no time for this


def from_js(value: Any) -> Any:
    """Objects and arrays become dicts and lists, and null None, also inside Python's containers.

    Files and functions stay as they are, and so does a container with nothing to change.
    """
    if type(value) in _SCALARS:
        return value
    if isinstance(value, ffi.JsProxy) and not hasattr(value, "arrayBuffer"):  # as a file has
        value = value.to_py()
    if type(value) is dict:
        items = from_js(values := list(value.values()))
        return value if items is values else dict(zip(value, items, strict=True))
    if type(value) in (list, tuple) and not _SCALARS.issuperset(map(type, value)):
        items = [from_js(item) for item in value]
        changed = any(new is not old for new, old in zip(items, value, strict=True))
        return type(value)(items) if changed else value
    return None if value is ffi.jsnull else value


def to_js(value: object) -> browser.JsValue:
    """A copy that can be posted to the page. Dataclasses become objects, ndarrays arrays."""
    return browser.to_js(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        value = {name: getattr(value, name) for name in names if not name.startswith("_")}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | range):
        return [_plain(item) for item in value]
    if value is None:
        return ffi.jsnull
    if isinstance(value, str | int | float | bytes):
        return value
    if isinstance(value, ffi.JsProxy):
        return browser.scope().structuredClone(value)
    raise UsageError(
        f"JavaScript cannot be given a {type(value).__name__}. Give numbers, texts, lists and "
        "dicts, or end the code with a semicolon to give nothing."
    )


def accept_js_values(namespace: dict[str, Any], names: list[str] | None = None) -> None:
    """Let a module's public functions, and the methods of its public classes, take them."""
    for name in names or namespace["__all__"]:
        if inspect.isfunction(thing := namespace.get(name)):  # a late package does its own
            namespace[name] = _accepting(thing)
        elif inspect.isclass(thing):
            for owner in {*thing.__mro__, *thing.__subclasses__()}:
                for key, member in list(vars(owner).items()):
                    if not key.startswith("_") and key not in _FOR_EACH_TOKEN and _is_own(member):
                        setattr(owner, key, _accepting(member))


def _is_own(member: object) -> bool:
    """A method of tablm's, and not yet wrapped."""
    is_bare = inspect.isfunction(member) and not hasattr(member, "__wrapped__")
    return is_bare and member.__module__.startswith("tablm.")


def _accepting(function: Callable[..., Any]) -> Callable[..., Any]:
    # Not async itself, so that a warning still points at the caller's line.
    @functools.wraps(function)
    def accepting(*arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(RecursionError):  # it contains itself: the function will refuse it
            arguments, options = from_js((arguments, options))
        return function(*arguments, **options)

    if inspect.iscoroutinefunction(function):
        vars(inspect)["markcoroutinefunction"](accepting)  # new since the host's Python 3.11
    return accepting
