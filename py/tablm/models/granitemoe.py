"""Granite 3's 1B-A400M and 3B-A800M: Granite, with experts in every layer."""

from typing import ClassVar, Self

from tablm import ops
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import granite, mixtures
from tablm.models.transformer import Settings
from tablm.nn.experts import Experts


class GraniteMoe(granite.Granite):
    model_type = "granitemoe"
    names: ClassVar = {
        **granite.Granite.names,
        ".block_sparse_moe.router.layer": ".ffn_gate_inp",
        ".block_sparse_moe.input_linear": ".ffn_gate_up_exps",
        ".block_sparse_moe.output_linear": ".ffn_down_exps",
    }

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        network = cls(cls.read_config(file))
        for layer, block in enumerate(network.blk):
            mixture = mixtures.read(file, layer, hidden="feed_forward_length")
            block.mlp = Experts(network.config.width, mixture, ops.silu)
        return network

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        settings, divisors = super().restate(config)
        return settings | mixtures.restate(config, 8, 2, settings["feed_forward_length"]), divisors
