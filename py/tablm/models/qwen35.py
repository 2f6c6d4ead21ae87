"""Qwen3.5 to 3.8: three layers of gated DeltaNet to each layer of gated attention."""

from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import ClassVar, Self

import numpy as np

from tablm import gpu, nn, ops
from tablm.errors import UnsupportedError
from tablm.formats.adapter_files import Merged, Order
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.formats.transformers_tensors import adjusted
from tablm.models import llama, transformer
from tablm.models.transformer import Settings, Transformer, read_basics, read_rotation
from tablm.ops import Tensor
from tablm.ops.delta_net import TAPS
from tablm.ops.rope import rope_by_axes

SECTIONS = 11, 11, 10  # the pairs that turn by time, by height and by width


@dataclass(frozen=True)
class Layer:
    index: int
    recurrent: bool
    merged_qkv_gate: bool  # some files hold two projections of the same input as one matrix
    merged_beta_alpha: bool


@dataclass(frozen=True, kw_only=True)
class Config(transformer.Config):
    layers: list[Layer]
    ffn_width: int
    kv_heads: int
    head_size: int
    rotation: ops.Rotation
    sections: tuple[int, ...] = SECTIONS
    delta: ops.DeltaHeads


class Attention(nn.Part):
    def __init__(self, config: Config, layer: Layer) -> None:
        self.config, self.layer, size = config, layer, config.head_size
        self.attn_q = nn.Linear(config.width, config.heads * 2 * size)  # a query, then its gate
        self.attn_q_norm = nn.RMSNorm(size, config.eps)
        self.attn_k = nn.Linear(config.width, config.kv_heads * size)
        self.attn_k_norm = nn.RMSNorm(size, config.eps)
        self.attn_v = nn.Linear(config.width, config.kv_heads * size)
        self.attn_output = nn.Linear(config.heads * size, config.width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        size, index = self.config.head_size, self.layer.index
        q, gate = ops.halves(self.attn_q(x), size)
        q = self._turned(self.attn_q_norm(q), batch)
        k = self._turned(self.attn_k_norm(self.attn_k(x).heads(size)), batch)
        batch.store(index, k, self.attn_v(x).heads(size))
        attended = batch.attend(index, q, scale=size**-0.5)
        return self.attn_output(ops.formula("{0} * sigmoid({1})", attended, gate))

    def _turned(self, x: Tensor, batch: nn.Batch) -> Tensor:
        """The pairs are dealt out to time, height and width, which differ only inside a picture."""
        rotation = self.config.rotation
        if not batch.pictures:
            return ops.rope(x, batch.positions, rotation)
        turn, axes = np.divmod(np.arange(self.config.head_size) % (rotation.size // 2), 3)
        axes[turn >= np.take(self.config.sections, axes)] = 0
        return rope_by_axes(x, (batch.positions, *batch.pictures.axes), rotation, axes)


class Convolution(nn.Module):
    def __init__(self, channels: int) -> None:
        self.weight = nn.parameter(channels, TAPS)


class Bias(nn.Module):
    def __init__(self, size: int) -> None:
        self.bias = nn.parameter(size)


class DeltaNet(nn.Part):
    def __init__(self, config: Config, layer: Layer) -> None:
        self.config, self.layer, width, heads = config, layer, config.width, config.delta
        if layer.merged_qkv_gate:
            self.attn_qkv_gate = nn.Linear(width, heads.channels + heads.value_width)
        else:
            self.attn_qkv = nn.Linear(width, heads.channels)
            self.attn_gate = nn.Linear(width, heads.value_width)
        if layer.merged_beta_alpha:
            self.ssm_beta_alpha = nn.Linear(width, 2 * heads.value_heads)
        else:
            self.ssm_beta = nn.Linear(width, heads.value_heads)
            self.ssm_alpha = nn.Linear(width, heads.value_heads)
        self.ssm_conv1d = Convolution(heads.channels)
        self.ssm_dt = Bias(heads.value_heads)
        self.ssm_a = nn.parameter(heads.value_heads)  # already −exp(A_log)
        self.ssm_norm = nn.RMSNorm(heads.value_size, config.eps)
        self.ssm_out = nn.Linear(heads.value_width, width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        layer, heads, state = self.layer, self.config.delta, self._state(batch)
        if layer.merged_qkv_gate:
            qkv, gate = _cut(self.attn_qkv_gate(x), heads.channels)
        else:
            qkv, gate = self.attn_qkv(x), self.attn_gate(x)
        if layer.merged_beta_alpha:
            beta, alpha = _cut(self.ssm_beta_alpha(x), heads.value_heads)
        else:
            beta, alpha = self.ssm_beta(x), self.ssm_alpha(x)
        qkv = ops.convolve(qkv, self.ssm_conv1d.weight, state)
        y = ops.delta_rule(qkv, beta, alpha, self.ssm_dt.bias, self.ssm_a, state, self.config.eps)
        gated = ops.formula("{0} * silu({1})", self.ssm_norm(y), gate)
        return self.ssm_out(nn.point("heads", gated))

    def _state(self, batch: nn.Batch) -> ops.DeltaState | ops.DeltaSequences:
        gpu.Trace.current().layer, heads = self.layer.index, self.config.delta
        if not batch.is_cached:
            return ops.DeltaSequences(heads, batch.positions)
        index, shape = self.layer.index, (heads.value_heads, heads.value_size, heads.key_size)
        tail = batch.state(index, nn.Recurrent, (TAPS - 1, heads.channels), heads.channels)
        matrices = batch.state(index, nn.Recurrent, shape, heads.note_size)
        return ops.DeltaState(heads, tail.slots, matrices.slots, tail.routes, batch.is_short)


def _cut(x: Tensor, column: int) -> tuple[Tensor, Tensor]:
    return x.columns(0, column), x.columns(column, x.width - column)


class Block(nn.Module):
    def __init__(self, config: Config, layer: Layer) -> None:
        self.attn_norm = nn.RMSNorm(config.width, config.eps)
        self.mixer = DeltaNet(config, layer) if layer.recurrent else Attention(config, layer)
        self.post_attention_norm = nn.RMSNorm(config.width, config.eps)
        self.mlp = nn.GatedMLP(config.width, config.ffn_width, ops.silu)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = nn.point("mid", x + self.mixer(self.attn_norm(x), batch))
        return x + self.mlp(self.post_attention_norm(x))


class Qwen35(Transformer):
    config: Config
    model_type = "qwen3_5"
    ffn_key = "feed_forward_length"
    sampling = MappingProxyType({"temperature": 1.0, "top_k": 20, "top_p": 0.95})
    gguf_interleaves = True  # its converter deals DeltaNet's value heads out to the key heads
    names: ClassVar = {
        **Transformer.names,
        ".post_attention_layernorm": ".post_attention_norm",
        ".linear_attn.in_proj_qkv": ".attn_qkv",
        ".linear_attn.in_proj_z": ".attn_gate",
        ".linear_attn.in_proj_a": ".ssm_alpha",
        ".linear_attn.in_proj_b": ".ssm_beta",
        ".linear_attn.conv1d": ".ssm_conv1d",
        ".linear_attn.norm": ".ssm_norm",
        ".linear_attn.out_proj": ".ssm_out",
        ".linear_attn.A_log": ".ssm_a",
        ".linear_attn.dt_bias": ".ssm_dt.bias",
    }

    def __init__(self, config: Config, drafts: int = 0) -> None:
        super().__init__(config, [Block(config, layer) for layer in config.layers])
        self._drafts = range(len(self.blk), len(self.blk) + drafts)
        self.interleaved = not config.delta.grouped

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        if (taps := file.count("ssm.conv_kernel")) != TAPS:
            raise UnsupportedError(f"{file.name} convolves {taps} tokens, and tablm only {TAPS}.")
        head_size = file.count("attention.key_length")
        value_heads = file.count("ssm.time_step_rank")
        value_size, rest = divmod(file.count("ssm.inner_size"), value_heads)
        if rest:
            raise file.refusal("ssm.inner_size", file.get("ssm.inner_size"))
        config = Config(
            **read_basics(file),
            layers=_layers(file),
            ffn_width=file.count(cls.ffn_key),
            kv_heads=file.count("attention.head_count_kv"),
            head_size=head_size,
            rotation=read_rotation(file, head_size, interleaved=False),
            sections=_sections(file),
            delta=ops.DeltaHeads(
                file.count("ssm.group_count"),
                file.count("ssm.state_size"),
                value_heads,
                value_size,
                grouped=bool(file.get("ssm.grouped_heads")),
            ),
        )
        return cls(config, drafts=file.layers - len(config.layers))

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        settings, divisors = llama.restate(config, 256, turning=0.25)
        value_heads = config.count("linear_num_value_heads", 32)
        return settings | {
            "rope.dimension_sections": config.rope().values.get("mrope_section", SECTIONS),
            "ssm.conv_kernel": config.count("linear_conv_kernel_dim", 4),
            "ssm.state_size": config.count("linear_key_head_dim", 128),
            "ssm.group_count": config.count("linear_num_key_heads", 16),
            "ssm.time_step_rank": value_heads,
            "ssm.inner_size": value_heads * config.count("linear_value_head_dim", 128),
            "ssm.grouped_heads": True,
        }, divisors

    @classmethod
    def sanitize(cls, name: str, info: TensorInfo) -> TensorInfo:
        if name.endswith("ssm_conv1d.weight") and info.shape[1:2] == (1,):
            return replace(info, shape=info.shape[:1] + info.shape[2:])
        if name.endswith("ssm_a"):
            return adjusted(info, lambda logs: -np.exp(logs))
        adds_one = name.endswith("norm.weight") and not name.endswith("ssm_norm.weight")
        return adjusted(info, lambda gains: gains + 1) if adds_one else info

    def ignores(self, name: str) -> bool:
        drafts = ("mtp.", *(f"blk.{n}." for n in self._drafts))
        return name.startswith(drafts) or super().ignores(name)

    def gguf_orders(self) -> dict[str, Order]:
        delta = self.config.delta
        heads = np.arange(delta.value_heads).reshape(delta.key_heads, -1).T.ravel()
        values = np.arange(delta.value_width).reshape(delta.value_heads, -1)[heads].ravel()
        keys = np.arange(delta.channels - delta.value_width)
        qkv = np.concatenate([keys, len(keys) + values])
        orders = {
            "attn_qkv": Order(qkv),
            "attn_gate": Order(values),
            "attn_qkv_gate": Order(np.concatenate([qkv, len(qkv) + values])),
            "ssm_beta": Order(heads),
            "ssm_alpha": Order(heads),
            "ssm_beta_alpha": Order(np.concatenate([heads, len(heads) + heads])),
            "ssm_out": Order(columns=values),
        }
        return {n: orders[kind] for n in self.linears() if (kind := n.split(".")[-1]) in orders}

    def merged_matrices(self) -> Merged:
        delta, merged = self.config.delta, {}
        for layer in self.config.layers:
            blk = f"blk.{layer.index}"
            if layer.merged_qkv_gate:
                parts = {f"{blk}.attn_qkv": delta.channels, f"{blk}.attn_gate": delta.value_width}
                merged[f"{blk}.attn_qkv_gate"] = parts
            if layer.merged_beta_alpha:
                parts = dict.fromkeys((f"{blk}.ssm_beta", f"{blk}.ssm_alpha"), delta.value_heads)
                merged[f"{blk}.ssm_beta_alpha"] = parts
        return merged


def _sections(file: Hyperparameters) -> tuple[int, ...]:
    stated = file.get("rope.dimension_sections", SECTIONS)
    if not isinstance(stated, list | tuple) or [*map(type, stated[:3])] != [int] * 3:
        raise file.refusal("rope.dimension_sections", stated)
    return tuple(stated[:3])


def _layers(file: Hyperparameters) -> list[Layer]:
    """The last blocks may only draft tokens for speculative decoding. See drafters/mtp.py."""
    drafts = file.count("nextn_predict_layers", 0)
    if drafts >= file.layers:
        raise file.refusal("nextn_predict_layers", drafts)
    return [
        Layer(
            index,
            recurrent=f"blk.{index}.ssm_out.weight" in file.tensors,
            merged_qkv_gate=f"blk.{index}.attn_qkv_gate.weight" in file.tensors,
            merged_beta_alpha=f"blk.{index}.ssm_beta_alpha.weight" in file.tensors,
        )
        for index in range(file.layers - drafts)
    ]
