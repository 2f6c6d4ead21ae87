"""Remake the goldens of `gradient_cases`: `python -m tests.oracles.remake_gradients [COUNT]`.

Needs torch and hypothesis. COUNT is how many sizes each op gets, by default 3.
"""

import sys
import zlib

import hypothesis
import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import strategies

from tests.oracles import goldens
from tests.oracles import gradient_cases as cases


def apart(s, x):
    """[sequences, heads, length, size]"""
    return x.unflatten(0, (s.sequences, s.length)).transpose(1, 2)


def together(x):
    return x.transpose(1, 2).flatten(0, 1)


def rope(s, x, at):
    speeds = 100 ** -(torch.arange(0, size := 4 * s.quads, 2).double() / size)
    pairs = torch.complex(x[..., 0::2], x[..., 1::2]) * torch.exp(1j * at[:, None, None] * speeds)
    return torch.view_as_real(pairs).flatten(-2)


def attention(s, q, k, v, _):
    heads = (apart(s, each) for each in (q, k, v))
    return together(
        F.scaled_dot_product_attention(*heads, is_causal=True, scale=0.3, enable_gqa=True)
    )


IN_TORCH = {
    **{name: cases.OPS[name][1] for name in ("add", "subtract", "multiply", "divide", "power")},
    **{
        name: lambda s, x, name=name: getattr(torch, name)(x)
        for name in ("exp", "log", "sqrt", "relu", "sigmoid", "tanh")
    },
    "sum": lambda s, x: x.sum(0, True) * x.sum(1, True) + x.sum(),
    "mean": lambda s, x: x.mean(0, True) * x.mean(1, True) + x.mean(),
    "reshape": lambda s, x: x.reshape(s.width, -1).tanh().sum(1),
    "columns": lambda s, x: x.narrow(1, s.width // 3, s.width - s.width // 2),
    "detach": lambda s, x: x * x.tanh().detach(),
    "relu_squared": lambda s, x: x.relu().square(),
    "log_sigmoid": lambda s, x: F.logsigmoid(x),
    "silu": lambda s, x: F.silu(x),
    "gelu": lambda s, x: F.gelu(x, approximate="tanh"),
    **dict.fromkeys(("softmax", "softmax of heads"), lambda s, x: x.softmax(-1)),
    "log_softmax": lambda s, x: x.log_softmax(-1),
    "centered": lambda s, x: x - x.mean(-1, True),
    "softcap": lambda s, x: 1.5 * (x / 1.5).tanh(),
    "formula": lambda s, x, r: torch.maximum(x, r) * r.abs(),
    "rms_norm": lambda s, x, r: F.rms_norm(x, r.shape, r, 0.1),
    "LayerNorm": lambda s, x, w, b: F.layer_norm(x, w.shape, w, b, 0.1),
    "BiasedLinear": lambda s, x, w, b: F.linear(x, w, b),
    "embed": lambda s, ids, table: F.embedding(ids, table),
    "gather": lambda s, x, ids: x.gather(1, ids[:, None]),
    "segment_sum": lambda s, x, ids: x.new_zeros(s.other, s.width).index_add(0, ids, x),
    "cross_entropy": lambda s, x, ids: F.cross_entropy(x, ids, reduction="none")[:, None],
    "scores": lambda s, q, k: together(apart(s, q) @ apart(s, k).mT),
    "mix": lambda s, a, v: together(apart(s, a) @ apart(s, v)),
    "masked_fill": lambda s, a: together(
        apart(s, a).masked_fill(torch.tensor(cases.future(s)), -2)
    ),
    "halves": lambda s, x: torch.mul(*x.chunk(2, -1)),
    "rope": rope,
    "attention": attention,
}


def chosen_sizes(name: str, count: int) -> list[cases.Sizes]:
    """Hypothesis starts with the smallest of all, and spreads out later."""
    found = []

    @hypothesis.seed(zlib.crc32(name.encode()))
    @hypothesis.settings(max_examples=10 * count, database=None, phases=["generate"])
    @hypothesis.given(strategies.tuples(*(strategies.integers(1, n) for n in cases.LARGEST)))
    def draw(sizes):
        found.append(cases.Sizes(*sizes))

    draw()
    return found[::10]


def sketches(name: str, sizes: cases.Sizes) -> list[np.ndarray]:
    given = [torch.tensor(each) for each in cases.inputs(cases.OPS[name][0], sizes)]
    given = [x.double().requires_grad_() if x.is_floating_point() else x for x in given]
    value = IN_TORCH[name](sizes, *given)
    value.backward(torch.tensor(cases.upstream(value.shape)).double())
    found = [value.detach(), *(x.grad for x in given if x.requires_grad)]
    return [cases.sketch(each.numpy()) for each in found]


if __name__ == "__main__":
    golden, count = {}, int(sys.argv[1]) if sys.argv[1:] else 3
    for op in cases.OPS:
        golden[f"sizes/{op}"] = chosen = chosen_sizes(op, count)
        golden[op] = np.array([sketches(op, sizes) for sizes in chosen], np.float32)
    np.savez(goldens.path("gradients"), **golden)
