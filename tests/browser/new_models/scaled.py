"""A family that tablm lacks: Llama, with four multipliers."""

from typing import Self

from tablm import nn
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import llama
from tablm.models.transformer import Settings
from tablm.ops import Tensor

# GGUF's name of each, and transformers'.
MULTIPLIERS = {
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "attention.scale": "attention_multiplier",
    "logit_scale": "logits_scaling",
}


class Scaled(llama.Llama):
    model_type = "scaled"
    scales: dict[str, float]

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        network = super().from_gguf(file)
        network.scales = scales = {key: file.number(key) for key in MULTIPLIERS}
        network.blk = [Block(network.config, at, scales) for at in range(file.layers)]
        return network

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        settings, divisors = super().restate(config)
        scales = {ours: config.number(theirs, 1.0) for ours, theirs in MULTIPLIERS.items()}
        return settings | scales, divisors

    def embed(self, tokens: Tensor) -> Tensor:
        return super().embed(tokens) * self.scales["embedding_scale"]

    def head(self, x: Tensor) -> Tensor:
        return super().head(x) * (1 / self.scales["logit_scale"])


class Block(llama.Block):
    def __init__(self, config: llama.Config, layer: int, scales: dict[str, float]) -> None:
        super().__init__(config, layer)
        self.attention.scale, self.scale = scales["attention.scale"], scales["residual_scale"]

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = x + self.attention(self.attn_norm(x), batch) * self.scale
        return x + self.mlp(self.ffn_norm(x)) * self.scale
