"""The tokenizer, the end tokens and the chat templates of a Hugging Face folder."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from tablm.errors import FormatError, SourceError
from tablm.formats import json_files
from tablm.loading.folder_files import (
    GENERATION_CONFIG,
    LARGEST_SETTINGS,
    Json,
    needed_file,
    read_settings,
)
from tablm.loading.tokenizer import LARGEST_TOKENIZER_JSON
from tablm.models.transformer import Transformer
from tablm.storage.choosing import CONFIG
from tablm.storage.model_files import ModelFiles
from tablm.text import Tokenizer, tokenizer_from_json
from tablm.text.template import with_tool_use

TOOL_USE = "additional_chat_templates/tool_use.jinja"
SPECIAL_TOKENS_MAP = "special_tokens_map.json"


async def read_text_parts(
    files: ModelFiles, config: Json, network: Transformer
) -> tuple[Callable[[], Tokenizer], str | None]:
    """A function that makes the tokenizer, which takes a while, and the chat template."""
    file = await needed_file(files, "tokenizer.json")
    text = await json_files.read_text(file.read, file.size, file.name, LARGEST_TOKENIZER_JSON)
    roles = await read_settings(await files.find("tokenizer_config.json"))
    if not roles.get("eos_token"):  # older folders name it in a file of its own
        with noted_if_unreadable(files, SPECIAL_TOKENS_MAP):
            roles |= await read_settings(await files.find(SPECIAL_TOKENS_MAP))
    wants_bos = network.adds_bos or roles.get("add_bos_token") is True
    ends = await _end_tokens(files, config)

    @functools.cache
    def make_tokenizer() -> Tokenizer:
        tokenizer = tokenizer_from_json(
            text, size=network.vocab_size, visible=network.visible_tokens
        )
        _assign_roles(tokenizer, roles, wants_bos, ends)
        return tokenizer

    return make_tokenizer, await _template(files, roles)


@contextlib.contextmanager
def noted_if_unreadable(files: ModelFiles, name: str) -> Iterator[None]:
    """Most folders lack these files, and some servers say so with a refusal or a web page."""
    try:
        yield
    except (SourceError, FormatError) as error:
        files.notes.append(f"{files.name} is loaded without {name}, if it has one. {error}")


async def _end_tokens(files: ModelFiles, config: Json) -> list[int]:
    """As in transformers, config.json counts only where there is no generation_config.json."""
    file = await files.find(GENERATION_CONFIG)
    places = [await read_settings(file)] if file else [config, config.get("text_config")]
    stated = (place.get("eos_token_id") for place in places if isinstance(place, dict))
    ends = next((each for each in stated if each is not None), list[int]())
    ids = [id for id in (ends if isinstance(ends, list) else [ends]) if id is not None]
    if any(type(id) is not int for id in ids):
        name = GENERATION_CONFIG if file else CONFIG
        raise FormatError(f"{name} is damaged: eos_token_id cannot be {ends!r:.80}.")
    return ids


async def _template(files: ModelFiles, roles: Json) -> str | None:
    if default := await _jinja(files, "chat_template.jinja"):
        with noted_if_unreadable(files, TOOL_USE):
            return with_tool_use(default, await _jinja(files, TOOL_USE))
        return default
    found = roles.get("chat_template")
    if not found:
        found = (await read_settings(await files.find("chat_template.json"))).get("chat_template")
    if isinstance(found, list):
        found = {str(e.get("name")): e.get("template") for e in found if isinstance(e, dict)}
    named = found if isinstance(found, dict) else {"default": found}
    return with_tool_use(named.get("default"), named.get("tool_use"))


async def _jinja(files: ModelFiles, name: str) -> str | None:
    if not (file := await files.find(name)):
        return None
    return await json_files.read_text(file.read, file.size, file.name, LARGEST_SETTINGS, "Jinja")


def _assign_roles(tokenizer: Tokenizer, roles: Json, wants_bos: bool, ends: list[int]) -> None:
    vocabulary = tokenizer._vocabulary

    def id_of(role: str, otherwise: int | None) -> int | None:
        token = roles.get(role)
        token = token.get("content") if isinstance(token, dict) else token
        if not isinstance(token, str):
            return otherwise
        return vocabulary.special.get(token, vocabulary.mergeable.get(token, otherwise))

    if tokenizer.bos_id is None:
        tokenizer.bos_id = id_of("bos_token", vocabulary.special.get("<bos>"))
        tokenizer.adds_bos = wants_bos and tokenizer.bos_id is not None
    tokenizer.eos_id = id_of("eos_token", tokenizer.eos_id)
    stated = (id for id in (tokenizer.eos_id, *ends) if id is not None)
    tokenizer.stop_ids |= {id for id in stated if 0 <= id < tokenizer.vocab_size}
