"""How a model embeds or reranks, as a GGUF or a folder of sentence-transformers states it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tablm.errors import FormatError, MissingFileError, UnsupportedError
from tablm.formats import json_files, safetensors
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.loading.folder_files import LARGEST_SETTINGS, MODULES, Json, needed_file, read_settings
from tablm.loading.folder_text import noted_if_unreadable
from tablm.models import qwen3
from tablm.models.recipe import Dense, Stages
from tablm.models.transformer import Transformer
from tablm.ops import activations
from tablm.storage.model_files import ModelFiles
from tablm.storage.sources import JoinedSource
from tablm.text import Tokenizer

GGUF_POOLINGS = {-1: None, 0: None, 1: "mean", 2: "first", 3: "last", 4: None}  # 4 is a reranker
# By `pooling_mode`, and by the switches of older folders.
FOLDER_POOLINGS = {
    **{"mean": "mean", "cls": "first", "lasttoken": "last", "max": "max"},
    **{"mean_tokens": "mean", "cls_token": "first", "max_tokens": "max"},
}


def read_gguf_recipe(network: Transformer, file: Hyperparameters, template: object) -> list[str]:
    """Gives the notes for the user. `template` is the chat template named "rerank"."""
    recipe, width, is_qwen3 = network.recipe, network.config.width, type(network) is qwen3.Qwen3
    if recipe.bidirectional and file.get("attention.causal"):
        raise file.refusal("attention.causal", True)
    if type(number := file.get("pooling_type", 0)) is not int or number not in GGUF_POOLINGS:
        raise file.refusal("pooling_type", number)
    if is_qwen3 and "cls.output.weight" in file.tensors:
        network.stages = Stages({"cls.output": Dense(width, 2)})
        own = isinstance(template, str) and "{query}" in template and "{document}" in template
        network.recipe = replace(qwen3.RERANKER, template=str(template)) if own else qwen3.RERANKER
    if network.recipe.ranks or not (pooling := GGUF_POOLINGS[number] or recipe.pooling):
        return []
    network.recipe = replace(qwen3.EMBEDDER if is_qwen3 else recipe, pooling=pooling)
    layers = {}
    for name in "dense_2", "dense_3":
        if f"{name}.weight" in file.tensors:
            layers[name] = Dense(width, width := file.rows_of(f"{name}.weight"))
    network.stages = Stages(layers)
    if file.architecture != "gemma-embedding" or layers:
        return []
    return [
        f"{file.name} lacks EmbeddingGemma's dense stages, so its vectors differ from the "
        "published model's. llama.cpp's converter keeps them with "
        "--sentence-transformers-dense-modules."
    ]


async def _read_modules(files: ModelFiles) -> list[tuple[str, str]]:
    """The type and the folder of each stage after the transformer."""
    text = "[]"
    with noted_if_unreadable(files, MODULES):
        if file := await files.find(MODULES):
            text = await json_files.read_text(file.read, file.size, MODULES, LARGEST_SETTINGS)
    listed = json_files.parse_object(f'{{"stages": {text}}}', MODULES)["stages"]
    try:
        stages = [(each["type"].rpartition(".")[2], each["path"].strip("/")) for each in listed]
    except (LookupError, TypeError, AttributeError):
        raise FormatError(f"{MODULES} is damaged: each stage needs a type and a path.") from None
    if any(not re.fullmatch(r"(\w[\w .-]*)?", path) for _, path in stages):
        raise FormatError(f"{MODULES} is damaged: each stage must lie in a folder beside it.")
    order = "".join(f"{kind} " for kind, _ in stages)
    if not re.fullmatch("(Transformer (Pooling (Dense )*(Normalize )?|LogitScore )?)?", order):
        raise UnsupportedError(
            f"{files.name} has the stages {order:.200}in {MODULES}. tablm runs a Transformer, and "
            "then Pooling, Dense and Normalize in that order."
        )
    return stages[1:]


async def read_folder_recipe(
    files: ModelFiles,
    network: Transformer,
    config: Json,
    joined: JoinedSource,
    make_tokenizer: Callable[[], Tokenizer],
    template: str | None,
) -> dict[str, TensorInfo]:
    """Gives the tensors of the dense stages, whose files are added to `joined`."""
    stages = await _read_modules(files)
    is_named_so = "qwen3-reranker" in f"{files.name} {config.get('_name_or_path')}".lower()
    if (is_named_so and type(network) is qwen3.Qwen3) or "LogitScore" in dict(stages):
        yes, no = map(make_tokenizer()._vocabulary.mergeable.get, ("yes", "no"))
        asks_the_same = is_named_so or qwen3.RERANKER_QUESTION in (template or "")
        if yes is None or no is None or not asks_the_same:
            raise UnsupportedError(f"{files.name} reranks by its logits in another way than Qwen3.")
        network.recipe = replace(qwen3.RERANKER, answers=(yes, no))
        return {}
    if not stages and not network.recipe.bidirectional:
        return {}
    general = await _optional(files, "config_sentence_transformers.json")
    reading = await _optional(files, "sentence_bert_config.json")
    prompts = general.part("prompts").values
    if not all(isinstance(prompt, str) for prompt in prompts.values()):
        raise general.refusal("prompts")
    if (usual_kind := general.values.get("default_prompt_name")) not in (None, *prompts):
        raise general.refusal("default_prompt_name")
    if document := next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), None):
        prompts["document"] = document
    network.recipe = replace(
        network.recipe,
        prompts=prompts if general.values else network.recipe.prompts,
        usual_kind=usual_kind,
        lowercase=bool(reading.values.get("do_lower_case")),
        longest=reading.count("max_seq_length", 0) or await _longest_of_tokenizer(files),
    )
    if network.recipe.ranks:
        network.recipe = replace(network.recipe, score=_score(config, general, files.name))
        return {}
    return await _read_stages(files, network, stages, joined)


async def _optional(files: ModelFiles, name: str) -> TransformersConfig:
    settings = {}
    with noted_if_unreadable(files, name):
        settings = await read_settings(await files.find(name))
    return TransformersConfig(settings, name)


async def _longest_of_tokenizer(files: ModelFiles) -> int | None:
    """Where newer folders keep it. One without a limit has 1e30 there."""
    stated = (await _optional(files, "tokenizer_config.json")).values.get("model_max_length")
    return stated if type(stated) is int and stated > 1 else None


def _score(config: Json, general: TransformersConfig, name: str) -> activations.Activation:
    """Each release of sentence-transformers has kept it in another place."""
    own = TransformersConfig(config, name).part("sentence_transformers")
    places: list[Mapping[str, Any]] = [general.values, own.values]
    stated = [place.get("activation_fn") for place in places]
    stated.append(config.get("sbert_ce_default_activation_function"))
    return activations.named(next(filter(None, stated), "sigmoid"), name)


async def _read_stages(
    files: ModelFiles, network: Transformer, stages: list[tuple[str, str]], joined: JoinedSource
) -> dict[str, TensorInfo]:
    layers, tensors, width = {}, {}, network.config.width
    for number, (kind, folder) in enumerate(stages, start=1):
        if kind == "Normalize":
            break
        path = f"{folder}/config.json"
        stage = TransformersConfig(await read_settings(await needed_file(files, path)), path)
        if "model_type" in stage.values:  # the outer file of that name stood in for it
            raise MissingFileError(f"{files.name} lacks its file {path}. Give the whole folder.")
        if kind == "Pooling":
            pools_prompt = bool(stage.values.get("include_prompt", True))
            network.recipe = replace(
                network.recipe, pooling=_pooling(stage), pools_prompt=pools_prompt
            )
            continue
        stage.require("use_residual", False)
        activation = activations.named(stage.values.get("activation_function", "tanh"), path)
        inputs, width = width, stage.count("out_features")
        biased, name = bool(stage.values.get("bias", True)), f"dense_{number}"
        layers[name] = Dense(inputs, width, activation, biased=biased)
        file = await needed_file(files, f"{folder}/model.safetensors")
        header, start = await safetensors.read_header(file.read, file.size, path), joined.add(file)
        for key, info in header.tensors.items():
            tensors[key.replace("linear", name)] = replace(info, offset=start + info.offset)
    network.stages = Stages(layers)
    return tensors


def _pooling(stage: TransformersConfig) -> str:
    prefix = "pooling_mode_"
    switched_on = [k.removeprefix(prefix) for k, on in stage.values.items() if prefix in k and on]
    stated = stage.values.get("pooling_mode", switched_on or "mean")
    modes = list(map(str, stated if isinstance(stated, list) else [stated]))
    if len(modes) != 1 or modes[0] not in FOLDER_POOLINGS:
        raise UnsupportedError(
            f"{stage.name} pools by {' and '.join(modes):.80}, which tablm lacks."
        )
    return FOLDER_POOLINGS[modes[0]]
