"""Telling an adapter's files from a model's."""

from typing import Any

import tablm
from tablm.formats import adapter_files, gguf
from tablm.storage.sources import BlobSource, is_file


async def is_adapter(source: Any) -> bool:
    """Whether these picked files are an adapter, as a PEFT folder, a zip of one, or a GGUF."""
    if not isinstance(source, list) or not all(map(is_file, source)):
        return False
    if len(source) != 1:
        return any(file.name == adapter_files.PEFT_CONFIG for file in source)
    file = BlobSource(source[0], source[0].name)
    try:
        if file.name.lower().endswith(".zip"):
            adapter_files.check_size(file.size, file.name)
            return bool(adapter_files.unzip_peft(await file.read(0, file.size), file.name))
        header = await gguf.read_header(file.read, file.size, file.name)
    except tablm.Error:
        return False
    return header.metadata.get("general.type") == "adapter"
