"""Qwen3.5-35B-A3B and its like: Qwen3.5, with experts, and one more that every token uses."""

from contextlib import nullcontext
from typing import ClassVar, Self

from tablm import gpu, nn, ops
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import mixtures, qwen35
from tablm.models.transformer import Settings
from tablm.nn.experts import Experts, Mixture
from tablm.ops import Tensor
from tablm.ops.matvec import MATVEC_ROWS
from tablm.ops.tape import exactly


class ExpertsAndShared(Experts):
    def __init__(self, width: int, mixture: Mixture, shared: int) -> None:
        super().__init__(width, mixture, ops.silu)
        self.ffn_gate_inp_shexp = nn.Linear(width, 1)
        self.ffn_gate_shexp = nn.Linear(width, shared)
        self.ffn_up_shexp = nn.Linear(width, shared)
        self.ffn_down_shexp = nn.Linear(shared, width)

    def __call__(self, x: Tensor) -> Tensor:
        routes, weight = self.route(x), ops.sigmoid(self.ffn_gate_inp_shexp(x))
        # Reading x unrounded, as the router does, lets a step's products share its dispatch.
        with exactly() if x.rows <= MATVEC_ROWS else nullcontext():
            neurons = ops.silu(self.ffn_gate_shexp(x)) * self.ffn_up_shexp(x)
        shared = self.ffn_down_shexp(nn.point("neurons", neurons)) * weight
        if routes.are_few:  # a mat-vec that rounds x again saves the dispatch of a shared rounding
            gpu.Trace.current().conversions.clear()
        return nn.point("mlp", self.mix(x, routes) + shared)


class Qwen35Moe(qwen35.Qwen35):
    model_type = "qwen3_5_moe"
    ffn_key = "expert_shared_feed_forward_length"
    names: ClassVar = {
        **qwen35.Qwen35.names,
        **mixtures.names(".mlp.experts"),
        **{f".mlp.shared_expert.{p}_proj": f".ffn_{p}_shexp" for p in ("gate", "up", "down")},
        ".mlp.gate": ".ffn_gate_inp",
        ".mlp.shared_expert_gate": ".ffn_gate_inp_shexp",
    }

    @classmethod
    def from_gguf(cls, file: Hyperparameters) -> Self:
        network = super().from_gguf(file)
        file.get("feed_forward_length")  # of no layer, though some files state it
        width, shared = network.config.width, network.config.ffn_width
        for layer, block in enumerate(network.blk):
            block.mlp = ExpertsAndShared(width, mixtures.read(file, layer), shared)
        return network

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        shared = config.count("shared_expert_intermediate_size", 512)
        config = config.with_defaults(intermediate_size=shared, num_key_value_heads=2)
        settings, divisors = super().restate(config)
        return settings | mixtures.restate(config, 256, 8, 512) | {cls.ffn_key: shared}, divisors
