"""Modules, and finding the weights in them."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tablm import gpu
from tablm.errors import UsageError
from tablm.nn.initializers import Declared, Initializer
from tablm.ops import Tensor

if TYPE_CHECKING:
    from tablm.nn.layers import Linear


def parameter(*shape: int, init: Initializer | None = None) -> Tensor:
    """Declares a weight. `Module.bind` puts the real one in its place."""
    weight = Tensor.empty(shape)
    return weight if init is None else Declared(**vars(weight), init=init)


class Module:
    """Holds weights and other modules: in attributes, and in lists, tuples and dicts there.

    A weight's name in a file is its path. One that is held in two places has the first.
    """

    _declared: Collection[str] | None = None

    def parameters(self) -> dict[str, Tensor]:
        return {name: weight for name, (weight, _) in _weights(self).items()}

    def bind(self, supply: Callable[[str, Tensor], Tensor]) -> None:
        """Replace each weight by supply(name, weight)."""
        new = {weight: supply(name, weight) for name, weight in self.parameters().items()}
        _rewrite(self, "", self, lambda _, tensor, __: new.get(tensor, tensor), set())

    def declare(self, stored: Collection[str] = ()) -> None:
        """Its weights are those that it has now, and no tensor that a call leaves in it later.

        `stored` names the weights of a saved copy. Files exist in which a tied weight or a constant
        was trained as a weight of its own, and it stays one.
        """
        known = self.parameters()

        def separate(name: str, tensor: Tensor, _: Module) -> Tensor:
            return parameter(*tensor.shape) if name in stored and name not in known else tensor

        _rewrite(self, "", self, separate, set())
        self._declared = frozenset(self.parameters())

    def linears(self) -> dict[str, "Linear"]:
        from tablm.nn.layers import Linear

        return {path: layer for path, layer in _layers(self).items() if isinstance(layer, Linear)}

    def insides(self, trace: gpu.Trace) -> dict[str, gpu.View]:
        """What each of its matrices and norms gave in `trace`, and as NAME.input what it took."""
        found = {}
        for path, layer in _layers(self).items():
            if layer in trace.calls:
                found[f"{path}.input"], found[path] = trace.calls[layer]
        return {name: replace(x, shape=(x.rows, x.width)) for name, x in found.items()}

    def _noted(self, x: Tensor, y: Tensor) -> Tensor:
        gpu.Trace.current().calls[self] = x, y
        return y


class Part(Module):
    """A module that adds nothing to its weights' names, as GGUF names a block's weights flatly."""


def _layers(root: Module) -> dict[str, Module]:
    return {
        name.removesuffix(".weight"): owner
        for name, (weight, owner) in _weights(root).items()
        if vars(owner).get("weight") is weight
    }


def _weights(root: Module) -> dict[str, tuple[Tensor, Module]]:
    found: dict[str, tuple[Tensor, Module]] = {}
    seen: set[Tensor] = set()

    def note(name: str, tensor: Tensor, owner: Module) -> Tensor:
        is_constant = tensor.storage.content is not None
        declared = root._declared is None or name in root._declared
        if declared and not is_constant and tensor not in seen:
            if name in found:
                raise UsageError(f"Two weights are named {name}. Rename one.")
            seen.add(tensor)
            found[name] = tensor, owner
        return tensor

    _rewrite(root, "", root, note, set())
    return found


Visit = Callable[[str, Tensor, Module], Tensor]  # is given a path, its tensor, and its module


def _rewrite(value: Any, path: str, owner: Module, visit: Visit, seen: set[int]) -> Any:
    """`value`, with each tensor in it replaced by what `visit` gives."""
    if isinstance(value, Tensor):
        return visit(path.removesuffix("."), value, owner)
    if isinstance(value, tuple):
        items = _rewrite(list(value), path, owner, visit, seen)
        same = all(new is old for new, old in zip(items, value, strict=True))
        return value if same else getattr(value, "_make", tuple)(items)
    if isinstance(value, list):
        value[:] = [_rewrite(x, f"{path}{i}.", owner, visit, seen) for i, x in enumerate(value)]
    elif isinstance(value, dict):
        value.update({k: _rewrite(x, f"{path}{k}.", owner, visit, seen) for k, x in value.items()})
    elif isinstance(value, Module) and id(value) not in seen:
        seen.add(id(value))
        # A dict or tuple may only index layers that are held elsewhere, so it names them last.
        for key, x in sorted(
            vars(value).items(), key=lambda item: isinstance(item[1], dict | tuple)
        ):
            inner = path if isinstance(x, Part) else f"{path}{key}."
            vars(value)[key] = _rewrite(x, inner, value, visit, seen)
    return value
