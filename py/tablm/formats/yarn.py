"""YaRN, which stretches RoPE over a longer context than a model first learned."""

import math
from typing import Any

from tablm.errors import UnsupportedError
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig


def read(file: Hyperparameters, size: int, base: float) -> tuple[list[float], float]:
    """What each of the size / 2 frequencies is divided by, and the gain of q and of k.

    Pairs that turn often in the original context stay, those that hardly turn slow down by the
    whole factor, and those between blend.
    """

    def positive(key: str, default: float | None = None) -> float:
        if not (value := file.number(f"rope.scaling.{key}", default)):
            raise file.refusal(f"rope.scaling.{key}", value)
        return value

    if base <= 1:
        raise file.refusal("rope.freq_base", base)
    if file.get("rope.scaling.yarn_ext_factor", 1) != 1 or set(file.rope_freqs or ()) - {1}:
        raise UnsupportedError(f"{file.name} mixes YaRN with another scaling, which tablm lacks.")
    factor = positive("factor")
    context = positive("original_context_length", file.count("context_length"))
    first, last = (
        size / 2 * math.log(context / math.tau / turns, base)  # the pair that turns so often
        for turns in (positive("yarn_beta_fast", 32), positive("yarn_beta_slow", 1))
    )
    if file.get("rope.scaling.yarn_truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, size - 1)
    slowed = (min(1, max(0, (pair - first) / (last - first or 1e-3))) for pair in range(size // 2))
    usual = _gain(factor, 1) / _gain(factor, file.number("rope.scaling.yarn_log_multiplier", 0))
    gain = positive("yarn_attn_factor", usual) * positive("attn_factor", 1)
    return [1 / (1 - share + share / factor) for share in slowed], gain


def restate(rope: TransformersConfig) -> dict[str, Any]:
    factor = rope.number("factor")
    above, below = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    usual = _gain(factor, above) / _gain(factor, below) if above and below else _gain(factor, 1)
    settings = {
        "type": "yarn",
        "factor": factor,
        "original_context_length": rope.count("original_max_position_embeddings"),
        "yarn_beta_fast": rope.number("beta_fast", 32),
        "yarn_beta_slow": rope.number("beta_slow", 1),
        "yarn_truncate": bool(rope.values.get("truncate", True)),
        "yarn_attn_factor": rope.number("attention_factor", usual),
    }
    return {f"rope.scaling.{key}": value for key, value in settings.items()}


def _gain(factor: float, weight: float) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))
