"""Finding the passages of documents that bear on a question."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import tablm
from tablm.app.figures import size
from tablm.browser import next_turn
from tablm.generation.points import Array
from tablm.text.passages import Span, split_passages

PASSAGE_TOKENS = 160
FRAME_TOKENS = 16  # left free for the embedder's prompt and its own first and last tokens
EARLIER_WEIGHT = 0.3  # of the question before, which says what a bare "Why?" is about
TURN_SECONDS = 0.05

Show = Callable[[str, float | None], None]  # what is being done, and how far it is


@dataclass
class Index:
    spans: list[Span]
    vectors: Array


class DocumentSearch:
    """It keeps its embedder on the GPU, and the vectors of the documents that it last searched."""

    def __init__(self, show: Show) -> None:
        self._show = show
        self._name = ""
        self._embedder: tablm.Model | None = None
        self._indexes: dict[str, Index] = {}  # by the document's text

    async def ranked(
        self, embedder_name: str, documents: list[tuple[str, str]], questions: list[str]
    ) -> list[tuple[int, Span]]:
        """All passages of these (name, text), each with its document's place, the best first.

        They are for the last of `questions`.
        """
        embedder = await self._load(embedder_name)
        self._indexes = {t: self._indexes[t] for _, t in documents if t in self._indexes}
        for name, text in documents:
            if text not in self._indexes:
                self._indexes[text] = await self._index(embedder, name, text)
        asked = await embedder.embed(questions[-2:], kind="query", truncate=True)
        query = asked[-1] + EARLIER_WEIGHT * asked[:-1].sum(axis=0)
        indexes = [self._indexes[text] for _, text in documents]
        passages = [(at, span) for at, index in enumerate(indexes) for span in index.spans]
        similarities = np.concatenate([index.vectors @ query for index in indexes])
        return [passages[at] for at in np.argsort(-similarities, kind="stable")]

    def release(self) -> None:
        """Free the GPU's memory. The vectors stay."""
        if self._embedder:
            self._embedder.close()
        self._embedder = None

    async def _load(self, name: str) -> tablm.Model:
        if name != self._name:
            self.release()
            self._name, self._indexes = name, {}
        if not self._embedder:
            what = f"{name}, the model that searches documents"

            def show_bytes(done: int, total: int) -> None:
                self._show(f"Loading {what}: {size(done)} of {size(total)}", done / total)

            self._show(f"Loading {what}…", None)
            try:
                self._embedder = await tablm.load(name, progress=show_bytes)
            except tablm.Error as error:
                raise tablm.SourceError(f"Could not load {what}. {error}") from None
        return self._embedder

    async def _index(self, embedder: tablm.Model, name: str, text: str) -> Index:
        limit, spans, due = min(PASSAGE_TOKENS, embedder.context - FRAME_TOKENS), [], 0.0
        for span in split_passages(text, lambda part: len(embedder.tokenizer.encode(part)), limit):
            spans.append(span)
            if time.perf_counter() > due:
                self._show(f"Cutting {name} into passages", span[1] / len(text))
                await next_turn()  # so that Stop gets through
                due = time.perf_counter() + TURN_SECONDS

        def show_passages(done: int, total: int) -> None:
            self._show(f"Indexing {name}: {done:,} of {total:,} passages", done / total)

        show_passages(0, max(1, len(spans)))
        passages = [text[start:end] for start, end in spans]
        vectors = await embedder.embed(passages, "document", truncate=True, progress=show_passages)
        return Index(spans, vectors)
