"""SmolLM3: Llama, in which every fourth layer has no RoPE."""

from dataclasses import dataclass
from types import MappingProxyType

from tablm import nn
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import llama
from tablm.models.transformer import Settings
from tablm.ops import Tensor


@dataclass(frozen=True, kw_only=True)
class Config(llama.Config):
    turns: list[int]  # for each layer, whether it has RoPE


class Unturned(llama.Attention):
    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        size = self.config.head_size
        q, k, v = (matrix(x).heads(size) for matrix in (self.attn_q, self.attn_k, self.attn_v))
        batch.store(self.layer, k, v)
        return self.attn_output(batch.attend(self.layer, q, self.scale))


class SmolLM3(llama.Llama):
    model_type, ties_head = "smollm3", True
    sampling = MappingProxyType({"temperature": 0.6, "top_p": 0.95})

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        for layer, block in enumerate(self.blk):
            if not config.turns[layer]:
                block.attention = Unturned(config, layer)

    @classmethod
    def read_config(cls, file: Hyperparameters) -> Config:
        turns = file.per_layer("rope.layers", _all_but_each(4, file.layers), least=0)
        return Config(**vars(super().read_config(file)), turns=turns)

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        config = config.with_defaults(rope_theta=2e6, num_key_value_heads=4)
        settings, divisors = super().restate(config)
        usual = _all_but_each(config.count("no_rope_layer_interval", 4), config.layers)
        # Whatever its name says, this has a 1 for each layer with RoPE.
        return settings | {"rope.layers": config.values.get("no_rope_layers", usual)}, divisors


def _all_but_each(period: int, layers: int) -> list[int]:
    return [(layer + 1) % period for layer in range(layers)]
