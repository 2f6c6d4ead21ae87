"""Writing a model that was trained or adapted here, in tablm's format or for other programs."""

import json
from dataclasses import asdict

from tablm import browser
from tablm.engine import Engine
from tablm.errors import UnsupportedError, UsageError
from tablm.formats import exports, safetensors
from tablm.formats.stamp import stamp
from tablm.models.transformer import Transformer
from tablm.storage.downloads import check_file_name, download
from tablm.text import Tokenizer
from tablm.text.to_gguf import gguf_metadata

ENDINGS = (".safetensors", ".zip", ".gguf")
MOST_EXPORTED_BYTES = 400 << 20  # of f32 weights: Python's heap holds them about four times


async def save(
    file_name: str,
    quantize: str | None,
    engine: Engine,
    tokenizer: Tokenizer,
    tokenizer_json: str | None,
) -> None:
    if not isinstance(file_name, str) or not file_name.endswith(ENDINGS):
        raise UsageError(
            f"A model is saved as NAME.safetensors, NAME.zip or NAME.gguf, not {file_name!r:.60}."
        )
    check_file_name(file_name)
    name, _, ending = file_name.rpartition(".")
    kind = str(quantize or "F16").strip().upper() if isinstance(quantize, str | None) else ""
    if kind not in exports.FILE_TYPES or (quantize and ending != "gguf"):
        raise UsageError(f"quantize is for NAME.gguf, and one of {', '.join(exports.FILE_TYPES)}.")
    if engine.overlay.head:
        raise UnsupportedError("A classifier is saved as its adapter, in a NAME.zip for PEFT.")
    if engine.overlay.low_ranks:
        if ending != "gguf" or not (origin := engine.origin or engine.borrowed_from):
            raise UnsupportedError(
                "A model with an adapter is saved as NAME.gguf, or as that adapter: "
                '`await (await run.adapter()).save("NAME.zip")`, or `model.adapter.save`.'
            )
        engine.arena.check()
        await download(file_name, await origin.merged(engine, kind if quantize else "Q8_0"))
        return
    if not engine.network.shape or not tokenizer_json:
        raise UnsupportedError("Only a model trained with tablm or TabGPT can be saved.")
    engine.arena.check()
    shape, weights = asdict(engine.network.shape), engine.network.parameters()
    if ending == "safetensors":
        metadata = {"format": "pt", **stamp("model"), "config": json.dumps(shape)}
        parts = await _own_format(engine, metadata | {"tokenizer": tokenizer_json})
        await download(file_name, browser.blob(parts))
        return
    if shape["architecture"] != "llama":
        raise UnsupportedError(
            f"Other programs know no {shape['architecture']!r} of this kind. Save it as "
            'NAME.safetensors, or pretrain with preset="llama".'
        )
    if sum(weight.extent for weight in weights.values()) > MOST_EXPORTED_BYTES:
        raise UnsupportedError("Over 100M parameters, a model is saved only as NAME.safetensors.")
    reads = {key: engine.arena.read(weight) for key, weight in weights.items()}
    arrays = {key: await read for key, read in reads.items()}
    if ending == "gguf":
        vocabulary = gguf_metadata(tokenizer, tokenizer_json)
        parts = [*exports.llama_gguf(name, shape, arrays, vocabulary, kind)]
    else:
        ids = {"bos": tokenizer.bos_id, "eos": tokenizer.eos_id}
        roles = {role: (id, tokenizer.decode([id])) for role, id in ids.items() if id is not None}
        parts = [
            exports.llama_folder(shape, arrays, tokenizer_json, roles, Transformer.spellings())
        ]
    await download(file_name, browser.blob(parts))


async def _own_format(engine: Engine, metadata: dict[str, str]) -> list[object]:
    weights = engine.network.parameters()
    # All the copies are queued before the first wait, so they are of one step even during training.
    reads = [(engine.arena.read_bytes(weight), weight.extent) for weight in weights.values()]
    header = safetensors.header_bytes({n: (w.dtype, w.shape) for n, w in weights.items()}, metadata)
    return [header, *[browser.scope().Uint8Array.new(await read, 0, size) for read, size in reads]]
