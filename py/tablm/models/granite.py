"""IBM's Granite: Llama, with four multipliers."""

from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import ClassVar

from tablm import nn
from tablm.errors import UnsupportedError
from tablm.formats.gguf import TensorInfo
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
MAMBA = ("conv_kernel", "state_size", "group_count", "inner_size", "time_step_rank")


@dataclass(frozen=True, kw_only=True)
class Config(llama.Config):
    embedding_scale: float
    residual_scale: float
    score_scale: float
    logit_divisor: float
    is_4_0: bool


class Block(llama.Block):
    def __init__(self, config: Config, layer: int) -> None:
        super().__init__(config, layer)
        self.attention.scale, self.scale = config.score_scale, config.residual_scale

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = nn.point("mid", x + self.attention(self.attn_norm(x), batch) * self.scale)
        return x + self.mlp(self.ffn_norm(x)) * self.scale


class Granite(llama.Llama):
    config: Config
    model_type = "granite"
    sampling = MappingProxyType({})
    visible_tokens = ("<|tool_call|>", "<tool_call>", "</tool_call>")

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.blk = [Block(config, layer) for layer in range(config.layers)]
        self.unknown_to_peft = ("ffn_gate", "ffn_up", "ffn_down") if config.is_4_0 else ()

    def embed(self, tokens: Tensor) -> Tensor:
        return super().embed(tokens) * self.config.embedding_scale

    def head(self, x: Tensor) -> Tensor:
        return super().head(x) * (1 / self.config.logit_divisor)

    @classmethod
    def read_config(cls, file: Hyperparameters) -> Config:
        """As in llama.cpp, a multiplier of 0 is one that is not set."""
        if not file.get("rope.scaling.finetuned", True):  # Granite's way of saying so
            raise UnsupportedError(f"{file.name} is a Granite without RoPE, which tablm lacks.")
        config = super().read_config(file)
        return Config(
            **vars(config),
            embedding_scale=file.number("embedding_scale", 0) or 1,
            residual_scale=file.number("residual_scale", 0) or 1,
            score_scale=file.number("attention.scale", 0) or config.head_size**-0.5,
            logit_divisor=file.number("logit_scale") or 1,
            # Its files describe Mamba layers, even where it has none.
            is_4_0=sum(file.count(f"ssm.{key}", 0) for key in MAMBA) > 0,
        )

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        settings, divisors = super().restate(config)
        scales = {ours: config.number(theirs, 1.0) for ours, theirs in MULTIPLIERS.items()}
        return settings | scales, divisors


class Granite4(Granite):
    """The folders of Granite 4.0 that have neither Mamba layers nor experts."""

    model_type = "granitemoehybrid"
    names: ClassVar = {
        **Granite.names,
        ".shared_mlp.input_linear": ".ffn_gate_up",
        ".shared_mlp.output_linear": ".ffn_down",
    }

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        kinds = config.values.get("layer_types")
        if kinds not in (["attention"] * config.layers, ["full_attention"] * config.layers):
            raise UnsupportedError(f"{config.name} has Mamba layers, which tablm cannot run.")
        config.require("num_local_experts", 0)
        settings, divisors = super().restate(config)
        return settings | {
            "feed_forward_length": config.count("shared_intermediate_size"),
            "rope.scaling.finetuned": config.values.get("position_embedding_type") == "rope",
            "ssm.conv_kernel": config.count("mamba_d_conv", 4),
        }, divisors

    @classmethod
    def regroup(cls, tensors: dict[str, TensorInfo]) -> dict[str, TensorInfo]:
        for name, both in list(tensors.items()):
            if name.endswith("ffn_gate_up.weight") and both.shape and not both.shape[0] % 2:
                gate = replace(tensors.pop(name), shape=(both.shape[0] // 2, *both.shape[1:]))
                tensors[name.replace("gate_up", "gate")] = gate
                tensors[name.replace("gate_up", "up")] = replace(
                    gate, offset=gate.offset + gate.nbytes
                )
        return tensors
