"""The values of a network that have names, and the pass that keeps and edits them."""

import fnmatch
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm import gpu, nn
from tablm.arguments import check_callback, in_order
from tablm.engine import Engine
from tablm.errors import UsageError, shown
from tablm.generation import stepping
from tablm.models.recipe import recipe_of
from tablm.nn.network import blocks_of
from tablm.ops import Tensor

Array = NDArray[np.float32]
Edit = Callable[[Array], Any]

MOST_NUMBERS = 1 << 28  # Pyodide's copies silently fail above the 2 GiB address
FEWEST_KEYS = 64


@dataclass(frozen=True)
class Look:
    """A pass that gives the points in `keep`. `edits` has each one's tensors: see `nn.point`."""

    keep: tuple[str, ...]
    keys: int = 0  # that a pattern has room for
    edits: tuple[tuple[str, tuple[Tensor, Tensor]], ...] = ()

    def __call__(self, network: nn.Network, batch: nn.Batch) -> dict[str, gpu.View]:
        trace = gpu.Trace.current()
        trace.edits, trace.pattern_keys = dict(self.edits), self.keys
        nn.expose("logits", stepping.logits(network, batch)["logits"])
        return {name: trace.points[name] for name in self.keep}


def _body(network: nn.Network, batch: nn.Batch) -> dict[str, gpu.View]:
    return {"body": network.body(network.embed(batch.tokens), batch)}


@dataclass(frozen=True)
class ModelConfig:
    """Where layers differ, the sizes are those of the first that has such a part."""

    architecture: str
    layers: int
    width: int | None
    heads: int | None
    kv_heads: int | None
    head_size: int | None
    ffn_width: int | None
    vocab_size: int
    trained_context: int


class PointNames:
    def __init__(self, names: Iterable[str], advice: str) -> None:
        self._names, self._advice = tuple(names), advice

    def matching(self, wanted: object) -> list[str]:
        """In the network's order. A * stands for any one part of a name."""
        found = set[str]()
        for each in [wanted] if isinstance(wanted, str) else in_order(wanted, "a list of names"):
            if not (own := isinstance(each, str) and _matches(self._names, each)):
                raise UsageError(f"There is no point {shown(each)}. {self._advice}")
            found.update(own)
        return [name for name in self._names if name in found]

    def edits(self, given: object) -> dict[str, Edit]:
        """Each point's function, in the network's order."""
        if not isinstance(given, Mapping | None):
            raise UsageError(f"edit must be a dict of names and functions, not {shown(given)}.")
        functions: dict[str, Edit] = {}
        for wanted, function in (given or {}).items():
            check_callback(f"The edit of {shown(wanted)}", function, "values")
            for name in self.matching([wanted]):
                if functions.setdefault(name, function) is not function:
                    raise UsageError(f"edit has two functions for {name}.")
        return {name: functions[name] for name in self._names if name in functions}


class Points(PointNames):
    """On the GPU each has a row for each token. Users get a pattern with its heads first."""

    def __init__(self, engine: Engine) -> None:
        if recipe_of(engine.network).bidirectional:
            trace, _ = engine.trace(_body, 1, cached=False)
        else:
            trace, _ = engine.trace(Look((), FEWEST_KEYS), 1)
        self.usual = list(trace.named)  # what `activations` gives by default
        self._shapes = {name: view.shape[1:] for name, view in trace.points.items()}
        super().__init__(self._shapes, "`model.points` lists them.")

    def described(self) -> dict[str, tuple[int | str, ...]]:
        return {
            name: (shape[0], "queries", "keys") if is_pattern(name) else ("tokens", *shape)
            for name, shape in self._shapes.items()
        }

    def config(self, network: nn.Network) -> ModelConfig:
        def size(wanted: str, axis: int) -> int | None:
            return next((self._shapes[n][axis] for n in fnmatch.filter(self._shapes, wanted)), None)

        q, k = "layer.*.q", "layer.*.k"
        own = network.shape  # a user's network need not expose its embedding
        name = own.architecture if own else network.architecture
        width = size("embed", 0) or (own.width if own else None)
        sizes = width, size(q, 0), size(k, 0), size(q, 1), size("layer.*.neurons", 0)
        limits = network.vocab_size, network.trained_context
        return ModelConfig(name, len(blocks_of(network)), *sizes, *limits)

    def shape(self, name: str, rows: int, keys: int) -> tuple[int, ...]:
        return (
            (rows, self._shapes[name][0], keys) if is_pattern(name) else (rows, *self._shapes[name])
        )

    def check_size(self, names: Iterable[str], rows: int, tokens: int) -> None:
        count = sum(math.prod(self.shape(name, rows, tokens)) for name in names)
        if count > MOST_NUMBERS:
            raise UsageError(
                f"Those values take over 1 GiB for {rows:,} tokens. Ask for fewer, or `last` few."
            )


@functools.lru_cache(maxsize=256)  # a sweep asks again and again
def _matches(names: tuple[str, ...], wanted: str) -> list[str]:
    return fnmatch.filter([name for name in names if name.count(".") == wanted.count(".")], wanted)


def is_towers(name: object) -> bool:
    return isinstance(name, str) and name.startswith("vision.")


def split_edits(edits: Any) -> tuple[dict[str, Edit], Any]:
    """The tower's, and the language model's."""
    own = {k: f for k, f in edits.items() if is_towers(k)} if isinstance(edits, Mapping) else {}
    return own, {k: f for k, f in edits.items() if k not in own} if own else edits


def is_pattern(name: str) -> bool:
    return name.startswith("layer.") and name.endswith(".pattern")


def keys_for(names: Iterable[str], tokens: int) -> int:
    """Powers of two, as each has kernels of its own."""
    return max(FEWEST_KEYS, 1 << (tokens - 1).bit_length()) if any(map(is_pattern, names)) else 0


def for_user(name: str, values: NDArray[Any], tokens: int) -> NDArray[Any]:
    """A view."""
    return values[..., :tokens].swapaxes(0, 1) if is_pattern(name) else values
