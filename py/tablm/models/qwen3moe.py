"""Qwen3-30B-A3B, Qwen3-Coder and their like: Qwen3, with experts in every layer."""

from typing import ClassVar, Self

from tablm import ops
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import llama, mixtures, qwen3
from tablm.models.transformer import Settings
from tablm.nn.experts import Experts


class Qwen3Moe(qwen3.Qwen3):
    model_type, may_pool = "qwen3_moe", False
    names: ClassVar = {
        **qwen3.Qwen3.names,
        **mixtures.names(".mlp.experts"),
        ".mlp.gate": ".ffn_gate_inp",
    }

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        network = cls(cls.read_config(file))
        for layer, block in enumerate(network.blk):
            block.mlp = Experts(network.config.width, mixtures.read(file, layer), ops.silu)
        return network

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        config = config.with_defaults(norm_topk_prob=False, num_key_value_heads=4)
        config.require("decoder_sparse_step", 1)
        config.require("mlp_only_layers", [])
        settings, divisors = llama.restate(config)
        return settings | mixtures.restate(config, 128, 8, 768), divisors
