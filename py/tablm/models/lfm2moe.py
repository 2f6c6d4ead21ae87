"""LFM2-8B-A1B and its like: LFM2, with experts in all but the first layers."""

from typing import ClassVar, Self

from tablm import nn, ops
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import lfm2, mixtures
from tablm.models.qwen35 import Bias
from tablm.models.transformer import Settings
from tablm.nn.experts import Experts, Mixture
from tablm.ops import experts


class BalancedExperts(Experts):
    """A bias, with which training evened out their work, sways the choice but not the weights."""

    def __init__(self, width: int, mixture: Mixture) -> None:
        super().__init__(width, mixture, ops.silu)
        self.exp_probs_b = Bias(mixture.experts)

    def route(self, x: nn.Tensor) -> experts.Routes:
        logits = self.ffn_gate_inp(x)
        return experts.route(logits, self.mixture.used, sigmoid=True, bias=self.exp_probs_b.bias)


class Lfm2Moe(lfm2.Lfm2):
    model_type = "lfm2_moe"
    names: ClassVar = {
        **lfm2.Lfm2.names,
        ".feed_forward.gate": ".ffn_gate_inp",
        ".feed_forward.expert_bias": ".exp_probs_b.bias",
        ".feed_forward.experts.w1": ".ffn_gate_exps.weight",
        ".feed_forward.experts.w3": ".ffn_up_exps.weight",
        ".feed_forward.experts.w2": ".ffn_down_exps.weight",
    }

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        network = super().from_gguf(file)
        for layer in range(file.count("leading_dense_block_count", 0), file.layers):
            mixture = mixtures.read(file, layer, gating=mixtures.SIGMOID)
            network.blk[layer].mlp = BalancedExperts(network.config.width, mixture)
        return network

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        config = config.with_defaults(block_auto_adjust_ff_dim=False, num_dense_layers=2)
        config.require("routed_scaling_factor", 1)
        config.require("use_expert_bias", True)
        settings, divisors = super().restate(config)
        dense = {"leading_dense_block_count": config.count("num_dense_layers", 0)}
        return settings | mixtures.restate(config, 32, 4, 1792) | dense, divisors
