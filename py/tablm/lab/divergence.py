"""`tablm.lab.diff`: where a model parts from reference activations."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import NDArray

from tablm import gpu
from tablm.arguments import StageProgress
from tablm.errors import UsageError, check_range
from tablm.generation import Model
from tablm.lab import insides
from tablm.lab.common import check_model, checked_progress
from tablm.lab.metrics import compare, compare_logits
from tablm.lab.reference import DEFAULT, Reference, open_reference

TOP_K = 10
# The relative error that a sound model stays under, by the bits of its coarsest weights.
TOLERANCES = {16: 0.03, 8: 0.1, 0: 0.5}

Row = dict[str, Any]


async def diff(
    model: Model,
    reference: object = DEFAULT,
    *,
    layer: int | None = None,
    tolerance: float | None = None,
    progress: StageProgress | None = None,
) -> dict[str, Any]:
    """Run the reference's tokens, and compare the last one's state after every layer.

    reference  the URL or File of an .npz from scripts/make_reference.py, a dict of its arrays, or
               a list of these for one prompt. By default SmolLM2-135M-Instruct's, which is shipped
    layer      the layer to look inside; by default the first that diverges
    tolerance  the relative error past which a value diverges; by default set by the weights' types
    """
    check_model(model)
    show, network = checked_progress(progress), model.engine.network
    count = len(network.blocks())
    if layer is not None:
        check_range("layer", layer, 0, count - 1, whole=True)
    if tolerance is None:
        tolerance = _usual_tolerance(model)
    check_range("tolerance", tolerance, 0, 1000)
    show("reading the reference", 0, 3)
    expected = await open_reference(reference)
    if (last := max([*expected.layers, *expected.insides, 0])) >= count:
        raise _other_model(model, expected, f"it has a layer {last}, and the model {count} layers")
    if max(expected.tokens) >= network.vocab_size:
        raise _other_model(model, expected, f"the model has no token {max(expected.tokens):,}")

    def row(name: str, actual: NDArray[Any], wanted: NDArray[Any], how: Callable[..., Row]) -> Row:
        if actual.size != wanted.size:
            cause = f"its {name} has {wanted.size:,} numbers, and the model's {actual.size:,}"
            raise _other_model(model, expected, cause)
        measures = how(actual, wanted)
        error = measures["relative_error"]
        return {"name": name, **measures, "diverges": error is None or error > tolerance}

    show("running the model", 1, 3)
    ours = await model.activations(expected.tokens, last=1)
    sweep = [
        {"layer": index, **row(name, ours[name], wanted, compare)}
        for index, name, wanted in _stations(expected, count)
    ]
    logits = None
    if expected.logits is not None:
        logits = row("logits", ours["logits"], expected.logits, _with_texts(model))
    first = _first_diverging([*sweep, *filter(None, [logits])])
    if layer is None:
        layer = first.get("layer") if first else None
    if layer is None and not sweep:
        layer = min(expected.insides, default=None)

    inside = None
    if layer is not None:
        show(f"looking inside layer {layer}", 2, 3)
        theirs = expected.insides.get(layer, {})
        ours = await model.activations(expected.tokens, last=1, inside=layer) if theirs else ours
        found = list(insides.pairs(network, layer, ours, theirs))
        steps = [row(label, values, theirs[key], compare) for label, key, values in found]
        inside = {
            "layer": layer,
            "steps": steps,
            "first_divergence": (_first_diverging(steps) or {}).get("name"),
            "not_compared": sorted(theirs.keys() - {key for _, key, _ in found}),
        }
    return {
        "model": model.name,
        "reference": expected.name,
        "tokens": expected.tokens,
        "tolerance": tolerance,
        "first_divergence": first["name"] if first else None,
        "layers": sweep,
        "logits": logits,
        "inside": inside,
    }


def _stations(reference: Reference, count: int) -> list[tuple[int | None, str, NDArray[Any]]]:
    """The layer, our name and the expected values, in the order of computing."""
    found: list[tuple[int | None, str, NDArray[Any] | None]] = [(None, "embed", reference.embed)]
    for index in range(count):
        after = reference.layers.get(index) if index < count - 1 else None
        own = reference.insides.get(index, {}).get("block_output", after)
        found.append((index, f"layer.{index}", own))
    found.append((count - 1, "final", reference.layers.get(count - 1)))
    return [(index, name, values) for index, name, values in found if values is not None]


def _first_diverging(rows: Iterable[Row]) -> Row | None:
    return next((row for row in rows if row["diverges"]), None)


def _with_texts(model: Model) -> Callable[..., Row]:
    def measure(actual: NDArray[Any], expected: NDArray[Any]) -> Row:
        result = compare_logits(actual, expected, TOP_K)
        for token in (*result["top"], *result["expected_top"]):
            token["text"] = model.tokenizer.decode([token["id"]])
        return result

    return measure


def _usual_tolerance(model: Model) -> float:
    layouts = [gpu.layout(weight.dtype) for weight in model.engine.network.parameters().values()]
    bits = min((8 * each.block_bytes / each.block_weights for each in layouts), default=math.inf)
    return next(tolerance for least, tolerance in TOLERANCES.items() if bits >= least)


def _other_model(model: Model, reference: Reference, cause: str) -> UsageError:
    return UsageError(
        f"{reference.name} was made from another model than {model.name}: {cause}. "
        "scripts/make_reference.py makes one from any model that transformers runs."
    )
