"""Mistral Small 3 and Ministral 3: Llama, whose queries grow a little in a long context."""

from dataclasses import dataclass, replace
from types import MappingProxyType

from tablm import nn, ops
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import llama
from tablm.models.transformer import Settings
from tablm.ops import Tensor


@dataclass(frozen=True, kw_only=True)
class Config(llama.Config):
    query_rotation: ops.Rotation


class Attention(llama.Attention):
    config: Config

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        config, size = self.config, self.config.head_size
        q = ops.rope(self.attn_q(x).heads(size), batch.positions, config.query_rotation)
        k = ops.rope(self.attn_k(x).heads(size), batch.positions, config.rotation)
        batch.store(self.layer, k, self.attn_v(x).heads(size), config.window)
        return self.attn_output(batch.attend(self.layer, q, self.scale))


class Mistral3(llama.Llama):
    model_type = "mistral3"
    sampling = MappingProxyType({"temperature": 0.15})

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        for layer, block in enumerate(self.blk):
            block.attention = Attention(config, layer)

    @classmethod
    def read_config(cls, file: Hyperparameters) -> Config:
        config = super().read_config(file)
        growth = file.number("attention.temperature_scale", 0)
        if growth and config.rotation.size != config.head_size:  # the rest would not grow
            raise file.refusal("rope.dimension_count", config.rotation.size)
        period = file.count("rope.scaling.original_context_length", config.context)
        growing = replace(config.rotation, growth=growth, period=period)
        return Config(**vars(config), query_rotation=growing)

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        config = config.with_defaults(num_key_value_heads=8, rms_norm_eps=1e-5, head_dim=128)
        settings, divisors = super().restate(config)
        rope, context = config.rope(), settings["context_length"]
        period = rope.count("original_max_position_embeddings", context)
        return settings | {
            "attention.temperature_scale": rope.number("llama_4_scaling_beta", 0),
            "attention.window": config.count("sliding_window", 0),
            "rope.scaling.original_context_length": period,
        }, divisors

    @property
    def is_multimodal(self) -> bool:
        return True


class Ministral3(Mistral3):
    """A folder with the text model alone."""

    model_type = "ministral3"
