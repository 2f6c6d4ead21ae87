"""Reads the header of a GGUF file: its metadata, and where each tensor lies."""

import itertools
import math
import struct
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tablm.errors import FormatError, SourceError, UnsupportedError
from tablm.formats.stand_ins import START_BYTES, refuse_stand_in

Read = Callable[[int, int], Awaitable[bytes]]

# ggml's type number: its name, the weights in a block, the bytes in a block.
TENSOR_TYPES = {
    0: ("F32", 1, 4),
    1: ("F16", 1, 2),
    2: ("Q4_0", 32, 18),
    3: ("Q4_1", 32, 20),
    6: ("Q5_0", 32, 22),
    7: ("Q5_1", 32, 24),
    8: ("Q8_0", 32, 34),
    9: ("Q8_1", 32, 36),
    10: ("Q2_K", 256, 84),
    11: ("Q3_K", 256, 110),
    12: ("Q4_K", 256, 144),
    13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210),
    15: ("Q8_K", 256, 292),
    16: ("IQ2_XXS", 256, 66),
    17: ("IQ2_XS", 256, 74),
    18: ("IQ3_XXS", 256, 98),
    19: ("IQ1_S", 256, 50),
    20: ("IQ4_NL", 32, 18),
    21: ("IQ3_S", 256, 110),
    22: ("IQ2_S", 256, 82),
    23: ("IQ4_XS", 256, 136),
    24: ("I8", 1, 1),
    25: ("I16", 1, 2),
    26: ("I32", 1, 4),
    27: ("I64", 1, 8),
    28: ("F64", 1, 8),
    29: ("IQ1_M", 256, 56),
    30: ("BF16", 1, 2),
    31: ("Q4_0_4_4", 32, 18),
    32: ("Q4_0_4_8", 32, 18),
    33: ("Q4_0_8_8", 32, 18),
    34: ("TQ1_0", 256, 54),
    35: ("TQ2_0", 256, 66),
    36: ("IQ4_NL_4_4", 32, 18),
    37: ("IQ4_NL_4_8", 32, 18),
    38: ("IQ4_NL_8_8", 32, 18),
    39: ("MXFP4", 32, 17),
    40: ("NVFP4", 64, 36),
    41: ("Q1_0", 128, 18),
    42: ("Q2_0", 64, 18),
    43: ("F8_E4M3", 1, 1),
}
BLOCK_SIZES = {name: (weights, size) for name, weights, size in TENSOR_TYPES.values()}

READ_AHEAD = 512 << 10
MAX_HEADER_BYTES = 128 << 20  # eight times Gemma's; a damaged length must not fetch gigabytes
MAX_ENTRIES = 1 << 17
MAX_ITEMS = 1 << 23  # in all arrays together; Gemma has 1.3 million
MAX_DIMENSIONS = 4

_STRING, _ARRAY = 8, 9
_NUMBER_CODES = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LENGTH = struct.Struct("<Q")
_TYPICAL_STRING_BYTES = 14  # a token with its length
_STRINGS_AT_ONCE = 4096  # more would grow Python's heap, which never shrinks


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]  # in NumPy's order: rows first
    type: str  # ggml's name, such as "Q4_K"
    offset: int  # from the start of the file

    @property
    def nbytes(self) -> int:
        weights, size = BLOCK_SIZES[self.type]
        return math.prod(self.shape) // weights * size


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: dict[str, TensorInfo]
    places: dict[str, range] = field(default_factory=dict)  # of each key with its value


