"""Opening the files of a Hugging Face folder."""

from typing import Any

from tablm.errors import MissingFileError
from tablm.formats import json_files
from tablm.storage.model_files import ModelFiles
from tablm.storage.sources import Source

GENERATION_CONFIG = "generation_config.json"
MODULES = "modules.json"  # the stages of a model of sentence-transformers
LARGEST_SETTINGS = 16 << 20  # Gemma 3's tokenizer_config.json has 1.2 MB

Json = dict[str, Any]


async def read_settings(file: Source | None) -> Json:
    if not file:
        return {}
    text = await json_files.read_text(file.read, file.size, file.name, LARGEST_SETTINGS)
    return json_files.parse_object(text, file.name)


async def needed_file(files: ModelFiles, name: str) -> Source:
    try:
        return await files.open(name)
    except MissingFileError as error:
        raise MissingFileError(f"{files.name} lacks its file {name}. {error.cause}") from None
