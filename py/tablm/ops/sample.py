"""Choosing the next token on the GPU, where the next step can take it with no readback."""

import enum
from collections.abc import Hashable
from typing import NamedTuple

from tablm import gpu
from tablm.gpu.view import ceil_div
from tablm.ops import naive
from tablm.ops.launch import THREADS, on_software, one_thread_each
from tablm.ops.table import MOST_DRAFTED
from tablm.ops.tensor import Tensor

NO_TOKEN = 0xFFFFFFFF  # chosen when a logit is NaN or infinite
UNDECIDED = 0xFFFFFFFE  # chosen when a grammar needs Python's help
TALLY = 1 << 30  # as in text/schemas/automaton.py
GUIDED, RANKED, LOOKED_UP, CORRECTED = 1, 2, 4, 8  # a program's options: see `gpu.Shader.option`
QUADS_PER_GROUP = 16
# One thread reads the scores up to 70 times, which must stay under `launch.LAVAPIPE_TURNS`.
MOST_PLAIN_QUADS = 512


class Field(enum.IntEnum):
    """The words of a slot: its sampling settings, and then what its steps have left."""

    TEMPERATURE, TOP_P, MIN_P, PENALTY, PRESENCE, FREQUENCY, TOP_K = range(7)
    SEED = 7  # two words
    IS_SHIFTED = 9  # it has a row of `shifts`
    IS_GUIDED = 10
    SOURCE = 11
    TOKEN = 12  # that its next step takes
    LENGTH = 13  # of its prompt and reply
    POSITION = 14  # of that token, or NO_TOKEN before the first step
    PLACE = 15  # in its grammar: two words
    ACCEPTED = 17  # the drafted tokens of its last step that were right
    OFFERED = 18  # the length of its draft
    DRAFT = 19
    LOST = DRAFT + MOST_DRAFTED + 1  # for each row, whether a token left the grammar's built part


SLOT_WORDS = Field.LOST + MOST_DRAFTED + 1
_FIELDS = tuple((field.name, field.value) for field in Field)


class Source(enum.IntEnum):
    """What writes a slot's drafts."""

    PYTHON = 0
    NGRAMS = 1
    HEAD = 2


class Slots(NamedTuple):
    """A row for each slot."""

    fields: Tensor
    seen: Tensor
    shifts: Tensor
    history: Tensor  # its last tokens, in a ring, if it drafts from n-grams


def slot_constants(step_rows: int, guess: int = 0) -> dict[str, Hashable]:
    """For shaders/sample/slot.wgsl."""
    return {"fields": _FIELDS, "step_rows": step_rows, "guess": guess}


class Grammars(NamedTuple):
    """As shaders/guide/walk.wgsl describes them."""

    spellings: Tensor
    table: Tensor
    origins: Tensor


class _Bar(gpu.Shader):
    path, option = "guide/bar", GUIDED


class _Follow(gpu.Shader):
    path, option = "guide/follow", GUIDED


class _Groups(gpu.Shader):
    path, option = "rank/groups", RANKED


class _Top(gpu.Shader):
    path, option = "rank/top", RANKED


def recall(slots: Slots, positions: Tensor, tokens: Tensor) -> None:
    gpu.dispatch(
        "sample/recall",
        (1, tokens.width, 1),
        reads={"slots": slots.fields, "positions": positions},
        writes={"tokens": tokens},
        **slot_constants(gpu.Trace.current().step_rows),
    )


def sample(
    logits: Tensor,
    positions: Tensor,
    slots: Slots,
    grammars: Grammars,
    report: Tensor,
    guess: int | None = None,
) -> None:
    """A token from each row of logits, into the first line of `report`.

    A draft head's `guess` is sampled as that row of the step will be, so the two tend to agree.
    """
    rows, across = logits.rows, ceil_div(logits.width, 256)
    barred, scores = Tensor.empty((rows, 8 * across), "U32"), Tensor.empty((rows, 4 * logits.quads))
    peaks, table = _groups_of(logits), {"positions": positions}
    layout = slot_constants(gpu.Trace.current().step_rows if guess is None else 1, guess or 0)
    gpu.dispatch(
        _Bar(),
        (across, rows, 1),
        reads=table | grammars._asdict(),
        writes={"barred": barred, "slots": slots.fields},
        threads=256,
        vocab_size=logits.width,
        tally=TALLY,
        **layout,
    )
    table["slots"] = slots.fields
    gpu.dispatch(
        "sample/penalize",
        one_thread_each(peaks.quads, rows),
        reads=table
        | {"logits": logits, "seen": slots.seen, "shifts": slots.shifts, "barred": barred},
        writes={"scores": scores, "peaks": peaks},
        threads=THREADS,
        **layout,
    )
    table |= {"scores": scores, "peaks": peaks}
    if naive.is_pinned("sampling"):
        naive.sample(table, report, no_token=NO_TOKEN, **layout)
        return
    gpu.dispatch(
        "sample/plain" if on_software() and logits.quads <= MOST_PLAIN_QUADS else "sample/choose",
        (1, rows, 1),
        reads=table,
        writes={"report": report},
        no_token=NO_TOKEN,
        **layout,
    )


def accept(
    logits: Tensor, positions: Tensor, slots: Slots, grammars: Grammars, report: Tensor
) -> None:
    """Take the samples that count. The second half of `report`'s first line gets a verdict for each
    sequence: the tokens that its draft had, times 256, plus the leading ones that were sampled.
    """
    step_rows = gpu.Trace.current().step_rows
    grid, outcome = (1, logits.rows // step_rows, 1), {"report": report, "slots": slots.fields}
    gpu.dispatch(
        _Follow(),
        grid,
        reads={"positions": positions, **grammars._asdict()},
        writes=outcome,
        no_token=NO_TOKEN,
        undecided=UNDECIDED,
        vocab_size=logits.width,
        tally=TALLY,
        **slot_constants(step_rows),
    )
    gpu.dispatch(
        "sample/accept",
        grid,
        reads={"positions": positions},
        writes=outcome | {"seen": slots.seen, "shifts": slots.shifts, "history": slots.history},
        undecided=UNDECIDED,
        verdicts=report.width // 2,
        ngrams=Source.NGRAMS.value,
        **slot_constants(step_rows),
    )


def rank(logits: Tensor, count: Tensor, report: Tensor) -> None:
    """Log-probabilities, as shaders/rank/top.wgsl describes them."""
    groups = _groups_of(logits)
    gpu.dispatch(
        _Groups(),
        one_thread_each(groups.quads, logits.rows),
        reads={"logits": logits},
        writes={"groups": groups},
        threads=THREADS,
    )
    gpu.dispatch(
        _Top(),
        (1, logits.rows, 1),
        reads={"logits": logits, "count": count},
        writes={"groups": groups, "report": report},
        threads=min(groups.quads, 256),
    )


def _groups_of(logits: Tensor) -> Tensor:
    return Tensor.empty((logits.rows, 4 * ceil_div(logits.quads, QUADS_PER_GROUP)))
