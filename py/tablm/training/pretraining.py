"""`tablm.pretrain`: starting a run, or going on with a saved one."""

from collections.abc import Collection, Coroutine
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from tablm import gpu, tuning
from tablm.engine import Engine
from tablm.errors import UsageError
from tablm.generation import Model, Sampling, stepping
from tablm.loading import weights
from tablm.loading.saved_model import open_saved_model
from tablm.storage.remote import open_source
from tablm.tasks import together
from tablm.training import fit, resuming
from tablm.training.checkpoint import Checkpoint
from tablm.training.config import Config, preset_config
from tablm.training.data import Dataset, reopen
from tablm.training.history import History
from tablm.training.pretrainer import Pretrainer
from tablm.training.run import Run
from tablm.training.store import RunStore
from tablm.training.trainer import Loss

LEAST_STEPS = 8000
MOST_WARMUP_SHARE = 0.1  # of a run, unless `warmup_tokens` is given


class PretrainingRun(Run):
    """Made by `tablm.pretrain`."""

    task = "pretrain"
    config: Config
    data: Dataset

    async def _get_ready(self, filling: Coroutine[Any, Any, object]) -> "PretrainingRun":
        """While the GPU compiles the steps, Python has time for the weights and for the kernels of
        a sample, which would hold up the steps later. A software GPU has no cores to spare.
        """
        jobs = [self._trainer.compile(), filling]
        if self.config.sample_every and not self._trainer.arena.device.is_software:
            jobs.append(stepping.prepare(self.model.engine))
        await together(*jobs)
        return self

    async def _reserve(self) -> Pretrainer:
        old = self._trainer
        return await _reserve(self.config, old.arena.variants, old.weights, old.own_loss)

    def _make_model(self, arena: gpu.Arena) -> Model:
        network = self._trainer.network
        return Model(
            self.name or "untitled",
            Engine(network, arena, self.config.context, exact=True),
            self.data.tokenizer,
            Sampling(**network.sampling),
            tokenizer_json=self.data.tokenizer_json,
        )

    async def _sample_text(self) -> str:
        config, tokenizer = self.config, self.data.tokenizer
        prompt = tokenizer.encode(config.sample_prompt)[-(config.context // 2) :]
        out = await self.model.generate(prompt, max_tokens=config.sample_tokens, seed=config.seed)
        return tokenizer.decode(prompt) + out.text


async def pretrain(
    data: Dataset | None = None,
    *,
    preset: str | None = None,
    name: str | None = None,
    start_from: object = None,
    loss: Loss | None = None,
    **settings: Any,
) -> PretrainingRun:
    """A run that is ready to `train`. If one of this `name` is saved, it goes on from there.

    data        from `tablm.dataset`. A saved run can find its own
    preset      "tiny" (the default), "small", "tabgpt" or "llama"
    name        saves the run in browser storage. Without one, it lasts as long as the page
    start_from  a URL or File of saved weights, tablm's or TabGPT's, in place of random ones
    loss        in place of `ops.cross_entropy`: a function of the logits and the targets
    settings    any field of `tablm.training.Config`, such as seed=1, layers=6 or batch=8
    """
    if data is not None and not isinstance(data, Dataset):
        raise UsageError(f"data must come from `await tablm.dataset(...)`, not {data!r:.60}.")
    resuming.check_loss(loss)
    config = preset_config(preset or "tiny")
    config.check_names(settings)  # now, so that a typo does not close a run of this name
    # The model in `start_from` took the place of the preset's.
    asked = config if preset and start_from is None else None
    return await resuming.start_or_resume(
        name,
        PretrainingRun.task,
        lambda store: _start(data, config.changed(settings), settings, start_from, loss, store),
        lambda saved, store: _resume(saved, data, asked, settings, loss, store),
    )


async def _reserve(
    config: Config, variants: dict[str, str], stored: Collection[str], loss: Loss | None
) -> Pretrainer:
    return await fit.reserve(config, variants, partial(Pretrainer, stored=stored, loss=loss))


async def _start(
    data: Dataset | None,
    config: Config,
    settings: dict[str, Any],
    start_from: object,
    loss: Loss | None,
    store: RunStore | None,
) -> PretrainingRun:
    if data is None:
        raise resuming.missing_data(store, "data: `await tablm.dataset(...)`")
    model = None if start_from is None else await open_saved_model(await open_source(start_from))
    if model:
        config = config.changed({**asdict(model.shape), **settings})
        if replace(config.shape, context=model.shape.context) != model.shape:
            raise UsageError(f"The model's settings come from {model.file.name}: leave them out.")
        if model.tokenizer_json not in (None, data.tokenizer_json):
            raise UsageError(
                f"{model.file.name} was trained with another tokenizer. Give its own to the "
                f"dataset: tablm.dataset(..., tokenizer=<{model.file.name}>)."
            )
    if (model or "vocab_size" in settings) and config.vocab_size != data.tokenizer.vocab_size:
        raise UsageError(
            f"The model has a vocabulary of {config.vocab_size:,} and the data one of "
            f"{data.tokenizer.vocab_size:,}. Give vocab_size= or tokenizer= to tablm.dataset."
        )
    await data.held_out(1, config.context)  # a corpus that is too short is refused here
    has_f16 = "shader-f16" in (await gpu.device()).features
    total = config.total_tokens or max(data.estimated_tokens, LEAST_STEPS * config.step_tokens)
    if "warmup_tokens" not in settings:
        longest = int(MOST_WARMUP_SHARE * total)
        config = replace(config, warmup_tokens=min(config.warmup_tokens, longest))
    config = replace(
        config,
        vocab_size=data.tokenizer.vocab_size,
        precision={"auto": "mixed" if has_f16 else "f32"}.get(config.precision, config.precision),
        total_tokens=total,
    )
    variants = await tuning.variants_for(await gpu.device())
    trainer = await _reserve(config, variants, model.tensors if model else (), loss)
    return await PretrainingRun(trainer, data, store, History())._get_ready(
        weights.fill(trainer.network.parameters(), model.tensors, model.file, trainer.arena)
        if model
        else trainer.initialize()
    )


async def _resume(
    saved: Checkpoint,
    data: Dataset | None,
    preset: Config | None,
    settings: dict[str, Any],
    loss: Loss | None,
    store: RunStore,
) -> PretrainingRun:
    snapshot = await saved.snapshot(Config())
    resuming.check_loss(loss, snapshot, store.name)
    config = resuming.reconciled(snapshot.config, preset, settings, store.name)
    if data is None:
        data = await reopen(snapshot.data, await store.blobs(), snapshot.tokenizer_json)
    elif data.fingerprint != snapshot.data["fingerprint"]:
        raise UsageError(
            f"The run {store.name!r} was trained on other data ({snapshot.data['name']}), or with "
            "another tokenizer. Leave out `data` to go on with its own, or choose a new name."
        )
    stored = [name.removeprefix("weights/") for name in saved.header.tensors if "/" in name]
    variants = await resuming.variants(snapshot.variants, store.name)
    trainer = await _reserve(config, variants, stored, loss)
    finish_from = resuming.finish_from(snapshot, config)
    run = PretrainingRun(trainer, data, store, snapshot.history, finish_from)
    return await run._get_ready(saved.restore(trainer.optimizer.lasting(), trainer.arena))
