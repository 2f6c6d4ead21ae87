"""What makes a network an embedder or a reranker: how its texts go in, and what comes out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tablm import nn
from tablm.errors import UsageError
from tablm.ops import Tensor
from tablm.ops.activations import Activation, identity

POOLINGS = ("mean", "first", "last", "max")


@dataclass(frozen=True)
class Recipe:
    """A family has the usual one, and a model's files change it. A chat model's is empty."""

    bidirectional: bool = False
    pooling: str | None = None
    prompts: Mapping[str, str] = field(default_factory=dict)  # for each kind of text
    usual_kind: str | None = None
    pools_prompt: bool = True
    lowercase: bool = False
    longest: int | None = None  # the tokens of a text that it was trained for, if not its context

    ranks: bool = False  # whether it reads a query and a document together, and gives a score
    template: str | None = None  # with {query} and {document}. Without, they are a pair of texts
    answers: tuple[int, int] | None = None  # the ids of yes and no, if its own head gives the score
    score: Activation = identity


def recipe_of(network: nn.Network) -> Recipe:
    found = getattr(network, "recipe", None)
    return found if isinstance(found, Recipe) else Recipe()


def wrong_use(network: nn.Network, name: str, what: str) -> UsageError:
    kind, call = ("a reranker", "rerank") if recipe_of(network).ranks else ("an encoder", "embed")
    return UsageError(f"{name} is {kind}, which cannot {what}. Use `model.{call}`.")


class Stages(nn.Part):
    """The layers after pooling, in their order and under their names in GGUF."""

    def __init__(self, layers: Mapping[str, Callable[[Tensor], Tensor]]) -> None:
        vars(self).update(layers)

    def __call__(self, x: Tensor) -> Tensor:
        for layer in vars(self).values():
            x = layer(x)
        return x


class Dense(nn.Linear):
    def __init__(
        self, inputs: int, outputs: int, activation: Activation = identity, *, biased: bool = False
    ) -> None:
        super().__init__(inputs, outputs)
        self.bias, self.activation = nn.parameter(outputs) if biased else None, activation

    def __call__(self, x: Tensor) -> Tensor:
        y = super().__call__(x)
        return self.activation(y + self.bias if self.bias else y)
