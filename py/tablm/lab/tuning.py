"""`tablm.lab.tune`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from tablm import gpu, tuning
from tablm.arguments import flag
from tablm.errors import UsageError
from tablm.generation import Model
from tablm.ops.naive import UNTUNED_JOBS
from tablm.tuning.profiles import JOBS
from tablm.tuning.trials import obstacle, pinnable


async def tune(
    model: Model | None = None,
    *,
    measure: bool | str = False,
    pin: Mapping[str, str | None] | None = None,
    reset: bool = False,
) -> dict[str, Any]:
    """The kernel variant in force for each job, and why. Changes are kept in browser storage.

    It first finishes a tuning that this GPU still needs.

    model    takes up the choices at once; else only what is loaded later does
    measure  checks and times every variant on this GPU, which takes a few seconds; or those
             of one job
    pin      overrides, such as {"quantized": "register"}. None as the variant lifts one.
             Every job has the variant "naive", which is for reading and is never chosen
    reset    first forgets all pins and timings
    """
    if not isinstance(model, Model | None) or not isinstance(pin, Mapping | None):
        raise UsageError('Call it like this: tune(model, pin={"quantized": "tile"}).')
    if isinstance(measure, str) and measure in UNTUNED_JOBS:
        raise UsageError(f"The tuner does not time {measure!r}. Pin a variant, and run a profile.")
    device = model.engine.arena.device if model else await gpu.device()
    tuner = tuning.tuner_for(device)
    if flag("reset", reset):
        await tuner.reset()
    if pin:
        await tuner.pin(pin)
    if measure:
        await tuner.measure([measure] if isinstance(measure, str) else JOBS)
    await tuner.finish()
    choices = await tuner.choices()
    variants = {job: choice.variant for job, choice in choices.items()}
    if model and model.engine.arena.variants != variants:
        async with model.alone() as engine:
            engine.use_variants(variants)
    return {
        "adapter": device.description,
        "profile": tuner.profile.name,
        "measured": tuner.profile.measured,
        "reason": tuner.reason,
        "jobs": {
            job: {
                **choice._asdict(),
                "serves": JOBS[job],
                "obstacles": {name: obstacle(job, name, device) for name in pinnable(job)},
            }
            for job, choice in choices.items()
        },
        "trials": [asdict(trial) for trial in tuner.trials],
        "storage_problem": tuner.storage_problem,
    }
