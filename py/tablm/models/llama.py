"""Llama 2 and 3, and the models of their shape, such as SmolLM2 and Mistral."""

from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar, Self

from tablm import nn, ops
from tablm.errors import UnsupportedError
from tablm.formats import yarn
from tablm.formats.hyperparameters import LARGEST_HEAD, Hyperparameters
from tablm.formats.transformers_config import TransformersConfig, rope_divisors, rope_type
from tablm.models import transformer
from tablm.models.transformer import Settings, Transformer, read_basics, read_rotation
from tablm.ops import Tensor

MISTRAL_MARKERS = ("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]")


@dataclass(frozen=True, kw_only=True)
class Config(transformer.Config):
    layers: int
    ffn_width: int
    kv_heads: int
    head_size: int
    rotation: ops.Rotation
    window: int | None = None


class Attention(nn.Part):
    def __init__(self, config: Config, layer: int) -> None:
        self.config, self.layer, self.scale = config, layer, config.head_size**-0.5
        self.attn_q = nn.Linear(config.width, config.heads * config.head_size)
        self.attn_k = nn.Linear(config.width, config.kv_heads * config.head_size)
        self.attn_v = nn.Linear(config.width, config.kv_heads * config.head_size)
        self.attn_output = nn.Linear(config.heads * config.head_size, config.width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        size, rotation = self.config.head_size, self.config.rotation
        q = ops.rope(self.attn_q(x).heads(size), batch.positions, rotation)
        k = ops.rope(self.attn_k(x).heads(size), batch.positions, rotation)
        batch.store(self.layer, k, self.attn_v(x).heads(size), self.config.window)
        return self.attn_output(batch.attend(self.layer, q, self.scale))


class Block(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        self.attn_norm = nn.RMSNorm(config.width, config.eps)
        self.attention = Attention(config, layer)
        self.ffn_norm = nn.RMSNorm(config.width, config.eps)
        self.mlp = nn.GatedMLP(config.width, config.ffn_width, ops.silu)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = nn.point("mid", x + self.attention(self.attn_norm(x), batch))
        return x + self.mlp(self.ffn_norm(x))


class Llama(Transformer):
    model_type = "llama"
    gguf_interleaves = True  # its converter makes RoPE's pairs neighbours
    sampling = MappingProxyType({"temperature": 0.6, "top_p": 0.9})
    visible_tokens: ClassVar[tuple[str, ...]] = MISTRAL_MARKERS
    residual_outputs = ("attn_output.weight", "ffn_down.weight")

    def __init__(self, config: Config) -> None:
        super().__init__(config, [Block(config, layer) for layer in range(config.layers)])
        self.interleaved, self.head_size = config.rotation.interleaved, config.head_size

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        if file.count("expert_count", 0):
            raise UnsupportedError(
                f"{file.name} is a mixture of experts in the architecture {file.architecture!r}, "
                "where tablm runs only dense models."
            )
        return cls(cls.read_config(file))

    @classmethod
    def read_config(cls, file: Hyperparameters) -> Config:
        basics = read_basics(file)
        size = file.count("attention.key_length", basics["width"] // basics["heads"] or None)
        interleaved = not file.get("rope.half_split") and cls.gguf_interleaves
        return Config(
            **basics,
            layers=file.layers,
            ffn_width=file.count("feed_forward_length"),
            kv_heads=file.count("attention.head_count_kv", basics["heads"]),
            head_size=size,
            rotation=read_rotation(file, size, interleaved=interleaved),
            window=file.count("attention.window", 0) or None,  # only folders state it
        )

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        settings, divisors = restate(config)
        return settings | {"rope.half_split": True}, divisors


class Mistral(Llama):
    """Its GGUFs say llama, and leave out the window of the first Mistral 7B."""

    model_type = "mistral"

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        config = config.with_defaults(num_key_value_heads=8, sliding_window=4096)
        config.require("layer_types", None)
        settings, divisors = super().restate(config)
        return settings | {"attention.window": config.count("sliding_window", 0)}, divisors


class Idefics3(Llama):
    """The folder of SmolVLM, which holds a Llama and a tower."""

    model_type = "idefics3"

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        config.part("text_config").require("model_type", "llama")
        usual = {"num_attention_heads": 32, "max_position_embeddings": 2048}
        return super().restate(config.with_defaults(**usual))


class SmolVLM(Idefics3):
    model_type = "smolvlm"


def restate(
    config: TransformersConfig, head_size: int | None = None, turning: float = 1.0
) -> Settings:
    """With the size of a head, and the share of it that RoPE turns, where the file gives none."""
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    size = config.count("head_dim", head_size or width // heads or 1, LARGEST_HEAD)
    rope = config.rope("full_attention")
    base = rope.number("rope_theta", 1e4)
    turned = int(size * rope.number("partial_rotary_factor", turning, 1)) if turning < 1 else size
    settings = {
        "block_count": config.layers,
        "context_length": config.count("max_position_embeddings"),
        "embedding_length": width,
        "feed_forward_length": config.count("intermediate_size"),
        "attention.head_count": heads,
        "attention.head_count_kv": config.count("num_key_value_heads", heads),
        "attention.key_length": size,
        "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6),
        "rope.freq_base": base,
        "rope.dimension_count": turned,
    }
    if rope_type(rope) == "yarn":
        return settings | yarn.restate(rope), []
    return settings, rope_divisors(rope, turned, base)


def from_shape(shape: nn.Shape) -> Llama:
    return Llama(
        Config(
            vocab_size=shape.vocab_size,
            context=shape.context,
            layers=shape.layers,
            width=shape.width,
            ffn_width=shape.ffn_width,
            heads=shape.heads,
            kv_heads=shape.kv_heads,
            head_size=shape.head_size,
            rotation=ops.Rotation(shape.head_size, shape.rope_base, interleaved=True),
            eps=shape.eps,
            tied_head=shape.tied_head,
        )
    )
