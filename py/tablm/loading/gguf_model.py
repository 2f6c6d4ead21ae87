"""What a GGUF file says of its model."""

from dataclasses import replace
from typing import Any

import numpy as np

from tablm import models
from tablm.errors import FormatError, MissingFileError, UnsupportedError
from tablm.formats.gguf import Header, TensorInfo, other_types, read_header
from tablm.formats.hyperparameters import Hyperparameters
from tablm.loading.contents import Contents, abridged, only_a_drafter
from tablm.storage.choosing import part_name
from tablm.storage.model_files import ModelFiles
from tablm.storage.sources import JoinedSource, Source
from tablm.text import tokenizer_from_gguf
from tablm.text.template import with_tool_use

MOST_PARTS = 1024
ONE_ROW = ("token_types.weight", "cls.output.weight", "ffn_gate_inp_shexp.weight")

# The names under `general.sampling` in a GGUF, and ours.
SAMPLING_KEYS = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}


async def read_gguf(files: ModelFiles) -> Contents:
    header, file = await read_parts(files, files.main)
    _refuse_other_kinds(header.metadata, file.name)
    _refuse_drafters(header, file.name)
    network = models.from_gguf(settings := await read_settings(header, file))
    if network.may_pool or settings.get("pooling_type"):
        from tablm.loading.recipes import read_gguf_recipe

        prompt = header.metadata.get("tokenizer.chat_template.rerank")
        files.notes += read_gguf_recipe(network, settings, prompt)
    if unknown := settings.unread():
        files.notes.append(
            f"{file.name} has settings that tablm does not know, and its results may differ from "
            f"other programs': {', '.join(unknown):.300}."
        )
    network.sampling = {**network.sampling, **_stated_sampling(header.metadata)}
    template = with_tool_use(
        header.metadata.get("tokenizer.chat_template"),
        header.metadata.get("tokenizer.chat_template.tool_use"),
    )
    return Contents(
        network,
        file,
        header.tensors,
        lambda: tokenizer_from_gguf(header.metadata, visible=network.visible_tokens),
        template,
        metadata=abridged(header.metadata),
    )


async def read_settings(header: Header, file: Source) -> Hyperparameters:
    for name, info in header.tensors.items():  # llama.cpp makes a vector of one row
        if name.endswith(ONE_ROW) and len(info.shape) == 1:
            header.tensors[name] = replace(info, shape=(1, *info.shape))
    rope_freqs = await _short_vector(header, file, "rope_freqs.weight")
    for kind in "short", "long":  # LongRoPE's divisors, which a folder has among its settings
        if factors := await _short_vector(header, file, f"rope_factors_{kind}.weight"):
            architecture = header.metadata.get("general.architecture")
            header.metadata[f"{architecture}.rope.scaling.{kind}_factor"] = factors
    return Hyperparameters(header, file.name, rope_freqs)


async def _short_vector(header: Header, file: Source, name: str) -> list[float] | None:
    if not (info := header.tensors.get(name)):
        return None
    if info.type != "F32" or info.nbytes > 1 << 16:
        raise FormatError(f"In {file.name}, {name} is not a short F32 vector.")
    return list(map(float, np.frombuffer(await file.read(info.offset, info.nbytes), "<f4")))


async def read_parts(files: ModelFiles, main: str) -> tuple[Header, Source]:
    """The first part has the settings, and each part some of the tensors."""
    first = await files.open(main)
    header = await read_header(first.read, first.size, first.name)
    if (count := header.metadata.get("split.count", 1)) in (0, 1):
        return header, first
    if not isinstance(count, int) or not 1 < count <= MOST_PARTS:
        raise FormatError(f"{first.name} is damaged: split.count cannot be {count!r:.40}.")
    if part_name(first.name, 2) == first.name:
        raise FormatError(
            f"{first.name} is one of the {count} parts of a split model. They must keep their "
            f"names, from NAME-00001-of-{count:05}.gguf on."
        )
    joined = JoinedSource(first.name)
    tensors: dict[str, TensorInfo] = {}
    for index in range(count):
        part = await _open_part(files, main, index + 1, count)
        own = await read_header(part.read, part.size, part.name) if index else header
        place = [own.metadata.get(f"split.{key}") for key in ("no", "count", "tensors.count")]
        expected = [index, count, header.metadata.get("split.tensors.count")]
        if place != expected or not own.tensors.keys().isdisjoint(tensors):
            raise FormatError(
                f"{part.name} is not part {index + 1} of the same model. Download all parts again."
            )
        start = joined.add(part)
        tensors |= {name: replace(t, offset=start + t.offset) for name, t in own.tensors.items()}
    return Header(header.metadata, tensors), joined


async def _open_part(files: ModelFiles, main: str, number: int, count: int) -> Source:
    name = part_name(main, number)
    if not (part := await files.find(name)):
        raise MissingFileError(
            f"Part {number} of {count} is missing: {name}. All parts must lie in one folder, "
            "or be picked together."
        )
    return part


def _refuse_other_kinds(metadata: dict[str, Any], name: str) -> None:
    kind = metadata.get("general.type")
    if kind == "mmproj" or metadata.get("general.architecture") == "clip":
        raise FormatError(
            f"{name} is an mmproj file: the vision or audio encoder that goes with a model. "
            "Load the model's main file, and give this as mmproj=."
        )
    if kind == "adapter":
        raise FormatError(
            f"{name} is a LoRA adapter, which only changes a model. Load a file into which it "
            "has been merged, or the base model."
        )
    if kind == "imatrix":
        raise FormatError(f"{name} is an importance matrix for quantizing. Load the model itself.")
    if "prism.hadamard.version" in metadata:  # it would load, and write nonsense
        raise UnsupportedError(
            f"{name} has weights that expect a Hadamard transform of their input, which tablm "
            f"lacks. Choose an ordinary file, such as {other_types(name)}."
        )


def _refuse_drafters(header: Header, name: str) -> None:
    if header.metadata.get("general.architecture") == "gemma4-assistant":
        raise only_a_drafter(name, "a Gemma 4 assistant")
    has_layers = any(tensor.startswith("blk.0.") for tensor in header.tensors)
    if not has_layers and any(".nextn." in tensor for tensor in header.tensors):
        raise only_a_drafter(name, "an MTP block")


def _stated_sampling(metadata: dict[str, Any]) -> dict[str, Any]:
    stated = {
        ours: round(value, 6) if isinstance(value, float) else value  # f32 made 0.95 into 0.9499…
        for key, ours in SAMPLING_KEYS.items()
        if (value := metadata.get(f"general.sampling.{key}")) is not None
    }
    if stated.get("top_k") == -1:  # another way to say "all"
        stated["top_k"] = 0
    return stated