async def read_header(read: Read, size: int, name: str) -> Header:
    """Parses the file of `size` bytes that `read(offset, length)` serves; errors call it `name`.

    Every tensor of the result lies within the file.
    """
    cursor = _Cursor(read, size, name)
    _check_signature(await cursor.peek(min(size, START_BYTES)), name)
    _magic, _version, tensor_count, key_count = await cursor.numbers("IIQQ")
    if max(tensor_count, key_count) > MAX_ENTRIES:
        raise cursor.damaged(f"it claims {tensor_count:,} tensors and {key_count:,} keys")

    metadata: dict[str, Any] = {}
    places = {}
    for _ in range(key_count):
        start, key = cursor.position, await cursor.string()
        if key in metadata:
            raise cursor.damaged(f"the key {key!r} comes twice")
        metadata[key] = await _read_value(cursor, key)
        places[key] = range(start, cursor.position)
    entries = [await _read_tensor_entry(cursor) for _ in range(tensor_count)]

    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1 or alignment & (alignment - 1):
        raise cursor.damaged("general.alignment is not a power of two")
    data_start = -(-cursor.position // alignment) * alignment
    tensors: dict[str, TensorInfo] = {}
    for entry in entries:
        if entry.name in tensors:
            raise cursor.damaged(f"the tensor {entry.name!r} comes twice")
        if entry.offset % alignment:
            raise cursor.damaged(f"the tensor {entry.name!r} is not aligned")
        offset = data_start + entry.offset
        tensors[entry.name] = TensorInfo(entry.name, entry.shape, entry.type, offset)
    end = max((tensor.offset + tensor.nbytes for tensor in tensors.values()), default=0)
    if end > size:
        raise FormatError(
            f"{name} is truncated: it has {size:,} bytes, and its tensors need {end:,}. "
            "Download it again."
        )
    refuse_overlap(((t.offset, t.nbytes, t.name) for t in tensors.values()), name)
    return Header(metadata, tensors, places)


def refuse_overlap(places: Iterable[tuple[int, int, str]], file: str) -> None:
    """Each place is an offset, a size and a name. A wrong offset would load as wrong weights."""
    in_order = sorted(place for place in places if place[1])
    for (offset, size, first), (after, _, second) in itertools.pairwise(in_order):
        if offset + size > after:
            raise FormatError(
                f"{file} is damaged: the tensors {first!r:.80} and {second!r:.80} overlap. "
                "Download it again."
            )


def _check_signature(start: bytes, name: str) -> None:
    refuse_stand_in(start, name, "a GGUF file")
    if not b"GGUF".startswith(start[:4]):
        raise FormatError(f"{name} is not a GGUF file: it starts with {start[:16]!r}.")
    if len(start) < 8:
        return  # the cursor will find it truncated
    version = int.from_bytes(start[4:8], "little")
    if version and not version & 0xFFFF:
        raise FormatError(f"{name} is a big-endian GGUF file. Use its little-endian form.")
    if version not in (2, 3):
        raise FormatError(
            f"{name} is GGUF version {version}, and tablm reads versions 2 and 3. "
            "Convert the model again with llama.cpp."
        )


async def _read_value(cursor: "_Cursor", key: str) -> Any:
    (kind,) = await cursor.numbers("I")
    if kind == _STRING:
        return await cursor.string()
    if kind in _NUMBER_CODES:
        return (await cursor.numbers(_NUMBER_CODES[kind]))[0]
    if kind == _ARRAY:
        kind, count = await cursor.numbers("IQ")
        cursor.items += count
        if cursor.items > MAX_ITEMS:
            raise cursor.damaged(f"the key {key!r:.80} claims {count:,} items")
        if kind == _STRING:
            return await cursor.strings(count)
        if kind in _NUMBER_CODES:
            return await cursor.array(_NUMBER_CODES[kind], count)
    raise cursor.damaged(f"the key {key!r} holds values of type {kind}")


async def _read_tensor_entry(cursor: "_Cursor") -> TensorInfo:
    """The offset still counts from the start of the tensor data."""
    name = await cursor.string()
    (dimensions,) = await cursor.numbers("I")
    if dimensions > MAX_DIMENSIONS:
        raise cursor.damaged(f"the tensor {name!r} claims {dimensions:,} dimensions")
    *sizes, kind, offset = await cursor.numbers(f"{dimensions}QIQ")
    if kind not in TENSOR_TYPES:
        raise UnsupportedError(
            f"The tensor {name!r} of {cursor.name} has the unknown ggml type {kind}. "
            f"Use another quantization of the model, such as {other_types(cursor.name)}."
        )
    type_name, block, _ = TENSOR_TYPES[kind]
    if math.prod(sizes[:1]) % block:
        raise cursor.damaged(f"the rows of {name!r} are not whole blocks of {type_name}")
    return TensorInfo(name, tuple(reversed(sizes)), type_name, offset)


class _Cursor:
    """Moves forward through a file, fetching each byte once and keeping only the unparsed ones."""

    def __init__(self, read: Read, size: int, name: str) -> None:
        self.name = name
        self.items = 0  # of the arrays so far
        self._read, self._size = read, size
        self._window = b""
        self._window_offset = 0  # in the file
        self._at = 0  # in the window

    @property
    def position(self) -> int:
        return self._window_offset + self._at

    def damaged(self, cause: str) -> FormatError:
        return FormatError(f"{self.name} is damaged: {cause}. Download it again.")

    async def peek(self, length: int) -> bytes:
        await self._need(length)
        return self._window[self._at : self._at + length]

    async def take(self, length: int) -> bytes:
        data = await self.peek(length)
        self._at += length
        return data

    async def numbers(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack("<" + codes, await self.take(struct.calcsize("<" + codes)))

    async def array(self, code: str, count: int) -> list[Any]:
        data = await self.take(count * struct.calcsize("<" + code))
        return list(struct.unpack(f"<{count}{code}", data))

    async def string(self) -> str:
        (length,) = await self.numbers("Q")
        return (await self.take(length)).decode(errors="replace")

    async def strings(self, count: int) -> list[str]:
        strings: list[str] = []
        while left := count - len(strings):
            await self._need(left * _LENGTH.size, likely=left * _TYPICAL_STRING_BYTES)
            (length,) = _LENGTH.unpack_from(self._window, self._at)
            await self._need(_LENGTH.size + length)
            while batch := self._fetched_strings(min(count - len(strings), _STRINGS_AT_ONCE)):
                strings += batch
        return strings

    def _fetched_strings(self, limit: int) -> list[str]:
        """The whole strings left in the window, up to `limit`."""
        window, unpack = self._window, _LENGTH.unpack_from
        strings, taken = _plain_strings(window[self._at : self._at + 32 * limit], limit)
        at, size = self._at + taken, len(window)
        for _ in range(limit - len(strings)):
            start = at + 8
            if start > size or (end := start + unpack(window, at)[0]) > size:
                break
            strings.append(window[start:end].decode("utf-8", "replace"))
            at = end
        self._at = at
        return strings

    async def _need(self, length: int, likely: int = 0) -> None:
        """Makes sure of the next `length` bytes. A fetch also takes the `likely` ones, and more."""
        if self._at + length <= len(self._window):
            return
        position = self.position
        if position + length > MAX_HEADER_BYTES:
            raise self.damaged(f"an entry at byte {position:,} claims {length:,} bytes")
        if position + length > self._size:
            raise FormatError(
                f"{self.name} is truncated: it ends inside its header, after {self._size:,} bytes. "
                "Download it again."
            )
        start = self._window_offset + len(self._window)
        wanted = min(position + max(length, likely) + READ_AHEAD, self._size) - start
        data = await self._read(start, wanted)
        if len(data) != wanted:
            raise SourceError(
                f"Reading {wanted:,} bytes of {self.name} at {start:,} gave {len(data):,}. "
                "Check that the file is not changing, and try again."
            )
        self._window = self._window[self._at :] + data
        self._window_offset, self._at = position, 0


def _plain_strings(window: bytes, limit: int) -> tuple[list[str], int]:
    """Some of the first strings, and their bytes in all, several times quicker than by a loop.

    They have 1 to 255 bytes and no zero, so the only zeros are the seven that end each length.
    """
    data = np.frombuffer(window, np.uint8).copy()
    zeros = np.flatnonzero(data == 0)[: 7 * limit]
    starts = zeros[6::7] - 7
    ends = starts + 8 + data.take(starts, mode="clip")
    fits = (zeros[::7][: len(starts)] == starts + 1) & (starts == np.append(0, ends)[:-1])
    count = int(np.argmin(np.append(fits, False))) - 1  # the last that fits may hold a zero
    if count < 1:
        return [], 0
    data[starts[:count]] = 0
    end = int(starts[count])
    return data[8:end].tobytes().decode("utf-8", "replace").split(8 * "\0"), end


def other_types(file: str) -> str:
    """Types to advise in place of a file that cannot be used: never the one in its name."""
    return " or ".join(
        [kind for kind in ("Q4_K_M", "Q8_0", "Q4_0") if kind not in file.upper()][:2]
    )
