"""Values with names, which users can keep and edit. Naming one costs nothing."""

from tablm import gpu, ops
from tablm.ops import Tensor


def expose(name: str, x: Tensor) -> Tensor:
    """Lets `model.activations` read x under this name, `edit` change it, and `steer` add to it."""
    trace = gpu.Trace.current()
    if isinstance(vector := trace.additions.get(name), Tensor):
        x = x + vector
    trace.named[name] = x = _edited(name, x)
    return x


def point(name: str, x: Tensor) -> Tensor:
    """The same for "layer.N.`name`", which `activations` gives only when asked for it.

    N is the layer that last attended, or asked for its state.
    """
    layer = gpu.Trace.current().layer
    return x if layer is None else _edited(f"layer.{layer}.{name}", x)


def _edited(name: str, x: Tensor) -> Tensor:
    trace = gpu.Trace.current()
    if name in trace.edits:  # with zeros in both, it changes nothing
        x = ops.formula("{0} * (1.0 - {1}) + {2}", x, *trace.edits[name])
    trace.points[name] = x
    return x
