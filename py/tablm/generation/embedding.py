"""What a `Model` has that takes texts whole: their vectors, ranks and labels."""

import base64
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tablm.arguments import Progress, check_choice, check_progress, flag, in_order
from tablm.errors import UnsupportedError, UsageError, check_range, shown
from tablm.generation.open_model import OpenModel, Prompt
from tablm.generation.points import MOST_NUMBERS, Array
from tablm.models.recipe import POOLINGS, recipe_of, wrong_use
from tablm.text.tokenizer import check_text

if TYPE_CHECKING:
    from tablm.generation.framing import Framer

_PASSED_ON = ("dimensions", "kind", "prompt", "truncate", "pooling", "normalize")
_OWN = ("input", "encoding_format", "model", "user")


@dataclass(frozen=True)
class Classification:
    """From `Model.classify`."""

    label: str  # the likeliest
    probabilities: dict[str, float]  # of each label, the likeliest first


class EmbeddingModel(OpenModel):
    @functools.cached_property
    def prompts(self) -> dict[str, str]:
        """What `embed` puts before each kind of text. Add those that the model's files lack."""
        return {"query": "", "document": "", **recipe_of(self.engine.network).prompts}

    async def embed(
        self,
        texts: str | Iterable[Prompt],
        kind: str | None = None,
        truncate: bool = False,
        *,
        prompt: str | None = None,
        pooling: str | None = None,
        dimensions: int | None = None,
        normalize: bool = True,
        progress: Progress | None = None,
    ) -> Array:
        """[texts, width]: a vector of length 1 for each text, or list of token ids.

        kind        "query", "document" or another of `prompts`, whose prompt goes before each text
        truncate    cut a text that is longer than the context, rather than refuse it
        prompt      a prompt of your own, in place of a kind's
        pooling     "mean", "first", "last" or "max", in place of the model's. A chat model has none
        dimensions  keep only the first so many numbers of each vector
        normalize   False leaves each vector as long as the model made it
        progress    is called with the texts that are done, and the texts in all
        """
        several = [texts] if isinstance(texts, str) else texts
        options = kind, truncate, prompt, pooling, dimensions, normalize, progress
        vectors, _ = await self._embed(several, *options)
        return vectors[0] if isinstance(texts, str) else vectors

    async def _embed(
        self,
        texts: object,
        kind: str | None = None,
        truncate: bool = False,
        prompt: str | None = None,
        pooling: str | None = None,
        dimensions: int | None = None,
        normalize: bool = True,
        progress: Progress | None = None,
    ) -> tuple[Array, int]:
        """Also gives the count of their tokens."""
        from tablm.generation import encoding

        if (recipe := recipe_of(self.engine.network)).ranks:
            raise wrong_use(self.engine.network, self.name, "embed")
        check_choice("pooling", pooling, (None, *POOLINGS))
        if not (pooling := pooling or recipe.pooling):
            raise UsageError(
                f"{self.name} is no embedding model: its files name no pooling. Load one, such as "
                f'"all-minilm-l6-v2", or choose pooling= from {", ".join(POOLINGS)}.'
            )
        check_choice("kind", kind, (None, *self.prompts))
        if prompt is None:
            prompt = self.prompts.get(kind or recipe.usual_kind or "", "")
        elif kind:
            raise UsageError("Give a kind or a prompt, not both.")
        check_text(prompt)
        normalize, framer = flag("normalize", normalize), self._framer(truncate, progress)
        given = in_order(texts, "a list of texts")
        width = await encoding.width(self._scheduler, pooling)
        dimensions = width if dimensions is None else dimensions
        check_range("dimensions", dimensions, 1, width, whole=True)
        if len(given) * dimensions > MOST_NUMBERS:
            raise UsageError(f"The vectors of {len(given):,} texts take over 1 GiB. Give fewer.")
        vectors = np.empty((len(given), dimensions), np.float32)
        framed = (
            framer.single(text if isinstance(text, str) else self._checked(text), prompt, at)
            for at, text in enumerate(given)
        )
        tokens = await encoding.encode(self._scheduler, framed, vectors, pooling, progress)
        if normalize:
            vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)[:, None]
        return vectors, tokens

    async def rerank(
        self,
        query: str,
        documents: Iterable[str],
        truncate: bool = False,
        *,
        progress: Progress | None = None,
    ) -> Array:
        """A score for each document, in their order. The higher, the better it suits the query."""
        from tablm.generation import encoding

        if not (recipe := recipe_of(self.engine.network)).ranks or not recipe.pooling:
            raise UsageError(
                f'{self.name} is no reranker. Load one, such as "ms-marco-minilm-l6-v2", or '
                "compare the vectors of `model.embed`."
            )
        documents = in_order(documents, "a list of documents")
        for text in query, *documents:
            check_text(text)
        framed = self._framer(truncate, progress).pairs(query, documents)
        scores = np.empty(len(documents), np.float32)
        await encoding.encode(self._scheduler, framed, scores[:, None], recipe.pooling, progress)
        return scores

    @overload
    async def classify(self, texts: str) -> Classification: ...  # type: ignore[overload-overlap]
    @overload
    async def classify(self, texts: Iterable[Prompt]) -> list[Classification]: ...
    async def classify(self, texts: Any) -> Any:
        """The label of a text, or of each of several, by the classifier that is on."""
        from tablm.generation import encoding

        if not (classifier := self.engine.overlay.head):
            raise UsageError(
                "This model has no classifier on. Train one with `tablm.finetune` and "
                'method="classify", and use `run.model` or its adapter.'
            )
        (labels, head), one = classifier, isinstance(texts, str)
        given, weight = [texts] if one else in_order(texts, "a list of texts"), await head.numpy()
        lasts = np.empty((len(given), head.width), np.float32)
        framed = (encoding.Text(self._fitting(self._ids(text))) for text in given)
        await encoding.encode(self._scheduler, framed, lasts, "last")
        found = [_classification(labels, scores) for scores in lasts @ weight.T]
        return found[0] if one else found

    def _framer(self, truncate: object, progress: object) -> "Framer":
        from tablm.generation.framing import Framer

        check_progress(progress, "done", "total")
        limit = min(self.context, self.engine.most_uncached_rows)
        recipe = recipe_of(self.engine.network)
        return Framer(self.tokenizer, recipe, limit, flag("truncate", truncate))

    async def embeddings(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """OpenAI's Embeddings as dictionaries. A request may also have the options of `embed`."""
        if not isinstance(request, Mapping):
            raise UsageError(f'A request is a dict such as {{"input": ...}}, not {shown(request)}.')
        given = {key: value for key, value in request.items() if value is not None}
        for key in given.keys() - {*_PASSED_ON, *_OWN}:
            raise UnsupportedError(f"embeddings cannot follow {key}={shown(given[key])}.")
        form = given.get("encoding_format", "float")
        check_choice("encoding_format", form, ("float", "base64"))
        texts = given.get("input", [])
        texts = [texts] if isinstance(texts, str) else in_order(texts, "texts or ids as the input")
        if not texts:
            raise UsageError("The request needs an input: a text, token ids, or a list of either.")
        texts = texts if isinstance(texts[0], Iterable) else [texts]
        vectors, tokens = await self._embed(
            texts, **{k: given[k] for k in _PASSED_ON if k in given}
        )
        spelled = vectors.tolist() if form == "float" else map(_in_base64, vectors)
        data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(spelled)]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": self.name, "usage": usage}


def _classification(labels: tuple[str, ...], scores: Array) -> Classification:
    chances, order = np.exp(scores - scores.max(), dtype=float), np.argsort(-scores, kind="stable")
    ranked = {labels[at]: float(chances[at] / chances.sum()) for at in order}
    return Classification(labels[order[0]], ranked)


def _in_base64(vector: Array) -> str:
    return base64.b64encode(vector.tobytes()).decode()
