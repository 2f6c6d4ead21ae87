"""A fine-tuning run."""

import contextlib
import functools
import weakref

from tablm import gpu
from tablm.engine import Engine
from tablm.engine.adapter import Adapter
from tablm.errors import OutOfMemoryError
from tablm.formats.adapter_files import Head, Pair
from tablm.generation import Model
from tablm.training import fit
from tablm.training.history import Accuracy, Evaluation, History
from tablm.training.lora import lessons
from tablm.training.lora.config import FinetuneConfig
from tablm.training.lora.packing import PackedExamples, report_long_examples
from tablm.training.lora.trainer import HEAD, TRAINERS, AdapterTrainer
from tablm.training.run import Run
from tablm.training.store import RunStore
from tablm.training.trainer import Loss

USUAL_SPARE_BYTES = 256 << 20


async def reserve(
    base: Model, config: FinetuneConfig, variants: dict[str, str], loss: Loss | None
) -> AdapterTrainer:
    """It keeps as many activations as the limit has room for; with no limit, a modest amount."""
    async with base.alone() as engine:
        build = functools.partial(TRAINERS[config.method], engine, loss)
        spare = USUAL_SPARE_BYTES
        if config.memory_limit:
            least = await fit.reserve(config, variants, functools.partial(build, 0))
            spare = config.memory_limit - least.arena.bytes_held
            least.arena.close()
        for share in 1, 0.8:  # a kept value may take a buffer that is larger than itself
            with contextlib.suppress(OutOfMemoryError):
                keeping = functools.partial(build, int(share * spare))
                return await fit.allocate(config, variants, keeping)
        return await fit.reserve(config, variants, functools.partial(build, 0))


class FinetuningRun(Run):
    """Made by `tablm.finetune`. `model` has the live adapter, and `base` is left as it was."""

    task = "finetune"
    config: FinetuneConfig
    data: PackedExamples
    _trainer: AdapterTrainer

    def __init__(
        self,
        base: Model,
        trainer: AdapterTrainer,
        data: PackedExamples,
        store: RunStore | None,
        history: History,
        finish_from: int | None = None,
    ) -> None:
        super().__init__(trainer, data, store, history, finish_from)
        self.base = base

    async def adapter(self) -> Adapter:
        """A copy of the adapter as it is now, to `save` or to give to `model.use_adapter`."""
        arena, network = self._trainer.arena, self._trainer.network
        arena.check()
        # All the copies are queued before the first wait, so they are of one step.
        reads = {
            name: (arena.read(a), arena.read(b), scale)
            for name, (a, b, scale) in self._trainer.low_ranks.items()
        }
        labels = self.config.labels
        head = Head(labels, await self._trainer.weights[HEAD].numpy()) if labels else None
        pairs = {name: Pair(await a, await b * scale) for name, (a, b, scale) in reads.items()}
        name, alpha = self.name or "untitled", self.config.alpha
        return Adapter(name, network, pairs, alpha, interleaved=network.interleaved, head=head)

    async def evaluate(self, examples: object = None) -> Evaluation | Accuracy:
        """The loss on what is held out; or on `examples`, which does not join `evaluations`."""
        if examples is None:
            return await super().evaluate()
        read = await lessons.examples(self.base, examples, method=self.config.method)
        report_long_examples(read, self.config.context, skip=self.config.skip_long)
        async with self._lock:
            await self._recover()
            return await self._loss_on(self.data.rows_of(read))

    def untuned_model(self) -> Model:
        """Another model on `base`'s weights, whatever adapter `base` has on. Close it after use."""
        arena = gpu.Arena(self._trainer.arena.device)
        arena.variants = self._trainer.arena.variants
        return self._make_model(arena, tuned=False)

    async def _reserve(self) -> AdapterTrainer:
        old = self._trainer
        return await reserve(self.base, self.config, old.arena.variants, old.own_loss)

    def _make_model(self, arena: gpu.Arena, *, tuned: bool = True) -> Model:
        base = self.base
        arena.lender = base.engine.arena
        engine = Engine(
            self._trainer.network, arena, base.context, exact=base.engine.exact, kv=base.engine.kv
        )
        engine.borrowed_from = base.engine.origin
        engine.overlay.low_ranks = self._trainer.low_ranks if tuned else {}
        if tuned and self.config.labels:
            engine.overlay.head = self.config.labels, self._trainer.weights[HEAD]
        # The adapter's weights and the base's must last as long as this model.
        weakref.finalize(engine, lambda *_: None, self._trainer.optimizer, base)
        name = f"{base.name} + {self.name or 'untitled'}" if tuned else base.name
        return Model(name, engine, base.tokenizer, base.sampling, base.chat_template)

    async def _sample_text(self) -> str:
        config, data = self.config, self.data
        options = {"max_tokens": config.sample_tokens, "temperature": 0}
        example = (data.held_out_examples or [data.examples.lessons[0].example])[0]
        if config.labels:
            text = config.sample_prompt or example.text
            return f"{text}\n\n{(await self.model.classify(text)).label}"
        asked = [each["content"] for each in example.messages if each["role"] == "user"]
        prompt = config.sample_prompt or (asked[0] if asked else example.text[:40])
        if not (asked and self.base.chat_template):
            return prompt + (await self.model.stream(prompt, **options).finish()).text
        first = example.messages[0]
        chat = self.model.chat(first["content"] if first["role"] == "system" else None)
        return f"{prompt}\n\n{(await chat.send(prompt, **options)).text}"
