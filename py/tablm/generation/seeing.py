"""From pictures to the tokens that stand for them in a prompt, and from those to vectors."""

import asyncio
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from tablm import gpu
from tablm.arguments import Progress
from tablm.engine import Engine, cache
from tablm.engine.cache import PictureToken
from tablm.errors import ContextFullError, UnsupportedError, UsageError, check_range
from tablm.generation import tower_points
from tablm.generation.points import Array, Edit
from tablm.ops import Tensor
from tablm.pictures import Picture
from tablm.tasks import together
from tablm.text import Tokenizer
from tablm.text.template import TILE, TILE_ID
from tablm.vision.runner import Runner
from tablm.vision.tower import OUTPUT, Layout, Tower

KEPT_BYTES, FEWEST_KEPT = 64 << 20, 4  # of the latest pictures' vectors, which stay on the GPU


class TowerSource(Protocol):
    """See loading/towers.py."""

    async def exists(self) -> bool: ...
    async def read(self) -> Tower: ...
    async def place(self, arena: gpu.Arena, progress: Progress | None) -> None: ...


class Shown(NamedTuple):
    picture: Picture
    most_tokens: int | None


@dataclass(frozen=True)
class Unseen:
    """A prompt that waits for its pictures."""

    shown: Sequence[Shown]
    # Is given the tower and each picture's `Layout.text`. Its ids have a TILE_ID for each tile.
    encode: Callable[[Tower, list[str]], list[int]]


@dataclass(frozen=True, eq=False)
class Sight(cache.Sight):
    """One picture at one size."""

    vision: "Vision"
    picture: Picture
    layout: Layout
    edited: Array | None = None  # in place of the tower's vectors

    async def vectors(self) -> Tensor:
        return await self.vision.vectors(self)


def as_pictures(images: object) -> list[Picture]:
    return [Picture(each) for each in (images if isinstance(images, list | tuple) else [images])]


def checked_bound(most: Any) -> int | None:
    if most is not None:
        check_range("image_tokens", most, 1, math.inf, whole=True)
    return None if most is None else int(most)


def in_prompt(
    ids: list[int], is_text: bool, images: object, most: object, tokenizer: Tokenizer
) -> Unseen:
    """Pictures come before a text. Among ids, each takes the place of a marker."""
    pictures = [Shown(each, checked_bound(most)) for each in as_pictures(images)]

    def encode(tower: Tower, texts: list[str]) -> list[int]:
        marker, marked = tokenizer._vocabulary.special[tower.marker], list(ids)
        if is_text:
            start = int(ids[:1] == [tokenizer.bos_id])
            before, after = (tokenizer.encode(each, special=True) for each in tower.around)
            places = [
                start + len(before) + n * len([*before, 0, *after]) for n in range(len(texts))
            ]
            marked[start:start] = [*before, marker, *after] * len(texts)
        elif len(places := [at for at, id in enumerate(ids) if id == marker]) != len(texts):
            raise UsageError(
                f"Each picture needs one {tower.marker} ({marker}) among the ids, to mark its "
                f"place. There are {len(places)} of those for {len(texts)}."
            )
        for at, text in reversed([*zip(places, texts, strict=True)]):
            parts = (tokenizer.encode(part, special=True) for part in text.split(TILE))
            marked[at : at + 1] = [id for part in parts for id in (*part, TILE_ID)][:-1]
        return marked

    return Unseen(pictures, encode)


