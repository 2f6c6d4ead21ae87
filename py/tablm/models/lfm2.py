"""Liquid's LFM2 and LFM2.5: most layers have a short gated convolution in place of attention."""

from dataclasses import replace
from types import MappingProxyType
from typing import ClassVar, Self

from tablm import gpu, nn, ops
from tablm.errors import UnsupportedError
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.formats.transformers_tensors import adjusted
from tablm.gpu.view import round_up
from tablm.models import llama, qwen3
from tablm.models.transformer import Settings, Transformer, read_basics, read_rotation
from tablm.ops import Tensor, delta_net, delta_packed

TAPS = 3


class Convolution(nn.Module):
    """Of each channel by itself, over this token and those just before it."""

    def __init__(self, channels: int, layer: int) -> None:
        self.weight, self.layer = nn.parameter(channels, TAPS), layer

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        gpu.Trace.current().layer = self.layer
        if not batch.is_cached:
            return delta_packed.convolve(x, self.weight, batch.positions)
        tail = batch.state(self.layer, nn.Recurrent, (TAPS - 1, x.width), x.width)
        steps = 1 if batch.is_short else 8
        return delta_net.convolve_after(tail.slots, tail.routes, x, self.weight, steps)


class ShortConv(nn.Module):
    def __init__(self, width: int, layer: int) -> None:
        self.in_proj = nn.Linear(width, 3 * width)
        self.conv = Convolution(width, layer)
        self.out_proj = nn.Linear(width, width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        projected = self.in_proj(x)
        b, c, x = (projected.columns(part * x.width, x.width) for part in range(3))
        return self.out_proj(self.conv(b * x, batch) * c)


class Block(nn.Module):
    def __init__(self, config: llama.Config, layer: int, kv_heads: int) -> None:
        self.attn_norm = nn.RMSNorm(config.width, config.eps)
        self.shortconv = None if kv_heads else ShortConv(config.width, layer)
        if kv_heads:
            self.attention = qwen3.Attention(replace(config, kv_heads=kv_heads), layer)
        self.ffn_norm = nn.RMSNorm(config.width, config.eps)
        self.mlp = nn.GatedMLP(config.width, config.ffn_width, ops.silu)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        mixer = self.shortconv or self.attention
        x = nn.point("mid", x + mixer(self.attn_norm(x), batch))
        return x + self.mlp(self.ffn_norm(x))


class Lfm2(Transformer):
    config: llama.Config
    model_type, ties_head = "lfm2", True
    sampling = MappingProxyType({"temperature": 0.3, "min_p": 0.15, "repetition_penalty": 1.05})
    visible_tokens = ("<|tool_call_start|>", "<|tool_call_end|>", "<think>", "</think>")
    names: ClassVar = {
        **Transformer.names,
        "embedding_norm": "token_embd_norm",
        ".operator_norm": ".attn_norm",
        **{f".conv.{part}": f".shortconv.{part}" for part in ("in_proj", "conv", "out_proj")},
        **{f".self_attn.{part}_layernorm": f".attn_{part}_norm" for part in "qk"},
        ".self_attn.out_proj": ".attn_output",
        ".ffn_norm": ".ffn_norm",
        ".feed_forward.w1": ".ffn_gate",
        ".feed_forward.w3": ".ffn_up",
        ".feed_forward.w2": ".ffn_down",
    }

    def __init__(self, config: llama.Config, kv_heads: list[int]) -> None:
        """A layer with no heads convolves."""
        blocks = [Block(config, layer, heads) for layer, heads in enumerate(kv_heads)]
        last_norm = nn.RMSNorm(config.width, config.eps)
        super().__init__(config, blocks, token_embd_norm=last_norm)  # its name in files
        self.output_norm = last_norm

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        if (taps := file.count("shortconv.l_cache")) != TAPS:
            raise UnsupportedError(f"{file.name} convolves {taps} tokens, and tablm only {TAPS}.")
        basics, kv_heads = read_basics(file), file.per_layer("attention.head_count_kv", least=0)
        size = file.count("attention.key_length", basics["width"] // basics["heads"] or None)
        config = llama.Config(
            **basics,
            layers=file.layers,
            ffn_width=file.count("feed_forward_length"),
            kv_heads=max(kv_heads),
            head_size=size,
            rotation=read_rotation(file, size, interleaved=False),
        )
        return cls(config, kv_heads)

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        config = config.with_defaults(rope_theta=1e6, num_key_value_heads=8)
        own = {"intermediate_size": _ffn_width(config)}
        settings, divisors = llama.restate(TransformersConfig(config.values | own, config.name))
        heads = settings["attention.head_count_kv"]
        return settings | {
            "attention.head_count_kv": [heads * attends for attends in _attending(config)],
            "attention.layer_norm_rms_epsilon": config.number("norm_eps", 1e-5),
            "shortconv.l_cache": config.count("conv_L_cache", TAPS),
        }, divisors

    @classmethod
    def sanitize(cls, name: str, info: TensorInfo) -> TensorInfo:
        """Three 16-bit taps fill no whole 32-bit words, so they become f32, as in a GGUF."""
        if name.endswith("shortconv.conv.weight") and info.shape[1:2] == (1,):
            return adjusted(replace(info, shape=info.shape[:1] + info.shape[2:]), lambda taps: taps)
        return info


def _attending(config: TransformersConfig) -> list[bool]:
    """Earlier folders list those layers, and later ones the kind of each."""
    key = "layer_types" if "layer_types" in config.values else "full_attn_idxs"
    layers = range(config.layers)
    if not isinstance(stated := config.values.get(key, [*layers]), list):
        raise config.refusal(key)
    if key == "full_attn_idxs":
        return [layer in stated for layer in layers]
    if len(stated) != len(layers) or any(kind not in ("conv", "full_attention") for kind in stated):
        raise config.refusal(key)
    return [kind != "conv" for kind in stated]


def _ffn_width(config: TransformersConfig) -> int:
    """Most folders state the width of an MLP without a gate, of which this has two thirds."""
    width = config.count("block_ff_dim" if "block_ff_dim" in config.values else "intermediate_size")
    if not config.values.get("block_auto_adjust_ff_dim", True):
        return width
    if "block_ffn_dim_multiplier" in config.nulls:
        return 2 * width // 3
    scaled = int(2 * width // 3 * config.number("block_ffn_dim_multiplier", 1.0))
    return round_up(scaled, config.count("block_multiple_of", 256))
