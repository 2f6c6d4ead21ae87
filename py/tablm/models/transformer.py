"""What the published architectures share: their skeleton, and the facts that each must state."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from tablm import nn, ops
from tablm.formats import yarn
from tablm.formats.adapter_files import Merged, Order
from tablm.formats.exports import TURNED, pairs_together
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.formats.transformers_tensors import Names
from tablm.models.recipe import Recipe, Stages
from tablm.ops import Tensor

Settings = tuple[dict[str, Any], list[float]]  # GGUF's keys without their prefix; rope_freqs


@dataclass(frozen=True, kw_only=True)
class Config:
    vocab_size: int
    context: int
    width: int
    heads: int
    eps: float
    tied_head: bool
    logit_cap: float = 0.0


def read_basics(
    file: Hyperparameters, eps: str = "attention.layer_norm_rms_epsilon"
) -> dict[str, Any]:
    """The fields of `Config`."""
    return {
        "vocab_size": file.vocab_size,
        "context": file.count("context_length"),
        "width": file.count("embedding_length"),
        "heads": file.count("attention.head_count"),
        "eps": file.number(eps),
        "tied_head": "output.weight" not in file.tensors,
    }


def read_rotation(file: Hyperparameters, head_size: int, *, interleaved: bool) -> ops.Rotation:
    turned = file.count("rope.dimension_count", head_size)
    if turned > head_size:
        raise file.refusal("rope.dimension_count", turned)
    base = file.number("rope.freq_base", 1e4)
    if file.get("rope.scaling.type") == "yarn":
        return ops.Rotation(turned, base, interleaved, *yarn.read(file, turned, base))
    return ops.Rotation(turned, base, interleaved, file.rope_divisors(turned))


class Transformer(nn.Network, ABC):
    """An embedding, blocks, a norm and a head, under their names in GGUF.

    A subclass that states a `model_type` is loaded from the GGUFs that have its file's name as
    their architecture, and from the Hugging Face folders that have this type.
    """

    config: Config
    model_type: ClassVar[str]
    activation: ClassVar[str | None] = "silu"  # as config.json must name it, if it has no choice
    ties_head: ClassVar[bool] = False  # where config.json does not say
    follows: ClassVar[tuple[str, ...]] = ()  # keys of config.json that other families refuse
    adds_bos: ClassVar[bool] = False  # whatever a folder's tokenizer says
    visible_tokens: ClassVar[tuple[str, ...]] = ()  # special in its files, yet part of a reply
    gguf_interleaves: ClassVar[bool] = False  # whether GGUFs reorder any matrix: see `gguf_orders`
    unknown_to_peft: tuple[str, ...] = ()  # matrices that transformers holds in another form
    recipe = Recipe()
    may_pool: ClassVar[bool] = False  # whether a folder is searched for the stages of an embedder
    outer_name: ClassVar[str] = "model"  # what transformers calls all but the head
    layers_name: ClassVar[str] = "layers"
    # transformers' name of each module or tensor, and ours. A leading dot means "in each layer".
    names: ClassVar[Mapping[str, str]] = {
        "embed_tokens": "token_embd",
        "norm": "output_norm",
        "lm_head": "output",
        ".input_layernorm": ".attn_norm",
        **{f".self_attn.{part}_proj": f".attn_{part}" for part in "qkv"},
        **{f".self_attn.{part}_norm": f".attn_{part}_norm" for part in "qk"},
        ".self_attn.o_proj": ".attn_output",
        ".post_attention_layernorm": ".ffn_norm",
        **{f".mlp.{part}_proj": f".ffn_{part}" for part in ("gate", "up", "down")},
    }

    def __init__(self, config: Config, blocks: Sequence[Any], **parts: nn.Module) -> None:
        self.config = config
        self.vocab_size, self.trained_context = config.vocab_size, config.context
        self.token_embd = nn.Embedding(config.vocab_size, config.width)
        vars(self).update(parts)  # here, as saved fine-tuning runs know the order of the weights
        self.blk = list(blocks)
        self.output_norm = nn.RMSNorm(config.width, config.eps)
        self.output = None if config.tied_head else nn.Linear(config.width, config.vocab_size)
        self.stages = Stages({})

    @property
    def architecture(self) -> str:
        return super().architecture.replace("_", "-")

    def embed(self, tokens: Tensor) -> Tensor:
        return self.token_embd(tokens)

    def body(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = nn.expose("embed", x)
        for layer, block in enumerate(self.blk):
            x = nn.expose(f"layer.{layer}", block(x, batch))
        return nn.expose("final", self.output_norm(x))

    def head(self, x: Tensor) -> Tensor:
        logits = self.output(x) if self.output else self.token_embd.as_head(x)
        return ops.softcap(logits, self.config.logit_cap) if self.config.logit_cap else logits

    @classmethod
    @abstractmethod
    def from_gguf(cls, file: Hyperparameters) -> Self: ...

    @classmethod
    @abstractmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        """A folder's config.json as a GGUF would put it, for `from_gguf` to read."""

    @classmethod
    def spellings(cls) -> Names:
        return Names(cls.names, cls.outer_name, cls.layers_name)

    @classmethod
    def sanitize(cls, name: str, info: TensorInfo) -> TensorInfo:
        """A folder's tensor as a GGUF would hold it under this name."""
        return info

    @classmethod
    def regroup(cls, tensors: dict[str, TensorInfo]) -> dict[str, TensorInfo]:
        """A folder's tensors, with those cut apart that a GGUF holds apart."""
        return tensors

    def use_context(self, tokens: int) -> None:
        """Is told, before its first pass, the most tokens that a sequence may have."""

    def ignores(self, name: str) -> bool:
        """Whether files may hold this tensor, though it is no weight and changes nothing."""
        return name == "rope_freqs.weight" or name.startswith(("v.", "a.", "mm."))  # other senses

    def gguf_orders(self) -> dict[str, Order]:
        """How its matrices lie when they are `interleaved`, for their adapters to follow."""
        return {
            name: Order(pairs_together(np.arange(layer.weight.rows)[:, None], self.head_size)[:, 0])
            for name, layer in self.linears().items()
            if self.head_size and name.endswith(TURNED)
        }

    def merged_matrices(self) -> Merged:
        """Those that this file has as one, and transformers as several."""
        return {}

    @property
    def is_multimodal(self) -> bool:
        """Whether transformers keeps it inside a larger model."""
        return False