class Vision:
    """A model's tower, from the first picture on, and the vectors that it has made."""

    def __init__(self, source: TowerSource, tokenizer: Tokenizer) -> None:
        self.source, self._tokenizer = source, tokenizer
        self.runner: Runner | None = None
        self._kept: dict[Hashable, Tensor] = {}  # the latest last
        self._lock, self._closed = asyncio.Lock(), False
        self._exact, self._variants = True, dict[str, str]()

    def close(self) -> None:
        self._closed = True
        if self.runner:
            self.runner.arena.close()

    async def load(self, engine: Engine, progress: Progress | None) -> Runner:
        """The tower follows the engine's precision and its choice of kernels."""
        self._exact, self._variants = engine.exact, engine.arena.variants
        async with self._lock:
            return await self._placed(progress)

    async def _placed(self, progress: Progress | None = None) -> Runner:
        """Again, if the GPU was lost."""
        if not self._closed and (not self.runner or self.runner.arena.failed):
            tower, self.runner, self._kept = await self.source.read(), None, {}
            runner = Runner(tower, gpu.Arena(await gpu.device()), exact=self._exact)
            try:
                await self.source.place(runner.arena, progress)
                self.runner = None if self._closed else runner
            finally:
                if not self.runner:
                    runner.arena.close()
        if self._closed or not self.runner:
            raise UsageError("This model is closed. Load it again to use it.")
        self.runner.arena.variants = self._variants
        return self.runner

    async def tokens(
        self,
        engine: Engine,
        prompt: Unseen,
        progress: Progress | None = None,
        keep: Sequence[str] = (),
        edits: Mapping[str, Edit] | None = None,
    ) -> tuple[list[int], dict[str, Array]]:
        """The whole prompt, and the tower's points in `keep`. Without those or `edits`, no picture
        is encoded before a pass needs it, which is never if the cache has its keys.
        """
        async with self._lock:
            tower = await self.source.read()
        special = self._tokenizer._vocabulary.special
        if lacking := {tower.marker, tower.filler} - special.keys():
            raise UnsupportedError(
                f"The tower needs the token {min(lacking)}, which the model lacks."
            )
        await together(*(each.picture.open() for each in prompt.shown))
        sights = [self._sight(engine, tower, *each) for each in prompt.shown]
        ids = prompt.encode(tower, [sight.layout.text for sight in sights])
        if ids[-1] == TILE_ID:
            raise UsageError(f"A prompt cannot end inside a picture. Add {tower.around[1]}.")
        own = sum(sight.count for sight in sights)
        if (length := len(ids) - ids.count(TILE_ID) + own) > engine.context:
            raise ContextFullError(
                f"The prompt has {length:,} tokens, {own:,} of them for pictures, and the context "
                f"only {engine.context:,}. Lower image_tokens, start a new chat, or load the model "
                "with a larger `context`."
            )
        await self.load(engine, progress)
        found: dict[str, Array] = {}
        if keep or edits:
            async with self._lock:
                runner = await self._placed()
                own_tiles = [t for s in sights for t in await tower.tiles(s.picture, s.layout)]
                found, vectors = await tower_points.look(runner, own_tiles, keep, edits or {})
            parts = tower_points.cut(vectors, [sight.count for sight in sights])
            for at, part in enumerate(parts if edits else ()):  # no other request may build on them
                sights[at] = replace(sights[at], key=object(), edited=part)
        tiles = (
            [PictureToken(special[tower.filler], sight, start + at) for at in range(size)]
            for sight in sights
            for size in [sight.layout.rows * sight.layout.columns]
            for start in range(0, sight.count, size)
        )
        return [token for id in ids for token in (next(tiles) if id == TILE_ID else [id])], found

    def _sight(self, engine: Engine, tower: Tower, picture: Picture, most: int | None) -> Sight:
        layout = tower.layout(picture.width, picture.height, most)
        if tower.both_ways and layout.tokens > (room := _room_for_one(engine)):
            raise UnsupportedError(
                f"In this model a picture's tokens all see each other, so they must fit in one "
                f"pass and one window, which is {room:,} tokens. This picture takes "
                f"{layout.tokens:,}: lower image_tokens, or load the model with a larger `context`."
            )
        grid = (layout.rows, layout.columns) if tower.has_grid_positions else None
        key = picture.digest, layout.sizes
        return Sight(key, layout.tokens, tower.both_ways, grid, self, picture, layout)

    async def vectors(self, sight: Sight) -> Tensor:
        """[tokens, width], which must be copied before any other wait."""
        async with self._lock:
            runner, kept = await self._placed(), self._kept
            kept[sight.key] = (
                kept.pop(sight.key) if sight.key in kept else await _encode(runner, sight)
            )
            while len(kept) > FEWEST_KEPT and sum(x.extent for x in kept.values()) > KEPT_BYTES:
                runner.arena.free(kept.pop(next(iter(kept))).storage)
            return kept[sight.key]


async def _encode(runner: Runner, sight: Sight) -> Tensor:
    arena, tower = runner.arena, runner.tower
    vectors, row = Tensor.zeros(arena, (sight.count, tower.model_width)), 0
    try:
        if sight.edited is not None:
            arena.write(vectors, sight.edited)
        else:
            for tile in await tower.tiles(sight.picture, sight.layout):
                output = (await runner.run(tile))[OUTPUT]
                arena.copy(output, vectors.row_range(row, output.rows))
                row += output.rows
        await arena.settle()  # a refused buffer must not reach the model's arena
    except BaseException:
        arena.free(vectors.storage)
        raise
    return vectors


def _room_for_one(engine: Engine) -> int:
    layers = getattr(getattr(engine.network, "config", None), "layers", ())
    return min([engine.most_rows, *(layer.window for layer in layers if layer.window)])
