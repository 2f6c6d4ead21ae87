"""Attention against NumPy in float64."""

import sys

import numpy as np
import pytest

from tablm import gpu, ops
from tablm.ops import Tensor, table
from tablm.ops.attention import Teams
from tablm.ops.prompt_attention import Matrices
from tablm.ops.table import Span
from tests.browser.support import build, error, normal, place, pretend, run

pytestmark = pytest.mark.targets("core", "firefox")


def reference(q, k, v, scale, window=None, cap=0, sinks=None):
    """For the last len(q) positions of one sequence."""
    k, v = (np.repeat(x.astype(float), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    distance = np.arange(len(k) - len(q), len(k))[:, None] - np.arange(len(k))
    seen = (distance >= 0) & (distance < (window or len(k)))
    scores = scale * np.einsum("qhd,khd->hqk", q, k)
    scores = np.where(seen, cap * np.tanh(scores / cap) if cap else scores, -np.inf)
    if sinks is not None:  # as one more key, whose value is zero
        scores = np.dstack([scores, np.repeat(sinks[:, None], len(q), axis=1)])
        v = np.concatenate([v, 0 * v[:1]])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), v)


@pytest.mark.parametrize(
    ("rows", "length", "heads", "key_heads", "size", "window", "cells", "dtype", "software"),
    [
        (1, 1, 8, 1, 512, None, 600, np.float32, False),
        (1, 587, 8, 1, 512, None, 600, np.float32, False),
        (1, 301, 9, 3, 64, 70, 77, np.float16, False),
        (7, 301, 9, 3, 48, 70, 77, np.float16, False),
        (5, 131, 2, 2, 256, None, 140, np.float32, False),
        (7, 61, 3, 1, 36, 9, 16, np.float32, True),
        (1, 301, 6, 2, 64, None, 310, np.float16, True),
        (1, 2500, 2, 1, 256, None, 2500, np.float16, True),  # past what lavapipe lets a thread do
    ],
)
async def test_over_a_cache(
    rows, length, heads, key_heads, size, window, cells, dtype, software, monkeypatch
):
    await pretend(monkeypatch, is_software=software)
    q = normal(rows, heads, size)
    k, v = (normal(length, key_heads, size, seed=seed).astype(dtype) for seed in (1, 2))
    rings = np.full((2, cells, key_heads, size), np.nan, dtype)  # unwritten cells must go unread
    for position in range(length - rows):
        rings[:, position % cells] = k[position], v[position]
    scale = 3 / size**0.5

    def append_and_attend(q, new_k, new_v, keys, values, positions):
        kv = ops.KeyValues(keys, values, window, cached=True)
        ops.append(kv, new_k, new_v, positions)
        return ops.attention(q, kv, positions, scale)

    new = k[-rows:].astype(np.float32), v[-rows:].astype(np.float32)
    actual = await run(append_and_attend, q, *new, *rings, np.arange(length - rows, length))
    assert error(actual, reference(q, k, v, scale, window)) < 5e-6


