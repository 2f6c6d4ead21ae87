"""The labels of texts, by an adapter that was trained as a classifier."""

from dataclasses import dataclass

import numpy as np

from tablm import nn
from tablm.engine import Engine
from tablm.errors import UsageError
from tablm.generation import inspection
from tablm.ops import Tensor


@dataclass(frozen=True)
class Classification:
    label: str  # the likeliest
    probabilities: dict[str, float]  # of each label, the likeliest first


def _final(network: nn.Network, batch: nn.Batch) -> dict[str, Tensor]:
    return {"final": network.body(network.embed(batch.tokens), batch)}


async def classify(engine: Engine, texts: list[list[int]]) -> list[Classification]:
    if not engine.overlay.head:
        raise UsageError(
            "This model has no classifier on. Train one with `tablm.finetune` and "
            'method="classify", and use `run.model` or its adapter.'
        )
    labels, head = engine.overlay.head
    weight, found = await head.numpy(), []
    for tokens in texts:
        scores = weight @ (await inspection.inspect(engine, _final, tokens, 1))["final"][0]
        chances = np.exp(scores - scores.max(), dtype=np.float64)
        order = np.argsort(-scores, kind="stable")
        ranked = {labels[at]: float(chances[at] / chances.sum()) for at in order}
        found.append(Classification(next(iter(ranked)), ranked))
    return found
