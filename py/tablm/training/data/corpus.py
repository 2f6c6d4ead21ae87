"""A corpus is a row of chunks, each an array of token ids. Only a few need be in memory."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm.training.data.pacing import Pacer

Tokens = NDArray[np.unsignedinteger[Any]]


def chunk_scale(index: int) -> int:
    """A chunk's size, in first chunks. A small one starts training soon; large ones mix better.

    While one chunk is trained on, the next is prepared, so they can only grow by so much.
    """
    return 1 << min(index, 3)


def id_type(vocab_size: int) -> str:
    """As `array` and NumPy both name it."""
    return "H" if vocab_size <= 1 << 16 else "I"


@dataclass
class Notes:
    """What reading has told about the chunks of a text, and would be slow to find out again."""

    sizes: list[int] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)
    complete: bool = False

    def __post_init__(self) -> None:
        if not all(type(n) is int and n >= 0 for n in (*self.sizes, *self.checksums)):
            raise ValueError("the notes on its chunks are not whole numbers")
        if len(self.sizes) != len(self.checksums):
            raise ValueError("the notes on its chunks are cut short")


class Corpus(ABC):
    sizes: list[int]  # the tokens in each chunk, as far as they are known
    complete: bool  # whether that is all of them

    @abstractmethod
    async def read(self, index: int, pacer: Pacer) -> Tokens:
        """A known chunk, or the one after. It can be tried again after a failure."""

    @abstractmethod
    async def identity(self) -> bytes:
        """Cheap evidence of what follows the first chunk, once that has been read."""

    def estimated_tokens(self) -> int:
        return sum(self.sizes)

    def notes(self) -> Notes:
        return Notes()
