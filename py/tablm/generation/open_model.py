"""What a `Model` has for looking inside its network, and for changing it."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tablm import nn
from tablm.arguments import Progress, check_progress, float32s, in_order
from tablm.engine import Engine
from tablm.errors import ContextFullError, UnsupportedError, UsageError, check_range, shown
from tablm.generation import inspection, stepping
from tablm.generation.points import (
    MOST_NUMBERS,
    Array,
    Edit,
    Look,
    ModelConfig,
    Points,
    for_user,
    is_towers,
    keys_for,
    split_edits,
)
from tablm.generation.scheduler import Scheduler
from tablm.generation.turns import has_any
from tablm.text import Tokenizer

if TYPE_CHECKING:
    from tablm.generation.editing import EditedSequence
    from tablm.generation.seeing import Unseen, Vision

Prompt = str | Sequence[int] | NDArray[np.integer]
Edits = Mapping[str, Edit]


class OpenModel:
    def __init__(self, name: str, engine: Engine, tokenizer: Tokenizer) -> None:
        self.name, self.tokenizer, self._scheduler = name, tokenizer, Scheduler(engine)
        self._exposed: dict[str, int] = {}  # the width of each value that can be steered
        self._own_vision: Vision | None = None

    @property
    def engine(self) -> Engine:
        """Its network, cache and programs. To run or change them, go through `alone`."""
        return self._scheduler.engine

    def alone(self) -> AbstractAsyncContextManager[Engine]:
        """`async with model.alone() as engine:` holds up replies, and replaces a lost GPU."""
        return self._scheduler.alone()

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its reply may have together."""
        return self.engine.context

    @functools.cached_property
    def _points(self) -> Points:
        return Points(self.engine)

    @property
    def config(self) -> ModelConfig:
        """Its sizes."""
        return self._points.config(self.engine.network)

    @property
    def points(self) -> dict[str, tuple[int | str, ...]]:
        """The name and the shape of each value that can be kept or edited, in their order."""
        return self._points.described()

    @property
    def weights(self) -> dict[str, tuple[int, ...]]:
        """The name and the shape of each. A matrix is [outputs, inputs]."""
        return {name: weight.shape for name, weight in self.engine.network.parameters().items()}

    async def weight(self, name: str) -> Array:
        """One of `weights`, as floats, without any adapter."""
        async with self.alone() as engine:
            engine.arena.check()
            if not isinstance(name, str) or not (found := engine.network.parameters().get(name)):
                raise UsageError(f"There is no weight {shown(name)}. `model.weights` lists them.")
            if isinstance(found, nn.DiskTable) or math.prod(found.shape) > MOST_NUMBERS:
                raise UsageError(f"{name} is on disk, or takes over 1 GiB as floats.")
            values, done = np.empty((found.rows, found.width), np.float32), 0
            async for rows in inspection.weight_rows(engine, found):
                values[done : (done := done + len(rows))] = rows
            return values.reshape(found.shape)

    @property
    def _vision(self) -> "Vision":
        from tablm.generation.seeing import Vision

        if self.engine.arena.closed:
            self.engine.arena.check()
        if not (origin := self.engine.origin or self.engine.borrowed_from):
            raise UnsupportedError(f"{self.name} takes only text.")
        self._own_vision = self._own_vision or Vision(origin.tower(), self.tokenizer)
        return self._own_vision

    async def sees(self) -> bool:
        """Whether it has a vision tower, and so may take `images`. Nothing is downloaded."""
        has_files = bool(self.engine.origin or self.engine.borrowed_from)
        return has_files and await self._vision.source.exists()

    async def load_tower(self, progress: Progress | None = None) -> None:
        """Download and place the vision tower now, rather than at the first picture. `progress`
        is called with the bytes loaded and the bytes in all.
        """
        check_progress(progress, "bytes_loaded", "bytes_in_all")
        await self._vision.load(self.engine, progress)

    def _unseen(self, prompt: object, images: object, most: object) -> "Unseen | None":
        if not has_any(images):
            return None
        from tablm.generation.seeing import in_prompt

        is_text = isinstance(prompt, str)
        ids = self._ids(prompt) if not is_text or prompt or self.tokenizer.adds_bos else []
        return in_prompt(ids, is_text, images, most, self.tokenizer)

    async def _seen(
        self, prompt: object, images: object, most: object, keep: Sequence[str], edits: Edits
    ) -> tuple[list[int], dict[str, Array]]:
        """The prompt's tokens, and those of the tower's points that are kept."""
        if unseen := self._unseen(prompt, images, most):
            return await self._vision.tokens(self.engine, unseen, None, keep, edits)
        refuse_tower_points([*keep, *edits])
        return self._ids(prompt), {}

    def labels(self, prompt: Prompt) -> list[str]:
        """The text of each of the prompt's tokens."""
        spell = self.tokenizer.token_bytes
        return [spell(id).decode(errors="backslashreplace") for id in self._ids(prompt)]

    async def logits(
        self,
        ids: Prompt,
        *,
        last: int | None = None,
        edit: Edits | None = None,
        images: Any = None,
        image_tokens: int | None = None,
    ) -> Array:
        """[tokens, vocabulary]: the scores for the token after each. `last` keeps fewer rows.

        `edit` has a function for some of `points`, which changes its values or gives others.
        `images` and `image_tokens` are as for `generate`.
        """
        if edit is not None:
            found = await self.activations(
                ids, last=last, keep="logits", edit=edit, images=images, image_tokens=image_tokens
            )
            return found["logits"]
        tokens, _ = await self._seen(ids, images, image_tokens, (), {})
        rows = self._rows(tokens, last)
        self._check_logits(rows)
        async with self.alone() as engine:
            return (await inspection.inspect(engine, stepping.logits, tokens, rows))["logits"]

    async def activations(
        self,
        ids: Prompt,
        *,
        last: int | None = None,
        inside: int | None = None,
        keep: str | Iterable[str] | None = None,
        edit: Edits | None = None,
        images: Any = None,
        image_tokens: int | None = None,
    ) -> dict[str, Array]:
        """The values of the `points` in `keep`, such as "layer.*.pattern". By default, those of
        "embed", "layer.0" and so on, "final" and "logits". `last` and `edit` are as for `logits`.

        `inside=3` adds to that default what each matrix and norm of that layer gives and takes,
        under its weight's name: "layer.3.attn_q" and "layer.3.attn_q.input", for example.

        With `images`, `keep` and `edit` also take the tower's points, such as "vision.layer.3".
        """
        keep = [keep] if isinstance(keep, str) else keep
        wanted = [] if keep is None else in_order(keep, "a list of names")
        towers, (tower_edits, edit) = [*filter(is_towers, wanted)], split_edits(edit)
        tokens, seen = await self._seen(ids, images, image_tokens, towers, tower_edits)
        rows, wanted = self._rows(tokens, last), [name for name in wanted if not is_towers(name)]
        if towers and not wanted and not edit and inside is None:
            return seen
        if keep is None and edit is None:
            return await self._usual_activations(tokens, rows, inside)
        if inside is not None:
            raise UsageError(
                "inside cannot go with keep or edit. Keep that layer's points instead."
            )
        points = self._points
        names, edits = points.usual if keep is None else points.matching(wanted), points.edits(edit)
        points.check_size(names, rows, len(tokens))
        async with self.alone() as engine:
            if edits:
                found = await self._edited(edits).extend(engine, tokens, names, rows)
            else:
                look = Look(tuple(names), keys_for(names, len(tokens)))
                found = await inspection.inspect(engine, look, tokens, rows)
        shaped = {n: found[n].reshape(points.shape(n, rows, -1)) for n in names}
        return seen | {name: for_user(name, values, len(tokens)) for name, values in shaped.items()}

    async def _usual_activations(
        self, tokens: list[int], rows: int, inside: int | None
    ) -> dict[str, Array]:
        self._check_logits(rows)
        if inside is not None:
            if not (blocks := self.engine.network.blocks()):
                raise UsageError(f"{self.name} keeps no list of layers to look inside.")
            check_range("inside", inside, 0, len(blocks) - 1, whole=True)
        function = inspection.Activations(None if inside is None else int(inside))
        async with self.alone() as engine:
            return await inspection.inspect(engine, function, tokens, rows)

    def _edited(self, edits: Edits) -> "EditedSequence":
        from tablm.generation.editing import EditedSequence

        return EditedSequence(self._points, edits)

    async def lens(self, hidden: ArrayLike) -> NDArray[np.float32]:
        """The logits for rows of a layer's activations, through the last norm and the head."""
        embedding = next(iter(self.engine.network.parameters().values()))
        rows = self._checked_rows(hidden, embedding.width)
        if len(rows) * self.engine.network.vocab_size > MOST_NUMBERS:
            raise UsageError(f"The logits of {len(rows):,} rows take over 1 GiB. Give fewer.")
        async with self.alone() as engine:
            logits = await inspection.lens(engine, rows)
        return logits[0] if np.ndim(hidden) == 1 else logits

    async def steer(self, vectors: Mapping[int, ArrayLike] | None) -> None:
        """From now on, add each vector to the output of its layer, at every token. None ends it."""
        if not isinstance(vectors, Mapping | None):
            raise UsageError("Give each layer's number with its vector: steer({3: vector}).")
        async with self.alone() as engine:
            named = (self._steering_vector(*each) for each in (vectors or {}).items())
            engine.overlay.steer(dict(named))

    def _steering_vector(self, layer: int, vector: ArrayLike) -> tuple[str, NDArray[np.float32]]:
        self._exposed = self._exposed or inspection.exposed_widths(self.engine)
        last = max(len(self.engine.network.blocks()) - 1, 0)
        if f"layer.{layer}" not in self._exposed or isinstance(layer, str):
            check_range("A layer", layer, 0, last, whole=True)
            raise UsageError(
                f"{self.name} cannot be steered at layer {layer}. Its network must pass that "
                f'output through `x = nn.expose("layer.{layer}", x)`.'
            )
        if len(rows := self._checked_rows(vector, self._exposed[f"layer.{layer}"])) > 1:
            raise UsageError(f"Give one vector for layer {layer}, not {len(rows):,}.")
        return f"layer.{layer}", rows[0].copy()

    def _checked_rows(self, values: ArrayLike, width: int) -> NDArray[np.float32]:
        expected = f"rows of {width:,} finite numbers"
        rows = np.atleast_2d(float32s(values, expected))
        if not rows.size or rows.shape[1:] != (width,):
            raise UsageError(f"Expected {expected}, not {rows.shape}.")
        if not np.isfinite(rows).all():
            raise UsageError(f"Expected {expected}, not NaN, infinity or numbers beyond float32.")
        return rows

    def _rows(self, tokens: list[int], last: int | None) -> int:
        self._fitting(tokens)
        if last is not None:
            check_range("last", last, 1, np.inf, whole=True)
        return min(int(last or len(tokens)), len(tokens))

    def _check_logits(self, rows: int) -> None:
        if rows * self.engine.network.vocab_size > MOST_NUMBERS:
            raise UsageError(f"The logits of {rows:,} tokens take over 1 GiB. Ask for `last` few.")

    def _fitting(self, tokens: list[int]) -> list[int]:
        if len(tokens) > self.context:
            raise ContextFullError(
                f"{len(tokens):,} tokens do not fit in the context of {self.context:,}. "
                "Give fewer, or load the model with a larger `context`."
            )
        return tokens

    def _ids(self, prompt: object) -> list[int]:
        if isinstance(prompt, str):
            prompt = self.tokenizer.encode(prompt, bos=self.tokenizer.adds_bos)
        if not (tokens := self._checked(prompt)):
            raise UsageError("The prompt is empty: the model needs at least one token.")
        return tokens

    def _checked(self, ids: object) -> list[int]:
        tokens = in_order(ids, "a text or a list of token ids")
        vocab_size = self.engine.network.vocab_size
        for token in tokens:
            if type(token) is not int or not 0 <= token < vocab_size:
                check_range("A token id", token, 0, vocab_size - 1, whole=True)
        return list(map(int, tokens))


def refuse_tower_points(names: Iterable[str]) -> None:
    for name in names:
        raise UsageError(f"{shown(name)} is a point of the vision tower, so it needs images=.")
