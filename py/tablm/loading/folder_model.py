"""A Hugging Face folder: config.json, safetensors whole or in shards, and tokenizer.json."""

from dataclasses import replace

from tablm import models
from tablm.errors import FormatError, UsageError
from tablm.formats import safetensors
from tablm.formats.gguf import Header, TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_tensors import Names, mtp_tensors
from tablm.loading.contents import Contents, abridged, only_a_drafter
from tablm.loading.folder_files import GENERATION_CONFIG, MODULES, needed_file, read_settings
from tablm.loading.folder_text import read_text_parts
from tablm.storage.choosing import CONFIG
from tablm.storage.downloads import check_file_name
from tablm.storage.model_files import ModelFiles
from tablm.storage.sources import JoinedSource

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
MOST_SHARDS = 1024
SAMPLING_KEYS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")


async def read_folder(files: ModelFiles) -> Contents:
    config = await read_settings(await files.open(CONFIG))
    if str(config.get("model_type")).endswith("_assistant"):
        raise only_a_drafter(files.name, "a Gemma 4 assistant")
    stated = models.translate(config, f"The {CONFIG} of {files.name}")
    names, joined = stated.family.spellings(), JoinedSource(files.name)
    stored = await read_tensors(files, joined)
    if (drafting := mtp_tensors(stored)) and len(drafting) == len(stored):
        raise only_a_drafter(files.name, "an MTP block")
    found = names.stack_experts(_renamed(stored, names, files.name))
    tensors = {name: stated.family.sanitize(name, info) for name, info in found.items()}
    tensors = stated.family.regroup(tensors)
    if stated.tied_head:
        tensors.pop("output.weight", None)
    header = Header(stated.metadata, tensors)
    _require(files, names, tensors, ["token_embd.weight"])
    lacks_head = not stated.tied_head and "output.weight" not in tensors
    if lacks_head and not (stated.family.may_pool and await files.find(MODULES)):  # an embedder
        _require(files, names, tensors, ["output.weight"])
    network = models.from_gguf(Hyperparameters(header, files.name, stated.rope_freqs))
    _require(files, names, tensors, list(network.parameters()))

    generation = await read_settings(await files.find(GENERATION_CONFIG))
    advised = {k: generation[k] for k in SAMPLING_KEYS if generation.get(k) is not None}
    network.sampling = {**network.sampling, **advised}
    make_tokenizer, template = await read_text_parts(files, config, network)
    if stated.family.may_pool:
        from tablm.loading import recipes

        tensors |= await recipes.read_folder_recipe(
            files, network, config, joined, make_tokenizer, template
        )
    facts = abridged(config)
    return Contents(network, joined, tensors, make_tokenizer, template, None, facts, drafting)


async def _shard_names(files: ModelFiles) -> list[str]:
    if await files.find(WHOLE) or not (index := await files.find(INDEX)):
        return [WHOLE]
    places = (await read_settings(index)).get("weight_map")
    shards = sorted(set(map(str, places.values()))) if isinstance(places, dict) else []
    if not 0 < len(shards) <= MOST_SHARDS:
        raise FormatError(f"{INDEX} is damaged: its weight_map names {len(shards):,} files.")
    try:
        for shard in shards:
            check_file_name(shard)
    except UsageError:
        raise FormatError(
            f"{INDEX} is damaged: it names {shard!r:.80}, outside its folder."
        ) from None
    return shards


async def read_tensors(files: ModelFiles, joined: JoinedSource) -> dict[str, TensorInfo]:
    """By their own names. The shards are added to `joined`."""
    tensors: dict[str, TensorInfo] = {}
    for name in await _shard_names(files):
        shard = await needed_file(files, name)
        header = await safetensors.read_header(shard.read, shard.size, name)
        start = joined.add(shard)
        for key, info in header.tensors.items():
            if key in tensors:
                raise FormatError(f"{files.name} is damaged: it holds {info.name} twice.")
            tensors[key] = replace(info, offset=start + info.offset)
    return tensors


def _renamed(stored: dict[str, TensorInfo], names: Names, file: str) -> dict[str, TensorInfo]:
    tensors: dict[str, TensorInfo] = {}
    for own, info in stored.items():
        for key in names.rename({own: info}, file):
            if tensors.setdefault(key, info) is not info:
                raise FormatError(f"{file} is damaged: it holds {info.name} twice.")
    return tensors


def _require(
    files: ModelFiles, names: Names, tensors: dict[str, TensorInfo], needed: list[str]
) -> None:
    for name in needed:
        if name not in tensors:
            raise FormatError(f"{files.name} lacks the tensor {names.in_transformers(name)}.")
