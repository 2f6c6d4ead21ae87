"""`tablm.load` and `tablm.estimate`."""

import functools
import gc
import math
import time
import warnings
from dataclasses import dataclass, replace
from typing import Literal

from tablm import gpu, models
from tablm.arguments import (
    Progress,
    check_choice,
    check_progress,
    flag,
    optional_flag,
)
from tablm.engine.engine import KV_TYPES
from tablm.errors import ChangedFileError, FormatError, UsageError, check_range
from tablm.generation import Model, Sampling
from tablm.loading import memory, retuning
from tablm.loading.contents import Contents
from tablm.loading.memory import Estimate
from tablm.loading.placement import Drafter, Mmproj, Placement
from tablm.loading.reading import read_contents, whole_model
from tablm.models.recipe import recipe_of
from tablm.ops.repack import QUANTIZED_AT_LOAD
from tablm.storage.choosing import is_drafter, is_tower
from tablm.storage.locating import locate
from tablm.storage.model_files import ModelFiles
from tablm.text import Tokenizer

WITH_DRAFTERS = ("gemma4", "qwen35", "qwen35moe")


class SharedContext(int):
    """One `context` for several models. An embedder or reranker that cannot reach it ignores it."""


@dataclass(frozen=True)
class _Options:
    context: int | None
    precision: str
    quantize: str | None
    kv: str | None
    low_memory: bool | None = None
    memory_limit: int | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, ("fast", "exact"))
        _kv_type(self.kv)
        if self.quantize is not None:
            _quantization(self.quantize)
        optional_flag("low_memory", self.low_memory)
        if self.memory_limit is not None:
            check_range("memory_limit, in bytes,", self.memory_limit, 100_000, math.inf)
        check_progress(self.progress, "bytes_loaded", "bytes_in_all")


async def load(
    source: object,
    *,
    context: int | None = None,
    precision: Literal["fast", "exact"] = "fast",
    cache: bool = True,
    progress: Progress | None = None,
    tokenizer: object = None,
    token: str | None = None,
    quantize: str | None = None,
    kv: str | None = None,
    low_memory: bool | None = None,
    memory_limit: int | None = None,
    drafter: object = "auto",
    mmproj: object = "auto",
) -> Model:
    """Load a GGUF, a Hugging Face folder or a saved model. docs/models.md has the details.

    source        a short name such as "gemma-4-e2b", "owner/repo", "owner/repo:Q4_K_M", a URL of a
                  file, a folder or a Hub page, a File, a list of Files or URLs, or one of
                  `cached_models()`. If it holds several models, a `ChoiceError` lists them
    context       the most tokens of a prompt and its reply; by default the model's own limit.
                  The cache starts with room for 4,096, and grows when it must
    precision     "exact" is f32 throughout; "fast" keeps the KV cache in f16, and may compute
                  matrix products from f16 operands or 8-bit activations
    cache         whether to read and keep the files in browser storage
    progress      is called with the bytes loaded and the bytes in all
    tokenizer     for an export of TabGPT's, which has none: the URL or File of its tokenizer
    token         a Hugging Face access token, for a gated or private repository
    quantize      "Q8_0" or "Q4_0": round the matrices of a file of floats to that type
    kv            the type of the KV cache: "F32", "F16" or "Q8_0", each half the one before
    low_memory    leave Gemma 4's largest table on disk. By default, only if the whole does not fit
    memory_limit  the most bytes of GPU memory that the load may take
    drafter       a trained network that guesses ahead: "auto" for the one in or beside the model's
                  files, None, or a source of Qwen3.5's MTP block or of Gemma 4's assistant
    mmproj        the vision tower, downloaded only at the first picture: "auto" for the one
                  in or beside the model's files, None, or a source of an mmproj file

    If it succeeds but not as asked, as with a full cache, it warns, and `model.notes` says why.
    """
    options = _Options(context, precision, quantize, kv, low_memory, memory_limit, progress)
    flag("cache", cache)
    tower = _tower(mmproj, token, cache)
    start, may_retry = time.perf_counter(), True
    # An awaited JavaScript error leaves a cycle that holds its callers, and so earlier models.
    # Python collects by the count of objects, not by their size, and its heap never shrinks.
    gc.collect()
    await gpu.device()
    while True:
        files, reading_drafter = await locate(source, token, cache=cache), False
        try:
            files = await whole_model(files)
            contents = await read_contents(files, tokenizer)
            reading_drafter = True
            found = await _drafter(drafter, files, contents, token, cache)
            reading_drafter = False
            model = await _load(files, contents, found, tower, options)
            break
        except BaseException as error:
            await files.pause()
            # The damage may be the cache's own, so the next try must not find it there.
            damaged = isinstance(error, FormatError) and tokenizer is None and not reading_drafter
            if damaged:
                await files.discard()
            files.close()
            may_mend = isinstance(error, ChangedFileError) or (damaged and files.cached_bytes)
            if not (may_retry and may_mend):
                raise
            may_retry = False
    model.load_seconds, model.notes = time.perf_counter() - start, tuple(files.notes)
    for note in model.notes:
        warnings.warn(note, stacklevel=2)
    retuning.in_pauses(model)
    return model


