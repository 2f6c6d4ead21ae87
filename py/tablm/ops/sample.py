"""Choosing the next token on the GPU, where the next step can take it with no readback."""

from typing import NamedTuple

from tablm import gpu
from tablm.gpu.view import ceil_div
from tablm.ops.launch import THREADS, on_software, one_thread_each
from tablm.ops.tensor import Tensor

NO_TOKEN = 0xFFFFFFFF  # chosen when a logit is NaN or infinite
UNDECIDED = 0xFFFFFFFE  # chosen when a grammar needs Python's help
TALLY = 1 << 30  # as in text/schemas/automaton.py
GUIDED, RANKED = 1, 2  # the options of a program: see `gpu.Shader.option`
QUADS_PER_GROUP = 16
# One thread reads the scores up to 70 times, which must stay under `launch.LAVAPIPE_TURNS`.
MOST_PLAIN_QUADS = 512


class Seats(NamedTuple):
    """A row for each seat. shaders/sample/common.wgsl gives the order of `settings`."""

    settings: Tensor
    cursors: Tensor
    seen: Tensor
    shifts: Tensor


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


def recall(seats: Seats, positions: Tensor, tokens: Tensor) -> None:
    reads = {"cursors": seats.cursors, "positions": positions}
    gpu.dispatch("sample/recall", (1, tokens.width, 1), reads=reads, writes={"tokens": tokens})


def sample(
    logits: Tensor, positions: Tensor, seats: Seats, grammars: Grammars, report: Tensor
) -> None:
    """Draw a token from each row of logits, into the first line of `report`."""
    rows, across = logits.rows, ceil_div(logits.width, 256)
    barred, scores = Tensor.empty((rows, 8 * across), "U32"), Tensor.empty((rows, 4 * logits.quads))
    peaks, table = _groups_of(logits), {"positions": positions}
    walk = {"vocab_size": logits.width, "tally": TALLY}
    gpu.dispatch(
        _Bar(),
        (across, rows, 1),
        reads=table | grammars._asdict(),
        writes={"barred": barred, "cursors": seats.cursors},
        threads=256,
        **walk,
    )
    history = {"seen": seats.seen, "shifts": seats.shifts}
    gpu.dispatch(
        "sample/penalize",
        one_thread_each(peaks.quads, rows),
        reads=table | history | {"logits": logits, "settings": seats.settings, "barred": barred},
        writes={"scores": scores, "peaks": peaks},
        threads=THREADS,
    )
    outcome = {"report": report, "cursors": seats.cursors}
    gpu.dispatch(
        "sample/plain" if on_software() and logits.quads <= MOST_PLAIN_QUADS else "sample/choose",
        (1, rows, 1),
        reads=table | {"scores": scores, "peaks": peaks, "settings": seats.settings},
        writes=outcome | history,
        no_token=NO_TOKEN,
    )
    gpu.dispatch(
        _Follow(),
        (1, rows, 1),
        reads=table | grammars._asdict(),
        writes=outcome,
        no_token=NO_TOKEN,
        undecided=UNDECIDED,
        **walk,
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
