"""BERT, RoBERTa and XLM-RoBERTa: each token sees its whole text, and a norm follows each sum."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from tablm import gpu, nn, ops
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import encoder
from tablm.models.encoder import Encoder
from tablm.models.recipe import Dense
from tablm.models.transformer import Settings
from tablm.ops import Tensor

FIRST_POSITION = 2  # of RoBERTa, which counts on from its padding token's id


@dataclass(frozen=True, kw_only=True)
class Config(encoder.Config):
    segments: int


class Attention(nn.Part):
    def __init__(self, config: Config, layer: int) -> None:
        self.layer, self.size = layer, config.width // config.heads
        self.attn_q = nn.BiasedLinear(config.width, config.width)
        self.attn_k = nn.BiasedLinear(config.width, config.width)
        self.attn_v = nn.BiasedLinear(config.width, config.width)
        self.attn_output = nn.BiasedLinear(config.width, config.width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        q, k, v = (linear(x).heads(self.size) for linear in (self.attn_q, self.attn_k, self.attn_v))
        batch.store(self.layer, k, v)
        return self.attn_output(batch.attend(self.layer, q, scale=self.size**-0.5))


class Block(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        self.attention = Attention(config, layer)
        self.attn_output_norm = nn.LayerNorm(config.width, config.eps)
        self.ffn_up = nn.BiasedLinear(config.width, config.ffn_width)
        self.ffn_down = nn.BiasedLinear(config.ffn_width, config.width)
        self.layer_output_norm = nn.LayerNorm(config.width, config.eps)
        self.activation = config.activation

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = self.attn_output_norm(x + self.attention(x, batch))
        neurons = nn.point("neurons", self.activation(self.ffn_up(x)))
        return self.layer_output_norm(x + self.ffn_down(neurons))


class Bert(Encoder):
    model_type, outer_name, layers_name = "bert", "bert", "encoder.layer"
    names: ClassVar = {
        "embeddings.word_embeddings": "token_embd",
        "embeddings.token_type_embeddings": "token_types",
        "embeddings.position_embeddings": "position_embd",
        "embeddings.LayerNorm": "token_embd_norm",
        **{f".attention.self.{part}": f".attn_{part[0]}" for part in ("query", "key", "value")},
        ".attention.output.dense": ".attn_output",
        ".attention.output.LayerNorm": ".attn_output_norm",
        ".intermediate.dense": ".ffn_up",
        ".output.dense": ".ffn_down",
        ".output.LayerNorm": ".layer_output_norm",
        "pooler.dense": "cls",
        "classifier": "cls.output",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config, [Block(config, layer) for layer in range(config.layers)])
        self.token_types = nn.Embedding(config.segments, config.width)
        self.position_embd = nn.Embedding(config.context, config.width)
        self.token_embd_norm = nn.LayerNorm(config.width, config.eps)
        del self.output_norm  # the last block ends in one

    def body(self, x: Tensor, batch: nn.Batch) -> Tensor:
        segments = batch.segments or Tensor.constant(np.zeros(x.rows, int))
        x = x + self.token_types(segments) + self.position_embd(batch.positions)
        x = nn.expose("embed", self.token_embd_norm(x))
        for layer, block in enumerate(self.blk):
            x = nn.expose(f"layer.{layer}", block(x, batch))
        return x

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        segments = file.rows_of("token_types.weight")
        network = cls(Config(**encoder.read_basics(file), segments=segments))
        if "cls.output.weight" in file.tensors:
            width = network.config.width
            network.classify(file, "first", {"cls": Dense(width, width, ops.tanh, biased=True)})
        return network

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        for key, usual in {"position_embedding_type": "absolute", "is_decoder": False}.items():
            config.require(key, usual)
        settings = encoder.restate(config, config.number("layer_norm_eps", 1e-12))
        return settings | {"hidden_activation": config.values.get("hidden_act", "gelu")}, []


class Roberta(Bert):
    """GGUF calls it a BERT."""

    model_type = "roberta"
    names: ClassVar = {
        **{theirs: ours for theirs, ours in Bert.names.items() if not ours.startswith("cls")},
        "classifier.dense": "cls",
        "classifier.out_proj": "cls.output",
    }

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        config.require("pad_token_id", FIRST_POSITION - 1)
        settings, _ = super().restate(config)
        return settings | {"context_length": settings["context_length"] - FIRST_POSITION}, []

    @classmethod
    def sanitize(cls, name: str, info: TensorInfo) -> TensorInfo:
        if name != "position_embd.weight" or len(info.shape) != 2:
            return info
        (rows, width), layout = info.shape, gpu.layout(info.type)
        offset = info.offset + FIRST_POSITION * layout.file_bytes(width)
        return replace(info, shape=(rows - FIRST_POSITION, width), offset=offset)


class XLMRoberta(Roberta):
    model_type = "xlm-roberta"
