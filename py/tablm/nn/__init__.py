"""What model files are written with: layers, the pass that they run in, and their states."""

from tablm.nn.batch import Batch, Cache
from tablm.nn.draft_head import DraftHead
from tablm.nn.initializers import normal, uniform
from tablm.nn.layers import (
    BiasedLinear,
    DiskTable,
    Embedding,
    GatedMLP,
    LayerNorm,
    Linear,
    LowRank,
    RMSNorm,
    Scale,
    adapted,
)
from tablm.nn.module import Module, Part, parameter
from tablm.nn.network import Network, Shape
from tablm.nn.points import expose, point
from tablm.nn.recurrent import Recurrent
from tablm.nn.state import State
from tablm.ops import Tensor
from tablm.ops.table import Span

__all__ = [
    "Batch",
    "BiasedLinear",
    "Cache",
    "DiskTable",
    "DraftHead",
    "Embedding",
    "GatedMLP",
    "LayerNorm",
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
    "normal",
    "parameter",
    "point",
    "uniform",
]
