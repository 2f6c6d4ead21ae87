"""A run's programs: recorded once, and replayed for every step."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tablm import fusion, gpu, nn, ops
from tablm.errors import UsageError
from tablm.gpu.arena import Readings
from tablm.gpu.program import DISPATCHES_PER_SUBMIT
from tablm.ops import Tensor
from tablm.ops.tape import Tape
from tablm.training.gradients import value_and_grad
from tablm.training.optimizer import AdamW, Verdict
from tablm.training.settings import Settings
from tablm.training.weights import Weights

Batch = NDArray[np.uint32]  # its first axis is its rows
Outcome = Callable[[], Awaitable[tuple[float, Verdict]]]
Loss = Callable[[Tensor, Tensor], Tensor]  # gives [rows, 1]

MEASURES_IN_FLIGHT = 4  # batches without a backward pass, which take less long than two steps
ALL_IN_ONE_SUBMIT = 1 << 20  # dispatches. pace.js still bounds a submit's time


class Trainer(ABC):
    """Making one allocates all that training will need, so a misfit shows before any work."""

    network: nn.Network
    recomputes: ClassVar[bool] = False
    spare_bytes = 0  # see `value_and_grad`

    def __init__(self, config: Settings, weights: Weights, own_loss: Loss | None) -> None:
        self.config, self.weights, self.own_loss = config, weights, own_loss
        self.arena = arena = weights.arena
        self.optimizer = AdamW(
            weights,
            config.learning_rate,
            betas=config.betas,
            eps=config.adam_eps,
            weight_decay=config.weight_decay,
            clip=config.clip,
        )
        self.rows = rows = config.batch * config.context
        self._targets = Tensor.zeros(arena, (rows,), "U32")
        self._shares = Tensor.zeros(arena, (rows, 1))  # of each token in the step's loss
        self._measures = {"loss": Tensor.zeros(arena, (rows, 1))}
        self._adding = Tensor.zeros(arena, (1,))  # whether the gradients hold earlier batches
        self._seed = Tensor.zeros(arena, (2,), "U32")
        self._plans: dict[str, list[gpu.Dispatch]] = {}
        self.programs: dict[str, gpu.Program] = {}

    @abstractmethod
    def _losses(self, loss: Loss) -> Tensor:
        """Record the network, and `loss` on what it gives."""

    @abstractmethod
    def _counted(self, batch: Batch) -> NDArray[np.bool_]:
        """For each token, whether its loss counts."""

    @abstractmethod
    def _write(self, batch: Batch) -> None: ...

    def _usual_loss(self, logits: Tensor, targets: Tensor, /) -> Tensor:
        return ops.cross_entropy(logits, targets)

    def _checked_loss(self, first: Tensor, second: Tensor) -> Tensor:
        losses = (self.own_loss or self._usual_loss)(first, second)
        if not isinstance(losses, Tensor) or losses.shape != (first.rows, 1):
            raise UsageError(
                f"loss= must give a tensor of [{first.rows}, 1], with a number for each row of "
                f"{first}; not {losses!r:.60}."
            )
        return losses

    def _measured(self, name: str, values: Tensor) -> Tensor:
        self._measures[name].assign(values)
        return values

    def _record_gradients(self) -> None:
        def mean_loss() -> Tensor:
            return (self._measured("loss", self._losses(self._checked_loss)) * self._shares).sum()

        _, gradients = value_and_grad(
            mean_loss, self.weights, recompute=self.recomputes, spare_bytes=self.spare_bytes
        )()
        self.optimizer.store(gradients, self._adding if self.config.accumulation > 1 else None)

    def _plan_all(self) -> None:
        self._plan("gradients", self._record_gradients)
        self._plan("losses", lambda: self._measured("loss", self._losses(self._usual_loss)))
        self._plan("update", self.optimizer.apply)

    def _plan(self, name: str, record: Callable[[], object]) -> None:
        with Tape(self.arena, seed=self._seed) as tape, tape.precision(self.weights.precision):
            record()
        self._plans[name] = fusion.plan(tape)

    async def compile(self) -> None:
        links = (gpu.Program.link(plan, self.arena) for plan in self._plans.values())
        self.programs = dict(zip(self._plans, await asyncio.gather(*links), strict=True))

    def queue_step(
        self, batches: Sequence[Batch], rate: float, first: int, is_early: bool = False
    ) -> Outcome:
        """Submit a whole step. It never waits, so a cancel cannot leave half of one.

        `first` is the number of its first batch in the run, which decides the dropout. A step
        that `is_early` will wait for others anyway, so it takes as few submits as it can.
        """
        counted, reads = np.array(list(map(self._counted, batches))), list[Readings]()
        shares = (counted / counted.sum()).astype(np.float32)
        self.optimizer.learning_rate = rate
        for index, batch in enumerate(batches):
            if len(batches) > 1:
                self.arena.write(self._adding, np.array([index], np.float32))
            self.arena.write(self._seed, np.array([self.config.seed % 2**32, first + index], "u4"))
            self.arena.write(self._shares, shares[index])
            reads.append(Readings(self.arena, self._measures["loss"]))
            self._run("gradients", batch, reads[-1], is_early)
        self.programs["update"].run(readings=(state := Readings(self.arena, self.optimizer.state)))

        async def outcome() -> tuple[float, Verdict]:
            losses = np.concatenate([(await read)[0] for read in reads])[counted.ravel()]
            return float(losses.mean(dtype=np.float64)), self.optimizer.verdict((await state)[0])

        return outcome

    async def means(self, rows: Batch) -> dict[str, float]:
        """Of each measure, over every token that counts, in any number of rows."""
        totals, count, size = dict.fromkeys(self._measures, 0.0), 0, self.config.batch
        in_flight: deque[tuple[NDArray[np.bool_], dict[str, Awaitable[NDArray[Any]]]]] = deque()
        parts = deque(rows[start : start + size] for start in range(0, len(rows), size))
        while parts or in_flight:
            while parts and len(in_flight) < MEASURES_IN_FLIGHT:
                self._run("losses", np.resize(part := parts.popleft(), (size, *rows.shape[1:])))
                reads = {name: self.arena.read(x) for name, x in self._measures.items()}
                in_flight.append((self._counted(part), reads))
            counted, reads = in_flight.popleft()
            for name, read in reads.items():
                totals[name] += float((await read)[: len(counted)][counted].sum(dtype=np.float64))
            count += int(counted.sum())
        return {name: total / count for name, total in totals.items()}

    def _run(
        self, name: str, batch: Batch, readings: Readings | None = None, is_early: bool = False
    ) -> None:
        self.arena.check()
        self._write(batch)
        per_submit = ALL_IN_ONE_SUBMIT if is_early else DISPATCHES_PER_SUBMIT
        self.programs[name].run(per_submit=per_submit, readings=readings)
