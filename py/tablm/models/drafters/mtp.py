"""Qwen3.5's block for multi-token prediction: one more layer, which looks a token further ahead."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from tablm import nn
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.models import qwen35
from tablm.models.qwen35moe import ExpertsAndShared
from tablm.ops import Tensor, delta_net
from tablm.ops.split import side_by_side

# Under `mtp.` in a folder, and in GGUF.
NAMES = {
    "fc.weight": "nextn.eh_proj.weight",
    "pre_fc_norm_embedding.weight": "nextn.enorm.weight",
    "pre_fc_norm_hidden.weight": "nextn.hnorm.weight",
    "norm.weight": "nextn.shared_head_norm.weight",
}


class Ends(nn.Module):
    """What lies before and after the block. Where a file leaves a part out, the model's serves."""

    def __init__(self, config: qwen35.Config, stored: Collection[str]) -> None:
        width, vocab_size, eps = config.width, config.vocab_size, config.eps
        table, norm, head = (
            f"nextn.{name}.weight" in stored
            for name in ("embed_tokens", "shared_head_norm", "shared_head_head")
        )
        self.embed_tokens = nn.Embedding(vocab_size, width) if table else None
        self.enorm, self.hnorm = nn.RMSNorm(width, eps), nn.RMSNorm(width, eps)
        self.eh_proj = nn.Linear(2 * width, width)
        self.shared_head_norm = nn.RMSNorm(width, eps) if norm else None
        self.shared_head_head = nn.Linear(width, vocab_size) if head else None


class Block(qwen35.Block, nn.Part):
    pass


class Mtp(nn.DraftHead):
    has_cache = True

    def __init__(self, model: qwen35.Qwen35, stored: Collection[str]) -> None:
        """`stored` names its tensors, as `in_gguf` and `in_folder` do."""
        config, self.layer = model.config, len(model.blk)
        self.width, self.nextn = config.width, Ends(config, stored)
        self.block = Block(config, qwen35.Layer(self.layer, False, False, False))
        if isinstance(experts := model.blk[0].mlp, ExpertsAndShared):
            mixture = replace(experts.mixture, merged="ffn_gate_up_exps.weight" in stored)
            self.block.mlp = ExpertsAndShared(config.width, mixture, config.ffn_width)  # type: ignore[assignment]

    def follow(self, network: nn.Network, hidden: Tensor, batch: nn.Batch) -> None:
        """Only the keys and values are used, so the rest of the block is pruned."""
        # Under another layer's number, or the keys would be this one's second state here only.
        last = batch.state(self.layer + 1, nn.Recurrent, (1, hidden.width), hidden.width)
        one_back = Tensor.constant(np.tile([1.0, 0.0], (hidden.width, 1)))
        steps = 1 if batch.is_short else 8
        earlier = delta_net.convolve_after(last.slots, last.routes, hidden, one_back, steps)
        self._through_block(network, earlier, batch)

    def __call__(
        self, network: nn.Network, hidden: Tensor, batch: nn.Batch
    ) -> tuple[Tensor, Tensor]:
        assert isinstance(network, qwen35.Qwen35)
        norm = self.nextn.shared_head_norm or network.output_norm
        hidden = norm(self._through_block(network, hidden, batch))
        return (self.nextn.shared_head_head or network.head)(hidden), hidden

    def _through_block(self, network: nn.Network, hidden: Tensor, batch: nn.Batch) -> Tensor:
        ends = self.nextn
        embedded = batch.with_pictures((ends.embed_tokens or network.embed)(batch.tokens))
        both = side_by_side(ends.enorm(embedded), ends.hnorm(hidden))
        return self.block(ends.eh_proj(both), batch)


def in_gguf(tensors: Mapping[str, TensorInfo], layer: int) -> dict[str, TensorInfo]:
    """Those of the block that has this number. Of several blocks, only the first is used."""
    start = f"blk.{layer}."
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


def in_folder(
    model: qwen35.Qwen35, tensors: Mapping[str, TensorInfo], file: str
) -> dict[str, TensorInfo]:
    """The same, from a folder's `mtp_tensors`."""
    names = model.spellings()
    inner = {NAMES.get(name, name): info for name, info in tensors.items()}
    renamed = names.stack_experts(names.rename(inner, file))
    found = {k: t for k, t in renamed.items() if not k.startswith("blk.")} | in_gguf(renamed, 0)
    return {name: model.sanitize(name, info) for name, info in found.items()}


def sizes(model: qwen35.Qwen35, file: Hyperparameters) -> dict[str, tuple[object, object]]:
    """What a block from another file must share with the model: the file's, then the model's."""
    config, mlp = model.config, model.blk[0].mlp
    found: dict[str, tuple[object, object]] = {
        "width": (file.count("embedding_length"), config.width),
        "number of heads": (file.count("attention.head_count"), config.heads),
        "number of key heads": (file.count("attention.head_count_kv"), config.kv_heads),
        "head size": (file.count("attention.key_length"), config.head_size),
    }
    if isinstance(mlp, ExpertsAndShared):
        found["number of experts"] = file.count("expert_count"), mlp.mixture.experts
        found["number of experts in use"] = file.count("expert_used_count"), mlp.mixture.used
    return found
