"""One pass, as a network sees it."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tablm import gpu, ops
from tablm.errors import UnsupportedError, UsageError
from tablm.nn.pages import key_values
from tablm.nn.points import point
from tablm.nn.recurrent import Snapshots
from tablm.nn.state import Room, S
from tablm.ops import Tensor, patterns
from tablm.ops.attention import Scoring
from tablm.ops.matvec import MATVEC_ROWS

if TYPE_CHECKING:
    from tablm.nn.draft_head import DraftHead


class PictureRows(NamedTuple):
    """Of a pass in which some rows belong to pictures."""

    vectors: Tensor  # in place of their embeddings
    marks: Tensor  # [rows, 1], which is 1 in those rows
    axes: tuple[Tensor, Tensor]  # each row's position by height and by width
    causal: Tensor | None  # the table for layers without a window, if those must stay causal


class Batch:
    """The rows of a pass, and what they can see: the cache in `room`, or else only each other.

    `positions` is the table of the pass (see `ops.table`), which starts with each row's position.
    Training gives nothing but those, and each 0 then starts a new causal sequence.
    """

    tokens: Tensor  # the id of each row
    segments: Tensor | None = None  # for a pair of texts, 1 in the rows of the second
    draft_head: "DraftHead | None" = None  # of the engine, for the passes that write text
    pictures: PictureRows | None = None

    def __init__(
        self, positions: Tensor, longest: int | None = None, room: Room | None = None
    ) -> None:
        self.positions, self._longest, self._room = positions, longest, room
        self.layers: dict[int, ops.KeyValues] = {}
        self._asked: Counter[Hashable] = Counter()

    def beside(self, positions: Tensor, tokens: Tensor) -> "Batch":
        """Other rows, which see the same cache."""
        batch = Batch(positions, self._longest, self._room)
        batch.tokens = tokens
        return batch

    def with_pictures(self, embeddings: Tensor) -> Tensor:
        """With the tower's vectors in the rows that belong to pictures."""
        if not self.pictures:
            return embeddings
        return ops.formula("select({0}, {1}, {2} > vec4f())", embeddings, *self.pictures[:2])

    @property
    def routes(self) -> Tensor | None:
        """Those of its recurrent layers, if it has any."""
        snapshots = self._room.kept.get(Snapshots) if self._room else None
        return snapshots.routes if snapshots else None

    @property
    def is_cached(self) -> bool:
        return bool(self._room)

    @property
    def is_short(self) -> bool:
        """Whether each span has a row or a few, and wants the kernels of a decode step."""
        return self.positions.width <= MATVEC_ROWS or gpu.Trace.current().is_step

    def store(self, layer: int, k: Tensor, v: Tensor, window: int | None = None) -> None:
        """Add keys and values, of which a row sees those less than `window` cells away."""
        gpu.Trace.current().layer = layer
        k, v = point("k", k), point("v", v)
        if not self._room:
            self.layers[layer] = ops.KeyValues(k, v, window, cached=False, longest=self._longest)
            return
        kv = self.state(layer, key_values, k.shape[1:], window)
        self.layers[layer] = replace(kv, apart=self.is_short)
        ops.append(self.layers[layer], k, v, self.positions)

    def recall(
        self, layer: int, heads: tuple[int, int], window: int | None = None, further: int = 0
    ) -> None:
        """In place of `store`: only see what the cache has, in a window `further` keys longer."""
        kv = self.state(layer, key_values, heads, window)
        self.layers[layer] = replace(kv, apart=self.is_short, window=window and window + further)

    def attend(
        self,
        layer: int,
        q: Tensor,
        scale: float,
        source: int | None = None,
        *,
        cap: float = 0.0,
        sinks: Tensor | None = None,
    ) -> Tensor:
        """`ops.attention` over what `layer` stored, or else what `source` did."""
        if (source := layer if source is None else source) not in self.layers:
            raise UsageError(f"Layer {source} has no keys to attend to. Call `store` first.")
        (trace := gpu.Trace.current()).layer = layer
        q, kv = point("q", q), self.layers[source]
        table = (self.pictures and not kv.window and self.pictures.causal) or self.positions
        if trace.pattern_keys:
            shares = patterns.of(q, kv, table, Scoring(scale, cap, sinks), trace.pattern_keys)
            pattern = point("pattern", shares)
            if f"layer.{layer}.pattern" in trace.edits:
                return point("heads", patterns.mix(pattern, kv, table))
        return point("heads", ops.attention(q, kv, table, scale, cap=cap, sinks=sinks))

    def state(self, layer: int, kind: Callable[..., S], *arguments: Any) -> S:
        """What the layer keeps, which is made as kind(room, *arguments) at the first pass."""
        if not self._room:
            raise UnsupportedError(
                "A layer's state needs a cache, and this pass has none, as in training. "
                "`batch.is_cached` tells a layer which it is."
            )
        gpu.Trace.current().layer = layer
        self._asked[layer] += 1  # it may have several, or be applied twice
        return self._room.state((layer, self._asked[layer]), kind, *arguments)


Cache = Batch  # its name in the first release
