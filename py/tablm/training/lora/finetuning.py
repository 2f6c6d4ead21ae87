"""`tablm.finetune`: starting a run, or going on with a saved one."""

import hashlib
import math
from dataclasses import replace
from typing import Any

from tablm import models, nn
from tablm.engine.adapter import Adapter
from tablm.errors import UnsupportedError, UsageError, check_range
from tablm.formats.examples import Columns
from tablm.generation import Model
from tablm.gpu.view import round_up
from tablm.loading.adapters import read_adapter
from tablm.models.recipe import recipe_of
from tablm.training import resuming
from tablm.training.checkpoint import Checkpoint
from tablm.training.history import History
from tablm.training.lora import lessons
from tablm.training.lora.config import FinetuneConfig, adapted_layers, targets_of
from tablm.training.lora.lessons import Examples
from tablm.training.lora.packing import (
    DESCRIPTION_VERSION,
    PackedExamples,
    is_described,
    report_long_examples,
)
from tablm.training.lora.run import FinetuningRun, reserve
from tablm.training.lora.saved_examples import saved_examples
from tablm.training.lora.trainer import HEAD
from tablm.training.store import RunStore
from tablm.training.trainer import Loss

SHORTEST_CONTEXT, LONGEST_CONTEXT = 256, 2048  # unless one is given
EPOCHS, LEAST_STEPS, WARMUP_SHARE = 3, 60, 0.05
MOST_LABELS = 1000
PREFERENCE_RATE = 5e-5
STEP_ROWS_PER_EVALUATED_ROW = 3  # so that evaluations stay a small part of a run


async def finetune(
    model: Model,
    examples: object = None,
    *,
    name: str | None = None,
    epochs: float | None = None,
    columns: Columns | None = None,
    encoding: str | None = None,
    validation: object = None,
    start_from: object = None,
    loss: Loss | None = None,
    **settings: Any,
) -> FinetuningRun:
    """A run that is ready to `train` a LoRA adapter. A saved one of this `name` goes on.

    examples    a list of rows, or a URL or File of JSONL, JSON, CSV or Parquet
    name        saves the run and its examples in browser storage
    epochs      passes over the examples; by default 3, and at least 60 steps
    columns     the data's own names of fields, such as {"prompt": "review", "completion": "label"}
    encoding    of the file, such as "cp1250"; by default it is detected
    validation  more examples, read in the same way, to evaluate on in place of a held-out share
    start_from  an `Adapter` to go on from, or whatever `load_adapter` reads
    loss        a function of two tensors in place of the method's own: see docs/finetuning.md
    settings    any field of `tablm.training.FinetuneConfig`, such as rank=16 or method="dpo"
    """
    _check_base(model)
    if epochs is not None:
        check_range("epochs", epochs, 0.001, 1e6)
    resuming.check_loss(loss)
    if isinstance(examples, Examples):
        settings.setdefault("method", examples.method)
    # Now, so that a typo does not close a run of this name.
    method = FinetuneConfig().changed(settings).method
    if validation is not None and settings.get("held_out"):
        raise UsageError("validation= takes the place of held_out=. Give one of them.")
    if (columns or encoding) and examples is None and validation is None:
        raise UsageError("columns= and encoding= say how to read examples. Give those too.")

    async def read(source: object) -> Examples | None:
        if source is None:
            return None
        return await lessons.examples(
            model, source, columns=columns, encoding=encoding, method=method
        )

    given, held = await read(examples), await read(validation)

    async def start(store: RunStore | None) -> FinetuningRun:
        if not given:
            raise resuming.missing_data(store, "examples")
        if start_from is None or isinstance(start_from, Adapter):
            adapter = start_from
        else:
            adapter = await read_adapter(model, start_from)
        return await _start(model, given, held, adapter, settings, epochs, loss, store)

    async def resume(saved: Checkpoint, store: RunStore) -> FinetuningRun:
        return await _resume(model, given, held, settings, epochs, loss, saved, store)

    return await resuming.start_or_resume(name, FinetuningRun.task, start, resume)


async def check_adapts(run: FinetuningRun, model: Model) -> None:
    if model is not run.base:
        await check_is_base(model, run.data.describe()[0]["base"])


async def check_is_base(model: Model, base: dict[str, str]) -> None:
    """An adapter fits any model of its shapes, but is of use only on the weights it learned on."""
    if (await _identity(model))["digest"] != base["digest"]:
        raise UsageError(
            f"This run adapts {base['name']}, and {model.name} has other weights. Load that model."
        )


