"""Keeping and editing a tower's points. Each has the rows of all the prompt's tiles, in order."""

from collections.abc import Mapping, Sequence

import numpy as np

from tablm.errors import UsageError
from tablm.generation.editing import checked_result
from tablm.generation.points import MOST_NUMBERS, Array, Edit, PointNames
from tablm.pictures.resampling import Pixels
from tablm.vision.runner import Runner
from tablm.vision.tower import OUTPUT


async def look(
    runner: Runner, tiles: Sequence[Pixels], keep: Sequence[str], edits: Mapping[str, Edit]
) -> tuple[dict[str, Array], Array]:
    """The points in `keep`, and the tower's output. Each edit takes a sweep to fetch its values."""
    names = PointNames(
        runner.points(),
        f"The tower has vision.pixels, vision.embed, {OUTPUT}, and vision.layer.N with its .mid "
        f"and .neurons, for N up to {runner.tower.layers - 1}.",
    )
    kept, replaced = names.matching(keep), [dict[str, Array]() for _ in tiles]

    async def sweep(*wanted: str) -> dict[str, list[Array]]:
        parts, numbers = {name: list[Array]() for name in wanted}, 0
        for tile, own in zip(tiles, replaced, strict=True):
            for name, view in (await runner.run(tile, tuple(parts), own)).items():
                if (numbers := numbers + 2 * view.rows * view.width) > MOST_NUMBERS:  # and a copy
                    raise UsageError("The tower's values take over 1 GiB. Ask for fewer.")
                parts[name].append(await runner.arena.read(view))
        return parts

    for name, function in names.edits(edits).items():
        parts = (await sweep(name))[name]
        result = function(given := np.concatenate(parts))
        values = checked_result(name, given if result is None else result, given.shape)
        if not np.isfinite(values).all():
            raise UsageError(f"The edit of {name} gives NaN or infinity.")
        for own, part in zip(replaced, cut(values, [*map(len, parts)]), strict=True):
            own[name] = part
    found = {name: np.concatenate(parts) for name, parts in (await sweep(*kept, OUTPUT)).items()}
    return {name: found[name] for name in kept}, found[OUTPUT]


def cut(values: Array, lengths: Sequence[int]) -> list[Array]:
    return np.split(values, np.cumsum(lengths)[:-1])
