"""Gemma 4's assistant: a few narrow layers, which attend to the keys of the model itself."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm import nn
from tablm.formats import transformers_config
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_tensors import Names
from tablm.models import Translation, gemma4
from tablm.models.transformer import read_basics
from tablm.ops import Tensor
from tablm.ops.centroids import nearest_logits
from tablm.ops.split import side_by_side

ARCHITECTURE = "gemma4-assistant"
FOLDERS = {"gemma4_assistant": gemma4.Gemma4, "gemma4_unified_assistant": gemma4.Unified}
ORDERING = "masked_embedding.token_ordering"
NAMES = Names(
    {
        **gemma4.Gemma4.names,
        **{f"{side}_projection": f"nextn.{side}_projection" for side in ("pre", "post")},
        "masked_embedding.centroids": "centroids",
    }
)


class Projections(nn.Module):
    def __init__(self, width: int, model_width: int) -> None:
        self.pre_projection = nn.Linear(2 * model_width, width)
        self.post_projection = nn.Linear(width, model_width)


class Centroids(nn.Linear):
    """Scores clusters of tokens. Only the tokens of the `used` best clusters get a logit."""

    def __init__(self, width: int, clusters: NDArray[Any], used: int) -> None:
        """`clusters` has a row of tokens for each."""
        super().__init__(width, len(clusters))
        self.cluster_of = Tensor.constant(np.argsort(clusters.ravel()) // clusters.shape[1])
        self.used = used

    def logits(self, x: Tensor, table: Tensor) -> Tensor:
        return nearest_logits(x, table, self(x), self.cluster_of, self.used)


class Assistant(nn.DraftHead):
    has_cache = False
    token_embd: nn.Linear | None
    output: nn.Linear | None

    def __init__(
        self, model: gemma4.Gemma4, file: Hyperparameters, centroids: Centroids | None
    ) -> None:
        lent = {int(bool(each.window)): each.kv_source for each in model.config.layers}
        first, layers = len(model.blk), gemma4.read_layers(file, lent)
        layers = [replace(layer, index=first + layer.index) for layer in layers]
        self.config = config = gemma4.Config(**read_basics(file), per_layer_width=0, layers=layers)
        for layer in layers:  # else only the first guess would show it, long after the load
            if config.heads % layer.kv_heads:
                raise file.refusal("attention.head_count", config.heads)
            if (turned := layer.rotation.size) % 8 or turned > layer.head_size:
                raise file.refusal("rope.dimension_count" + "_swa" * bool(layer.window), turned)
        self.width = file.count("embedding_length_out")
        self.nextn = Projections(config.width, self.width)
        self.blk = [gemma4.Block(config, layer) for layer in layers]
        self.output_norm = nn.RMSNorm(config.width, config.eps)
        head = nn.Linear(config.width, config.vocab_size)
        # It never looks a token up in its own table, which is only its head.
        self.token_embd, self.output = (head, None) if config.tied_head else (None, head)
        self.centroids = centroids

    def __call__(
        self, network: nn.Network, hidden: Tensor, batch: nn.Batch
    ) -> tuple[Tensor, Tensor]:
        for source, layer in {layer.kv_source: layer for layer in self.config.layers}.items():
            # transformers' mask lets it see one key more than its window.
            batch.recall(source, (layer.kv_heads, layer.head_size), layer.window, further=1)
        x = self.nextn.pre_projection(side_by_side(network.embed(batch.tokens), hidden))
        for block in self.blk:
            x = block(x, batch)
        x, head = self.output_norm(x), self.token_embd or self.output
        assert head
        logits = self.centroids.logits(x, head.weight) if self.centroids else head(x)
        return logits, self.nextn.post_projection(x)

    def sizes(self, model: gemma4.Gemma4) -> dict[str, tuple[object, object]]:
        """What it must share with the model: its own, then the model's."""
        found: dict[str, tuple[object, object]] = {
            "width": (self.nextn.post_projection.weight.rows, model.config.width)
        }
        for own in self.config.layers:
            theirs, kind = model.config.layers[own.kv_source], "sliding" if own.window else "full"
            found[f"number of key heads in {kind} layers"] = own.kv_heads, theirs.kv_heads
            found[f"head size in {kind} layers"] = own.head_size, theirs.head_size
            found[f"window in {kind} layers"] = own.window, theirs.window
        return found


def translate(document: Mapping[str, Any], name: str) -> Translation:
    """As `models.translate`."""
    config = transformers_config.of_text_model(document, name)
    family = FOLDERS[document["model_type"]]
    transformers_config.refuse_what_would_be_ignored(
        config, family.activation, followed=["attention_k_eq_v"]
    )
    settings, rope_freqs = family.restate(config)
    settings["embedding_length_out"] = config.count("backbone_hidden_size", 1536)
    metadata = {f"{ARCHITECTURE}.{key}": value for key, value in settings.items()}
    metadata["general.architecture"] = ARCHITECTURE
    tied = bool(config.values.get("tie_word_embeddings", True))
    return Translation(family, metadata, rope_freqs, tied)
