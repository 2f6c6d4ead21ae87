"""A whole network, and the sizes that one is built from."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from tablm.errors import UnsupportedError, UsageError, check_range
from tablm.nn.batch import Batch
from tablm.nn.layers import RMSNorm
from tablm.nn.module import Module
from tablm.ops import Tensor


@dataclass(frozen=True)
class Shape:
    """All that it takes to build a network that is trained here, and to build it again."""

    architecture: str
    vocab_size: int
    context: int
    layers: int
    width: int
    heads: int
    kv_heads: int
    ffn_width: int
    rope_base: float = 1e4
    eps: float = 1e-5
    tied_head: bool = True

    def __post_init__(self) -> None:
        for name in ("vocab_size", "context", "width", "heads", "kv_heads", "ffn_width"):
            check_range(name, getattr(self, name), 2 if name == "context" else 1, 2**20, whole=True)
        check_range("layers", self.layers, 1, 1024, whole=True)
        check_range("rope_base", self.rope_base, 1, 1e12)
        check_range("eps", self.eps, 1e-12, 1)
        if self.width % (4 * self.heads):
            raise UsageError(
                f"width ({self.width}) must be a multiple of 4 × heads ({self.heads})."
            )
        if self.heads % self.kv_heads:
            raise UsageError(f"heads ({self.heads}) must be a multiple of kv_heads.")

    @property
    def head_size(self) -> int:
        return self.width // self.heads


class Network(Module):
    """Three parts, which a caller composes as it needs. A language model is all three in a row."""

    vocab_size: int
    trained_context: int
    sampling: Mapping[str, Any] = MappingProxyType({})  # what its makers recommend
    shape: Shape | None = None  # if it was made from one
    residual_outputs: tuple[str, ...] = ()  # how the names end of the weights that start at zero
    disk_table: str | None = None  # a weight that is only looked up by token, so may stay on disk
    interleaved: bool = False  # RoPE's pairs or DeltaNet's heads lie as in a GGUF, not a folder
    head_size: int = 0  # of q and k, if RoPE's pairs may be reordered

    @property
    def architecture(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    def embed(self, tokens: Tensor) -> Tensor:
        """A vector for each token."""
        raise self._lacks("embed")

    def body(self, x: Tensor, batch: Batch) -> Tensor:
        """The layers and the last norm, on vectors from `embed` or from anywhere else."""
        raise self._lacks("body")

    def head(self, x: Tensor) -> Tensor:
        """The logits for any rows of what the body gave."""
        raise self._lacks("head")

    def __call__(self, tokens: Tensor, batch: Batch) -> Tensor:
        batch.tokens = tokens
        return self.logits_of(self.body(batch.with_pictures(self.embed(tokens)), batch))

    def logits_of(self, x: Tensor) -> Tensor:
        """`head`, for callers: a network may define this instead, and name a layer `head`."""
        return self.head(x)

    def lens(self, x: Tensor) -> Tensor:
        """The logits of any layer's output, as if it were the last."""
        if not isinstance(norm := getattr(self, "output_norm", None), RMSNorm):
            raise self._lacks("lens")
        return self.logits_of(norm(x))

    def blocks(self) -> list[Module]:
        """Its layers, whatever its files call them. Empty if it does not keep them together."""
        for kind in list, tuple | dict:
            for value in (each for each in vars(self).values() if isinstance(each, kind)):
                items = list(value.values() if isinstance(value, dict) else value)
                if items and all(isinstance(item, Module) for item in items):
                    return items
        return []

    def _lacks(self, part: str) -> UnsupportedError:
        return UnsupportedError(f"The architecture {type(self).__name__} does not define `{part}`.")


def blocks_of(network: Network) -> list[Module]:
    """Asks the class, as many networks hide its method behind an attribute named `blocks`."""
    return type(network).blocks(network)


def checked_logits(network: Network, logits: object, rows: int) -> Tensor:
    """A head may be wider than the vocabulary, as some are for speed, but never narrower."""
    if not isinstance(logits, Tensor) or logits.rows != rows or logits.width < network.vocab_size:
        raise UsageError(
            f"{type(network).__name__} must give {network.vocab_size:,} logits for each of "
            f"{rows:,} tokens, not {logits!r:.60}."
        )
    return logits
