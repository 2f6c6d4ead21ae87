"""What a model's files hold, whichever their format."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tablm import nn
from tablm.errors import UnsupportedError
from tablm.formats.gguf import TensorInfo
from tablm.storage.sources import Source
from tablm.text import Tokenizer

MOST_ITEMS, FIRST_ITEMS, MOST_CHARACTERS = 128, 8, 50_000


@dataclass(frozen=True)
class Contents:
    network: nn.Network
    file: Source  # all the files of weights, as one
    tensors: Mapping[str, TensorInfo]
    make_tokenizer: Callable[[], Tokenizer]
    chat_template: str | None = None
    tokenizer_json: str | None = None  # of a model that can be saved again
    metadata: Mapping[str, Any] = field(default_factory=dict)  # `abridged`, for tablm.lab.probe
    mtp_tensors: Mapping[str, TensorInfo] = field(default_factory=dict)  # of a folder


def only_a_drafter(name: str, kind: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} is {kind}: a drafter, which only guesses ahead for a model. Load the model that "
        "it was made for, and give this as drafter=."
    )


def abridged(value: Any) -> Any:
    """As plain data, and small enough to keep: a vocabulary becomes its length and its start."""
    if isinstance(value, Mapping):
        return {key: abridged(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if len(value) > MOST_ITEMS:
            return {"length": len(value), "first": abridged(value[:FIRST_ITEMS])}
        return [abridged(item) for item in value]
    if isinstance(value, str) and len(value) > MOST_CHARACTERS:
        return f"{value[:MOST_CHARACTERS]}…"
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
