"""What pretraining and fine-tuning do alike when a run has a name."""

import warnings
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from typing import Any, TypeVar

from tablm import gpu, tuning
from tablm.errors import UsageError
from tablm.training.checkpoint import Checkpoint, S, Snapshot
from tablm.training.run import Run
from tablm.training.shelf import open_here, take_store
from tablm.training.store import RunStore, check_name

R = TypeVar("R", bound=Run)

CALLS = {"pretrain": "tablm.pretrain(name=...)", "finetune": "tablm.finetune(model, name=...)"}
# These may differ from what a run was saved with. A new `total_tokens` bends the schedule.
ADJUSTABLE = {
    *("eval_every", "sample_every", "sample_prompt", "sample_tokens", "checkpoint_seconds"),
    *("memory_limit", "total_tokens", "batch", "accumulation"),
}


async def start_or_resume(
    name: str | None,
    task: str,
    start: Callable[[RunStore | None], Awaitable[R]],
    resume: Callable[[Checkpoint, RunStore], Awaitable[R]],
) -> R:
    if name is None:
        return await start(None)
    store = await take_store(name := check_name(name))
    try:
        saved = await store.resume()
        if saved and (other := saved.summary["task"]) != task:
            call = CALLS.get(other, "a later tablm")
            raise UsageError(
                f"The run {name!r} goes on with {call}. For a new run, change the name."
            )
        run = await (resume(saved, store) if saved else start(store))
    except BaseException:
        await store.close()
        raise
    open_here[name] = run
    return run


def missing_data(store: RunStore | None, needed: str) -> UsageError:
    unsaved = f"No run named {store.name!r} is saved here. " if store else ""
    return UsageError(f"{unsaved}A new run needs {needed}.")


def check_loss(loss: object, saved: Snapshot[Any] | None = None, name: str = "") -> None:
    """A function cannot be stored, so a run that has its own must be given it again."""
    if loss is not None and not callable(loss):
        raise UsageError(f"loss must be a function of two tensors, not {loss!r:.60}.")
    if saved and saved.loss and not loss:
        raise UsageError(
            f"The run {name!r} has a loss of its own. Go on with it from Python, with "
            f"loss={saved.loss}."
        )
    if saved and loss and not saved.loss:
        raise UsageError(f"The run {name!r} began without loss=. Leave it out, or change the name.")


def finish_from(snapshot: Snapshot[S], config: S) -> int | None:
    """A new `total_tokens` undoes `finish_now`."""
    return snapshot.finish_from if config.total_tokens == snapshot.config.total_tokens else None


async def variants(saved: dict[str, str], name: str) -> dict[str, str]:
    """Another variant adds in another order, and the run would part from one that never stopped."""
    device = await gpu.device()
    missing = [job for job, variant in saved.items() if not tuning.can_run(job, variant, device)]
    if not missing:
        return saved
    warnings.warn(
        f"The run {name!r} began with the kernel {saved[missing[0]]!r}, which {device.description} "
        "cannot run. It goes on with another, which rounds differently.",
        stacklevel=2,
    )
    here = await tuning.variants_for(device)
    return saved | {job: here[job] for job in missing}


def reconciled(saved: S, preset: S | None, settings: dict[str, Any], name: str) -> S:
    """The saved settings, with the adjustable ones that were given. Any other change is refused."""
    asked = (preset or saved).changed(settings)
    follows_the_run = {"vocab_size", "seed", "precision", "warmup_tokens"} - settings.keys()
    differences = [
        f"{key}={getattr(saved, key)!r}"
        for key in asdict(saved)
        if key not in ADJUSTABLE | follows_the_run
        and getattr(asked, key) not in (getattr(saved, key), "auto")
    ]
    config = saved.changed({key: getattr(asked, key) for key in settings.keys() & ADJUSTABLE})
    if config.step_tokens != saved.step_tokens:
        differences.append(f"batch × accumulation = {saved.batch * saved.accumulation}")
    if differences:
        raise UsageError(
            f"The run {name!r} was saved with {', '.join(differences)}. Leave out the preset and "
            "the settings to go on with it, or choose a new name."
        )
    return replace(config, total_tokens=config.total_tokens or saved.total_tokens)