@pytest.mark.targets("dawn")
@pytest.mark.parametrize(
    ("window", "ring", "plan"),
    [(70, 77, None), (None, 600, None), (None, 600, Teams(8, 2, 3, 5))],
    ids=str,
)
async def test_one_query_for_each_slot_with_subgroups(window, ring, plan, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    if plan:
        monkeypatch.setattr(sys.modules["tablm.ops.attention"], "choose_teams", lambda *_: plan)
    lengths, slots, q = [587, 1, 38], [2, 0, 1], normal(3, 6, 64)
    k, v = (normal(587, 2, 64, seed=seed).astype(np.float16) for seed in (1, 2))
    rings = np.full((2, 3 * ring, 2, 64), np.nan, np.float16)
    for length, slot in zip(lengths, slots, strict=True):
        for position in range(length):
            rings[:, slot * ring + position % ring] = k[position], v[position]

    def attend(q, keys, values, positions):
        kv = ops.KeyValues(keys, values, window, cached=True, seats=3, apart=True)
        y = ops.attention(q, kv, positions, 0.4)
        assert gpu.Trace.current().dispatches[0].kernel == "attention/decode"
        return y

    actual = await run(attend, q, *rings, np.array([np.array(lengths) - 1, slots]))
    expected = [reference(q[[i]], k[:n], v[:n], 0.4, window) for i, n in enumerate(lengths)]
    assert error(actual, np.concatenate(expected)) < 5e-6


@pytest.mark.targets("dawn")
async def test_one_query_prepares_its_own_heads(monkeypatch):
    await pretend(monkeypatch, is_software=False)
    plan = Teams((await gpu.device()).lanes, teams=8, heads=2, splits=5)  # two splits get no key
    monkeypatch.setattr(sys.modules["tablm.ops.attention"], "choose_teams", lambda *_: plan)
    q, k, v = normal(1, 8, 128), normal(70, 2, 128, seed=1), normal(70, 2, 128, seed=2)
    rings = np.full((2, 200, 2, 128), np.nan, np.float32)
    rings[:, :69] = k[:69], v[:69]

    def attend(q, new_k, new_v, keys, values, positions):
        kv, q = ops.KeyValues(keys, values, None, cached=True), ops.rms_norm(q, None, 0)
        ops.append(kv, new_k, new_v, positions)
        return ops.attention(q, kv, positions, 0.2)

    with gpu.Arena(await gpu.device()) as arena:
        values = q, k[69:], v[69:], *rings, np.array([69])
        program, (y,) = await build(arena, attend, *[await place(arena, x) for x in values])
        assert len(program.dispatches[0].parts) == 3 and len(program.dispatches) == 2
        program.run()
        unit = q / np.sqrt((q.astype(float) ** 2).mean(-1, keepdims=True))
        assert error(await arena.read(y), reference(unit, k, v, 0.2)) < 5e-6


@pytest.mark.parametrize("scale", [0.2, 40.0])  # the second would overflow a plain exponential
async def test_sequences_in_one_batch_do_not_see_each_other(scale, monkeypatch):
    await pretend(monkeypatch, is_software=False)
    lengths = [70, 1, 6]
    q, k, v = (normal(sum(lengths), 2, 20, seed=seed) for seed in range(3))
    positions = np.concatenate([np.arange(length) for length in lengths])

    def attend(q, k, v, positions):
        return ops.attention(q, ops.KeyValues(k, v, None, cached=False), positions, scale)

    parts = zip(*(np.split(x, np.cumsum(lengths)[:-1]) for x in (q, k, v)), strict=True)
    expected = np.concatenate([reference(*part, scale) for part in parts])
    assert error(await run(attend, q, k, v, positions), expected) < 2e-5


def as_q8_0(x):
    blocks = x.reshape(-1, 32)
    scales = np.abs(blocks).max(1, keepdims=True) / 127
    return (np.rint(blocks / scales) * scales.astype(np.float16)).reshape(x.shape)


STORED = {"F32": lambda x: x, "F16": lambda x: x.astype(np.float16), "KV8": as_q8_0}


async def over_pages(kernel, spans, rows, size, window, dtype, variant, cap=0, sinks=None):
    """The error of one pass, after another has filled the spans' earlier cells in strewn pages."""
    pages = np.random.default_rng(0).permutation(16 * len(spans)).reshape(-1, 16)
    q = [normal(span.end - span.start, 4, size) for span in spans]
    k, v = ([normal(span.end, 2, size, seed=seed) for span in spans] for seed in (1, 2))
    for keys in k:  # the last scores are far larger, so that the earlier ones must fade
        keys[-9:] *= 8
    with gpu.Arena(await gpu.device()) as arena:
        arena.variants = {"quantized": variant}
        pools = [Tensor.growing(arena, (32, 2, size), dtype, pages.size) for _ in range(2)]
        for pool in pools:  # cells that are not a sequence's must go unread
            arena.write(pool, np.full(pool.storage.size, 0xFF, np.uint8))
        kv = ops.KeyValues(*pools, window, True, apart=rows < 32, pages=await place(arena, pages))

        extras = {"cap": cap, "sinks": None if sinks is None else await place(arena, sinks)}

        def attend(positions, k, v, q=None):
            ops.append(kv, k, v, positions)
            return ops.attention(q, kv, positions, size**-0.5, **extras) if q else []

        earlier = [Span(span.sequence, 0, span.start) for span in spans]
        for own, count, more in (earlier, sum(s.end for s in earlier), []), (spans, rows, [q]):
            parts = [[x[s.sequence][s.start : s.end] for s in own] for x in (k, v)] + more
            inputs = [table.fill(own, count, cached=True).astype(int)]
            inputs += [np.resize(np.concatenate(p), (count, *p[0].shape[1:])) for p in parts]
            program, outputs = await build(arena, attend, *[await place(arena, x) for x in inputs])
            program.run()
        assert f"attention/{kernel}" in {step.kernel for step in program.dispatches}
        triples = zip(q, map(STORED[dtype], k), map(STORED[dtype], v), strict=True)
        expected = np.concatenate(
            [reference(*each, size**-0.5, window, cap, sinks) for each in triples]
        )
        return error((await arena.read(outputs[0]))[: len(expected)], expected)


PROMPTS = [Span(0, 290, 333), Span(1, 0, 3), Span(2, 45, 46), Span(3, 20, 57)]
STEPS = [Span(0, 332, 333), Span(1, 0, 1), Span(2, 64, 65)]
CAP_AND_SINKS = {"cap": 4.0, "sinks": np.array([3.0, -200.0, 200.0, 6.0])}


@pytest.mark.targets("dawn")
@pytest.mark.parametrize(
    ("kernel", "size", "dtype", "window", "extras"),
    [
        ("plain", 16, "KV8", None, {}),
        ("plain", 16, "F16", None, CAP_AND_SINKS),
        ("forward", 48, "F16", 70, {}),
        ("forward", 48, "F16", 70, CAP_AND_SINKS),
        ("merge", 20, "F16", None, CAP_AND_SINKS),
        ("decode", 64, "KV8", 70, {}),
        ("decode", 64, "F16", 70, CAP_AND_SINKS),
        ("decode", 64, "F16", None, {}),
        ("decode", 64, "F16", None, CAP_AND_SINKS),
        ("tile", 128, "F32", 70, {}),
        ("tile", 128, "F32", 70, CAP_AND_SINKS),
        ("tile", 256, "KV8", None, {}),
        ("matrix", 64, "F16", 200, {}),
        ("matrix", 64, "F16", 200, CAP_AND_SINKS),
    ],
)
async def test_over_pages(kernel, size, dtype, window, extras, monkeypatch):
    spans, rows = (STEPS, 4 if window else 16) if kernel in ("decode", "merge") else (PROMPTS, 96)
    await pretend(monkeypatch, is_software=kernel == "plain")
    if kernel == "matrix" and (await gpu.device()).subgroup_size == 8:
        small = Matrices(4, 8, 8, size, taken=8, depth=2)  # lavapipe compiles the usual for minutes
        monkeypatch.setattr(sys.modules["tablm.ops.attention"], "choose_tiles", lambda *_: small)
    variant = "matrix" if kernel == "matrix" else "tile"
    gate = 2e-3 if kernel == "matrix" else 2e-4 if dtype == "KV8" else 1e-5
    assert await over_pages(kernel, spans, rows, size, window, dtype, variant, **extras) < gate
