"""Ops on each number alone. They are formulas, which fold into the kernel before them."""

import re
from dataclasses import replace

import numpy as np

from tablm import gpu
from tablm.errors import UsageError
from tablm.gpu.view import ceil_div
from tablm.ops.launch import THREADS, on_software
from tablm.ops.matmul import add_splits, product
from tablm.ops.tape import Columns, NoGradient, like, remember
from tablm.ops.tensor import Tensor, check_tensors

MOST_SPLITS = 64
COLUMN_TEAM = 2, 128  # the quads and the rows that a workgroup adds up at a time
COLUMN_TURNS = 32  # of a thread, before the rows are split among workgroups


def formula(expression: str, *operands: Tensor, into: Tensor | None = None) -> Tensor:
    """A WGSL expression over vec4f, in which {0}, {1}, … are the operands.

    The result is like the first operand. An operand may also be one row, or one number. Its
    backward pass is derived from the text, for the functions in `slopes.PARTIALS`.
    """
    y = _apply(expression, *operands, into=into)
    places = range(len(operands))
    return remember(
        y, operands, lambda dy: [_gradient(expression, operands, i, dy) for i in places]
    )


def _gradient(
    expression: str, operands: tuple[Tensor, ...], index: int, dy: Tensor
) -> Tensor | NoGradient:
    from tablm.ops import slopes  # late, as few networks need it

    values = {f"_{place}": operand for place, operand in enumerate(operands)}
    try:
        text = slopes.slope(expression.format(*values), f"_{index}", upstream="_dy")
    except slopes.NoSlopeError as part:
        shown = re.sub(r"\b_(\d+)", r"{\1}", str(part))
        return NoGradient(f"In the formula {expression!r}, tablm knows no derivative of {shown}")
    used = {"_dy": dy} | {name: values[name] for name in re.findall(r"\b_\d+", text)}
    text = re.sub(r"\b_\w+", lambda name: f"{{{list(used).index(name[0])}}}", text)
    return sum_to(operands[index], _apply(text, *used.values()))


def _apply(expression: str, *operands: Tensor, into: Tensor | None = None) -> Tensor:
    check_tensors(*operands)
    y = into or like(operands[0])
    for operand in operands:
        if operand.dtype == "U32":
            raise UsageError(f"{operand} holds ids. For arithmetic, give an array of floats.")
        if operand.rows not in (1, y.rows) or operand.width not in (1, y.width):
            raise UsageError(f"{operand} does not broadcast to {y}.")
    gpu.dispatch_formula(y, expression, operands)
    return y


def add(a: Tensor, b: Tensor) -> Tensor:
    """The sum is f32 if either is, so that a residual stream never loses precision. A bias, which
    is one row, does not count.
    """
    is_wide = b.dtype == "F32" and b.rows == a.rows
    y = _apply("{0} + {1}", a, b, into=Tensor.empty(a.shape) if is_wide else None)
    return remember(y, (a, b), lambda dy: (dy, sum_to(b, dy)))


def multiply(a: Tensor, b: Tensor) -> Tensor:
    def backward(dy: Tensor) -> tuple[Tensor, Tensor]:
        return _apply("{0} * {1}", dy, b), sum_to(b, _apply("{0} * {1}", dy, a))

    return remember(_apply("{0} * {1}", a, b), (a, b), backward)


def scale(x: Tensor, factor: float) -> Tensor:
    return _function(x, f"{{0}} * {float(factor)}", slope=f"{float(factor)}")


def gelu(x: Tensor) -> Tensor:
    return _function(x, "gelu({0})", slope="gelu_slope({1})")


def silu(x: Tensor) -> Tensor:
    return _function(x, "silu({0})", slope="silu_slope({1})")


def relu_squared(x: Tensor) -> Tensor:
    return _function(x, "{0} * max({0}, vec4f())", slope="2.0 * sqrt({1})", slope_from_output=True)


def log_sigmoid(x: Tensor) -> Tensor:
    return _function(x, "min({0}, vec4f()) - log(1.0 + exp(-abs({0})))", slope="sigmoid(-{1})")


def softcap(x: Tensor, cap: float) -> Tensor:
    """Squeeze x smoothly into (-cap, cap)."""
    cap = float(cap)
    value, slope = f"{cap} * bounded_tanh({{0}} / {cap})", f"(1.0 - {{1}} * {{1}} / {cap**2})"
    return _function(x, value, slope, slope_from_output=True)


def columns(x: Tensor, start: int, count: int) -> Tensor:
    """A part of each row, without a copy."""
    if not 0 <= start < start + count <= x.width:
        raise UsageError(f"{x} has no {count} columns from column {start}.")
    part = x.column_range(start, count)
    return part if count == x.width else remember(part, (x,), lambda dy: (Columns(start, dy),))


def _function(x: Tensor, value: str, slope: str, *, slope_from_output: bool = False) -> Tensor:
    """A slope that needs only the output lets x be fused away, and never stored."""
    y = _apply(value, x)
    needs = [y if slope_from_output else x] if "{1}" in slope else []
    return remember(y, (x,), lambda dy: (_apply("{0} * " + slope, dy, *needs),))


def sum_to(operand: Tensor, gradient: Tensor) -> Tensor:
    """The gradient of an operand that was broadcast is a sum."""
    if operand.rows < gradient.rows:
        gradient = column_sums(gradient)
    if operand.width < gradient.width:
        ones = Tensor.constant(np.ones((1, gradient.width)))
        gradient = product(gradient, ones, Tensor.empty((gradient.rows, 1)), exact=True)
    return replace(gradient, shape=operand.shape)


def column_sums(x: Tensor, heads: int = 1, **factors: Tensor) -> Tensor:
    """One row, in which the `heads` are added up too. The kernel says what `factors` may be."""
    across, lanes = (THREADS, 1) if on_software() else COLUMN_TEAM
    splits = min(MOST_SPLITS, ceil_div(x.rows, lanes * COLUMN_TURNS))
    sums = Tensor.empty((1, x.width // heads))
    partial = Tensor.empty((1, splits * 4 * x.quads)) if splits * heads > 1 else sums
    gpu.dispatch(
        "elementwise/column_sums",
        (ceil_div(x.quads, across), 1, splits),
        reads={"x": x, **factors},
        writes={"y": partial},
        across=across,
        lanes=lanes,
        splits=splits,
    )
    if partial is not sums:
        add_splits(partial, splits * heads, sums)
    return sums


def spread_to(x: Tensor, part: Tensor) -> Tensor:
    """A row, a column or one number, repeated to the shape of x. It has no backward."""
    return _apply("{0}", part, into=Tensor.empty(x.shape))
