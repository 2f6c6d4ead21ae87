"""GPT-2: learned positions, LayerNorm, and a bias on every matrix."""

import contextlib
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import ClassVar, Self

from tablm import gpu, nn, ops
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import MOST_LAYERS, Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.formats.transformers_tensors import adjusted
from tablm.models import transformer
from tablm.models.transformer import Settings, Transformer, read_basics
from tablm.ops import Tensor
from tablm.ops.tape import exactly

# Settings of config.json that change the results, and the only value of each that is followed.
USUAL = {
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
}


@dataclass(frozen=True, kw_only=True)
class Config(transformer.Config):
    layers: int
    ffn_width: int


class Attention(nn.Part):
    def __init__(self, config: Config, layer: int) -> None:
        self.layer, self.size = layer, config.width // config.heads
        self.attn_qkv = nn.BiasedLinear(config.width, 3 * config.width)
        self.attn_output = nn.BiasedLinear(config.width, config.width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        qkv = self.attn_qkv(x)
        q, k, v = (qkv.columns(at * x.width, x.width).heads(self.size) for at in range(3))
        batch.store(self.layer, k, v)
        return self.attn_output(batch.attend(self.layer, q, scale=self.size**-0.5))


class MLP(nn.Part):
    def __init__(self, config: Config) -> None:
        self.ffn_up = nn.BiasedLinear(config.width, config.ffn_width)
        self.ffn_down = nn.BiasedLinear(config.ffn_width, config.width)

    def __call__(self, x: Tensor) -> Tensor:
        return nn.point("mlp", self.ffn_down(nn.point("neurons", ops.gelu(self.ffn_up(x)))))


class Block(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        self.attn_norm = nn.LayerNorm(config.width, config.eps)
        self.attention = Attention(config, layer)
        self.ffn_norm = nn.LayerNorm(config.width, config.eps)
        self.mlp = MLP(config)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = nn.point("mid", x + self.attention(self.attn_norm(x), batch))
        return x + self.mlp(self.ffn_norm(x))


class GPT2(Transformer):
    model_type, ties_head = "gpt2", True
    sampling = MappingProxyType({"temperature": 1.0, "top_k": 40})
    outer_name, layers_name = "transformer", "h"
    names: ClassVar = {
        "wte": "token_embd",
        "wpe": "position_embd",
        "ln_f": "output_norm",
        "lm_head": "output",
        ".ln_1": ".attn_norm",
        ".attn.c_attn": ".attn_qkv",
        ".attn.c_proj": ".attn_output",
        ".ln_2": ".ffn_norm",
        ".mlp.c_fc": ".ffn_up",
        ".mlp.c_proj": ".ffn_down",
    }
    position_embd: nn.Embedding

    def __init__(self, config: Config) -> None:
        blocks = [Block(config, layer) for layer in range(config.layers)]
        super().__init__(config, blocks, position_embd=nn.Embedding(config.context, config.width))
        self.output_norm = nn.LayerNorm(config.width, config.eps)

    def body(self, x: Tensor, batch: nn.Batch) -> Tensor:
        return super().body(x + self.position_embd(batch.positions), batch)

    def head(self, x: Tensor) -> Tensor:
        """A few of its inputs are huge, so rounding them to bytes would cost 4% in perplexity."""
        could_round = gpu.layout((self.output or self.token_embd).weight.dtype).quantized
        with exactly() if could_round else contextlib.nullcontext():
            return super().head(x)

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        basics = read_basics(file, eps="attention.layer_norm_epsilon")
        if basics["width"] % (4 * basics["heads"]):
            raise file.refusal("attention.head_count", basics["heads"])
        return cls(
            Config(**basics, layers=file.layers, ffn_width=file.count("feed_forward_length"))
        )

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        for key, usual in USUAL.items():
            config.require(key, usual)
        width = config.count("n_embd", 768)
        settings = {
            "block_count": config.count("n_layer", 12, MOST_LAYERS),
            "context_length": config.count("n_positions", 1024),
            "embedding_length": width,
            "feed_forward_length": config.count("n_inner", 4 * width),
            "attention.head_count": config.count("n_head", 12),
            "attention.layer_norm_epsilon": config.number("layer_norm_epsilon", 1e-5),
        }
        return settings, []

    @classmethod
    def sanitize(cls, name: str, info: TensorInfo) -> TensorInfo:
        """A folder has the layers' matrices as [inputs, outputs]."""
        if not name.startswith("blk.") or len(stored := info.shape) != 2:
            return info
        return adjusted(replace(info, shape=stored[::-1]), lambda w: w.reshape(stored).T)
