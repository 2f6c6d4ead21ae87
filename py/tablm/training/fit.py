"""Refusing a run that does not fit, and finding one that would.

WebGPU does not tell how much memory there is, so the only test is to allocate.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from tablm import gpu
from tablm.errors import OutOfMemoryError
from tablm.training.config import PRESETS, Config
from tablm.training.settings import Settings
from tablm.training.trainer import Trainer

T = TypeVar("T", bound=Trainer)


async def allocate(
    config: Settings, variants: dict[str, str], build: Callable[[Any, gpu.Arena], T]
) -> T:
    arena = gpu.Arena(await gpu.device(), config.memory_limit)
    arena.variants = variants
    try:
        trainer = build(config, arena)
        await arena.settle()
    except BaseException:
        arena.close()
        raise
    return trainer


async def reserve(
    config: Settings, variants: dict[str, str], build: Callable[[Any, gpu.Arena], T]
) -> T:
    """As `allocate`, but a refusal says what would fit."""
    try:
        return await allocate(config, variants, build)
    except OutOfMemoryError as refusal:
        cause = str(refusal)
    last_try = "the smallest preset" if isinstance(config, Config) else "the shortest context"
    advice = f"Not even {last_try} does."
    for suggestion, smaller in _smaller(config):
        with contextlib.suppress(OutOfMemoryError):
            trainer = await allocate(smaller, variants, build)  # its arena lasts only as long
            advice = f"This would, in {trainer.arena.bytes_held / 1e6:,.0f} MB: {suggestion}."
            trainer.arena.close()
            break
    raise OutOfMemoryError(f"This run does not fit on the GPU. {cause} {advice}")


def _smaller(config: Settings) -> Iterator[tuple[str, Settings]]:
    """First the same steps in smaller batches, then shorter contexts, then smaller models."""
    rows, batch = config.batch * config.accumulation, config.batch
    while batch > 1:
        batch = next(size for size in range(min(batch // 2, 32768), 0, -1) if rows % size == 0)
        config = replace(config, batch=batch, accumulation=rows // batch)
        yield f"batch={batch}, accumulation={config.accumulation}", config
    while config.context >= 128:
        config = replace(config, context=config.context // 2)
        yield f"context={config.context}, batch=1, accumulation={rows}", config
    if isinstance(config, Config):
        kept = {name: getattr(config, name) for name in ("vocab_size", "precision", "memory_limit")}
        for name in ("tabgpt", "small", "tiny"):
            yield f"preset={name!r}", PRESETS[name].changed(kept)
