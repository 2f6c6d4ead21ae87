"""What the lab's tools share."""

import math
from typing import Any, cast

from tablm.arguments import StageProgress, check_callback
from tablm.errors import UsageError
from tablm.generation import Model


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise UsageError(f"Expected a model from tablm.load, not {model!r:.60}.")
    if model.closed:
        raise UsageError(f"{model.name} is closed. Load it again to use it.")


def checked_progress(progress: object) -> StageProgress:
    if progress is None:
        return lambda *_: None
    check_callback("progress", progress, "stage", "done", "total")
    return cast(StageProgress, progress)


def finite(value: Any) -> float | None:
    """JSON has no NaN and no infinity."""
    return float(value) if math.isfinite(value) else None


def usual_sizes(model: Model) -> dict[str, int]:
    """Arguments for `bench` that fit the context, and that a software GPU gets through."""
    slow = model.engine.arena.device.is_software
    prefill, decode = (16, 4) if slow else (512, 128)
    return {"prefill": min(prefill, model.context - 1), "decode": min(decode, model.context - 2)}
