"""Blocks of every weight type: the `gguf` package, and the two types that it cannot decode.

`remake_weight_types.py` holds all of them to llama.cpp's own decoders.
"""

import enum
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

# Where the f16 factors of a block lie, unless it opens with its only one.
FACTORS = {
    **dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2)),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
}


class Newer(enum.IntEnum):
    Q2_0 = 42


gguf.GGML_QUANT_SIZES[Newer.Q2_0] = (64, 18)  # so that the package can write it


def named(name: str) -> Any:
    return Newer[name] if name in Newer.__members__ else gguf.GGMLQuantizationType[name]


def dequantize(data: NDArray[np.uint8], kind: Any) -> NDArray[np.float32]:
    if kind.name not in ("Q1_0", "Q2_0"):
        return gguf.dequantize(data, kind)
    blocks = data.reshape(-1, 18)
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").astype(np.float32)
    levels = 2 * bits - 1 if kind.name == "Q1_0" else bits[:, ::2] + 2 * bits[:, 1::2] - 1
    return (levels * blocks[:, :2].copy().view("<f2")).reshape(*data.shape[:-1], -1)


def set_factors(blocks: NDArray[np.uint8], name: str, values: NDArray[Any], place: int = 0) -> None:
    """Give each block a factor, as near to its value as the type allows."""
    halves = values.astype("<f2").reshape(-1, 1)
    if name == "MXFP4":  # a power of two
        blocks[:, 0] = np.frexp(values)[1] + 127
    elif name == "IQ1_M":  # in the top nibbles of its last four pairs of bytes
        nibbles = halves.view("<u2") >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        start = FACTORS.get(name, (0,))[place]
        blocks[:, start : start + 2] = halves.view(np.uint8)
