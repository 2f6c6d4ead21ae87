"""The training programs of a whole network."""

import weakref
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from tablm import gpu, models, nn
from tablm.nn.network import checked_logits
from tablm.ops import Tensor
from tablm.ops.embed import SortedTokens
from tablm.training.config import Config
from tablm.training.trainer import Batch, Loss, Trainer
from tablm.training.weights import Weights


class Pretrainer(Trainer):
    """Its batches are [batch, context + 1]."""

    config: Config

    def __init__(
        self,
        config: Config,
        arena: gpu.Arena,
        stored: Collection[str] = (),
        loss: Loss | None = None,
    ) -> None:
        """`stored` names the weights of the file that it will go on from."""
        self.network = network = models.from_shape(config.shape, stored)
        # The weights live as long as anything can run them, such as a model that outlives its run.
        weakref.finalize(network, arena.close)
        super().__init__(config, Weights(arena, network.parameters(), config.precision), loss)
        network.bind(lambda name, _: self.weights[name])
        self._tokens = SortedTokens.allocate(arena, self.rows, config.vocab_size)
        self._positions = SortedTokens.allocate(arena, self.rows, config.context)  # for a table
        self._plan_all()
        self._positions.write(arena, np.arange(self.rows) % config.context)

    async def initialize(self) -> None:
        config = self.config
        await self.weights.initialize(config.seed, config.init_std, self.network.residual_outputs)

    def _losses(self, loss: Loss) -> Tensor:
        logits = self.network(self._tokens, nn.Batch(self._positions, self.config.context))
        return loss(checked_logits(self.network, logits, self.rows), self._targets)

    def _counted(self, batch: Batch) -> NDArray[np.bool_]:
        return np.ones(batch[:, 1:].size, bool)

    def _write(self, batch: Batch) -> None:
        self._tokens.write(self.arena, batch[:, :-1].ravel())
        self.arena.write(self._targets, batch[:, 1:])
