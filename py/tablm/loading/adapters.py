"""`tablm.load_adapter`."""

from tablm import browser, models
from tablm.engine.adapter import Adapter
from tablm.errors import FormatError, UnsupportedError, UsageError
from tablm.formats import adapter_files, gguf, json_files, safetensors
from tablm.formats.adapter_files import PEFT_CONFIG, PEFT_WEIGHTS, Head, Pairs
from tablm.formats.floats import FLOAT_TYPES, Floats, decode_floats
from tablm.generation import Model
from tablm.models.transformer import Transformer
from tablm.storage.locating import locate_adapter
from tablm.storage.model_files import ModelFiles, PickedFiles
from tablm.storage.sources import BlobSource, Source

LARGEST_CONFIG = 1 << 20


async def load_adapter(model: Model, source: object, *, token: str | None = None) -> Adapter:
    """Read a LoRA adapter, and switch it on in `model`.

    source  a GGUF adapter or a zipped PEFT folder, as a URL or a File; or a PEFT folder, as
            "owner/repo", a URL or a list of Files
    token   a Hugging Face access token, for a private repository
    """
    if not isinstance(model, Model):
        raise UsageError("The model comes first: `await tablm.load_adapter(model, source)`.")
    adapter = await read_adapter(model, source, token)
    await model.use_adapter(adapter)
    return adapter


async def read_adapter(model: Model, source: object, token: str | None = None) -> Adapter:
    if not (network := models.published(model.engine.network)):
        raise UnsupportedError(f"No other program makes adapters for a model like {model.name}.")
    files = locate_adapter(source, token, PEFT_CONFIG)
    try:
        pairs, interleaved, head = await _read(files, network)
    finally:
        await files.pause()
    pairs, layers = adapter_files.joined(pairs, network.merged_matrices()), network.linears()
    pairs = {n: p for n, p in pairs.items() if n in layers or not network.ignores(f"{n}.weight")}
    rank = max((len(pair.a) for pair in pairs.values()), default=0)
    is_folder = files.main in (PEFT_CONFIG, PEFT_WEIGHTS)
    name = (files.folder_name or "PEFT adapter") if is_folder else files.main
    if not rank:
        raise FormatError(f"{name} changes nothing that {model.name} uses.")
    return Adapter(name, network, pairs, rank, interleaved=interleaved, head=head)


async def _read(files: ModelFiles, network: Transformer) -> tuple[Pairs, bool, Head | None]:
    """The pairs, whether they are in another order than transformers', and any head."""
    file, architecture = await files.open(files.main), network.architecture
    start = await file.read(0, min(4, file.size))
    if start == b"PK\x03\x04":
        files = await _unzipped(file)
    elif not files.main.endswith((".json", ".safetensors")):
        header = await gguf.read_header(file.read, file.size, file.name)
        if header.metadata.get("general.type") != "adapter":
            raise FormatError(f"{file.name} is a model, not an adapter. Open it with tablm.load.")
        if (made_for := header.metadata.get("general.architecture")) != architecture:
            raise UsageError(f"{file.name} adapts a {made_for!s:.40}, not a {architecture}.")
        pairs = adapter_files.from_gguf(header.metadata, await _tensors(file, header), file.name)
        return pairs, network.gguf_interleaves, None
    settings, weights = await files.open(PEFT_CONFIG), await files.open(PEFT_WEIGHTS)
    text = await json_files.read_text(settings.read, settings.size, PEFT_CONFIG, LARGEST_CONFIG)
    header = await safetensors.read_header(weights.read, weights.size, PEFT_WEIGHTS)
    config, tensors = json_files.parse_object(text, PEFT_CONFIG), await _tensors(weights, header)
    head = adapter_files.take_head(tensors, header.metadata, file.name)
    return adapter_files.from_peft(config, tensors, network.spellings(), file.name), False, head


async def _unzipped(file: Source) -> ModelFiles:
    adapter_files.check_size(file.size, file.name)
    inside = adapter_files.unzip_peft(await file.read(0, file.size), file.name)
    return PickedFiles(PEFT_CONFIG, {name: browser.blob([data]) for name, data in inside.items()})


async def _tensors(file: Source, header: gguf.Header) -> dict[str, Floats]:
    adapter_files.check_size(file.size, file.name)
    whole = BlobSource(await file.blob(0, file.size), file.name)  # not a request for each tensor
    tensors = {}
    for name, info in header.tensors.items():
        if info.type not in FLOAT_TYPES:
            raise UnsupportedError(f"{file.name} stores {name:.100} as {info.type}, not as floats.")
        data = await whole.read(info.offset, info.nbytes)
        tensors[name] = decode_floats(data, info.type).reshape(info.shape)
    return tensors
