"""A file's weights decoded on the CPU. It shares only the grids with the shaders that it checks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm.errors import UnsupportedError
from tablm.formats.gguf import BLOCK_SIZES
from tablm.gpu.grids import entries

Array = NDArray[Any]  # its first axis runs over the blocks

IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
FP4_LEVELS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])


def dequantize(data: bytes, kind: str) -> NDArray[np.float32]:
    """The weights in whole blocks of the type `kind`, as one vector."""
    if kind not in DECODERS:
        raise UnsupportedError(f"The CPU decodes {', '.join(DECODERS)}, but not {kind}.")
    blocks = np.frombuffer(data, np.uint8).reshape(-1, BLOCK_SIZES[kind][1])
    with np.errstate(all="ignore"):  # a damaged scale gives NaN, which is worth seeing
        return DECODERS[kind](blocks).astype(np.float32).reshape(-1)


def _half(blocks: Array, at: int) -> Array:
    return blocks[:, at : at + 2].copy().view("<f2").astype(np.float64)


def _fields(part: Array, bits: int, span: int) -> Array:
    """Each `span` bytes give their lowest `bits`, then their next, and so on up the byte."""
    shifts = np.arange(0, 8, bits).reshape(-1, 1)
    fields: Array = part.reshape(len(part), -1, 1, span) >> shifts & (1 << bits) - 1
    return fields.reshape(len(part), -1)


def _scaled(codes: Array, scales: Array, minimums: Array | None = None) -> Array:
    """Each scale, and each minimum, serves an equal share of its block."""
    values = codes.reshape(*scales.shape, -1) * scales[..., None]
    return np.asarray(values if minimums is None else values - minimums[..., None])


def _five_bits(part: Array) -> Array:
    return np.asarray(_fields(part[:, 4:], 4, 16) + 16 * _fields(part[:, :4], 1, 1))


def _k_quant(b: Array, codes: Array) -> Array:
    """Q4_K and Q5_K: the last four scales keep their top bits above those of the first four."""
    scales, minimums, nibbles = b[:, 4:8], b[:, 8:12], b[:, 12:16]
    scales = np.hstack([scales & 63, nibbles & 15 | scales >> 6 << 4])
    minimums = np.hstack([minimums & 63, nibbles >> 4 | minimums >> 6 << 4])
    return _scaled(codes, _half(b, 0) * scales, _half(b, 2) * minimums)


def _q2_k(b: Array) -> Array:
    codes, both = _fields(b[:, 16:80], 2, 32), b[:, :16]
    return _scaled(codes, _half(b, 80) * (both & 15), _half(b, 82) * (both >> 4))


def _q3_k(b: Array) -> Array:
    codes = _fields(b[:, 32:96], 2, 32) + 4 * _fields(b[:, :32], 1, 32) - 4
    scales = _fields(b[:, 96:104], 4, 8) + 16 * _fields(b[:, 104:108], 2, 4) - 32
    return _scaled(codes, _half(b, 108) * scales)


def _q6_k(b: Array) -> Array:
    codes = _fields(b[:, :128], 4, 64) + 16 * _fields(b[:, 128:192], 2, 32) - 32
    return _scaled(codes, _half(b, 208) * b[:, 192:208].view(np.int8))


def _iq4_xs(b: Array) -> Array:
    scales = _fields(b[:, 4:8], 4, 1) + 16 * _fields(b[:, 2:4], 2, 1) - 32
    return _scaled(IQ4_LEVELS[_fields(b[:, 8:], 4, 16)], _half(b, 0) * scales)


def _packed(words: Array, bits: int, count: int) -> Array:
    """The lowest `count` fields of each word."""
    fields: Array = words[..., None] >> bits * np.arange(count) & (1 << bits) - 1
    return fields.reshape(len(words), -1)


def _words(part: Array, size: int) -> Array:
    return part.copy().view(f"<u{size}").astype(np.int64)


def _with_parity(sevens: Array) -> Array:
    """Seven signs are stored, and the eighth makes their number even."""
    return np.asarray(sevens + 128 * (np.bitwise_count(sevens) % 2))


def _from_grid(b: Array, grid: str, indexes: Array, signs: Array, scales: Array) -> Array:
    sizes = entries(grid)[indexes].reshape(len(b), -1)
    return _scaled(sizes * (1 - 2 * _packed(signs, 1, 8)), _half(b, 0) * (2 * scales + 1))


def _xxs(b: Array, grid: str, indexes: Array, words: Array) -> Array:
    return _from_grid(b, grid, indexes, _with_parity(_packed(words, 7, 4)), words >> 28)


def _iq2_xxs(b: Array) -> Array:
    words = _words(b[:, 2:], 4)
    return _xxs(b, "IQ2_XXS", _packed(words[:, ::2], 8, 4), words[:, 1::2]) / 8


def _iq2_xs(b: Array) -> Array:
    codes, scales = _words(b[:, 2:66], 2), _fields(b[:, 66:], 4, 1)
    return _from_grid(b, "IQ2_XS", codes & 511, _with_parity(codes >> 9), scales) / 8


def _iq2_s(b: Array) -> Array:
    indexes = b[:, 2:34] + 256 * _fields(b[:, 66:74], 2, 1)
    return _from_grid(b, "IQ2_S", indexes, b[:, 34:66], _fields(b[:, 74:], 4, 1)) / 8


def _iq3_s(b: Array) -> Array:
    indexes = b[:, 2:66] + 256 * _fields(b[:, 66:74], 1, 1)
    return _from_grid(b, "IQ3_S", indexes, b[:, 74:106], _fields(b[:, 106:], 4, 1))


def _iq1_s(b: Array) -> Array:
    groups = _words(b[:, 34:], 2)
    levels = entries("IQ1_S")[b[:, 2:34] + 256 * _packed(groups, 3, 4)].reshape(len(b), 8, 32)
    eighths = (1 - 2 * (groups[..., None] >> 15)) / 8
    return _scaled(levels + eighths, _half(b, 0) * (2 * (groups >> 12 & 7) + 1))


def _iq1_m(b: Array) -> Array:
    nibbles, words = _fields(b[:, 32:48], 4, 1), _words(b[:, 48:], 2)
    levels = entries("IQ1_S")[b[:, :32] + 256 * (nibbles & 7)]
    eighths = (1 - 2 * (nibbles[..., None] >> 3)) / 8
    factor = (words >> 12 << 4 * np.arange(4)).sum(1, keepdims=True).astype("<u2").view("<f2")
    return _scaled(levels + eighths, factor * (2.0 * _packed(words, 3, 4) + 1))


DECODERS: dict[str, Callable[[Array], Array]] = {
    "F32": lambda b: b.view("<f4"),
    "F16": lambda b: b.view("<f2"),
    "BF16": lambda b: (b.view("<u2").astype(np.uint32) << 16).view(np.float32),
    "Q8_0": lambda b: b[:, 2:].view(np.int8) * _half(b, 0),
    "Q4_0": lambda b: (_fields(b[:, 2:], 4, 16) - 8) * _half(b, 0),
    "Q4_1": lambda b: _fields(b[:, 4:], 4, 16) * _half(b, 0) + _half(b, 2),
    "Q5_0": lambda b: (_five_bits(b[:, 2:]) - 16) * _half(b, 0),
    "Q5_1": lambda b: _five_bits(b[:, 4:]) * _half(b, 0) + _half(b, 2),
    "Q2_K": _q2_k,
    "Q3_K": _q3_k,
    "Q4_K": lambda b: _k_quant(b, _fields(b[:, 16:], 4, 32)),
    "Q5_K": lambda b: _k_quant(b, _fields(b[:, 48:], 4, 32) + 16 * _fields(b[:, 16:48], 1, 32)),
    "Q6_K": _q6_k,
    "IQ4_NL": lambda b: IQ4_LEVELS[_fields(b[:, 2:], 4, 16)] * _half(b, 0),
    "IQ4_XS": _iq4_xs,
    "IQ3_S": _iq3_s,
    "IQ3_XXS": lambda b: _xxs(b, "IQ3_XXS", b[:, 2:66], _words(b[:, 66:], 4)) / 4,
    "IQ2_S": _iq2_s,
    "IQ2_XS": _iq2_xs,
    "IQ2_XXS": _iq2_xxs,
    "IQ1_S": _iq1_s,
    "IQ1_M": _iq1_m,
    "Q1_0": lambda b: (2 * _fields(b[:, 2:], 1, 1) - 1) * _half(b, 0),
    "Q2_0": lambda b: (_fields(b[:, 2:], 2, 1) - 1) * _half(b, 0),
    "MXFP4": lambda b: FP4_LEVELS[_fields(b[:, 1:], 4, 16)] * 2 ** (b[:, :1] - 128.0),
}
