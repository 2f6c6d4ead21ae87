"""Gemma 2: every other layer slides, and tanh caps the attention scores and the logits."""

from dataclasses import dataclass
from typing import Self

from tablm import nn, ops
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import gemma3, llama
from tablm.models.gemma3 import Layer
from tablm.models.transformer import Settings, read_basics, read_rotation
from tablm.ops import Tensor

LAYERS_OF_27B = 46


@dataclass(frozen=True, kw_only=True)
class Config(gemma3.Config):
    score_cap: float


class Attention(nn.Part):
    def __init__(self, config: Config, layer: Layer) -> None:
        self.config, self.layer, size = config, layer, config.head_size
        self.attn_q = nn.Linear(config.width, config.heads * size)
        self.attn_k = nn.Linear(config.width, config.kv_heads * size)
        self.attn_v = nn.Linear(config.width, config.kv_heads * size)
        self.attn_output = nn.Linear(config.heads * size, config.width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        config, layer, size = self.config, self.layer, self.config.head_size
        q = ops.rope(self.attn_q(x).heads(size), batch.positions, layer.rotation)
        k = ops.rope(self.attn_k(x).heads(size), batch.positions, layer.rotation)
        batch.store(layer.index, k, self.attn_v(x).heads(size), layer.window)
        attended = batch.attend(layer.index, q, config.score_scale, cap=config.score_cap)
        return self.attn_output(attended)


class Gemma2(gemma3.Gemma):
    model_type, follows = "gemma2", ("attn_logit_softcapping",)

    def __init__(self, config: Config) -> None:
        super().__init__(config, [gemma3.Block(config, layer) for layer in config.layers])
        for layer, block in zip(config.layers, self.blk, strict=True):
            block.attention = Attention(config, layer)

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        basics, size = read_basics(file), file.count("attention.key_length")
        rotation = read_rotation(file, size, interleaved=False)
        window = file.count("attention.sliding_window", 4096)
        even = [1 - at % 2 for at in range(file.layers)]
        sliding = file.per_layer("attention.sliding_layers", even, least=0)
        # GGUF does not state the scale. As llama.cpp does, tell the model that differs by depth.
        scalar = basics["width"] / basics["heads"] if file.layers == LAYERS_OF_27B else size
        config = Config(
            **basics,
            layers=[Layer(at, window if on else None, rotation) for at, on in enumerate(sliding)],
            ffn_width=file.count("feed_forward_length"),
            kv_heads=file.count("attention.head_count_kv"),
            head_size=size,
            score_scale=file.number("attention.scale", scalar**-0.5),
            score_cap=file.number("attn_logit_softcapping", 50),
            logit_cap=file.number("final_logit_softcapping", 30),
        )
        return cls(config)

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        caps = {"attn_logit_softcapping": 50, "final_logit_softcapping": 30}
        config = config.with_defaults(num_key_value_heads=4, **caps)
        settings, divisors = llama.restate(config, head_size=256)
        return settings | {
            **{key: config.number(key, 0) for key in caps},
            "attention.scale": config.number("query_pre_attn_scalar", 256) ** -0.5,
            "attention.sliding_window": config.count("sliding_window", 4096),
            "attention.sliding_layers": config.sliding_layers(2),
        }, divisors

    @classmethod
    def sanitize(cls, name: str, info: TensorInfo) -> TensorInfo:
        return gemma3.Gemma3.sanitize(name, info)
