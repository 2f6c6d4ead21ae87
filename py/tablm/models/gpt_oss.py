"""OpenAI's gpt-oss: experts, biases everywhere, and a sink for each head's attention."""

from dataclasses import replace
from types import MappingProxyType
from typing import ClassVar, Self

import numpy as np

from tablm import nn, ops
from tablm.formats.floats import Floats
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.formats.transformers_tensors import adjusted, each_adjusted
from tablm.models import llama, mixtures
from tablm.models.transformer import Settings, Transformer
from tablm.nn.experts import Experts, Mixture
from tablm.ops import Tensor
from tablm.text import channels

LIMIT, SHARPNESS = 7.0, 1.702  # of the experts' activation


class Sinks(nn.Module):
    """For each head, the score of a key that has no value."""

    def __init__(self, heads: int) -> None:
        self.weight = nn.parameter(heads)


class Attention(nn.Part):
    def __init__(self, config: llama.Config, layer: int, window: int | None) -> None:
        self.config, self.layer, self.window, size = config, layer, window, config.head_size
        self.attn_q = nn.BiasedLinear(config.width, config.heads * size)
        self.attn_k = nn.BiasedLinear(config.width, config.kv_heads * size)
        self.attn_v = nn.BiasedLinear(config.width, config.kv_heads * size)
        self.attn_sinks = Sinks(config.heads)
        self.attn_output = nn.BiasedLinear(config.heads * size, config.width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        size, rotation = self.config.head_size, self.config.rotation
        q = ops.rope(self.attn_q(x).heads(size), batch.positions, rotation)
        k = ops.rope(self.attn_k(x).heads(size), batch.positions, rotation)
        batch.store(self.layer, k, self.attn_v(x).heads(size), self.window)
        attended = batch.attend(self.layer, q, size**-0.5, sinks=self.attn_sinks.weight)
        return self.attn_output(attended)


def _gating(gate: Tensor) -> Tensor:
    capped = f"min({{0}}, vec4f({LIMIT}))"
    return ops.formula(f"{capped} * sigmoid({SHARPNESS} * {capped})", gate)


class ClampedExperts(Experts):
    def neurons(self, gate: Tensor, up: Tensor) -> Tensor:
        clamped = f"max(min({{1}}, vec4f({LIMIT})), vec4f(-{LIMIT}))"
        return ops.formula(f"{{0}} * ({clamped} + 1.0)", self.activation(gate), up)


class Block(nn.Module):
    def __init__(self, config: llama.Config, attention: Attention, mixture: Mixture) -> None:
        self.attn_norm = nn.RMSNorm(config.width, config.eps)
        self.attention = attention
        self.post_attention_norm = nn.RMSNorm(config.width, config.eps)
        self.mlp = ClampedExperts(config.width, replace(mixture, biased=True), _gating)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = nn.point("mid", x + self.attention(self.attn_norm(x), batch))
        return x + self.mlp(self.post_attention_norm(x))


class GptOss(Transformer):
    model_type = "gpt_oss"
    sampling = MappingProxyType({"temperature": 1.0})
    visible_tokens = channels.MARKERS
    names: ClassVar = {
        **Transformer.names,
        **mixtures.names(".mlp.experts"),
        ".post_attention_layernorm": ".post_attention_norm",
        ".self_attn.sinks": ".attn_sinks.weight",
        ".mlp.router": ".ffn_gate_inp",
        ".mlp.experts.gate_up_proj_bias": ".ffn_gate_up_exps.bias",
        ".mlp.experts.down_proj_bias": ".ffn_down_exps.bias",
    }

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        config = llama.Llama.read_config(file)
        config = replace(config, rotation=replace(config.rotation, interleaved=False))
        window, even = file.count("attention.sliding_window"), [1, 0] * file.layers
        sliding = file.per_layer("attention.sliding_layers", even[: file.layers], least=0)
        blocks = [
            Block(config, Attention(config, at, window if on else None), mixtures.read(file, at))
            for at, on in enumerate(sliding)
        ]
        return cls(config, blocks)

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        config = config.with_defaults(num_key_value_heads=8, rms_norm_eps=1e-5, rope_theta=150000)
        config.require("swiglu_limit", LIMIT)
        config.require("swiglu_alpha", SHARPNESS)
        settings, divisors = llama.restate(config, head_size=64)
        return settings | {
            **mixtures.restate(config, 128, 4, settings["feed_forward_length"]),
            "attention.sliding_window": config.count("sliding_window", 128),
            "attention.sliding_layers": config.sliding_layers(2),
        }, divisors

    @classmethod
    def sanitize(cls, name: str, info: TensorInfo) -> TensorInfo:
        """A folder has each expert's matrix transposed, and gate and up take turns in it."""

        def rows_first(values: Floats) -> Floats:
            columns = values.reshape(-1, info.shape[-1])
            halves = [columns[:, ::2], columns[:, 1::2]] if "gate_up" in name else [columns]
            return np.hstack(halves).T if name.endswith("weight") else np.hstack(halves)

        if name.endswith("_exps.weight") and len(info.shape) == 3:
            return each_adjusted(info, info.shape[:0:-1], rows_first)
        return adjusted(info, rows_first) if name.endswith("gate_up_exps.bias") else info
