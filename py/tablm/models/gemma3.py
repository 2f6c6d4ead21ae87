"""Gemma 3's text model: five sliding layers to each full one, and a norm on both sides of each."""

import math
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar, Self

from tablm import nn, ops
from tablm.errors import UnsupportedError
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig, rope_divisors
from tablm.formats.transformers_tensors import adjusted
from tablm.models import llama, transformer
from tablm.models.transformer import Settings, Transformer, read_basics, read_rotation
from tablm.ops import Tensor

LAYERS_OF_27B = 62
WIDEST_TEXT_ONLY = 1152  # the 1B. The larger ones are published with a vision encoder


@dataclass(frozen=True)
class Layer:
    index: int
    window: int | None
    rotation: ops.Rotation


@dataclass(frozen=True, kw_only=True)
class Config(transformer.Config):
    layers: list[Layer]
    ffn_width: int
    kv_heads: int
    head_size: int
    score_scale: float


class Attention(nn.Part):
    def __init__(self, config: Config, layer: Layer) -> None:
        self.config, self.layer, size = config, layer, config.head_size
        self.attn_q = nn.Linear(config.width, config.heads * size)
        self.attn_q_norm = nn.RMSNorm(size, config.eps)
        self.attn_k = nn.Linear(config.width, config.kv_heads * size)
        self.attn_k_norm = nn.RMSNorm(size, config.eps)
        self.attn_v = nn.Linear(config.width, config.kv_heads * size)
        self.attn_output = nn.Linear(config.heads * size, config.width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        layer, size = self.layer, self.config.head_size
        q = ops.rope(self.attn_q_norm(self.attn_q(x).heads(size)), batch.positions, layer.rotation)
        k = ops.rope(self.attn_k_norm(self.attn_k(x).heads(size)), batch.positions, layer.rotation)
        batch.store(layer.index, k, self.attn_v(x).heads(size), layer.window)
        return self.attn_output(batch.attend(layer.index, q, scale=self.config.score_scale))


class Block(nn.Module):
    def __init__(self, config: Config, layer: Layer) -> None:
        width, eps = config.width, config.eps
        self.attn_norm = nn.RMSNorm(width, eps)
        self.attention = Attention(config, layer)
        self.post_attention_norm = nn.RMSNorm(width, eps)
        self.ffn_norm = nn.RMSNorm(width, eps)
        self.mlp = nn.GatedMLP(width, config.ffn_width, ops.gelu)
        self.post_ffw_norm = nn.RMSNorm(width, eps)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = nn.point("mid", x + self.post_attention_norm(self.attention(self.attn_norm(x), batch)))
        return x + self.post_ffw_norm(self.mlp(self.ffn_norm(x)))


class Gemma(Transformer):
    """What the generations have in common."""

    activation, ties_head, adds_bos = "gelu_pytorch_tanh", True, True
    sampling = MappingProxyType({"temperature": 1.0, "top_k": 64, "top_p": 0.95})
    names: ClassVar = {
        **Transformer.names,
        ".post_attention_layernorm": ".post_attention_norm",
        ".pre_feedforward_layernorm": ".ffn_norm",
        ".post_feedforward_layernorm": ".post_ffw_norm",
    }

    def embed(self, tokens: Tensor) -> Tensor:
        return self.token_embd(tokens) * math.sqrt(self.config.width)


class Gemma3(Gemma):
    model_type = "gemma3"

    def __init__(self, config: Config) -> None:
        super().__init__(config, [Block(config, layer) for layer in config.layers])

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        basics, head_size = read_basics(file), file.count("attention.key_length")
        # GGUF does not state the scale. As llama.cpp does, tell the model that differs by depth.
        scalar = basics["width"] / basics["heads"] if file.layers == LAYERS_OF_27B else head_size
        config = Config(
            **basics,
            layers=_layers(file, head_size),
            ffn_width=file.count("feed_forward_length"),
            kv_heads=file.count("attention.head_count_kv"),
            head_size=head_size,
            score_scale=file.number("attention.scale", scalar**-0.5),
            logit_cap=file.number("final_logit_softcapping", 0.0),
        )
        return cls(config)

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        settings, divisors = restate(config, config.count("head_dim", 256), window=4096)
        scale = config.number("query_pre_attn_scalar", 256) ** -0.5
        return settings | {"attention.scale": scale}, divisors

    @classmethod
    def sanitize(cls, name: str, info: TensorInfo) -> TensorInfo:
        return adjusted(info, lambda gains: gains + 1) if name.endswith("norm.weight") else info

    @property
    def is_multimodal(self) -> bool:
        return self.config.width > WIDEST_TEXT_ONLY


def restate(config: TransformersConfig, head_size: int, window: int) -> Settings:
    usual = {"num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 131072}
    own = {"head_dim": head_size}
    settings, divisors = llama.restate(
        TransformersConfig({"rope_theta": 1e6} | usual | config.values | own, config.name)
    )
    near = config.rope("sliding_attention")
    if rope_divisors(near, 2, 1) != [1]:
        raise UnsupportedError(f"{config.name} scales RoPE in sliding layers, which tablm lacks.")
    period = config.count("sliding_window_pattern", config.count("_sliding_window_pattern", 6))
    return settings | {
        "attention.sliding_window": config.count("sliding_window", window),
        "attention.sliding_window_pattern": config.sliding_layers(period),
        "rope.freq_base_swa": near.number("rope_theta", 1e4),
        "final_logit_softcapping": config.number("final_logit_softcapping", 0.0),
    }, divisors


def near_rotation(file: Hyperparameters, head_size: int) -> ops.Rotation:
    """Of the sliding layers."""
    turned = file.count("rope.dimension_count_swa", head_size)
    return ops.Rotation(turned, file.number("rope.freq_base_swa", 1e4), interleaved=False)


def _layers(file: Hyperparameters, head_size: int) -> list[Layer]:
    """Only the full layers stretch RoPE for a long context."""
    near, far = near_rotation(file, head_size), read_rotation(file, head_size, interleaved=False)
    window = file.count("attention.sliding_window", 0)
    key = "attention.sliding_window_pattern"
    if isinstance(file.get(key), list):
        sliding = file.per_layer(key, least=0)
    else:
        sliding = [(index + 1) % file.count(key, 6) for index in range(file.layers)]
    return [
        Layer(index, window, near) if window and slides else Layer(index, None, far)
        for index, slides in enumerate(sliding)
    ]
