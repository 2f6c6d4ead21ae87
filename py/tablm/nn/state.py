"""What layers remember of their sequences from one pass to the next."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from tablm import gpu
from tablm.nn.pool import Pool
from tablm.ops.table import Span

S = TypeVar("S")


class State(ABC):
    """Which parts of a pool each sequence holds. The cache needs to know no more of a layer."""

    pool: Pool
    takes_drafts = False  # whether it can go on from any drafted row of a span
    takes_bursts = False  # whether one `advance` serves several passes, which share its spans

    @abstractmethod
    def prepare(self, spans: Sequence[Span]) -> int:
        """Give back what a pass over these spans makes useless, and say how many parts it takes."""

    @abstractmethod
    def advance(self, spans: Sequence[Span]) -> None:
        """Take them: the pass is about to be queued."""

    @abstractmethod
    def commit(self, sequence: int, length: int) -> None:
        """Stay able to come back to this length, which the sequence has now or will reach."""

    @abstractmethod
    def reach(self, sequence: int, length: int) -> int:
        """The most tokens, up to `length`, from which the sequence can go on."""

    @abstractmethod
    def fork(self, source: int, target: int, length: int) -> None:
        """Make `target` the first `length` tokens of `source`, which may be the same sequence."""

    def take_back(self, sequence: int, end: int, count: int) -> None:  # noqa: B027
        """The `count` drafted rows before `end` were rejected. Later passes take their place."""


@dataclass
class Room:
    """The limits of a cache, and what layers keep in it."""

    arena: gpu.Arena
    sequences: int
    context: int  # the most tokens of one
    first_tokens: int  # that pools start with room for
    most_rows: int  # of a pass
    dtype: str  # of keys and values
    kept: dict[Hashable, Any] = field(default_factory=dict)
    states: list[State] = field(default_factory=list)  # those among them

    def state(self, key: Hashable, kind: Callable[..., S], *arguments: Any) -> S:
        if key not in self.kept:
            made = self.kept[key] = kind(self, *arguments)
            self.states += [made] if isinstance(made, State) else []
        return cast(S, self.kept[key])
