"""Every op, as a function whose value and gradients PyTorch has taken too. Both sides import this.

gradients.golden.npz holds, for each op, `sizes/OP` as Hypothesis chose them, and `OP`: for each
of those, the `sketch` of the value and of each gradient, from PyTorch in float64.
"""

import zlib
from typing import NamedTuple

import numpy as np

from tablm import nn, ops

PROJECTIONS = 8


class Sizes(NamedTuple):
    rows: int
    width: int
    other: int
    heads: int
    quads: int  # of a head
    sequences: int
    length_quads: int

    @property
    def length(self):
        return 4 * self.length_quads


LARGEST = Sizes(70, 140, 40, 3, 5, 3, 5)


def inputs(letters, s):
    """The arguments of an op, each of the kind that its letter names."""
    tokens, size = s.sequences * s.length, 4 * s.quads
    shapes = {
        **dict.fromkeys("xp", (s.rows, s.width)),  # p is positive
        "r": (s.width,),
        "c": (s.rows, 1),
        "w": (s.other, s.width),
        "b": (s.other,),
        "h": (tokens, s.heads, size),
        "H": (tokens, s.heads, 2 * size),
        "k": (tokens, 1, size),
        "a": (tokens, s.heads, s.length),
    }
    ids = {"i": (s.width, s.rows), "j": (s.other, s.rows)}
    for place, letter in enumerate(letters):
        # This generator's numbers are the same in every version of NumPy.
        random = np.random.RandomState(zlib.crc32(repr((place, letter, *s)).encode()))
        if letter == "t":
            yield np.arange(tokens) % s.length
        elif letter in ids:
            yield (random.uniform(size=ids[letter][1]) * ids[letter][0]).astype(np.int64)
        else:
            values = random.standard_normal(shapes[letter]).astype(np.float32)
            yield abs(values) + 0.5 if letter == "p" else values


def upstream(shape):
    return np.random.RandomState(1).standard_normal(shape).astype(np.float32)


def sketch(array):
    """Random projections, which keep distances."""
    return np.random.RandomState(2).standard_normal((PROJECTIONS, array.size)) @ array.ravel()


def future(s):
    return np.triu(np.ones((s.length, s.length), bool), 1)


def _attention(s, q, k, v, positions):
    (batch := nn.Batch(positions, s.length)).store(0, k, v)
    return batch.attend(0, q, 0.3)


def _layer(layer, x, **weights):
    vars(layer).update(weights)
    return layer(x)


def _halves(s, x):
    first, second = ops.halves(x, 4 * s.quads)
    return first * second


def _unary(name, letter="x"):
    return {name: (letter, lambda s, x: getattr(ops, name)(x))}


FUNCTIONS = "exp relu relu_squared sigmoid log_sigmoid tanh silu gelu"
OF_ROWS = "softmax log_softmax centered"
OPS = {
    "add": ("xrc", lambda s, x, r, c: 1 + x + r + c),
    "subtract": ("xrc", lambda s, x, r, c: (r - c) - (2 - -x)),
    "multiply": ("xrc", lambda s, x, r, c: c * x * r * 3),
    "divide": ("rpc", lambda s, r, p, c: r / p + 2 / p + c / 4),
    "power": ("xp", lambda s, x, p: x**3 + p**-2 + p**0.3),
    "sum": ("x", lambda s, x: x.sum(0) * x.sum(1) + x.sum()),
    "mean": ("x", lambda s, x: x.mean(0) * x.mean(-1) + x.mean()),
    "reshape": ("x", lambda s, x: ops.tanh(x.reshape(s.width, -1)).sum(1).reshape(-1)),
    "columns": ("x", lambda s, x: x.columns(s.width // 3, s.width - s.width // 2)),
    "detach": ("x", lambda s, x: x * ops.tanh(x).detach()),
    **{k: v for name in f"{FUNCTIONS} {OF_ROWS}".split() for k, v in _unary(name).items()},
    **_unary("log", "p"),
    **_unary("sqrt", "p"),
    "softcap": ("x", lambda s, x: ops.softcap(x, 1.5)),
    "formula": ("xr", lambda s, x, r: ops.formula("max({0}, {1}) * abs({1})", x, r)),
    "softmax of heads": ("h", lambda s, x: ops.softmax(x)),
    "rms_norm": ("xr", lambda s, x, r: ops.rms_norm(x, r, 0.1)),
    "LayerNorm": ("xrr", lambda s, x, w, b: _layer(nn.LayerNorm(1, 0.1), x, weight=w, bias=b)),
    "BiasedLinear": ("xwb", lambda s, x, w, b: _layer(nn.BiasedLinear(1, 1), x, weight=w, bias=b)),
    "embed": ("jw", lambda s, ids, table: ops.embed(ids, table)),
    "gather": ("xi", lambda s, x, ids: ops.gather(x, ids)),
    "segment_sum": ("xj", lambda s, x, ids: ops.segment_sum(x, ids, s.other)),
    "cross_entropy": ("xi", lambda s, x, ids: ops.cross_entropy(x, ids)),
    "scores": ("hh", lambda s, q, k: ops.batched_matmul(q, k, s.length, transpose=True)),
    "mix": ("ah", lambda s, a, v: ops.batched_matmul(a, v, s.length)),
    "masked_fill": ("a", lambda s, a: ops.masked_fill(a, future(s), -2)),
    "halves": ("H", _halves),
    "rope": ("ht", lambda s, x, at: ops.rope(x, at, ops.Rotation(4 * s.quads, 100, True))),
    "attention": ("hkkt", _attention),
}
