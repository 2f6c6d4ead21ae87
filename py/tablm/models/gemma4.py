"""Gemma 4: sliding and full attention.

E2B and E4B share keys between layers, and have an embedding for each layer. The larger ones have
neither, and their full layers make keys and values with one matrix. The 26B-A4B also has experts.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from tablm import nn, ops
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import gemma3, mixtures, transformer
from tablm.models.transformer import Settings, read_basics
from tablm.nn.experts import Experts, Mixture
from tablm.ops import Tensor, experts


@dataclass(frozen=True)
class Layer:
    index: int
    kv_source: int  # the layer whose keys and values it reads: itself, or an earlier one
    window: int | None
    kv_heads: int
    head_size: int
    rotation: ops.Rotation
    ffn_width: int
    keys_are_values: bool = False


@dataclass(frozen=True, kw_only=True)
class Config(transformer.Config):
    per_layer_width: int
    layers: list[Layer]


class Attention(nn.Part):
    def __init__(self, config: Config, layer: Layer) -> None:
        self.layer, self.eps, size = layer, config.eps, layer.head_size
        self.attn_q = nn.Linear(config.width, config.heads * size)
        self.attn_q_norm = nn.RMSNorm(size, config.eps)
        if layer.kv_source == layer.index:
            self.attn_k = nn.Linear(config.width, layer.kv_heads * size)
            self.attn_k_norm = nn.RMSNorm(size, config.eps)
            self.attn_v = (
                None if layer.keys_are_values else nn.Linear(config.width, layer.kv_heads * size)
            )
        self.attn_output = nn.Linear(config.heads * size, config.width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        layer, size = self.layer, self.layer.head_size
        q = ops.rope(self.attn_q_norm(self.attn_q(x).heads(size)), batch.positions, layer.rotation)
        if layer.kv_source == layer.index:
            k = self.attn_k_norm(raw := self.attn_k(x).heads(size))
            v = self.attn_v(x).heads(size) if self.attn_v else raw
            v = ops.rms_norm(v, None, self.eps)  # it has no weight
            batch.store(layer.index, ops.rope(k, batch.positions, layer.rotation), v, layer.window)
        # No 1 / sqrt(size): the norms of q and k already set the size of the scores.
        return self.attn_output(batch.attend(layer.index, q, scale=1.0, source=layer.kv_source))


class Block(nn.Module):
    def __init__(self, config: Config, layer: Layer) -> None:
        width, eps = config.width, config.eps
        self.attn_norm = nn.RMSNorm(width, eps)
        self.attention = Attention(config, layer)
        self.post_attention_norm = nn.RMSNorm(width, eps)
        self.ffn_norm = nn.RMSNorm(width, eps)
        self.mlp = nn.GatedMLP(width, layer.ffn_width, ops.gelu)
        self.post_ffw_norm = nn.RMSNorm(width, eps)
        if config.per_layer_width:
            self.inp_gate = nn.Linear(width, config.per_layer_width)
            self.proj = nn.Linear(config.per_layer_width, width)
            self.post_norm = nn.RMSNorm(width, eps)
        self.layer_output_scale = nn.Scale()

    def __call__(self, x: Tensor, batch: nn.Batch, own_input: Tensor | None = None) -> Tensor:
        x = nn.point("mid", x + self.post_attention_norm(self.attention(self.attn_norm(x), batch)))
        x = x + self.post_ffw_norm(self.feed_forward(x))
        if own_input:
            x = x + self.post_norm(self.proj(ops.gelu(self.inp_gate(x)) * own_input))
        return self.layer_output_scale(x)

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.mlp(self.ffn_norm(x))


class ScaledExperts(Experts):
    """The router has a norm of its own, and each expert a scale."""

    def __init__(self, width: int, mixture: Mixture, eps: float) -> None:
        super().__init__(width, mixture, ops.gelu)
        self.ffn_gate_inp.scale = nn.parameter(width)
        self.ffn_down_exps.scale, self.eps = nn.parameter(mixture.experts), eps

    def route(self, x: Tensor) -> experts.Routes:
        normed = ops.rms_norm(x, self.ffn_gate_inp.scale, self.eps) * x.width**-0.5
        logits = self.ffn_gate_inp(normed)
        return experts.route(logits, self.mixture.used, scales=self.ffn_down_exps.scale)


class BlockWithExperts(Block):
    """They work beside the usual MLP."""

    def __init__(self, config: Config, layer: Layer, mixture: Mixture) -> None:
        super().__init__(config, layer)
        self.post_ffw_norm_1 = nn.RMSNorm(config.width, config.eps)
        self.pre_ffw_norm_2 = nn.RMSNorm(config.width, config.eps)
        self.experts = ScaledExperts(config.width, mixture, config.eps)
        self.post_ffw_norm_2 = nn.RMSNorm(config.width, config.eps)

    def feed_forward(self, x: Tensor) -> Tensor:
        routes = self.experts.route(x)
        dense = self.post_ffw_norm_1(super().feed_forward(x))
        return self.post_ffw_norm_2(self.experts.mix(self.pre_ffw_norm_2(x), routes)) + dense


class PerLayerInputs(nn.Part):
    """A small vector for each layer: half looked up by token, half projected from its embedding."""

    def __init__(self, config: Config) -> None:
        self.size, total = config.per_layer_width, config.per_layer_width * len(config.layers)
        self.per_layer_token_embd = nn.Embedding(config.vocab_size, total)
        self.per_layer_model_proj = nn.Linear(config.width, total)
        self.per_layer_proj_norm = nn.RMSNorm(self.size, config.eps)

    def __call__(self, tokens: Tensor, x: Tensor) -> list[Tensor]:
        looked_up = self.per_layer_token_embd(tokens) * self.size**0.5
        projected = self.per_layer_model_proj(x) * x.width**-0.5
        both = (self.per_layer_proj_norm(projected.heads(self.size)) + looked_up) * 2**-0.5
        return [both.columns(start, self.size) for start in range(0, both.width, self.size)]


class Gemma4(gemma3.Gemma):
    config: Config
    model_type = "gemma4"
    follows: ClassVar[tuple[str, ...]] = ("attention_k_eq_v", "enable_moe_block")
    visible_tokens = ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>')
    names: ClassVar = {
        **gemma3.Gemma.names,
        "embed_tokens_per_layer": "per_layer_token_embd",
        "per_layer_model_projection": "per_layer_model_proj",
        "per_layer_projection_norm": "per_layer_proj_norm",
        ".per_layer_input_gate": ".inp_gate",
        ".per_layer_projection": ".proj",
        ".post_per_layer_input_norm": ".post_norm",
        **mixtures.names(".experts"),
        ".router.proj": ".ffn_gate_inp",
        ".router.scale": ".ffn_gate_inp.scale",
        ".router.per_expert_scale": ".ffn_down_exps.scale",
        ".pre_feedforward_layernorm_2": ".pre_ffw_norm_2",
        **{f".post_feedforward_layernorm_{n}": f".post_ffw_norm_{n}" for n in (1, 2)},
        ".layer_scalar": ".layer_output_scale.weight",
    }
    per_layer_inputs: PerLayerInputs | None = None

    def __init__(self, config: Config) -> None:
        blocks = [Block(config, layer) for layer in config.layers]
        parts = {"per_layer_inputs": PerLayerInputs(config)} if config.per_layer_width else {}
        super().__init__(config, blocks, **parts)
        self.disk_table = "per_layer_token_embd.weight" if parts else None

    def body(self, x: Tensor, batch: nn.Batch) -> Tensor:
        if not self.per_layer_inputs:
            return super().body(x, batch)
        x = nn.expose("embed", x)
        own_inputs = self.per_layer_inputs(batch.tokens, x)
        for layer, block in enumerate(self.blk):
            x = nn.expose(f"layer.{layer}", block(x, batch, own_inputs[layer]))
        return nn.expose("final", self.output_norm(x))

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        config = Config(
            **read_basics(file),
            per_layer_width=file.count("embedding_length_per_layer_input", 0),
            layers=read_layers(file),
            logit_cap=file.number("final_logit_softcapping", 0.0),
        )
        network = cls(config)
        for at, layer in enumerate(config.layers if file.count("expert_count", 0) else ()):
            network.blk[at] = BlockWithExperts(config, layer, mixtures.read(file, at))
        return network

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        # Earlier files give the full layers' sizes once, and later ones for each such layer.
        each = config.part("per_layer_config")
        full = each.part(next(iter(each.values), ""))
        size = full.count("head_dim", config.count("global_head_dim", 512))
        settings, divisors = gemma3.restate(config, size, window=512)
        kv_heads, ffn = settings["attention.head_count_kv"], settings["feed_forward_length"]
        k_eq_v = bool(config.values.get("attention_k_eq_v"))
        fewer = config.count("num_global_key_value_heads", kv_heads) if k_eq_v else kv_heads
        full_kv_heads = full.count("num_key_value_heads", fewer)
        shared = config.count("num_kv_shared_layers", 0, config.layers)
        shared_ffn = 2 * ffn if config.values.get("use_double_wide_mlp") else ffn
        sliding = settings["attention.sliding_window_pattern"]
        if config.values.get("enable_moe_block"):
            settings |= mixtures.restate(config, None, config.count("top_k_experts"), None)
        return settings | {
            "embedding_length_per_layer_input": config.values.get(
                "hidden_size_per_layer_input", 256
            ),
            "feed_forward_length": [ffn] * (config.layers - shared) + [shared_ffn] * shared,
            "attention.head_count_kv": [
                kv_heads if slides else full_kv_heads for slides in sliding
            ],
            "attention.key_length_swa": config.count("head_dim", 256),
            "attention.shared_kv_layers": shared,
            "attention.k_eq_v": k_eq_v,
        }, divisors

    def ignores(self, name: str) -> bool:
        """A layer that reads the keys of another may still have its own k and v."""
        own = re.fullmatch(r"blk\.([0-9]+)\.attn_(k|v|k_norm)\.weight", name)
        return int(own[1]) < len(self.blk) if own else super().ignores(name)

    @property
    def is_multimodal(self) -> bool:
        return True


class Unified(Gemma4):
    """The folder of the 12B."""

    model_type = "gemma4_unified"

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        usual = {"sliding_window": 1024, "max_position_embeddings": 262144}
        return super().restate(config.with_defaults(hidden_size_per_layer_input=0, **usual))


def read_layers(file: Hyperparameters, lent: Mapping[int, int] | None = None) -> list[Layer]:
    """An assistant makes no keys: it is `lent` a layer of the model for each kind of its own."""
    sliding = file.per_layer("attention.sliding_window_pattern", least=0)
    kv_heads = file.per_layer("attention.head_count_kv")
    ffn_widths = file.per_layer("feed_forward_length")
    shared = file.count("attention.shared_kv_layers", 0)
    near_size, far_size = file.count("attention.key_length_swa"), file.count("attention.key_length")
    near = gemma3.near_rotation(file, near_size)
    # Full layers turn only their first pairs: the file divides the other frequencies by 1e30.
    base, turned = file.number("rope.freq_base"), file.count("rope.dimension_count", far_size)
    far = ops.Rotation(turned, base, False, file.rope_divisors(turned))
    # A GGUF says so only by having no attn_v in any full layer.
    values = (f"blk.{at}.attn_v.weight" for at, slides in enumerate(sliding) if not slides)
    k_eq_v = bool(file.get("attention.k_eq_v", file.tensors.keys().isdisjoint(values)))

    layers, latest = [], {**(lent or {})}  # the last layer of each kind that makes keys and values
    for index, slides in enumerate(sliding):
        if not lent and index < file.layers - shared:
            latest[slides] = index
        elif slides not in latest:
            raise file.refusal("attention.shared_kv_layers", shared)
        window = file.count("attention.sliding_window") if slides else None
        size, rotation = (near_size, near) if slides else (far_size, far)
        sizes = kv_heads[index], size, rotation, ffn_widths[index]
        layers.append(Layer(index, latest[slides], window, *sizes, k_eq_v and not slides))
    return layers