def _check_base(model: Model) -> None:
    lessons.check_model(model)
    network = model.engine.network
    if (recipe := recipe_of(network)).bidirectional or recipe.pooling:
        raise UnsupportedError(f"{model.name} embeds or reranks, and cannot be fine-tuned here.")
    if not models.published(network):
        able = ", ".join(
            n for n, each in models.families().items() if not each.recipe.bidirectional
        )
        raise UnsupportedError(
            f"{model.name} is a {network.architecture}, and tablm fine-tunes {able}. "
            "Go on training it with tablm.pretrain(data, start_from=...)."
        )
    if model.low_memory:
        raise UnsupportedError("Fine-tuning needs the whole model: load it with low_memory=False.")


async def _identity(model: Model) -> dict[str, str]:
    """Its shapes, and a row of each layer's last matrix, tell it from its relatives."""
    async with model.alone() as engine:
        weights, arena = engine.network.parameters(), engine.arena
    arena.check()
    digest = hashlib.sha256(
        repr([(name, w.shape, w.dtype) for name, w in weights.items()]).encode()
    )
    rows = [next(w.slices())[1].row_range(0, 1) for n, w in weights.items() if "ffn_down" in n]
    for row, read in [(row, arena.read_bytes(row)) for row in rows]:
        digest.update((await read).to_bytes()[: min(row.extent, 16)])
    return {"name": model.name, "digest": digest.hexdigest()}


def _shaped_like(adapter: Adapter) -> dict[str, Any]:
    return {"rank": adapter.rank, "targets": targets_of(adapter.pairs, adapter.architecture)}


def _suited_to(examples: Examples, adapter: Adapter | None) -> dict[str, Any]:
    if examples.method == "classify":
        return {"labels": adapter.head.labels if adapter and adapter.head else [*examples.labels]}
    return {"learning_rate": PREFERENCE_RATE} if examples.method == "dpo" else {}


def _check_holds(config: FinetuneConfig, adapter: Adapter, model: Model) -> None:
    trained = adapted_layers(model.engine.network.linears(), config.targets)
    if lost := sorted(adapter.pairs.keys() - {*trained}):
        raise UsageError(f"{adapter.name} changes {lost[0]}, which is not among the targets.")
    if adapter.head and adapter.head.labels != config.labels:
        raise UsageError(f"{adapter.name} is a classifier of {adapter.head.labels!r:.200} alone.")
    if config.rank < adapter.rank:
        raise UsageError(f"{adapter.name} has a rank of {adapter.rank}. Give that rank, or more.")


def _context(network: nn.Network, sets: list[Examples], given: int | None) -> int:
    """A table of positions ends. RoPE does not, so there a row may hold two whole sequences."""
    trained, has_table = network.trained_context, "position_embd.weight" in network.parameters()
    if given and has_table:
        check_range("context", given, 2, trained)
    sizes = (round_up(lesson.size, 64) for each in sets for lesson in each.lessons)
    parts = 1 if has_table else len(sets[0].lessons[0].parts)
    return given or min(max(SHORTEST_CONTEXT, *sizes), parts * min(LONGEST_CONTEXT, trained))


def _fitted(config: FinetuneConfig, data: PackedExamples, epochs: float | None) -> FinetuneConfig:
    """With the settings that follow from the examples, alike at the start and on resuming."""
    steps = math.ceil((epochs or EPOCHS) * data.row_count * config.context / config.step_tokens)
    steps = steps if epochs else max(steps, LEAST_STEPS)
    return replace(
        config,
        total_tokens=config.total_tokens or steps * config.step_tokens,
        eval_every=config.eval_every if data.held_out_examples else 0,
    )


