"""The training programs of an adapter, for each method."""

import weakref
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tablm import autograd, gpu, nn, ops
from tablm.engine import Engine
from tablm.errors import UsageError
from tablm.formats.adapter_files import Pairs
from tablm.gpu.view import round_up
from tablm.ops import Tensor
from tablm.ops.embed import SortedTokens
from tablm.training.lora.config import FinetuneConfig, adapted_layers
from tablm.training.lora.packing import COUNTED, LEARNED, POSITIONS, TARGETS, TOKENS, Side
from tablm.training.trainer import Batch, Loss, Trainer
from tablm.training.weights import STEADY_LOSS_SCALE, Weights

CHUNK_LOGITS = 1 << 24  # at a time, at least: 64 rows of Gemma's
MOST_CHUNKS = 16  # as each reads the head's weights twice
HEAD = "score.weight"


class AdapterTrainer(Trainer):
    """It learns to write the learned tokens."""

    config: FinetuneConfig
    recomputes = True

    def __init__(
        self,
        base: Engine,
        loss: Loss | None,
        spare_bytes: int,
        config: FinetuneConfig,
        arena: gpu.Arena,
    ) -> None:
        self.spare_bytes = spare_bytes
        # Not `arena.lender`: with the base closed, the adapter must still be read and saved.
        self.network, self._base_arena = base.network, base.arena
        linears = self.network.linears()
        layers = {name: linears[name].weight for name in adapted_layers(linears, config.targets)}
        declared = {}
        for name, w in layers.items():  # b is zero, so that a new adapter changes nothing
            declared[f"{name}.a"] = nn.parameter(
                config.rank, w.width, init=nn.uniform(w.width**-0.5)
            )
            declared[f"{name}.b"] = nn.parameter(w.rows, config.rank, init=0)
        if config.labels:
            width = self.network.parameters()["token_embd.weight"].width
            declared[HEAD] = nn.parameter(len(config.labels), width, init=0)
        # A large model's activations can overflow f16, so only its products round.
        weights = Weights(arena, declared, "products" if config.precision == "mixed" else "f32")
        super().__init__(config, weights, loss)
        weakref.finalize(self.optimizer, arena.close)
        if config.precision == "mixed":  # a short run cannot spare steps to find a scale in
            self.optimizer.set_state(STEADY_LOSS_SCALE)
        scale = config.alpha / config.rank
        self.low_ranks = {
            n: nn.LowRank(weights[f"{n}.a"], weights[f"{n}.b"], scale) for n in layers
        }
        self._tokens, self._positions = (Tensor.zeros(arena, (self.rows,), "U32") for _ in range(2))
        self._plan_all()

    async def initialize(self, start: Pairs | None = None) -> None:
        """With a larger rank than `start` has, the rest is as in a new adapter."""
        await self.weights.initialize(self.config.seed)
        for name, pair in (start or {}).items():
            a, b, scale = self.low_ranks[name]
            a.row_range(0, len(pair.a)).assign(pair.a)
            b.assign(np.pad(pair.b / scale, [(0, 0), (0, b.width - len(pair.a))]))

    def _hidden(self, low_ranks: Mapping[str, nn.LowRank]) -> Tensor:
        """The input of the head."""
        batch = nn.Batch(self._positions, self.config.context)
        batch.tokens = self._tokens
        with nn.adapted(self.network, low_ranks):
            return self.network.body(self.network.embed(self._tokens), batch)

    def _of_logits(self, hidden: Tensor, loss: Loss) -> Tensor:
        def chunk(part: Tensor, first: int) -> Tensor:
            return loss(self.network.logits_of(part), self._targets.column_range(first, part.rows))

        vocab_size = self.network.vocab_size
        rows = max(CHUNK_LOGITS // vocab_size, self.rows // MOST_CHUNKS)
        rows = min(rows, self.arena.device.binding_limit // (8 * vocab_size))
        return autograd.row_by_row(chunk, hidden, round_up(rows or 1, 64))  # so ids can be bound

    def _losses(self, loss: Loss) -> Tensor:
        return self._of_logits(self._hidden(self.low_ranks), loss)

    def _counted(self, batch: Batch) -> NDArray[np.bool_]:
        return np.asarray(batch[:, COUNTED].ravel() == 1)

    def _write(self, batch: Batch) -> None:
        if self._base_arena.closed:
            raise UsageError(
                "The model that this run adapts is closed. Load it, and resume the run."
            )
        self.arena.write(self._tokens, batch[:, TOKENS])
        self.arena.write(self._targets, batch[:, TARGETS])
        self.arena.write(self._positions, batch[:, POSITIONS])


class ClassifierTrainer(AdapterTrainer):
    """A new head scores the labels, from a text's last token."""

    def _plan_all(self) -> None:
        self._measures["accuracy"] = Tensor.zeros(self.arena, (self.rows, 1))
        super()._plan_all()

    def _losses(self, loss: Loss) -> Tensor:
        logits = ops.matmul(self._hidden(self.low_ranks), self.weights[HEAD])
        rivals = ops.formula("vec4f({0} >= {1})", logits, ops.gather(logits, self._targets)).sum(1)
        self._measured("accuracy", ops.formula("vec4f({0} == vec4f(1.0))", rivals))
        return loss(logits, self._targets)


class PreferenceTrainer(AdapterTrainer):
    """Direct preference optimization. A pair's loss stands at the place of its first token."""

    def _plan_all(self) -> None:
        self._reference, self._measures["accuracy"], *self._sides = (
            Tensor.zeros(self.arena, (self.rows, 1)) for _ in range(4)
        )
        self._pairs = SortedTokens.allocate(self.arena, self.rows)  # the place of each token's
        self._plan("reference", lambda: self._reference.assign(self._surprises({})))
        super()._plan_all()

    def _surprises(self, low_ranks: Mapping[str, nn.LowRank]) -> Tensor:
        return self._of_logits(self._hidden(low_ranks), ops.cross_entropy)

    def _losses(self, loss: Loss) -> Tensor:
        log_ratios = self._reference - self._surprises(self.low_ranks)
        chosen, rejected = (
            ops.segment_sum(log_ratios * side, self._pairs, self.rows) for side in self._sides
        )
        self._measured("accuracy", ops.formula("vec4f({0} > {1})", chosen, rejected))
        return loss(chosen, rejected)

    def _usual_loss(self, chosen: Tensor, rejected: Tensor, /) -> Tensor:
        return -ops.log_sigmoid(self.config.beta * (chosen - rejected))

    def _write(self, batch: Batch) -> None:
        super()._write(batch)
        for tensor, side in zip(self._sides, (Side.CHOSEN, Side.REJECTED), strict=True):
            self.arena.write(tensor, (batch[:, LEARNED] == side).astype(np.float32))
        starts = self._counted(batch) * np.arange(self.rows)
        self._pairs.write(self.arena, np.maximum.accumulate(starts))
        self.programs["reference"].run()


TRAINERS = {"sft": AdapterTrainer, "dpo": PreferenceTrainer, "classify": ClassifierTrainer}
