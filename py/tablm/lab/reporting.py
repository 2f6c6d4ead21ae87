"""`tablm.lab.report`: what it takes to understand a problem on someone else's device."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from tablm import browser, gpu
from tablm.arguments import StageProgress
from tablm.errors import Error
from tablm.generation import Model
from tablm.lab.benchmark import bench
from tablm.lab.checks import self_test
from tablm.lab.common import check_model, checked_progress, usual_sizes
from tablm.lab.profiling import profile
from tablm.lab.report_text import write_report
from tablm.lab.tuning import tune

NO_MODEL = "Not run, as no model was loaded."


async def report(
    model: Model | None = None, *, progress: StageProgress | None = None
) -> dict[str, Any]:
    """Its `markdown` is ready to paste into an issue. It holds no prompt, URL or token.

    A part that fails is None, with its reason in `problems`: that is often the news.
    """
    show = checked_progress(progress)
    if model is not None:
        check_model(model)

    def within(index: int) -> StageProgress:
        return lambda stage, done, total: show(stage, 100 * index + 100 * done // total, 300)

    parts: dict[str, Callable[[], Awaitable[Any]] | None] = {
        "device": _device,
        "tune": lambda: tune(model),
        "self_test": lambda: self_test(model, progress=within(0)),
        "bench": None,
        "profile": None,
    }
    if model:
        parts["bench"] = lambda: bench(model, **usual_sizes(model), progress=within(1))
        parts["profile"] = lambda: profile(model, progress=within(2))
    found: dict[str, Any] = {"browser": _browser(), "problems": {}}
    for name, measure in parts.items():
        found[name] = None
        try:
            if measure:
                found[name] = await measure()
            else:
                found["problems"][name] = NO_MODEL
        except Error as error:
            found["problems"][name] = f"{type(error).__name__}: {error}"
    return {**found, "markdown": write_report(found)}


def _browser() -> dict[str, Any]:
    navigator = browser.scope().navigator
    return {
        "user_agent": navigator.userAgent,
        "cores": navigator.hardwareConcurrency,
        "memory_gib": getattr(navigator, "deviceMemory", None),
        "tablm": sys.modules["tablm"].__version__,
        "pyodide": sys.modules["pyodide"].__version__,
        "numpy": np.__version__,
    }


async def _device() -> dict[str, Any]:
    device = await gpu.device()
    return {
        "adapter": device.description,
        "features": sorted(device.handle.features),
        "language_features": sorted(device.language),
        "subgroup_size": device.subgroup_size,
        "matrix_units": [[unit.element, *unit.shape] for unit in device.matrix_units],
        "binding_bytes": device.binding_limit,
        "bindings": device.binding_count,
        "workgroup_bytes": device.workgroup_memory,
    }