def _evaluating(config: FinetuneConfig, held_rows: int, settings: dict[str, Any]) -> FinetuneConfig:
    """All that is held out; the more that is, the less often, but at least once in a run."""
    if not held_rows:
        return config
    rows = config.eval_rows if "eval_rows" in settings else held_rows
    tokens = STEP_ROWS_PER_EVALUATED_ROW * min(rows, held_rows) * config.context
    every = max(config.eval_every, min(tokens, config.total_tokens or 0) // config.step_tokens)
    return replace(config, eval_rows=rows, eval_every=settings.get("eval_every", every))


async def _start(
    model: Model,
    examples: Examples,
    validation: Examples | None,
    adapter: Adapter | None,
    settings: dict[str, Any],
    epochs: float | None,
    loss: Loss | None,
    store: RunStore | None,
) -> FinetuningRun:
    sets = [examples, validation] if validation else [examples]
    context = _context(model.engine.network, sets, settings.get("context"))
    first_pairs = adapter.pairs_for(model.engine.network) if adapter else None
    implied = (_shaped_like(adapter) if adapter else {}) | ({"held_out": 0} if validation else {})
    implied |= _suited_to(examples, adapter)
    config = FinetuneConfig(context=context).changed(implied | settings)
    if config.method == "classify" and not 2 <= len(config.labels) <= MOST_LABELS:
        raise UsageError(
            f"A classifier has from 2 to {MOST_LABELS:,} labels, and {examples.name} has "
            f"{len(config.labels):,}: {config.labels!r:.200}. Is it the right column?"
        )
    if adapter:
        _check_holds(config, adapter, model)
    data = PackedExamples(examples, config, await _identity(model), validation)
    for each in sets:
        data.warnings += report_long_examples(each, config.context, skip=config.skip_long)
    config = _fitted(config, data, epochs)
    config = _evaluating(config, data.held_out_row_count, settings)
    usual = "f32" if model.engine.exact else "mixed"
    config = replace(
        config,
        warmup_tokens=settings.get("warmup_tokens", int(WARMUP_SHARE * (config.total_tokens or 0))),
        alpha=settings.get("alpha", 2 * config.rank),
        precision=usual if config.precision == "auto" else config.precision,
    )
    trainer = await reserve(model, config, model.engine.arena.variants, loss)
    await trainer.compile()
    await trainer.initialize(first_pairs)
    if adapter and adapter.head:
        trainer.weights[HEAD].assign(adapter.head.weight)
    return FinetuningRun(model, trainer, data, store, History())


async def _resume(
    model: Model,
    examples: Examples | None,
    validation: Examples | None,
    settings: dict[str, Any],
    epochs: float | None,
    loss: Loss | None,
    saved: Checkpoint,
    store: RunStore,
) -> FinetuningRun:
    snapshot, base = await saved.snapshot(FinetuneConfig()), await _identity(model)
    if snapshot.data.get("version") not in range(1, DESCRIPTION_VERSION + 1):
        raise UnsupportedError(f"The run {store.name!r} was saved by a later tablm. Update tablm.")
    if base["digest"] != snapshot.data["base"]["digest"]:
        raise UsageError(
            f"The run {store.name!r} adapts {snapshot.data['base']['name']}, and {model.name} has "
            "other weights. Load that model, or choose a new name."
        )
    resuming.check_loss(loss, snapshot, store.name)
    config = resuming.reconciled(snapshot.config, None, settings, store.name)
    said: list[str] = []

    async def as_saved(given: Examples | None, description: dict[str, Any], index: int) -> Examples:
        found = await saved_examples(model, given, store, description, index, config.method)
        if not is_described(found, description):
            raise UsageError(
                f"The run {store.name!r} was {('trained', 'evaluated')[index]} on other examples "
                f"({description['name']}), or with another template. Leave them out to go on with "
                "its own, or choose a new name."
            )
        if found.fingerprint != description["fingerprint"]:  # today's date may be longer
            said.extend(report_long_examples(found, config.context, skip=True))
        return found

    examples = await as_saved(examples, snapshot.data, 0)
    if "validation" in snapshot.data:
        validation = await as_saved(validation, snapshot.data["validation"], 1)
    elif validation:
        raise UsageError(
            f"The run {store.name!r} began without validation=. Use `run.evaluate(examples)`, or "
            "choose a new name."
        )
    data = PackedExamples(examples, config, base, validation)
    data.warnings += said
    if epochs and not settings.get("total_tokens"):
        config = replace(config, total_tokens=None)
    config = _fitted(config, data, epochs)
    variants = await resuming.variants(snapshot.variants, store.name)
    trainer = await reserve(model, config, variants, loss)
    await trainer.compile()
    await saved.restore(trainer.optimizer.lasting(), trainer.arena)
    finish_from = resuming.finish_from(snapshot, config)
    return FinetuningRun(model, trainer, data, store, snapshot.history, finish_from)
