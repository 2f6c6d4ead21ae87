"""Whether a GPU unpacks the smallest f16 numbers. WGSL allows it to flush them to zero."""

import numpy as np

from tablm import gpu
from tablm.ops import Tensor

UNPACK = "vec4f(unpack2x16float(u32({0}.x)), unpack2x16float(u32({0}.y) << 16u))"


async def probe(device: gpu.Device) -> None:
    """Until it has passed, kernels convert the scales of weights by hand, which is slower."""
    if device.keeps_subnormals is not None:
        return
    with gpu.Arena(device) as arena:
        bits, y = Tensor.zeros(arena, (1, 4)), Tensor.empty((1, 4))
        arena.write(bits, np.array([0x0001, 0x83FF, 0, 0], np.float32))
        with gpu.Trace(arena) as trace:
            gpu.dispatch_formula(y, UNPACK, [bits])
        (await gpu.Program.build(trace, [y])).run()
        found = (await arena.read(y))[0] * 2**24
    device.keeps_subnormals = found.tolist() == [1, 0, 0, -1023]
