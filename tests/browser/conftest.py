"""Fixtures that run on the host and feed the tests in this folder."""

import gguf
import numpy as np
import pytest

from tests.browser.support import Stored

# Where the f16 factors of each type's block lie.
FACTORS = {
    **dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2)),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
    "MXFP4": (),
}


@pytest.fixture
def matrix(request):
    """A random matrix for the parameter (type, rows, columns), with every bit pattern in use."""
    name, rows, columns = request.param
    kind, rng = gguf.GGMLQuantizationType[name], np.random.default_rng(rows)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    if weights == 1:
        data = gguf.quantize(rng.standard_normal((rows, columns), np.float32), kind)
    else:
        blocks = rng.integers(0, 256, (rows * columns // weights, size), np.uint8)
        for start in FACTORS.get(name, (0,)):
            # Either sign, on both sides of 6.1e-5, below which an f16 is subnormal.
            factors = rng.uniform(-2e-4, 2e-4, (len(blocks), 1)).astype(np.float16)
            blocks[:, start : start + 2] = factors.view(np.uint8)
        if name == "MXFP4":
            blocks[:, 0] = rng.integers(116, 124, len(blocks))
        data = blocks.reshape(rows, -1)
    return Stored(name, data.tobytes(), gguf.dequantize(data, kind).astype(np.float64))
