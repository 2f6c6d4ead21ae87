"""The adapter of a saved run, read without opening the run."""

import numpy as np

from tablm.engine.adapter import Adapter
from tablm.errors import UsageError
from tablm.formats.adapter_files import Head, Pair
from tablm.generation import Model
from tablm.training.lora.config import FinetuneConfig
from tablm.training.lora.finetuning import check_is_base
from tablm.training.lora.run import FinetuningRun
from tablm.training.lora.trainer import HEAD
from tablm.training.shelf import check_exists
from tablm.training.store import RunFiles


async def saved_adapter(model: Model, name: str) -> Adapter:
    """As it was at the latest save. It takes no lock, so another tab may be training the run."""
    await check_exists(name)
    latest = await (await RunFiles.open(name)).latest()
    if not latest or (saved := latest[1]).summary["task"] != FinetuningRun.task:
        raise UsageError(f"The run {name!r} holds no adapter.")
    snapshot = await saved.snapshot(FinetuneConfig())
    await check_is_base(model, snapshot.data["base"])
    weights = {}
    for key, info in saved.header.tensors.items():
        if key.startswith("weights/"):
            values = np.frombuffer(await saved.file.read(info.offset, info.nbytes), np.float32)
            weights[key.removeprefix("weights/")] = values.reshape(info.shape)
    config, network = snapshot.config, model.engine.network
    layers = [key.removesuffix(".a") for key in weights if key.endswith(".a")]
    scale = config.alpha / config.rank
    pairs = {each: Pair(weights[f"{each}.a"], weights[f"{each}.b"] * scale) for each in layers}
    head = Head(config.labels, weights[HEAD]) if config.labels else None
    return Adapter(name, network, pairs, config.alpha, interleaved=network.interleaved, head=head)
