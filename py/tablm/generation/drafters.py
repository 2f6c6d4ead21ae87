"""What `draft=` takes: the ways of guessing a reply's next tokens, for one step to check."""

import inspect
import itertools
import numbers
import weakref
from collections.abc import Awaitable, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Protocol

from tablm import gpu
from tablm.arguments import in_order
from tablm.engine import Engine
from tablm.engine.sampling import Sampling
from tablm.errors import UnsupportedError, UsageError, check_range, shown
from tablm.ops.sample import Source
from tablm.ops.table import MOST_DRAFTED
from tablm.text import Tokenizer

if TYPE_CHECKING:
    from tablm.generation.model import Model

_same_tokens = weakref.WeakKeyDictionary[Tokenizer, weakref.WeakSet[Tokenizer]]()


class Drafter(Protocol):
    """Any object with this method. A wrong guess costs only time."""

    def propose(self, tokens: list[int], count: int) -> Sequence[int] | Awaitable[Sequence[int]]:
        """Up to `count` ids that may follow `tokens`, the prompt and the reply. It may be async."""


@dataclass(frozen=True)
class DraftChoice:
    source: Source
    drafter: Drafter | None = None  # if the source is Python
    length: int | None = None  # of every draft; else it follows what pays
    asked: bool = True  # by name, rather than as "auto"

    async def propose(self, tokens: list[int], count: int, vocab_size: int) -> list[int]:
        assert self.drafter
        given = self.drafter.propose(list(map(int, tokens)), count)
        given = await given if inspect.isawaitable(given) else given
        draft = in_order(given, "a list of token ids from the drafter")[:count]
        for token in draft:
            if not isinstance(token, numbers.Integral) or not 0 <= int(token) < vocab_size:
                raise UsageError(
                    f"The drafter proposed {shown(token)}. Ids are from 0 to {vocab_size - 1:,}."
                )
        return list(map(int, draft))


def pays_on(device: gpu.Device) -> bool:
    """More rows are nearly free where time goes to memory or to waiting, not to arithmetic."""
    return not device.is_software


def choose_drafter(
    draft: object, length: int | None, engine: Engine, obstacle: str | None
) -> DraftChoice | None:
    """`obstacle` is an option of the request that rules drafts out."""
    if length is not None:
        check_range("draft_tokens", length, 1, MOST_DRAFTED, whole=True)
    name = draft if isinstance(draft, str) else None
    if draft is None or draft is False:
        if length:
            raise UsageError("draft_tokens needs a drafter, and draft is None.")
        return None
    if name not in ("auto", "ngram", "head") and not callable(getattr(draft, "propose", None)):
        raise UsageError(
            'draft must be "auto", "ngram", "head", None, a Model, or an object with '
            f"propose(tokens, count), not {shown(draft)}."
        )
    asked = name != "auto" or bool(length)
    if engine.stage:
        obstacle = "low-memory mode, which reads each token's row from disk"
    elif not engine.cache.takes_drafts:
        obstacle = "this network, as one of its layers keeps a state that cannot be rewound"
    if obstacle and asked:
        raise UnsupportedError(f"Drafts do not work with {obstacle}. Pass draft=None.")
    if obstacle or not (asked or pays_on(engine.arena.device)):
        return None
    if name == "head" and not engine.draft_head:
        raise UsageError(
            "This model has no draft head. Name its file with tablm.load(source, drafter=...), "
            'or use draft="ngram".'
        )
    length = length and int(length)
    if not name:
        return DraftChoice(Source.PYTHON, draft, length)  # type: ignore[arg-type]
    own = Source.HEAD if engine.draft_head and name != "ngram" else Source.NGRAMS
    return DraftChoice(own, None, length, asked)


class SmallerModel:
    """It samples with the request's own settings and seed, so that the two models tend to agree."""

    def __init__(self, model: "Model", target: "Model", sampling: Sampling, seed: int) -> None:
        if model is target:
            raise UsageError("A model cannot draft for itself. Load a smaller one of its family.")
        model.engine.arena.check()
        _check_same_tokens(model, target)
        self._model, self._seed, self._sampling = model, seed, asdict(sampling)
        self._shared = min(model.tokenizer.vocab_size, target.tokenizer.vocab_size)

    async def propose(self, tokens: list[int], count: int) -> list[int]:
        if len(tokens) + count >= self._model.context or max(tokens) >= self._shared:
            return []
        # One more, so that its cache holds the whole draft if that is accepted.
        options = {"max_tokens": count + 1, "seed": self._seed, "ignore_eos": True, "draft": None}
        out = await self._model.generate(tokens, **options, **self._sampling)
        return [min(token, self._shared - 1) for token in out.tokens]


def _check_same_tokens(model: "Model", target: "Model") -> None:
    """Models of one family pad their vocabularies differently, with tokens that spell nothing."""
    ours, theirs = target.tokenizer, model.tokenizer
    if theirs in _same_tokens.setdefault(ours, weakref.WeakSet()):
        return
    spellings = itertools.zip_longest(ours._all_bytes(), theirs._all_bytes(), fillvalue=b"")
    for id, (a, b) in enumerate(spellings):
        if a != b:
            raise UsageError(
                f"{model.name} cannot draft for {target.name}, as it has another vocabulary: "
                f"token {id:,} is {b!r:.40} there, and {a!r:.40} here."
            )
    _same_tokens[ours].add(theirs)
