"""`tablm.lab.self_test`: the main kernels on this GPU, against NumPy in float64."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tablm import browser, fusion, gpu, nn, ops, tuning
from tablm.arguments import StageProgress
from tablm.errors import GPUError
from tablm.formats.gguf import TensorInfo
from tablm.generation import Model
from tablm.lab.common import check_model, checked_progress
from tablm.lab.dequantize import dequantize
from tablm.lab.metrics import compare
from tablm.loading import weights
from tablm.ops import Tensor
from tablm.storage.sources import BlobSource

USUAL_TYPES = ("F16", "Q4_K", "Q6_K", "Q8_0")
EXACT_GATE = 1e-5
FAST_GATE = 2e-2  # 8-bit activations cost under 1e-2, and a mistake in decoding far more
OUTPUTS, INPUTS, PROMPT_ROWS = 72, 512, 40

Array = NDArray[Any]
Trial = tuple[Callable[[], Tensor], Array]  # what to record, and what it should give
Case = Callable[[gpu.Arena], Awaitable[Trial]]


async def self_test(
    model: Model | None = None, *, progress: StageProgress | None = None
) -> list[dict[str, Any]]:
    """A row for each check. A model gives the weight types, kernels and precision to try."""
    show = checked_progress(progress)
    if model is None:
        device, types, exact = await gpu.device(), list(USUAL_TYPES), False
        variants = await tuning.variants_for(device)
    else:
        check_model(model)
        engine = model.engine
        device, variants, exact = engine.arena.device, engine.arena.variants, engine.exact
        types = sorted({w.dtype for w in engine.network.parameters().values() if w.rows > 1})
    cases: dict[str, tuple[Case, bool]] = {"norm": (_norm, True), "attention": (_attention, True)}
    for kind in types:
        cases[f"{kind} mat-vec"] = partial(_product, kind, 1), exact
        cases[f"{kind} matmul"] = partial(_product, kind, PROMPT_ROWS), exact
    results = []
    for done, (name, (case, is_exact)) in enumerate(cases.items()):
        show(f"checking {name}", done, len(cases))
        gate, error, problem = EXACT_GATE if is_exact else FAST_GATE, None, None
        try:
            with gpu.Arena(device) as arena:
                arena.variants = variants
                error = await _error(case, arena, is_exact)
        except GPUError as failure:
            problem = str(failure)
        passed = error is not None and error < gate
        results.append(
            {"name": name, "passed": passed, "error": error, "gate": gate, "problem": problem}
        )
    return results


async def _error(case: Case, arena: gpu.Arena, exact: bool) -> float | None:
    record, expected = await case(arena)
    with gpu.Trace(arena, exact) as trace:
        result = record()
    (await fusion.build(trace, [result])).run()
    return compare(await arena.read(result), expected)["relative_error"]


def _normal(arena: gpu.Arena, *shape: int, seed: int = 0) -> tuple[Tensor, Array]:
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
    tensor = Tensor.zeros(arena, shape)
    arena.write(tensor, values)
    return tensor, values.astype(np.float64)


async def _product(kind: str, rows: int, arena: gpu.Arena) -> Trial:
    size, random = OUTPUTS * gpu.layout(kind).file_bytes(INPUTS), np.random.default_rng(0)
    # Every two bytes are a modest number as f16 and as BF16, wherever the type keeps its scales.
    blocks = (random.integers(0, 1 << 16, size // 2, np.uint16) & 0x83FF | 0x3C00).view(np.uint8)
    if kind == "MXFP4":  # its scale is a byte of exponent
        blocks[::17] = blocks[::17] % 4 + 126
    data = blocks.tobytes()
    layer, info = nn.Linear(INPUTS, OUTPUTS), TensorInfo("weight", (OUTPUTS, INPUTS), kind, 0)
    layer.weight = Tensor.zeros(arena, info.shape, kind)
    file = BlobSource(browser.blob([data]), "The self-test")
    await weights.fill(layer.parameters(), {"weight": info}, file, arena)
    x, values = _normal(arena, rows, INPUTS)
    return lambda: layer(x), values @ dequantize(data, kind).reshape(info.shape).T


async def _norm(arena: gpu.Arena) -> Trial:
    (x, values), (weight, factors) = _normal(arena, 3, INPUTS), _normal(arena, INPUTS)
    expected = values / np.sqrt(np.mean(values**2, 1, keepdims=True) + 1e-6) * factors
    return lambda: ops.rms_norm(x, weight, 1e-6), expected


async def _attention(arena: gpu.Arena) -> Trial:
    (q, queries), (k, keys), (v, values) = (
        _normal(arena, PROMPT_ROWS, 2, 64, seed=seed) for seed in range(3)
    )
    positions = Tensor.zeros(arena, (PROMPT_ROWS,), "U32")
    arena.write(positions, np.arange(PROMPT_ROWS, dtype=np.uint32))
    odds = np.tril(np.exp(np.einsum("qhd,khd->hqk", queries, keys) / 8))
    expected = np.einsum("hqk,khd->qhd", odds / odds.sum(-1, keepdims=True), values)
    seen = ops.KeyValues(k, v, None, cached=False)
    return lambda: ops.attention(q, seen, positions, 1 / 8), expected
