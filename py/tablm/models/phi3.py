"""Phi-3, 3.5 and 4: Llama, with q, k and v in one matrix, and gate and up in another.

With LongRoPE a model has two sets of frequencies: for its original context, and for a longer one.
Cached keys cannot change between them, so the `context` of `load` chooses, as in llama.cpp.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from tablm import nn, ops
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig, rope_type
from tablm.models import llama
from tablm.models.recipe import Recipe
from tablm.models.transformer import Settings, Transformer
from tablm.ops import Tensor


@dataclass(frozen=True, kw_only=True)
class Config(llama.Config):
    short_context: int
    long_rotation: ops.Rotation


class Attention(nn.Part):
    def __init__(self, config: Config, layer: int) -> None:
        self.config, self.layer, self.rotation = config, layer, config.rotation
        heads, size = config.heads, config.head_size
        self.attn_qkv = nn.Linear(config.width, (heads + 2 * config.kv_heads) * size)
        self.attn_output = nn.Linear(heads * size, config.width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        config, size, qkv = self.config, self.config.head_size, self.attn_qkv(x)
        queries, keys = config.heads * size, config.kv_heads * size
        q = ops.rope(qkv.columns(0, queries).heads(size), batch.positions, self.rotation)
        k = ops.rope(qkv.columns(queries, keys).heads(size), batch.positions, self.rotation)
        batch.store(self.layer, k, qkv.columns(queries + keys, keys).heads(size), config.window)
        return self.attn_output(batch.attend(self.layer, q, size**-0.5))


class MLP(nn.Part):
    def __init__(self, width: int, hidden: int) -> None:
        self.ffn_up = nn.Linear(width, 2 * hidden)
        self.ffn_down = nn.Linear(hidden, width)

    def __call__(self, x: Tensor) -> Tensor:
        both = self.ffn_up(x)
        gate, up = (both.columns(start, both.width // 2) for start in (0, both.width // 2))
        return nn.point("mlp", self.ffn_down(nn.point("neurons", ops.silu(gate) * up)))


class Block(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        self.attn_norm = nn.RMSNorm(config.width, config.eps)
        self.attention = Attention(config, layer)
        self.ffn_norm = nn.RMSNorm(config.width, config.eps)
        self.mlp = MLP(config.width, config.ffn_width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = nn.point("mid", x + self.attention(self.attn_norm(x), batch))
        return x + self.mlp(self.ffn_norm(x))


class Phi3(Transformer):
    config: Config
    model_type = "phi3"
    visible_tokens = ("<|tool_call|>", "<|/tool_call|>")
    names: ClassVar = {
        **Transformer.names,
        ".self_attn.qkv_proj": ".attn_qkv",
        ".mlp.gate_up_proj": ".ffn_up",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config, [Block(config, layer) for layer in range(config.layers)])
        self.recipe = Recipe(longest=config.short_context)  # the default `context`

    def use_context(self, tokens: int) -> None:
        config = self.config
        rotation = config.long_rotation if tokens > config.short_context else config.rotation
        for block in self.blk:
            block.attention.rotation = rotation

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        plain = llama.Llama.read_config(file)
        short = long = replace(plain.rotation, interleaved=False)
        context = plain.context
        if file.get("rope.scaling.short_factor") or file.get("rope.scaling.long_factor"):
            short, long = (_long_rope(file, short, kind) for kind in ("short", "long"))
            context = file.count("rope.scaling.original_context_length")
        window = file.count("attention.sliding_window", 0)
        plain = replace(
            plain, rotation=short, window=window if 0 < window < plain.context else None
        )
        return cls(Config(**vars(plain), short_context=context, long_rotation=long))

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        config = config.with_defaults(rms_norm_eps=1e-5)
        rope = config.rope()
        is_long = rope_type(rope) in ("longrope", "su", "yarn")  # its names over time
        plain = {"rope_parameters": rope.values | ({"rope_type": "default"} if is_long else {})}
        settings, divisors = llama.restate(TransformersConfig(config.values | plain, config.name))
        size = settings["attention.key_length"]
        settings |= {
            "rope.dimension_count": int(size * rope.number("partial_rotary_factor", 1.0, most=1)),
            "attention.sliding_window": config.count("sliding_window", 0),
        }
        divisors = divisors[: settings["rope.dimension_count"] // 2]
        return settings | (_restate_long_rope(config, rope) if is_long else {}), divisors

    def ignores(self, name: str) -> bool:
        return name.startswith("rope_factors_") or super().ignores(name)


def _long_rope(file: Hyperparameters, plain: ops.Rotation, kind: str) -> ops.Rotation:
    divisors = file.get(key := f"rope.scaling.{kind}_factor")
    fits = isinstance(divisors, list) and len(divisors) == plain.size // 2
    if not fits or not all(isinstance(each, int | float) and each > 0 for each in divisors):
        raise file.refusal(key, divisors)
    return replace(plain, divisors=divisors, gain=file.number("rope.scaling.attn_factor", 1))


def _restate_long_rope(config: TransformersConfig, rope: TransformersConfig) -> dict[str, Any]:
    key = "original_max_position_embeddings"
    context = config.count(key, rope.count(key, 4096))
    stretch = rope.number("factor", config.count("max_position_embeddings") / context)
    gain = math.sqrt(1 + math.log(max(stretch, 1), max(context, 2)))
    return {
        "rope.scaling.original_context_length": context,
        "rope.scaling.attn_factor": rope.number("attention_factor", gain),
        **{f"rope.scaling.{key}": rope.values.get(key) for key in ("short_factor", "long_factor")},
    }
