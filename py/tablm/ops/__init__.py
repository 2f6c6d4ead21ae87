"""The operations that models are made of. Each records its dispatches, and notes its backward."""

from tablm.ops.arithmetic import exp, log, relu, sigmoid, sqrt, tanh
from tablm.ops.attention import KeyValues, append, attention
from tablm.ops.delta_net import DeltaHeads, DeltaSequences, DeltaState, Route, convolve, delta_rule
from tablm.ops.elementwise import formula, gelu, relu_squared, silu, softcap
from tablm.ops.embed import embed
from tablm.ops.loss import cross_entropy
from tablm.ops.matmul import matmul
from tablm.ops.norm import rms_norm
from tablm.ops.rope import Rotation, rope
from tablm.ops.rows import centered, softmax
from tablm.ops.split import halves
from tablm.ops.tensor import SlicedTensor, Tensor

__all__ = [
    "DeltaHeads",
    "DeltaSequences",
    "DeltaState",
    "KeyValues",
    "Rotation",
    "Route",
    "SlicedTensor",
    "Tensor",
    "append",
    "attention",
    "centered",
    "convolve",
    "cross_entropy",
    "delta_rule",
    "embed",
    "exp",
    "formula",
    "gelu",
    "halves",
    "log",
    "matmul",
    "relu",
    "relu_squared",
    "rms_norm",
    "rope",
    "sigmoid",
    "silu",
    "softcap",
    "softmax",
    "sqrt",
    "tanh",
]
