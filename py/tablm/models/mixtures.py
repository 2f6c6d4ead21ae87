"""What the mixtures of experts share: their settings, and their names in a folder."""

from typing import Any

from tablm.errors import UnsupportedError
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.nn.experts import Mixture

MOST_EXPERTS, MOST_USED = 1024, 64  # routing keeps a few numbers for each in workgroup memory
SOFTMAX, SIGMOID = 1, 2  # as GGUF numbers them


def read(
    file: Hyperparameters,
    layer: int,
    hidden: str = "expert_feed_forward_length",
    gating: int = SOFTMAX,
) -> Mixture:
    """`hidden` is the key of an expert's width."""
    count, used = file.count("expert_count"), file.count("expert_used_count")
    if used > count:
        raise file.refusal("expert_used_count", used)
    if count > MOST_EXPERTS or used > MOST_USED:
        raise UnsupportedError(
            f"{file.name} uses {used} of {count} experts, and tablm at most {MOST_USED} of "
            f"{MOST_EXPERTS}."
        )
    for key in hidden, "embedding_length":
        if file.count(key) % 4:
            raise UnsupportedError(f"In {file.name}, {key} is no multiple of 4, as experts need.")
    followed = {"gating_func": gating, "weights_scale": 1, "weights_norm": True, "group_count": 1}
    for key, usual in followed.items():
        if (stated := file.get(f"expert_{key}", usual)) != usual and (stated or "norm" in key):
            raise UnsupportedError(
                f"{file.name} sets expert_{key} to {stated!r:.40}, which tablm cannot follow."
            )
    merged = f"blk.{layer}.ffn_gate_up_exps.weight" in file.tensors
    return Mixture(count, used, file.count(hidden), merged)


def restate(
    config: TransformersConfig, count: int | None, used: int | None, hidden: int | None
) -> dict[str, Any]:
    """With the values that transformers takes where the file gives none."""
    config.require("norm_topk_prob", True)
    counted = "num_local_experts" if "num_local_experts" in config.values else "num_experts"
    return {
        "expert_count": config.count(counted, count),
        "expert_used_count": config.count("num_experts_per_tok", used),
        "expert_feed_forward_length": config.count("moe_intermediate_size", hidden),
    }


def names(module: str) -> dict[str, str]:
    """Of the matrices in `module`, which a folder holds whole or expert by expert."""
    parts = "gate", "up", "gate_up", "down"
    return {f"{module}.{part}_proj": f".ffn_{part}_exps.weight" for part in parts}
