"""Python's operators on tensors, the usual functions of one number, and sums."""

import contextlib

from tablm.errors import UsageError, check_range
from tablm.ops.elementwise import add, formula, multiply, scale, spread_to, sum_to
from tablm.ops.tape import like, remember
from tablm.ops.tensor import Tensor

LARGEST_F32 = 3.4028234e38
MOST_FACTORS = 16


def combine(a: Tensor | float, operator: str, b: Tensor | float) -> Tensor:
    """a + b, a − b, a · b or a / b. Either may be a number, one row or one column."""
    if not isinstance(a, Tensor):
        assert isinstance(b, Tensor)
        if operator == "*":
            return combine(b, "*", a)
        return formula(f"{_literal(a)} {operator} {{0}}", b)
    if not isinstance(b, Tensor):
        number = _literal(b)
        return scale(a, b) if operator == "*" else formula(f"{{0}} {operator} {number}", a)
    y = _room_for(a, b)
    if operator in "+*" and y.shape == a.shape:  # their backward passes take fewer kernels
        return add(a, b) if operator == "+" else multiply(a, b)
    return formula(f"{{0}} {operator} {{1}}", a, b, into=y)


def power(x: Tensor, exponent: float) -> Tensor:
    """WGSL's `pow` takes no negative x, so a small whole power is a product."""
    literal = _literal(exponent)
    if exponent != int(exponent) or abs(exponent) > MOST_FACTORS:
        return formula(f"pow({{0}}, {literal})", x)
    factors = " * ".join(["{0}"] * int(abs(exponent))) or "vec4f(1.0)"
    return formula(factors if exponent >= 0 else f"1.0 / ({factors})", x)


def exp(x: Tensor) -> Tensor:
    return formula("exp({0})", x)


def log(x: Tensor) -> Tensor:
    return formula("log({0})", x)


def sqrt(x: Tensor) -> Tensor:
    return formula("sqrt({0})", x)


def relu(x: Tensor) -> Tensor:
    return formula("max({0}, vec4f())", x)


def sigmoid(x: Tensor) -> Tensor:
    return formula("sigmoid({0})", x)


def tanh(x: Tensor) -> Tensor:
    return formula("bounded_tanh({0})", x)


def total(x: Tensor, axis: int | None, *, mean: bool = False) -> Tensor:
    """The summed axis stays, with a length of 1, so that the result broadcasts to x."""
    rank = len(x.shape)
    if axis is not None:
        check_range("axis", axis, -rank, rank - 1, whole=True)
        if rank > 2 and axis % rank:
            raise UsageError(f"{x} can be summed as a whole or along axis 0, not along {axis}.")
    shape = tuple(1 if axis is None or at == axis % rank else n for at, n in enumerate(x.shape))
    if shape == x.shape:
        return x
    y = sum_to(Tensor.empty(shape), x)
    y = remember(y, (x,), lambda dy: (spread_to(x, dy),))
    return scale(y, y.rows * y.width / (x.rows * x.width)) if mean else y


def _literal(number: float) -> str:
    with contextlib.suppress(TypeError, ValueError):
        if abs(float(number)) <= LARGEST_F32:
            return f"vec4f({float(number)})"
    raise UsageError(f"Expected a tensor or a finite 32-bit number, not {number!r:.60}.")


def _room_for(a: Tensor, b: Tensor) -> Tensor:
    rows, wider = max(a.rows, b.rows), b if b.width > a.width else a
    if any(x.rows not in (1, rows) or x.width not in (1, wider.width) for x in (a, b)):
        raise UsageError(f"{b} does not broadcast to {a}, nor the other way round.")
    whole = next((x for x in (a, b) if (x.rows, x.width) == (rows, wider.width)), None)
    if whole and a.dtype == b.dtype:
        return like(whole)
    return Tensor.empty(whole.shape if whole else (rows, *(wider.shape[1:] or wider.shape)))
