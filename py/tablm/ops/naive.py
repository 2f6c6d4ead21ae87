"""The naive kernels of shaders/naive/, which are for reading, and run only when they are pinned."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NoReturn

from tablm import gpu
from tablm.errors import UnsupportedError
from tablm.gpu.trace import Grid
from tablm.gpu.view import ceil_div
from tablm.ops.launch import on_software, one_thread_manages
from tablm.ops.tape import Tape
from tablm.ops.tensor import Tensor
from tablm.ops.tilings import Product
from tablm.ops.variants import CUSTOM

NAIVE, FAST = "naive", "fast"  # saved tunings hold these names
# Their fast kernels follow from the shapes, so the tuner has nothing to choose.
UNTUNED_JOBS = {
    "attention": "attention, for prompts and decoding",
    "norm": "RMSNorm and LayerNorm",
    "sampling": "sampling the next token",
}
THREADS = 64  # as in the two products' files


def pinned_jobs(arena: gpu.Arena) -> list[str]:
    """A matmul that the user has registered under the same name comes first."""
    jobs = [job for job, variant in arena.variants.items() if variant == NAIVE]
    return [job for job in jobs if NAIVE not in CUSTOM or job in ("matvec", *UNTUNED_JOBS)]


def is_pinned(job: str) -> bool:
    """Training takes none of them, since a run keeps its kernels for good."""
    trace = gpu.Trace.current()
    jobs = pinned_jobs(trace.arena)
    if jobs and isinstance(trace, Tape):
        refuse(jobs[0], "be used in training, or under tablm.jit")
    return job in jobs


def refuse(job: str, request: str) -> NoReturn:
    raise UnsupportedError(
        f"The naive kernel that is pinned for {job!r} cannot {request}. Lift the pin in the Lab "
        f"tab, or with tablm.lab.tune(model, pin={{{job!r}: None}})."
    )


def refuse_experts(job: str) -> None:
    if is_pinned(job):
        refuse(job, "run a mixture of experts")


def product(job: str, task: Product, y: Tensor, first_quad: int) -> None:
    _check_turns(job, task.k, task.x, task.w)
    _launch(
        "matvec" if job == "matvec" else "matmul",
        (ceil_div(task.n, THREADS), task.m, 1),
        {"x": task.x, "w": task.w},
        _result(y),
        {"m": task.m, "n": task.n, "k": task.k},
        first_column=4 * first_quad,
        transposed=("x",) * task.x_transposed + ("w",) * task.w_transposed,
    )


def norm(reads: Mapping[str, Tensor], eps: float) -> Tensor:
    x = reads["x"]
    y, size = Tensor.empty(x.shape), x.shape[-1]
    _check_turns("norm", 2 * size, x)
    sizes = {"size": size, "eps": float(eps)}
    _launch("norm", (x.width // size, x.rows, 1), reads, _result(y), sizes)
    return y


def attention(
    reads: Mapping[str, Tensor], scale: float, most_keys: int, **span: Hashable
) -> Tensor:
    q = reads["q"]
    y, (rows, heads, size) = Tensor.empty(q.shape), q.shape
    _check_turns("attention", (most_keys + 1) * 3 * (size + 2))
    sizes = {"size": size, "group": q.width // reads["k"].width, "scale": float(scale)}
    _launch("attention", (heads, rows, 1), reads, _result(y), sizes, **span)
    return y


def sample(reads: Mapping[str, Tensor], report: Tensor, **layout: Hashable) -> None:
    scores = reads["scores"]
    _check_turns("sampling", scores.width)
    sizes = {"vocabulary": scores.width}
    _launch("sample", (1, scores.rows, 1), reads, {"report": report}, sizes, **layout)


def _check_turns(job: str, turns: int, *loaded: Tensor) -> None:
    if any(tensor.width % 4 for tensor in loaded):  # each load is then a loop itself
        turns *= 16
    if on_software() and not one_thread_manages(turns + 1):
        refuse(job, "run at this size on a software GPU that cuts long loops short")


def _result(y: Tensor) -> dict[str, Tensor]:
    """As single words: threads must not share a vec4f. So no formula is fused into it, either."""
    return {"result": replace(y, dtype="U32")}


def _launch(
    name: str,
    grid: Grid,
    reads: Mapping[str, Tensor],
    writes: Mapping[str, Tensor],
    sizes: Mapping[str, float],
    **constants: Hashable,
) -> None:
    """The kernel sees each of `sizes` as a constant in capitals."""
    framing = {"frame": "common/naive", "file": f"naive/{name}.wgsl", "sizes": (*sizes.items(),)}
    given = {"first_column": 0, "transposed": (), **framing, **sizes, **constants}
    gpu.dispatch(f"naive/{name}", grid, reads=reads, writes=writes, **given)
