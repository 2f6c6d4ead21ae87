"""Activation functions, under the names that model files have for them."""

from collections.abc import Callable

from tablm.errors import UnsupportedError
from tablm.ops.arithmetic import relu, sigmoid, tanh
from tablm.ops.elementwise import formula, gelu, silu
from tablm.ops.tensor import Tensor

Activation = Callable[[Tensor], Tensor]


def exact_gelu(x: Tensor) -> Tensor:
    return formula("exact_gelu({0})", x)


def identity(x: Tensor) -> Tensor:
    return x


_BY_NAME: dict[str, Activation] = {
    "gelu": exact_gelu,
    "gelu_new": gelu,
    "gelu_pytorch_tanh": gelu,
    **{each.__name__: each for each in (identity, relu, sigmoid, silu, tanh)},
}


def named(name: object, file: str) -> Activation:
    """From "tanh", or from "torch.nn.modules.activation.Tanh"."""
    if not (found := _BY_NAME.get(str(name).rpartition(".")[2].lower())):
        raise UnsupportedError(f"{file} has the activation {name!r:.60}, which tablm lacks.")
    return found
