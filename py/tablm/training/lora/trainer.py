"""The training programs of an adapter."""

import re
import weakref
import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tablm import autograd, gpu, nn, ops
from tablm.engine import Engine
from tablm.errors import UsageError
from tablm.formats.adapter_files import Pairs
from tablm.gpu.recomputing import recompute
from tablm.gpu.view import round_up
from tablm.ops import Tensor
from tablm.ops.tape import Tape
from tablm.training.lora.config import FinetuneConfig, adapted_layers
from tablm.training.lora.packing import LEARNED, POSITIONS, TARGETS, TOKENS
from tablm.training.trainer import Batch, Trainer

CHUNK_LOGITS = 1 << 24  # at a time: 64 rows of Gemma's
FIRST_LOSS_SCALE = 1024  # a short run cannot spare the steps that a larger one would overflow in


class AdapterTrainer(Trainer):
    config: FinetuneConfig

    def __init__(self, base: Engine, config: FinetuneConfig, arena: gpu.Arena) -> None:
        # Not `arena.lender`: with the base closed, the adapter must still be read and saved.
        self.network, self._base_arena = base.network, base.arena
        linears = self.network.linears()
        layers = {name: linears[name] for name in adapted_layers(linears, config.targets)}
        declared = {}
        for name, layer in layers.items():
            declared[f"{name}.a"] = nn.parameter(config.rank, layer.weight.width)
            declared[f"{name}.b"] = nn.parameter(layer.weight.rows, config.rank)
        super().__init__(config, arena, declared)
        weakref.finalize(self.optimizer, arena.close)
        if config.precision == "mixed":
            self.optimizer.set_state(FIRST_LOSS_SCALE)
        weights, scale = self.weights, config.alpha / config.rank
        self.low_ranks = {
            n: nn.LowRank(weights[f"{n}.a"], weights[f"{n}.b"], scale) for n in layers
        }
        self._tokens = Tensor.zeros(arena, self._targets.shape, "U32")
        self._positions = Tensor.zeros(arena, self._targets.shape, "U32")
        self._shares = Tensor.zeros(arena, self._losses.shape)  # of each token in the step's loss
        self._plan_all()

    async def initialize(self, start: Pairs | None = None) -> None:
        """b is zero wherever `start` has no values, so the adapter changes only what that does."""
        for name, (a, b, scale) in self.low_ranks.items():
            random = np.random.default_rng([self.config.seed, zlib.crc32(name.encode())])
            first_a = (random.uniform(-1, 1, a.shape) / a.width**0.5).astype(np.float32)
            if start and name in start:
                first_b, rank = np.zeros(b.shape, np.float32), len(start[name].a)
                first_a[:rank], first_b[:, :rank] = start[name].a, start[name].b / scale
                self.arena.write(b, first_b)
            self.arena.write(a, first_a)
        await self.arena.finish()

    def _tape(self) -> Tape:
        """A large model's activations can overflow f16, so only its products round."""
        tape = Tape(self.arena)
        tape.exact = self.config.precision == "f32"
        return tape

    def _hidden(self) -> Tensor:
        """The input of the head."""
        batch = nn.Batch(self._positions, self.config.context)
        batch.tokens = self._tokens
        with nn.adapted(self.network, self.low_ranks):
            return self.network.body(self.network.embed(self._tokens), batch)

    def _chunks(self) -> Iterator[tuple[int, int]]:
        rows = self._losses.rows
        size = round_up(CHUNK_LOGITS // self.network.vocab_size or 1, 64)  # so ids can be bound
        return ((start, min(size, rows - start)) for start in range(0, rows, size))

    def _chunk_losses(self, hidden: Tensor, start: int) -> Tensor:
        targets = self._targets.column_range(start, hidden.rows)
        losses = ops.cross_entropy(self.network.logits_of(hidden), targets)
        ops.formula("{0}", losses, into=self._losses.row_range(start, hidden.rows))
        return losses

    def _record_losses(self, tape: Tape) -> None:
        hidden = self._hidden()
        for start, count in self._chunks():
            self._chunk_losses(hidden.row_range(start, count), start)

    def _record_gradients(self, tape: Tape) -> None:
        hidden = self._hidden()
        forward, entries = len(tape.dispatches), tape.entries
        # Each chunk of the head goes forward and back before the next one's logits are made.
        slope = Tensor.empty(hidden.shape)
        for start, count in self._chunks():
            part, tape.entries = hidden.row_range(start, count), []
            losses = self._chunk_losses(part, start)
            shares = self._shares.row_range(start, count)
            seed = ops.formula("{0} * {1}", shares, self.optimizer.loss_scale)
            for _, gradient in autograd.gradients(tape, losses, seed, {"the head's input": part}):
                ops.formula("{0}", gradient, into=slope.row_range(start, count))
        tape.entries = entries
        self._store(autograd.gradients(tape, hidden, slope, self.weights))
        ends = [view for name, view in tape.named.items() if re.fullmatch(r"layer\.\d+", name)]
        tape.dispatches = recompute(tape.dispatches, ends, forward)

    def _counted(self, batch: Batch) -> NDArray[np.bool_]:
        return np.asarray(batch[:, LEARNED].ravel() == 1)

    def _write(self, batch: Batch, step_count: int) -> None:
        if self._base_arena.closed and not self.arena.device.lost:
            raise UsageError(
                "The model that this run adapts is closed. Load it, and resume the run."
            )
        self.arena.write(self._tokens, batch[:, TOKENS])
        self.arena.write(self._targets, batch[:, TARGETS])
        self.arena.write(self._positions, batch[:, POSITIONS])
        self.arena.write(self._shares, (batch[:, LEARNED] / step_count).astype(np.float32))
