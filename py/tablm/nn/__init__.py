"""What model files are written with: layers, the pass that they run in, and their states."""

from tablm.nn.batch import Batch, Cache
from tablm.nn.layers import (
    BiasedLinear,
    DiskTable,
    Embedding,
    GatedMLP,
    Linear,
    LowRank,
    RMSNorm,
    Scale,
    adapted,
    expose,
)
from tablm.nn.module import Module, Part, parameter
from tablm.nn.network import Network, Shape
from tablm.nn.recurrent import Recurrent
from tablm.nn.state import State
from tablm.ops import Tensor
from tablm.ops.table import Span

__all__ = [
    "Batch",
    "BiasedLinear",
    "Cache",
    "DiskTable",
    "Embedding",
    "GatedMLP",
    "Linear",
    "LowRank",
    "Module",
    "Network",
    "Part",
    "RMSNorm",
    "Recurrent",
    "Scale",
    "Shape",
    "Span",
    "State",
    "Tensor",
    "adapted",
    "expose",
    "parameter",
]
