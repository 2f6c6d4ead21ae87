"""A stand-in for an array that is still on the GPU. It notes what an edit would do to it."""

from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from tablm.errors import UsageError


class ValuesNeeded(BaseException):
    """The edit looks at the numbers. Not an `Exception`, which the edit itself might catch."""


class Unread(NDArrayOperatorsMixin):
    """Stands for x · scale + shift. `places` says which numbers of x a part of it has.

    It can be assigned to, added to and multiplied. Anything else needs the values.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, scale: Any, shift: Any, places: Any, call: list[bool]) -> None:
        self.scale, self.shift, self.places = map(np.asarray, (scale, shift, places))
        self.shape, self.ndim, self.size = self.places.shape, self.places.ndim, self.places.size
        self._call = call  # empty once the edit has returned

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> "Unread":
        return Unread(self.scale[index], self.shift[index], self.places[index], self._call)

    def __setitem__(self, index: Any, value: Any) -> None:
        if not isinstance(value, Unread):
            self.shift[index], self.scale[index] = value, 0
        elif np.array_equal(value.places, self.places[index]):
            self.shift[index], self.scale[index] = value.shift, value.scale
        else:
            self._read()

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> "Unread":
        out, others = options.pop("out", (None,))[0], [x for x in inputs if x is not self]
        is_plain = method == "__call__" and not options and (out is None or out is self)
        if not is_plain or len(others) != 1 or isinstance(others[0], Unread):
            self._read()
        other, is_first = np.asarray(others[0], np.float32), inputs[0] is self
        if np.broadcast_shapes(other.shape, self.shape) != self.shape:
            self._read()
        if ufunc is np.multiply or (ufunc is np.divide and is_first):
            scale, shift = ufunc(self.scale, other), ufunc(self.shift, other)
        elif ufunc is np.add or (ufunc is np.subtract and is_first):
            scale, shift = self.scale.copy(), ufunc(self.shift, other)
        else:
            self._read()
        if out is None:
            return Unread(scale, shift, self.places, self._call)
        self.scale[...], self.shift[...] = scale, shift
        return self

    def __getattr__(self, name: str) -> NoReturn:
        self._read()

    def _read(self, *_: object, **__: object) -> NoReturn:
        if self._call:
            raise ValuesNeeded
        raise UsageError("These values never left the GPU. In the edit, keep `values.copy()`.")

    __array__ = __array_function__ = __bool__ = __float__ = __int__ = __index__ = _read
    __iter__ = __repr__ = __str__ = __format__ = __reduce_ex__ = _read


def noted(function: Any, scale: NDArray[Any], shift: NDArray[Any]) -> Any:
    """Calls the edit on a stand-in, and leaves its effect in `scale` and `shift`. If it gives an
    array of its own, so does this. Raises `ValuesNeeded`.
    """
    call = [True]
    whole = Unread(scale, shift, np.arange(scale.size, dtype=np.int32).reshape(scale.shape), call)
    try:
        if not isinstance(result := function(whole), Unread):
            return result
        whole[...] = result
        return None
    finally:
        call.clear()
