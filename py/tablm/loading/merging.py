"""A loaded GGUF again, with an adapter merged into it. Python holds only a few rows at a time."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tablm import browser
from tablm.browser import JsValue
from tablm.engine import Engine
from tablm.formats import gguf_writing
from tablm.formats.gguf import TensorInfo, read_header
from tablm.generation.inspection import weight_rows
from tablm.storage.sources import Source

LEFT_OUT = ("split.", "general.alignment")  # the new file is one, and has the usual alignment


async def merged(
    engine: Engine, main: Source, whole: Source, tensors: Mapping[str, TensorInfo], kind: str
) -> JsValue:
    """A Blob. The matrices that the adapter changes become `kind`, and all else is copied.

    `main` is the file that has the settings, and `whole` all the files as one.
    """
    places = (await read_header(main.read, main.size, main.name)).places
    start = await main.read(0, max(place.stop for place in places.values()))
    entries = [start[at.start : at.stop] for k, at in places.items() if not k.startswith(LEFT_OUT)]
    low_ranks = {f"{name}.weight": each for name, each in engine.overlay.low_ranks.items()}
    weights, infos, parts = engine.network.parameters(), [], []
    # An adapter moves most weights by less than half a step of Q8_0. If they were Q8_0 before,
    # rounding to the nearest would put them back where they were.
    random = np.random.default_rng(0)
    for name, info in tensors.items():
        if name not in low_ranks:
            parts.append(await whole.blob(info.offset, info.nbytes))
        else:
            was_float = info.type in ("F32", "F16", "BF16")
            async for rows in weight_rows(engine, weights[name], low_ranks[name]):
                encoded = gguf_writing.encode(rows, kind, None if was_float else random)
                parts.append(browser.blob([encoded.data]))
            info = replace(info, type=encoded.type)
        infos.append(info)
        parts.append(gguf_writing.padding(info.nbytes))
    return browser.blob([gguf_writing.header(entries, infos), *parts])
