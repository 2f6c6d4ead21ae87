"""Finding a model's trained drafter: in its own files, beside them, or in a source of its own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tablm import models, nn
from tablm.errors import Error, FormatError, UnsupportedError, UsageError
from tablm.formats.gguf import Header, TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.formats.transformers_tensors import mtp_tensors
from tablm.loading import folder_model, gguf_model, weights
from tablm.loading.contents import Contents
from tablm.loading.folder_files import Json, read_settings
from tablm.loading.placement import Drafter
from tablm.loading.reading import whole_model
from tablm.models.drafters import assistant, mtp
from tablm.models.gemma4 import Gemma4
from tablm.models.qwen35 import Qwen35
from tablm.storage.choosing import CONFIG, drafter_for
from tablm.storage.model_files import ModelFiles
from tablm.storage.sources import JoinedSource, Source

Tensors = Mapping[str, TensorInfo]


async def find(files: ModelFiles, contents: Contents) -> Drafter | None:
    """The model's own, if it has one that can be used. If it cannot, a note says why."""
    network, name = contents.network, None
    try:
        if isinstance(network, Qwen35) and (own := _own_block(network, contents)):
            return replace(_block(network, own, contents.file, files), optional=True)
        if files.main != CONFIG and (name := drafter_for(files.main, await files.beside())):
            return replace(await _from_gguf(network, files, name), optional=True)
    except Error as error:
        files.note_no_drafter(error.cause)
        if name:
            files.forget(name)
    return None


async def read(files: ModelFiles, network: nn.Network) -> Drafter:
    """From a source that the user has named."""
    try:
        files = await whole_model(files)
        if files.main == CONFIG:
            return await files.reading(lambda: _from_folder(network, files))
        return await files.reading(lambda: _from_gguf(network, files, files.main))
    finally:
        await files.pause()


def _own_block(network: Qwen35, contents: Contents) -> Tensors:
    if contents.mtp_tensors:
        return mtp.in_folder(network, contents.mtp_tensors, contents.file.name)
    return mtp.in_gguf(contents.tensors, len(network.blk))


async def _from_gguf(network: nn.Network, files: ModelFiles, name: str) -> Drafter:
    header, file = await gguf_model.read_parts(files, name)
    settings = await gguf_model.read_settings(header, file)
    if settings.architecture == assistant.ARCHITECTURE:
        return _assistant(network, settings, file, files)
    if not (blocks := settings.count("nextn_predict_layers", 0)):
        raise _no_drafter(file.name)
    tokens = header.metadata.get("tokenizer.ggml.tokens")
    vocab_size = len(tokens) if isinstance(tokens, list) else settings.vocab_size
    model = _fitting_qwen(network, settings, vocab_size)
    found = _block(model, mtp.in_gguf(header.tensors, settings.layers - blocks), file, files)
    return replace(found, is_part=name == files.main and "blk.0.attn_norm.weight" in header.tensors)


async def _from_folder(network: nn.Network, files: ModelFiles) -> Drafter:
    config, file = await read_settings(await files.open(CONFIG)), JoinedSource(files.name)
    name = f"The {CONFIG} of {files.name}"
    stored = await folder_model.read_tensors(files, file)
    if str(config.get("model_type")) in assistant.FOLDERS:
        return await _assistant_in_folder(network, config, dict(stored), file, files)
    if not (own := mtp_tensors(stored)):
        raise _no_drafter(files.name)
    settings = Hyperparameters(Header(models.translate(config, name).metadata, {}), files.name, [])
    text = TransformersConfig(config.get("text_config", config), name)
    model = _fitting_qwen(network, settings, text.count("vocab_size", 248320))
    found = _block(model, mtp.in_folder(model, own, files.name), file, files)
    return replace(found, is_part=len(own) < len(stored))


def _fitting_qwen(network: nn.Network, file: Hyperparameters, vocab_size: int) -> Qwen35:
    if not file.architecture.startswith("qwen35"):
        raise _no_drafter(file.name)
    _require_same(file.name, {"architecture": (file.architecture, network.architecture)})
    assert isinstance(network, Qwen35)
    sizes = {"vocabulary size": (vocab_size, network.vocab_size), **mtp.sizes(network, file)}
    _require_same(file.name, sizes)
    return network


def _block(network: Qwen35, tensors: Tensors, file: Source, files: ModelFiles) -> Drafter:
    return _checked(mtp.Mtp(network, tensors), tensors, file, files)


def _assistant(
    network: nn.Network,
    settings: Hyperparameters,
    file: Source,
    files: ModelFiles,
    centroids: assistant.Centroids | None = None,
) -> Drafter:
    _require_same(file.name, {"architecture": ("gemma4", network.architecture)})
    assert isinstance(network, Gemma4)
    _require_same(file.name, {"vocabulary size": (settings.vocab_size, network.vocab_size)})
    head = assistant.Assistant(network, settings, centroids)
    _require_same(file.name, head.sizes(network))
    # Early GGUFs hold the centroids, but llama.cpp has never used them.
    unused = "rope_freqs.", "masked_embd_"
    tensors = {name: t for name, t in settings.tensors.items() if not name.startswith(unused)}
    return _checked(head, tensors, file, files)


async def _assistant_in_folder(
    network: nn.Network,
    config: Json,
    stored: dict[str, TensorInfo],
    file: Source,
    files: ModelFiles,
) -> Drafter:
    name = f"The {CONFIG} of {files.name}"
    stated, ordering = assistant.translate(config, name), stored.pop(assistant.ORDERING, None)
    tensors = assistant.NAMES.rename(stored, files.name)
    if stated.tied_head:
        tensors.pop("output.weight", None)
    settings = Hyperparameters(Header(stated.metadata, tensors), files.name, stated.rope_freqs)
    if not config.get("use_ordered_embeddings"):
        return _assistant(network, settings, file, files)
    outer, size = TransformersConfig(config, name), settings.vocab_size
    count = outer.count("num_centroids", 2048)
    if size % count:
        raise outer.refusal("num_centroids")
    order = np.zeros(0)
    if ordering and ordering.shape == (size,) and ordering.type in ("I32", "I64"):
        item = int(ordering.type[1:]) // 8
        order = np.frombuffer(await file.read(ordering.offset, size * item), f"<i{item}")
    if not np.array_equal(np.sort(order), np.arange(size)):
        raise FormatError(f"{files.name} needs a {assistant.ORDERING} that has each token once.")
    used = outer.count("centroid_intermediate_top_k", 32, most=count)
    centroids = assistant.Centroids(
        settings.count("embedding_length"), order.reshape(count, -1), used
    )
    found = _assistant(network, settings, file, files, centroids)
    return replace(found, may_quantize=False)  # only a few rows of its head are read, as floats


def _checked(head: nn.DraftHead, tensors: Tensors, file: Source, files: ModelFiles) -> Drafter:
    weights.check(used := head.parameters(), tensors, f"The drafter in {file.name}")
    for name in tensors.keys() - used.keys():
        raise UnsupportedError(
            f"{file.name} holds the tensor {tensors[name].name:.100}, which tablm would not apply."
        )
    return Drafter(head, tensors, file, files)


def _require_same(name: str, sizes: Mapping[str, tuple[object, object]]) -> None:
    for what, (own, needed) in sizes.items():
        if own != needed:
            raise UsageError(
                f"{name} drafts for a model whose {what} is {own}, and this model's is {needed}.",
                advice="Give the drafter that was made for it.",
            )


def _no_drafter(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} holds neither Qwen3.5's MTP block nor a Gemma 4 assistant.",
        advice="To draft with a smaller model, load it by itself, and give it as draft=.",
    )
