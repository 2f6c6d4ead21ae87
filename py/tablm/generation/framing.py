"""From a user's texts to the tokens that an embedder or a reranker reads."""

import re
from collections.abc import Iterator, Sequence

from tablm.errors import ContextFullError, UsageError
from tablm.generation.encoding import Text
from tablm.models.recipe import Recipe
from tablm.text import Tokenizer
from tablm.text.tokenizer import check_text


class Framer:
    """`limit` is the most tokens of a text. With `truncate`, a longer one loses its end."""

    def __init__(self, tokenizer: Tokenizer, recipe: Recipe, limit: int, truncate: bool) -> None:
        self._tokenizer, self._recipe = tokenizer, recipe
        self._limit, self._truncate = limit, truncate
        bos_id, frame = tokenizer.bos_id, tokenizer._frame
        self._start = [bos_id] if bos_id is not None and tokenizer.adds_bos else []
        self._between, self._end = list(frame.between), list(frame.end)

    def single(self, text: str | list[int], prompt: str, index: int) -> Text:
        """Token ids may have the model's first and last tokens already."""
        start, end, name = self._start, self._end, f"Text {index:,}"
        if isinstance(text, str):
            check_text(text)
            ids = self._encode(prompt + text)
        else:
            ids = text[len(start) :] if text[: len(start)] == start else text
            ids = self._encode(prompt) + (ids[: -len(end)] if ids[-len(end) :] == end else ids)
        tokens = start + ids[: self._room(len(ids), len(start + end), name)] + end
        skipped = (
            len(start + self._encode(prompt)) if prompt and not self._recipe.pools_prompt else 0
        )
        if not tokens:
            raise UsageError(f"{name} is empty: this model needs at least one token.")
        return Text(tokens, first_pooled=min(skipped, len(tokens) - 1))

    def pairs(self, query: str, documents: Sequence[str]) -> Iterator[Text]:
        named = [(each, f"Document {at:,} with the query") for at, each in enumerate(documents)]
        if template := self._recipe.template:
            return (self._filled(template, query, *each) for each in named)
        ids = self._encode(self._recipe.prompts.get(self._recipe.usual_kind or "", "") + query)
        return (self._pair(ids, self._encode(document), name) for document, name in named)

    def _pair(self, query: list[int], document: list[int], name: str) -> Text:
        """As in `tokenizers`, the longer one is cut first."""
        fixed = len(self._start + self._between + self._end)
        room = self._room(len(query) + len(document), fixed, name)
        shorter = min(len(query), len(document), room // 2)
        kept = shorter if len(query) <= len(document) else room - shorter
        first = self._start + query[:kept] + self._between
        second_segment = len(first) if self._tokenizer._frame.second_segment else None
        return Text(first + document[: room - kept] + self._end, 0, second_segment)

    def _filled(self, template: str, query: str, document: str, name: str) -> Text:
        """The template's own tokens are found first, so that no text can spell one."""
        vocabulary, tokens, cut_at = self._tokenizer._vocabulary, list[int](), 0
        values = {"{query}": query, "{document}": document}
        for piece in vocabulary.split(template, vocabulary.special):
            if isinstance(piece, int):
                tokens.append(piece)
                continue
            tokens += self._encode(re.sub("{query}|{document}", lambda at: values[at[0]], piece))
            cut_at = len(tokens) if "{document}" in piece else cut_at
        own = min(cut_at, len(self._encode(document))) if len(tokens) > self._limit else 0
        surplus = own - self._room(own, len(tokens) - own, name)
        return Text(tokens[: cut_at - surplus] + tokens[cut_at:])

    def _encode(self, text: str) -> list[int]:
        return (
            self._tokenizer.encode(text.lower() if self._recipe.lowercase else text) if text else []
        )

    def _room(self, wanted: int, fixed: int, name: str) -> int:
        """How many of the `wanted` tokens stay, beside `fixed` ones that cannot be cut."""
        if fixed + wanted <= self._limit:
            return wanted
        if self._truncate and fixed < self._limit:
            return self._limit - fixed
        advice = "Split it, or cut it with truncate=True."
        raise ContextFullError(
            f"{name} has {fixed + wanted:,} tokens, and the model takes {self._limit:,}.",
            advice=advice if fixed < self._limit else "Even what cannot be cut is too long.",
        )
