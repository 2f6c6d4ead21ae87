"""The tensors of a transformers checkpoint, under their names in GGUF."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tablm.errors import FormatError, UnsupportedError
from tablm.formats.floats import FLOAT_TYPES, Floats, decode_floats
from tablm.formats.gguf import TensorInfo

# The parts of a multimodal model that text does not go through, and tables that are derived.
_UNUSED = re.compile(
    r"(vision_tower|visual|audio_tower|embed_vision|embed_audio|multi_modal_projector|mtp)\."
    r"|(vision_embedder|vision_model|connector)\."
    r"|.*\.rotary_emb\.(inv_freq|cos_cached|sin_cached)$|.*\.attn\.(masked_)?bias$"
    r"|embeddings\.(position|token_type)_ids$"
)
_PREFIX = re.compile(
    r"((model\.)?(language|text)_model\.(model\.)?|(model|transformer|bert|roberta)\.)?"
)


@dataclass(frozen=True)
class AdjustedTensor(TensorInfo):
    """A small tensor that the model wants in another form than the file has it in."""

    adjust: Callable[[Floats], Floats]

    def values(self, data: bytes) -> Floats:
        return self.adjust(decode_floats(data, self.type))


def adjusted(info: TensorInfo, adjust: Callable[[Floats], Floats]) -> TensorInfo:
    return AdjustedTensor(**vars(info), adjust=adjust)


@dataclass(frozen=True)
class StackedTensor(TensorInfo):
    """The matrices of experts, each with a place or a form of its own in the files."""

    parts: tuple[TensorInfo, ...]


def stacked(parts: list[TensorInfo]) -> TensorInfo:
    first = parts[0]
    for part in parts:
        if (part.shape, part.type) != (first.shape, first.type):
            raise FormatError(f"{part.name} differs in shape or type from {first.name}.")
    shape = len(parts), *first.shape
    return StackedTensor(first.name, shape, first.type, first.offset, tuple(parts))


def each_adjusted(
    info: TensorInfo, shape: tuple[int, ...], adjust: Callable[[Floats], Floats]
) -> TensorInfo:
    """Its experts go through `adjust` one at a time, which gives them this `shape`."""
    if not (count := info.shape[0]):
        return info
    offsets = (info.offset + expert * info.nbytes // count for expert in range(count))
    return stacked([AdjustedTensor(info.name, shape, info.type, at, adjust) for at in offsets])


class Names:
    """Between the two spellings, given as {transformers': GGUF's}, of modules or of tensors.

    Those that start with a dot are inside a layer.
    """

    def __init__(
        self, spellings: Mapping[str, str], outer: str = "model", layers: str = "layers"
    ) -> None:
        self.outer, self._layers = outer, layers
        self._ours, self._theirs = spellings, {v: k for k, v in spellings.items()}

    def in_gguf(self, name: str) -> str | None:
        name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")  # of old
        return _respelt(_PREFIX.sub("", name, count=1), self._ours, self._layers, "blk")

    def in_transformers(self, name: str) -> str:
        return _respelt(name, self._theirs, "blk", self._layers) or name

    def stack_experts(self, tensors: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
        """Some folders have a tensor for each expert, where GGUF has one for all."""
        whole, stacks = {}, defaultdict[str, dict[int, TensorInfo]](dict)
        for name, info in tensors.items():
            found = re.fullmatch(r"(.*\.experts)\.([0-9]{1,9})(\.\w+)\.weight", name)
            if found and (ours := self.in_gguf(found[1] + found[3])) and ours not in tensors:
                stacks[ours][int(found[2])] = info
            else:
                whole[name] = info
        for name, parts in stacks.items():
            if missing := set(range(len(parts))) - parts.keys():
                raise FormatError(f"{self.in_transformers(name)} lacks its expert {min(missing)}.")
            whole[name] = stacked([parts[expert] for expert in sorted(parts)])
        return whole

    def rename(self, tensors: Mapping[str, TensorInfo], file: str) -> dict[str, TensorInfo]:
        """Each keeps its own name inside, for messages. So does one that has no other."""
        used = {k: t for k, t in tensors.items() if not _UNUSED.match(_PREFIX.sub("", k, count=1))}
        for info in used.values():
            if info.type not in FLOAT_TYPES:
                raise UnsupportedError(
                    f"{file} stores {info.name} as {info.type}. From safetensors, tablm reads "
                    f"{', '.join(FLOAT_TYPES)}: use the original model, or a GGUF file."
                )
        return {self.in_gguf(name) or name: info for name, info in used.items()}


def mtp_tensors(tensors: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
    """Those of a block that drafts tokens, by what follows `mtp.` in their names."""
    bare = {_PREFIX.sub("", name, count=1): info for name, info in tensors.items()}
    return {name[4:]: info for name, info in bare.items() if name.startswith("mtp.")}


def _respelt(name: str, spellings: Mapping[str, str], layers: str, new_layers: str) -> str | None:
    start = ""
    if layer := re.fullmatch(rf"{layers}\.([0-9]+)(\..*)", name):
        start, name = f"{new_layers}.{layer[1]}", layer[2]
    module, dot, last = name.rpartition(".")
    if name in spellings:
        return start + spellings[name]
    return start + spellings[module] + dot + last if module in spellings else None
