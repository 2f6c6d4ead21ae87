"""One file for each architecture.

A `Transformer` in it is loaded from GGUFs and folders, and fine-tuned. With a function
`from_shape`, it can be pretrained. Either way, the network's weights are only declared.
"""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any, NamedTuple, TypeVar, cast

from tablm import nn
from tablm.errors import UnsupportedError, UsageError
from tablm.formats import transformers_config
from tablm.formats.hyperparameters import Hyperparameters
from tablm.models.transformer import Transformer

HOW_TO_ADD = 'Another takes one file in tablm/models/: see "Adding a family" in docs/models.md.'

Builder = TypeVar("Builder", bound=Callable[[nn.Shape], nn.Network])

_users_own: dict[str, Callable[[nn.Shape], nn.Network]] = {}


def architecture(name: str) -> Callable[[Builder], Builder]:
    """Decorates a class that makes an `nn.Network` of an `nn.Shape`, so that
    `pretrain(architecture=name)` trains it and `load` opens its saved models.
    """
    if not isinstance(name, str) or hasattr(_modules().get(name), "from_shape"):
        raise UsageError(
            f'Give the architecture a new name: @tablm.architecture("mine"), not {name!r:.40}.'
        )

    def register(builder: Builder) -> Builder:
        _users_own[name] = builder
        return builder

    return register


def _modules(only: object = None) -> dict[str, ModuleType]:
    names = [each.name for each in pkgutil.iter_modules(__path__) if only in (None, each.name)]
    return {n: importlib.import_module(f"{__name__}.{n}") for n in names}


def _builders(only: object = None) -> dict[str, Callable[[nn.Shape], nn.Network]]:
    modules = _modules(only).items()
    return {n: m.from_shape for n, m in modules if hasattr(m, "from_shape")} | _users_own


def _classes() -> list[tuple[str, type[Transformer]]]:
    """Each with its name in GGUF, which may stand for several types of folder."""
    return [
        (name.replace("_", "-"), value)
        for name, module in _modules().items()
        for value in vars(module).values()
        if hasattr(value, "model_type") and value.__module__ == module.__name__
    ]


def families() -> dict[str, type[Transformer]]:
    """By their names in GGUF. Of several classes in a file, the first runs the model."""
    found: dict[str, type[Transformer]] = {}
    for name, family in _classes():
        found.setdefault(name, family)
    return found


def published(network: nn.Network) -> Transformer | None:
    """The network itself, if it is of a family that other programs know."""
    known = isinstance(network, Transformer) and type(network) in families().values()
    return cast(Transformer, network) if known else None


def from_gguf(file: Hyperparameters) -> Transformer:
    if not (family := families().get(file.architecture)):
        raise UnsupportedError(
            f"{file.name} has the architecture {file.architecture!r}. "
            f"tablm runs {', '.join(families())}. {HOW_TO_ADD}"
        )
    return family.from_gguf(file)


class Translation(NamedTuple):
    family: type[Transformer]
    metadata: dict[str, Any]
    rope_freqs: list[float]
    tied_head: bool


def translate(document: Mapping[str, Any], name: str) -> Translation:
    """A config.json, restated as GGUF's metadata."""
    config = transformers_config.of_text_model(document, name)
    both_ways = config.values.get("use_bidirectional_attention") is True
    # Of two families with one type, the one that attends as the file says comes last, and stays.
    ranked = sorted(_classes(), key=lambda each: each[1].recipe.bidirectional == both_ways)
    by_type = {family.model_type: (ours, family) for ours, family in ranked}
    kind = str(document.get("model_type", "none"))
    if kind.removesuffix("_text") not in by_type:
        raise UnsupportedError(
            f"{name} has the model_type {kind!r:.60}. tablm runs {', '.join(sorted(by_type))}. "
            f"{HOW_TO_ADD}"
        )
    ours, family = by_type[kind.removesuffix("_text")]
    transformers_config.refuse_what_would_be_ignored(
        config, family.activation, family.recipe.bidirectional, family.follows
    )
    settings, rope_freqs = family.restate(config)
    metadata = {"general.architecture": ours} | {f"{ours}.{k}": v for k, v in settings.items()}
    tied = bool(config.values.get("tie_word_embeddings", family.ties_head))
    return Translation(family, metadata, rope_freqs, tied or family.recipe.bidirectional)


def from_shape(shape: nn.Shape, stored: Collection[str] = ()) -> nn.Network:
    """`stored` names the weights of the file that will fill it, if one will."""
    builders = _builders(shape.architecture)  # The page asks as it starts, so it imports no other.
    if not isinstance(shape.architecture, str) or shape.architecture not in builders:
        raise UnsupportedError(
            f"tablm trains the architectures {', '.join(_builders())}, not {shape.architecture!r}. "
            "Define one of your own first, with @tablm.architecture."
        )
    if not isinstance(network := builders[shape.architecture](shape), nn.Network):
        raise UsageError(f"The architecture {shape.architecture!r} must be a tablm.nn.Network.")
    network.declare(stored)
    network.shape = shape
    network.vocab_size, network.trained_context = shape.vocab_size, shape.context
    return network
