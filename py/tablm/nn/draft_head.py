"""Networks that guess ahead for a model, so that one pass can check several tokens."""

from abc import ABC, abstractmethod

from tablm.nn.batch import Batch
from tablm.nn.module import Module
from tablm.nn.network import Network
from tablm.ops import Tensor


class DraftHead(Module, ABC):
    """A small network that guesses the next tokens from a model's last hidden state."""

    has_cache: bool  # whether it keeps keys of its own, as one more layer of the model's cache
    width: int  # of the hidden state

    def follow(self, network: Network, hidden: Tensor, batch: Batch) -> None:
        """Ends each pass that fills the cache. `hidden` is what `network.body` gave for it."""

    @abstractmethod
    def __call__(self, network: Network, hidden: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logits of one more guess for each sequence, and `hidden` for the guess after it.

        `batch` is a new one. The model's cache holds p tokens. For the first guess, `batch.tokens`
        is the token at position p, and `hidden` the model's state at p - 1. The row of guess j is
        `Span(slot, p + j, p + j + 1)` if it `has_cache`, and else `Span(slot, p - 1, p, [p])`.
        """
