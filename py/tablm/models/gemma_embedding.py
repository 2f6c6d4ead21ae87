"""EmbeddingGemma: Gemma 3 that attends in both directions. Two dense stages follow its pooling."""

from dataclasses import replace

from tablm.models import gemma3
from tablm.models.recipe import Recipe
from tablm.models.transformer import NOT_FOR_ENCODERS

PROMPTS = {"query": "task: search result | query: ", "document": "title: none | text: "}


class EmbeddingGemma(gemma3.Gemma3):
    model_type, finetuning_obstacle = "gemma3", NOT_FOR_ENCODERS
    recipe, may_pool = Recipe(bidirectional=True, pooling="mean", prompts=PROMPTS), True

    def __init__(self, config: gemma3.Config) -> None:
        """A token sees half of the window to each side."""
        layers = [replace(it, window=it.window and it.window // 2 + 1) for it in config.layers]
        super().__init__(replace(config, layers=layers))
