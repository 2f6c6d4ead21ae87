"""Making drafts on the GPU. `ops.sample` checks them. `positions` is the table of the step."""

from tablm import gpu
from tablm.ops.launch import THREADS, one_thread_each
from tablm.ops.sample import CORRECTED, LOOKED_UP, NO_TOKEN, Slots, Source, slot_constants
from tablm.ops.table import LINES
from tablm.ops.tensor import Tensor

KEY_LINES = LINES.index("cell"), LINES.index("last_key")


class _Correct(gpu.Shader):
    path, option = "draft/correct", CORRECTED


class _LookUp(gpu.Shader):
    path, option = "draft/look_up", LOOKED_UP


def _sequences(positions: Tensor) -> tuple[int, int]:
    """How many the step has, and the rows of each."""
    step_rows = gpu.Trace.current().step_rows
    return positions.width // step_rows, step_rows


def correct(slots: Slots, positions: Tensor, routes: Tensor | None, replayed: int) -> None:
    """Move the step to where its sequences are. `replayed` is that word's place in a route."""
    sequences, step_rows = _sequences(positions)
    gpu.dispatch(
        _Correct(),
        (1, sequences, 1),
        reads={"slots": slots.fields},
        writes={"positions": positions} | ({"routes": routes} if routes else {}),
        moved_lines=(LINES.index("position"), *KEY_LINES),
        replayed=replayed,
        no_token=NO_TOKEN,
        **slot_constants(step_rows),
    )


def look_up(slots: Slots, positions: Tensor) -> None:
    """Draft from n-grams."""
    sequences, step_rows = _sequences(positions)
    gpu.dispatch(
        _LookUp(),
        (1, sequences, 1),
        reads={"positions": positions, "history": slots.history},
        writes={"slots": slots.fields},
        ngrams=Source.NGRAMS.value,
        **slot_constants(step_rows),
    )


def rows_of_guess(
    slots: Slots, positions: Tensor, guess: int, *, behind: bool = False
) -> tuple[Tensor, Tensor]:
    """The table and the tokens of a pass with one row for each sequence."""
    sequences, step_rows = _sequences(positions)
    table, tokens = Tensor.empty((len(LINES), sequences), "U32"), Tensor.empty((sequences,), "U32")
    gpu.dispatch(
        "draft/rows",
        (1, 1, 1),
        reads={"positions": positions, "slots": slots.fields},
        writes={"table": table, "tokens": tokens},
        behind=behind,
        key_lines=KEY_LINES,
        **slot_constants(step_rows, guess),
    )
    return table, tokens


def offer(slots: Slots, table: Tensor, sampled: Tensor, guess: int) -> None:
    gpu.dispatch(
        "draft/offer",
        (1, table.width, 1),
        reads={"positions": table, "sampled": sampled},
        writes={"slots": slots.fields},
        head=Source.HEAD.value,
        no_token=NO_TOKEN,
        **slot_constants(1, guess),
    )


def keep_hidden(slots: Slots, positions: Tensor, hidden: Tensor, kept: Tensor) -> None:
    """After the samples were accepted. `kept` has a row for each slot."""
    _move_hidden(slots, positions, {"x": hidden}, {"kept": kept})


def recall_hidden(slots: Slots, positions: Tensor, kept: Tensor) -> Tensor:
    hidden = Tensor.empty((_sequences(positions)[0], kept.width))
    _move_hidden(slots, positions, {"kept": kept}, {"y": hidden})
    return hidden


def _move_hidden(
    slots: Slots, positions: Tensor, reads: dict[str, Tensor], writes: dict[str, Tensor]
) -> None:
    sequences, step_rows = _sequences(positions)
    gpu.dispatch(
        "draft/hidden",
        one_thread_each((reads | writes)["kept"].quads, sequences),
        reads=reads | {"positions": positions, "slots": slots.fields},
        writes=writes,
        threads=THREADS,
        **slot_constants(step_rows),
    )