async def estimate(
    source: object,
    *,
    context: int | None = None,
    precision: Literal["fast", "exact"] = "fast",
    cache: bool = True,
    tokenizer: object = None,
    token: str | None = None,
    quantize: str | None = None,
    kv: str | None = None,
    drafter: object = "auto",
) -> Estimate:
    """What `load` would download, and take on this GPU. It reads no weights and stores nothing."""
    options = _Options(context, precision, quantize, kv)
    flag("cache", cache)
    await gpu.device()
    files = await locate(source, token, cache=cache)
    try:
        files = await whole_model(files)
        contents = await read_contents(files, tokenizer)
        placement = _placement(files, contents, options)
        placement = replace(
            placement, drafter=await _drafter(drafter, files, contents, token, cache)
        )
    finally:
        await files.pause()
    small = placement.in_low_memory() if placement.network.disk_table else None
    file_bytes = sum(file.size for each in placement.all_files for file in each.opened.values())
    return Estimate(
        name=files.name,
        file_bytes=file_bytes,
        download_bytes=sum(each.bytes_to_download for each in placement.all_files),
        gpu_bytes=await memory.gpu_bytes(placement),
        weight_bytes=memory.weight_bytes(placement),
        low_memory_gpu_bytes=await memory.gpu_bytes(small) if small else None,
    )


async def _drafter(
    source: object, files: ModelFiles, contents: Contents, token: str | None, cache: bool
) -> Drafter | None:
    is_auto = isinstance(source, str) and source == "auto"
    if source is None or (is_auto and contents.network.architecture not in WITH_DRAFTERS):
        return None
    from tablm.loading import drafters

    if is_auto:
        return await drafters.find(files, contents)
    if isinstance(source, int | float):
        raise UsageError(f'drafter must be "auto", None or a source, not {source!r:.40}.')
    own = await locate(source, token, cache=cache, companion=is_drafter)
    return await drafters.read(own, contents.network)


def _tower(source: object, token: str | None, cache: bool) -> Mmproj:
    if isinstance(source, int | float):
        raise UsageError(f'mmproj must be "auto", None or a source, not {source!r:.40}.')
    if source is None or (isinstance(source, str) and source == "auto"):
        return None if source is None else "auto"
    return functools.partial(locate, source, token, cache=cache, companion=is_tower)


def _kv_type(name: str | None) -> str | None:
    kind = name.strip().upper() if isinstance(name, str) else name
    check_choice("kv", kind, (None, *KV_TYPES))
    return kind


def _quantization(name: object) -> str:
    if (kind := str(name).strip().upper()) not in QUANTIZED_AT_LOAD:
        raise UsageError(
            f"tablm can quantize to {' or '.join(QUANTIZED_AT_LOAD)}, not to {name!r:.40}. "
            "For other types, use a GGUF file."
        )
    return kind


def _placement(files: ModelFiles, contents: Contents, options: _Options) -> Placement:
    network, tensors, context = contents.network, contents.tensors, options.context
    recipe, most = recipe_of(network), network.trained_context
    embeds = recipe.bidirectional or recipe.pooling
    if context is None or (embeds and isinstance(context, SharedContext) and context > most):
        context = min(recipe.longest or most, most)
    check_range("context", context, 2, most, whole=True)
    if family := models.published(network):
        family.use_context(int(context))
    wanted = options.quantize or files.quantize
    kind = _quantization(wanted) if wanted else None
    if kind and gpu.layout(stored := _main_type(contents)).quantized:
        raise UsageError(f"{files.name} is quantized already, as {stored}. Leave out quantize=.")
    exact, kv = options.precision == "exact", _kv_type(options.kv)
    return Placement(
        network, tensors, contents.file, files, int(context), exact, kind, contents.metadata, kv
    )


def _main_type(contents: Contents) -> str:
    infos = (contents.tensors[name] for name in contents.network.parameters())
    return max(infos, key=lambda info: (gpu.layout(info.type).quantized, info.nbytes)).type


async def _load(
    files: ModelFiles, contents: Contents, drafter: Drafter | None, tower: Mmproj, options: _Options
) -> Model:
    network = contents.network
    placement = replace(_placement(files, contents, options), drafter=drafter, mmproj=tower)
    try:
        sampling = Sampling(**network.sampling)
    except UsageError as error:
        raise FormatError(
            f"{files.name} states a sampling setting that cannot be: {error}"
        ) from None
    made: list[Tokenizer] = []

    async def make_tokenizer() -> None:
        """While the weights are on their way."""
        made[:] = made or [contents.make_tokenizer()]
        if made[0].vocab_size != network.vocab_size:
            raise FormatError(
                f"{files.name} has {network.vocab_size:,} embeddings, "
                f"but its tokenizer has {made[0].vocab_size:,} tokens."
            )

    if options.low_memory and not network.disk_table:
        files.notes.append(f"{files.name} has no low-memory mode, and is loaded whole.")
    apart = drafter if drafter and drafter.files is not files else None
    try:
        placement, engine = await memory.fit(
            placement,
            options.low_memory,
            options.memory_limit,
            lambda option: option.place(options.progress, make_tokenizer),
        )
        if apart and engine.draft_head:
            if not apart.is_part:
                await apart.files.finish(in_use=False)
            files.notes += apart.files.notes
    finally:
        if apart:
            apart.files.close()
    await files.finish(in_use=placement.low_memory)
    tokenizer_json = None if placement.quantize else contents.tokenizer_json
    template = contents.chat_template
    return Model(files.name, engine, made[0], sampling, template, 0, tokenizer_json)
