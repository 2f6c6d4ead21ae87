"""The operations that models are made of. Each records its dispatches, and notes its backward."""

from tablm.ops.arithmetic import exp, log, relu, sigmoid, sqrt, tanh
from tablm.ops.attention import KeyValues, append, attention
from tablm.ops.batched import batched_matmul, masked_fill
from tablm.ops.delta_net import DeltaHeads, DeltaSequences, DeltaState, Route, convolve, delta_rule
from tablm.ops.dropout import dropout
from tablm.ops.elementwise import formula, gelu, log_sigmoid, relu_squared, silu, softcap
from tablm.ops.embed import embed, gather, segment_sum
from tablm.ops.loss import cross_entropy
from tablm.ops.matmul import matmul
from tablm.ops.norm import rms_norm
from tablm.ops.rope import Rotation, rope
from tablm.ops.rows import centered, log_softmax, softmax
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
    "batched_matmul",
    "centered",
    "convolve",
    "cross_entropy",
    "delta_rule",
    "dropout",
    "embed",
    "exp",
    "formula",
    "gather",
    "gelu",
    "halves",
    "log",
    "log_sigmoid",
    "log_softmax",
    "masked_fill",
    "matmul",
    "relu",
    "relu_squared",
    "rms_norm",
    "rope",
    "segment_sum",
    "sigmoid",
    "silu",
    "softcap",
    "softmax",
    "sqrt",
    "tanh",
]
