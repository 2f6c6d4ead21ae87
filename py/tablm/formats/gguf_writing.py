"""Writing a GGUF file, in version 3."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tablm.errors import UnsupportedError
from tablm.formats.floats import Floats
from tablm.formats.gguf import TENSOR_TYPES, TensorInfo

ALIGNMENT = 32
_TYPE_NUMBERS = {name: number for number, (name, *_) in TENSOR_TYPES.items()}
_SCALARS = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}
_INT32, _STRING, _ARRAY = 5, 8, 9


class Encoded(NamedTuple):
    type: str
    shape: tuple[int, ...]
    data: bytes


def encode(values: Floats, kind: str, random: "np.random.Generator | None" = None) -> Encoded:
    """As "F32", "F16" or "Q8_0". Vectors stay F32, and rows of no whole blocks become F16.

    With `random`, Q8_0 is rounded stochastically, so that each weight is right on average.
    """
    if kind == "F32" or values.ndim == 1:
        return Encoded("F32", values.shape, values.astype("<f4").tobytes())
    if not np.abs(values).max() <= np.finfo(np.float16).max:
        raise UnsupportedError(f"A weight is too large for {kind}, or is not a number.")
    if kind == "F16" or values.shape[-1] % 32:
        return Encoded("F16", values.shape, values.astype("<f2").tobytes())
    blocks = values.reshape(-1, 32)
    scales = np.abs(blocks).max(1, keepdims=True) / np.float32(127)
    steps = blocks / np.where(scales > 0, scales, 1)
    if random:
        steps += random.random(steps.shape, np.float32) - 0.5
    codes = np.rint(steps).clip(-127, 127).astype(np.int8)
    data = np.concatenate([scales.astype("<f2").view(np.int8), codes], axis=1)
    return Encoded("Q8_0", values.shape, data.tobytes())


def file_parts(metadata: Mapping[str, Any], tensors: Mapping[str, Encoded]) -> Iterator[bytes]:
    entries = [_string(key) + _value(value) for key, value in metadata.items()]
    yield header(entries, [TensorInfo(name, t.shape, t.type, 0) for name, t in tensors.items()])
    for tensor in tensors.values():
        yield tensor.data
        yield padding(len(tensor.data))


def header(entries: Sequence[bytes], tensors: Sequence[TensorInfo]) -> bytes:
    """With these keys and values, for tensors that follow it in this order, each with padding."""
    parts, offset = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(entries)), *entries], 0
    for info in tensors:
        numbers = len(info.shape), *info.shape[::-1], _TYPE_NUMBERS[info.type], offset
        parts.append(_string(info.name) + struct.pack(f"<I{len(info.shape)}QIQ", *numbers))
        offset += info.nbytes + len(padding(info.nbytes))
    return (whole := b"".join(parts)) + padding(len(whole))


def padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(data := text.encode())) + data


def _value(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", _STRING) + _string(value)
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return struct.pack("<IIQ", _ARRAY, _STRING, len(value)) + b"".join(map(_string, value))
    if isinstance(value, list):
        return struct.pack(f"<IIQ{len(value)}i", _ARRAY, _INT32, len(value), *value)
    number, code = _SCALARS[type(value)]
    return struct.pack(f"<I{code}", number, value)
