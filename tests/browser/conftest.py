"""Fixtures that run on the host and feed the tests in this folder."""

import gguf
import numpy as np
import pytest

from tests.browser.support import Stored
from tests.oracles import block_types


@pytest.fixture
def matrix(request):
    """A random matrix for the parameter (type, rows, columns), with every bit pattern in use."""
    name, rows, columns = request.param
    kind, rng = block_types.named(name), np.random.default_rng(rows)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    if weights == 1:
        data = gguf.quantize(rng.standard_normal((rows, columns), np.float32), kind)
    else:
        blocks = rng.integers(0, 256, (rows * columns // weights, size), np.uint8)
        for place in range(len(block_types.FACTORS.get(name, (0,)))):
            # Either sign, on both sides of 6.1e-5, below which an f16 is subnormal.
            block_types.set_factors(blocks, name, rng.uniform(-2e-4, 2e-4, len(blocks)), place)
        data = blocks.reshape(rows, -1)
    return Stored(name, data.tobytes(), block_types.dequantize(data, kind).astype(np.float64))
