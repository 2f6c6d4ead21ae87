"""The tables of the IQ types. test_lab.py decodes blocks with them."""

import gguf
import numpy as np
import pytest

from tablm import gpu
from tablm.gpu import grids


@pytest.mark.parametrize("name", [name for name in gpu.weight_types() if gpu.layout(name).grid])
def test_every_entry_is_the_gguf_packages(name):
    kind = getattr(gguf.quants, name)
    if name.startswith("IQ4"):
        levels = gguf.quants.IQ4_NL.kvalues
        expected = [(levels[byte & 15], levels[byte >> 4]) for byte in range(256)]
    else:
        kind.init_grid()
        expected = kind.grid[0, 0]
    np.testing.assert_array_equal(grids.entries(gpu.layout(name).grid), expected)
