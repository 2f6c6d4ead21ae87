"""ModernBERT: an encoder with RoPE, gated MLPs, no biases, and two sliding layers in three."""

from dataclasses import dataclass
from typing import ClassVar, Self

from tablm import nn, ops
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import encoder
from tablm.models.encoder import Encoder
from tablm.models.recipe import Dense
from tablm.models.transformer import Settings, read_rotation
from tablm.ops import Tensor, activations

MEAN, FIRST = 1, 2  # as GGUF numbers the poolings


@dataclass(frozen=True, kw_only=True)
class Config(encoder.Config):
    sliding: list[bool]
    window: int  # a token sees half of it to each side
    near: ops.Rotation
    far: ops.Rotation


class Norm(nn.RMSNorm):
    """LayerNorm without its bias."""

    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(ops.centered(x))


class Attention(nn.Part):
    def __init__(self, config: Config, layer: int) -> None:
        self.layer, self.size = layer, config.width // config.heads
        self.rotation = config.near if config.sliding[layer] else config.far
        self.reach = config.window // 2 + 1 if config.sliding[layer] else None
        self.attn_qkv = nn.Linear(config.width, 3 * config.width)
        self.attn_output = nn.Linear(config.width, config.width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        qkv = self.attn_qkv(x)
        q, k, v = (qkv.columns(at * x.width, x.width).heads(self.size) for at in range(3))
        q, k = (ops.rope(each, batch.positions, self.rotation) for each in (q, k))
        batch.store(self.layer, k, v, self.reach)
        return self.attn_output(batch.attend(self.layer, q, scale=self.size**-0.5))


class Block(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        self.attn_norm = Norm(config.width, config.eps) if layer else activations.identity
        self.attention = Attention(config, layer)
        self.ffn_norm = Norm(config.width, config.eps)
        self.ffn_up = nn.Linear(config.width, 2 * config.ffn_width)
        self.ffn_down = nn.Linear(config.ffn_width, config.width)
        self.activation, self.hidden = config.activation, config.ffn_width

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = x + self.attention(self.attn_norm(x), batch)
        both = self.ffn_up(self.ffn_norm(x))
        gate, up = both.columns(0, self.hidden), both.columns(self.hidden, self.hidden)
        return x + self.ffn_down(nn.point("neurons", self.activation(gate) * up))


class ModernBert(Encoder):
    model_type = "modernbert"
    names: ClassVar = {
        "embeddings.tok_embeddings": "token_embd",
        "embeddings.norm": "token_embd_norm",
        "final_norm": "output_norm",
        ".attn_norm": ".attn_norm",
        ".attn.Wqkv": ".attn_qkv",
        ".attn.Wo": ".attn_output",
        ".mlp_norm": ".ffn_norm",
        ".mlp.Wi": ".ffn_up",
        ".mlp.Wo": ".ffn_down",
        "head.dense": "cls",
        "head.norm": "cls.norm",
        "classifier": "cls.output",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config, [Block(config, layer) for layer in range(config.layers)])
        self.token_embd_norm = Norm(config.width, config.eps)
        self.output_norm = Norm(config.width, config.eps)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.token_embd_norm(self.token_embd(tokens))

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        basics, key = encoder.read_basics(file), "attention.sliding_window_pattern"
        width, size = basics["width"], basics["width"] // basics["heads"]
        if isinstance(file.get(key), list):
            sliding = file.per_layer(key, least=0)
        else:
            sliding = [layer % file.count(key, 3) for layer in range(file.layers)]
        config = Config(
            **basics,
            sliding=list(map(bool, sliding)),
            window=file.count("attention.sliding_window"),
            near=ops.Rotation(size, file.number("rope.freq_base_swa", 1e4), interleaved=False),
            far=read_rotation(file, size, interleaved=False),
        )
        network = cls(config)
        if "cls.output.weight" in file.tensors:
            activation = activations.named(file.get("classifier.activation", "gelu"), file.name)
            dense = Dense(width, width, activation, biased="cls.bias" in file.tensors)
            pooling = "first" if file.count("classifier.pooling_type", MEAN) == FIRST else "mean"
            network.classify(file, pooling, {"cls": dense, "cls.norm": Norm(width, config.eps)})
        return network

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        values, period = config.values, config.count("global_attn_every_n_layers", 3)
        far, near = config.rope("full_attention"), config.rope("sliding_attention")
        for rope in far, near:
            rope.require("rope_type", "default")
        base = far.number("rope_theta", config.number("global_rope_theta", 160_000))
        near_base = near.number("rope_theta", config.number("local_rope_theta", 1e4))
        settings = encoder.restate(config, config.number("norm_eps", 1e-5)) | {
            "hidden_activation": values.get("hidden_activation", "gelu"),
            "attention.sliding_window": config.count("local_attention", 128),
            "attention.sliding_window_pattern": config.sliding_layers(period, first_full=0),
            "rope.freq_base": base,
            "rope.freq_base_swa": near_base,
            "classifier.activation": values.get("classifier_activation", "gelu"),
            "classifier.pooling_type": MEAN
            if values.get("classifier_pooling") == "mean"
            else FIRST,
        }
        return settings, []
