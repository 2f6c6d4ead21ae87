"""Gemma 3's tower: SigLIP on the picture stretched to one square, and then averages of patches."""

import math
from typing import Any, ClassVar

from tablm import nn
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.formats.transformers_tensors import adjusted
from tablm.models.transformer import Transformer
from tablm.ops import Tensor, patches
from tablm.ops.matmul import product
from tablm.text.template import TILE
from tablm.vision import siglip
from tablm.vision.tower import Layout, Patches, too_few


class TransposedLinear(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        self.weight = nn.parameter(inputs, outputs)

    def __call__(self, x: Tensor) -> Tensor:
        return product(x, self.weight, Tensor.empty((x.rows, self.weight.width)), w_transposed=True)


class Gemma3(siglip.Siglip):
    kind, marker, filler = "gemma3", "<start_of_image>", "<pad>"
    resample, usual_merge, both_ways = "bilinear", 4, "all"
    names: ClassVar = {
        **siglip.Siglip.names,
        "multi_modal_projector.mm_soft_emb_norm": "mm.soft_emb_norm",
        "multi_modal_projector.mm_input_projection_weight": "mm.input_projection.weight",
    }

    def __init__(self, file: Hyperparameters, model: Transformer) -> None:
        super().__init__(file, model)
        self.mm: dict[str, Any] = {
            "soft_emb_norm": nn.RMSNorm(self.width, self.eps),
            "input_projection": TransposedLinear(self.width, self.model_width),
        }

    def project(self, x: Tensor, tile: Patches) -> Tensor:
        x = patches.merge(self.post_ln(x), tile.grid, self.merge, averages=True)
        vectors: Tensor = self.mm["input_projection"](self.mm["soft_emb_norm"](x))
        return vectors

    def layout(self, width: int, height: int, most: int | None) -> Layout:
        if most and most < self.across**2:
            raise too_few(most, self.across**2, "Gemma 3")
        text = f"\n\n<start_of_image>{TILE}<end_of_image>\n\n"
        return Layout(((self.size, self.size),), text, self.across, self.across)

    @classmethod
    def restate(cls, config: TransformersConfig, processor: TransformersConfig) -> dict[str, Any]:
        processor.require("do_pan_and_scan", False)
        usual = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12}
        own = siglip.restate(config.part("vision_config").with_defaults(patch_size=16, **usual))
        across = math.isqrt(config.count("mm_tokens_per_image", 256))
        return own | {"projector.scale_factor": own["image_size"] // own["patch_size"] // across}

    @classmethod
    def sanitize(cls, name: str, info: TensorInfo) -> TensorInfo:
        return adjusted(info, lambda gains: gains + 1) if "soft_emb_norm" in name else info
