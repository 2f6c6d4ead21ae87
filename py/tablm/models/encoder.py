"""What BERT and ModernBERT share: their sizes, and the classifier of a reranker."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tablm.errors import UnsupportedError
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import transformer
from tablm.models.recipe import Dense, Recipe, Stages
from tablm.models.transformer import NOT_FOR_ENCODERS, Transformer
from tablm.ops import Tensor, activations


@dataclass(frozen=True, kw_only=True)
class Config(transformer.Config):
    layers: int
    ffn_width: int
    activation: activations.Activation


def read_basics(file: Hyperparameters) -> dict[str, Any]:
    """The fields of `Config`."""
    basics = transformer.read_basics(file, eps="attention.layer_norm_epsilon")
    file.get("attention.layer_norm_rms_epsilon")  # the converter repeats it under this name
    heads = basics["heads"]
    if basics["width"] % (4 * heads) or file.count("attention.head_count_kv", heads) != heads:
        raise file.refusal("attention.head_count", heads)
    return basics | {
        "layers": file.layers,
        "ffn_width": file.count("feed_forward_length"),
        "activation": activations.named(file.get("hidden_activation", "gelu"), file.name),
    }


def restate(config: TransformersConfig, eps: float) -> dict[str, Any]:
    return {
        "block_count": config.layers,
        "context_length": config.count("max_position_embeddings"),
        "embedding_length": config.count("hidden_size"),
        "feed_forward_length": config.count("intermediate_size"),
        "attention.head_count": config.count("num_attention_heads"),
        "attention.layer_norm_epsilon": eps,
    }


class Encoder(Transformer):
    activation, ties_head, finetuning_obstacle = None, True, NOT_FOR_ENCODERS
    recipe, may_pool = Recipe(bidirectional=True), True

    def classify(
        self, file: Hyperparameters, pooling: str, layers: Mapping[str, Callable[[Tensor], Tensor]]
    ) -> None:
        """Make it a reranker, whose pooled vector goes through these layers and then to a score."""
        if (labels := file.rows_of("cls.output.weight")) != 1:
            raise UnsupportedError(
                f"{file.name} is a classifier with {labels:,} labels. tablm runs those with one "
                "score, which rerank."
            )
        if "cls.weight" not in file.tensors:
            raise UnsupportedError(
                f"{file.name} lacks the layer before its classifier, which llama.cpp's converter "
                "drops, and its scores would be wrong. Load the model's Hugging Face folder."
            )
        output = Dense(self.config.width, 1, biased="cls.output.bias" in file.tensors)
        self.stages = Stages({**layers, "cls.output": output})
        self.recipe = replace(self.recipe, pooling=pooling, ranks=True)

    def ignores(self, name: str) -> bool:
        """The heads that it was pretrained with."""
        heads = "pooler.", "roberta.pooler.", "lm_head.", "decoder."
        return name.startswith(heads if self.recipe.ranks else ("cls.", *heads))
