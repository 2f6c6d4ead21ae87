"""Qwen3.5's tower. A picture keeps its size, so the table of positions is stretched to fit it."""

import functools
import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tablm import nn, ops
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models.transformer import Transformer
from tablm.nn.layers import BiasedLinear, LayerNorm
from tablm.ops import Tensor, patches
from tablm.ops.activations import exact_gelu
from tablm.ops.rope import rope_by_axes
from tablm.ops.split import side_by_side
from tablm.text.template import TILE
from tablm.vision import siglip
from tablm.vision.tower import BUCKETS, Layout, Numbers, Patches, Tower

USUAL_TOKENS = 1024  # a megapixel. The files allow 16 times as many, which take minutes
BASE = 1e4


class Block(siglip.Block):
    def declare_projections(self, width: int) -> None:
        self.attn_qkv = BiasedLinear(width, 3 * width)

    def projections(self, x: Tensor, tile: Patches) -> list[Tensor]:
        """Half of a head's pairs turn by the row, and half by the column, equally fast."""
        qkv, size = self.attn_qkv(x), self.head_size
        q, k, v = (qkv.columns(part * x.width, x.width).heads(size) for part in range(3))
        pairs = np.arange(size // 2)
        divisors = BASE ** ((4 * (pairs % (size // 4)) - 2 * pairs) / size)
        rotation = ops.Rotation(size, BASE, False, tuple(divisors))
        places, axes = (tile.numbers["row"], tile.numbers["column"]), np.arange(size) // (size // 4)
        return [*(rope_by_axes(each, places, rotation, axes % 2) for each in (q, k)), v]


class Qwen35(Tower):
    kind, marker, filler = "qwen3vl_merger", "<|image_pad|>", "<|image_pad|>"
    around = "<|vision_start|>", "<|vision_end|>"
    usual_merge, layers_name, has_grid_positions = 2, "blocks", True
    names: ClassVar = {
        "patch_embed.proj": "patch_embd",
        "pos_embed": "position_embd",
        "merger.norm": "post_ln",
        "merger.linear_fc1": "mm.0",
        "merger.linear_fc2": "mm.2",
        **{f".norm{n}": f".ln{n}" for n in (1, 2)},
        ".attn.qkv": ".attn_qkv",
        ".attn.proj": ".attn_out",
        ".mlp.linear_fc1": ".ffn_up",
        ".mlp.linear_fc2": ".ffn_down",
    }

    def __init__(self, file: Hyperparameters, model: Transformer) -> None:
        super().__init__(file, model)
        self.least_pixels = file.count("vision.image_min_pixels", 1 << 16)
        self.most_pixels = file.count("vision.image_max_pixels", 1 << 24)
        self.table_side = math.isqrt(file.rows_of("position_embd.weight"))
        # It was made for pairs of frames. An mmproj file has a matrix for each, and a folder one.
        inputs, apart = 3 * self.patch**2, "second_frame.weight" in file.tensors
        self.patch_embd = BiasedLinear(inputs if apart else 2 * inputs, self.width)
        self.second_frame = nn.Linear(inputs, self.width) if apart else None
        self.position_embd = nn.Embedding(self.table_side**2, self.width)
        self.blk = [Block(self) for _ in range(self.layers)]
        self.post_ln, merged = LayerNorm(self.width, self.eps), self.width * self.merge**2
        self.mm = {"0": BiasedLinear(merged, merged), "2": BiasedLinear(merged, self.model_width)}

    def embed(self, pixels: Tensor, tile: Patches) -> Tensor:
        if self.second_frame:
            x = self.patch_embd(pixels) + self.second_frame(pixels)
        else:
            twice = (pixels.columns(at // 2 * self.patch**2, self.patch**2) for at in range(6))
            x = self.patch_embd(functools.reduce(side_by_side, twice))
        for corner in range(4):
            place, share = tile.numbers[f"place {corner}"], tile.numbers[f"share {corner}"]
            x = x + self.position_embd(place) * share
        return x

    def project(self, x: Tensor, tile: Patches) -> Tensor:
        x = patches.merge(self.post_ln(x), tile.grid, self.merge, averages=False)
        return self.mm["2"](exact_gelu(self.mm["0"](x)))

    def numbers(self, rows: NDArray[Any], columns: NDArray[Any]) -> Numbers:
        """Each patch lies between four entries of the table."""
        found, last = {"row": rows, "column": columns}, self.table_side - 1
        y, x = (each * last / max(1, each.max()) for each in (rows, columns))
        for corner in range(4):
            near_y, near_x = np.floor(y) + corner // 2, np.floor(x) + corner % 2
            place = np.minimum(near_y, last) * self.table_side + np.minimum(near_x, last)
            found[f"place {corner}"] = place.astype(int)
            found[f"share {corner}"] = (1 - abs(y - near_y)) * (1 - abs(x - near_x))
        return found

    def layout(self, width: int, height: int, most: int | None) -> Layout:
        side = self.patch * self.merge
        most = min(most or USUAL_TOKENS, BUCKETS[-1], max(1, self.most_pixels // side**2))
        largest, least = most * side**2, min(self.least_pixels, most * side**2)
        counts = [round(each / side) for each in (height, width)]
        if math.prod(counts) > most:
            shrink = math.sqrt(height * width / largest)
            counts = [max(1, math.floor(each / shrink / side)) for each in (height, width)]
        elif math.prod(counts) * side**2 < least:
            grow = math.sqrt(least / (height * width))
            counts = [math.ceil(each * grow / side) for each in (height, width)]
        counts[counts.index(max(counts))] = min(max(counts), most // min(counts))  # if rounded up
        return self._one_tile(counts[0], counts[1], TILE)

    @classmethod
    def restate(cls, config: TransformersConfig, processor: TransformersConfig) -> dict[str, Any]:
        vision, size = config.part("vision_config"), processor.part("size")
        vision.require("hidden_act", "gelu_pytorch_tanh")
        least, most = size.count("shortest_edge", 1 << 16), size.count("longest_edge", 1 << 24)
        return {
            "embedding_length": vision.count("hidden_size", 1152),
            "block_count": vision.count("depth", 27),
            "attention.head_count": vision.count("num_heads", 16),
            "patch_size": vision.count("patch_size", 16),
            "spatial_merge_size": vision.count("spatial_merge_size", 2),
            "image_min_pixels": processor.count("min_pixels", least),
            "image_max_pixels": processor.count("max_pixels", most),
        }
