"""One row out of many: an encoder's vector for a text."""

from tablm import gpu
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.tensor import Tensor


def pool(x: Tensor, bounds: Tensor, *, maximum: bool = False) -> Tensor:
    """Row i is the mean, or the maximum, of the rows of x from bounds[0, i] up to bounds[1, i]."""
    y = Tensor.empty((bounds.width, x.width))
    gpu.dispatch(
        "pool/rows",
        one_thread_each(y.quads, y.rows),
        reads={"x": x, "bounds": bounds},
        writes={"y": y},
        maximum=maximum,
        threads=THREADS,
    )
    return y
