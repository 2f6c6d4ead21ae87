"""Mixtures of experts: choosing each token's few, and multiplying by only those.

A token has a slot for each of its experts, and what they make lies side by side in its row. The
products are the usual kernels, which see the experts through shaders/experts/chosen.wgsl in a step,
and through grouped.wgsl in a prompt. So routing never leaves the GPU.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tablm import gpu
from tablm.gpu.kernel import Binding
from tablm.gpu.view import ceil_div
from tablm.ops import naive
from tablm.ops.launch import THREADS, on_software, one_thread_each
from tablm.ops.matmul import add_splits
from tablm.ops.matvec import MATVEC_ROWS, choose_matvec, launch_matvec
from tablm.ops.tape import NoGradient, Tape, activation, like, remember
from tablm.ops.tensor import Tensor
from tablm.ops.tilings import Product, Tiling
from tablm.ops.variants import choose_grouped_tiling, job_of

FROZEN = NoGradient("The experts' own weights have no backward pass")
REREADS = 4  # of each expert on average, up to which tokens read their experts one by one


class Stack(NamedTuple):
    """Where each expert's matrix lies in a weight that holds them all, one below another."""

    experts: int
    rows: int
    stride: int  # more rows, if gate and up share the weight
    first_row: int = 0
    first_expert: int = 0  # of one buffer

    def slices(self, w: Tensor) -> Iterator[tuple["Stack", Tensor]]:
        for first_row, part in w.slices():
            yield self._replace(first_expert=first_row // self.stride), part


@dataclass(frozen=True)
class Routes:
    table: Tensor  # a quad for each slot, which starts with the expert and its weight
    experts: int

    @property
    def slots(self) -> int:
        return self.table.quads

    @property
    def are_few(self) -> bool:
        tokens = self.table.rows
        few = tokens <= MATVEC_ROWS or tokens * self.slots <= REREADS * self.experts
        return few and not isinstance(gpu.Trace.current(), Tape)


def route(
    logits: Tensor,
    slots: int,
    *,
    sigmoid: bool = False,
    bias: Tensor | None = None,
    scales: Tensor | None = None,
) -> Routes:
    """The experts of the largest logits, weighted by a softmax over those, times their `scales`.

    With `sigmoid`, weights are in proportion to that, and a `bias` on it sways only the choice.
    """
    table = Tensor.empty((logits.rows, 4 * slots))
    given = {"logits": logits, "bias": bias, "scales": scales}
    gpu.dispatch(
        "experts/route",
        (1, logits.rows, 1),
        reads={name: tensor for name, tensor in given.items() if tensor},
        writes={"routes": table},
        by_sigmoid=sigmoid,
        threads=1 if on_software() and logits.width <= 32 else min(256, logits.width),
    )

    def backward(dy: Tensor) -> tuple[Tensor, NoGradient]:
        return _each_quad("route_backward", like(logits), {"routes": table, "dy": dy}), FROZEN

    return Routes(remember(table, (logits, scales), backward), logits.width)


def spread(x: Tensor, w: Tensor, stack: Stack, routes: Routes) -> Tensor:
    """[tokens, slots × rows]: x · wᵀ with each of a token's experts."""
    if routes.are_few:
        return _by_token(x, w, stack, routes, joins=False)
    y = _by_expert(x, w, stack, routes)

    def backward(dy: Tensor) -> tuple[Tensor, NoGradient]:
        dx = like(x)
        add_splits(_by_expert(dy, w, stack, routes, transposed=True), routes.slots, dx)
        return dx, FROZEN

    return remember(y, (x, w), backward)


def join(x: Tensor, w: Tensor, stack: Stack, routes: Routes) -> Tensor:
    """[tokens, rows]: the weighted sum of each slot of x times its own expert's wᵀ."""
    if routes.are_few:
        return _by_token(x, w, stack, routes, joins=True)
    y = _by_expert(x, w, stack, routes)
    remember(y, (x, w), lambda dy: (_by_expert(dy, w, stack, routes, transposed=True), FROZEN))
    return combine(y, routes)


def combine(x: Tensor, routes: Routes) -> Tensor:
    """The weighted sum of each token's slots."""
    reads = {"x": x, "routes": routes.table}
    y = _each_quad("combine", activation((x.rows, x.width // routes.slots)), reads)

    def backward(dy: Tensor) -> tuple[Tensor, Tensor]:
        dx, droutes = like(x), like(routes.table)
        gpu.dispatch(
            "experts/combine_backward",
            (routes.slots, x.rows, 1),
            reads=reads | {"dy": dy},
            writes={"dx": dx, "droutes": droutes},
            lanes=1 if on_software() else THREADS,
        )
        return dx, droutes

    return remember(y, (x, routes.table), backward)


def pick(bias: Tensor, stack: Stack, routes: Routes) -> Tensor:
    """[tokens, slots × rows]: the biases of each token's experts."""
    y = activation((routes.table.rows, routes.slots * stack.rows))
    _each_quad("pick", y, {"table": bias, "routes": routes.table}, first_quad=stack.first_row // 4)
    return remember(y, (bias,), lambda _: (FROZEN,))


def _each_quad(kernel: str, y: Tensor, reads: dict[str, Tensor], **constants: int) -> Tensor:
    grid, constants = one_thread_each(y.quads, y.rows), constants | {"threads": THREADS}
    gpu.dispatch(f"experts/{kernel}", grid, reads=reads, writes={"y": y}, **constants)
    return y


def _by_token(x: Tensor, w: Tensor, stack: Stack, routes: Routes, *, joins: bool) -> Tensor:
    """For each token, a mat-vec with the one matrix that its experts make together."""
    seen = Tensor.empty((stack.rows * (1 if joins else routes.slots), x.width), w.dtype)
    naive.refuse_experts("matvec")
    plan = choose_matvec(x.row_range(0, 1), seen)
    parts = []
    for own, part in stack.slices(w):
        parts.append(y := activation((x.rows, seen.rows)))
        reads = {"w": part, "routes": routes.table}
        launch_matvec(plan, x, reads, y, seen.rows, x_rows=1, stack=own, joins=joins)
    return sum(parts[1:], parts[0])


def _by_expert(
    x: Tensor, w: Tensor, stack: Stack, routes: Routes, transposed: bool = False
) -> Tensor:
    """A tiled product, in which each tile has rows of one expert. x has one slot, or all."""
    matrix = Tensor.empty((stack.rows, w.width), w.dtype)
    inputs = stack.rows if transposed else w.width
    task = Product(Tensor.empty((x.rows * routes.slots, inputs)), matrix, w_transposed=transposed)
    naive.refuse_experts(job_of(task, exact=False))
    tiling = choose_grouped_tiling(task, routes.experts)
    groups, tiles = _groups(routes, tiling)
    tokens = tiling.operands(replace(task, x=x))["x"]
    y, rows = activation((x.rows, routes.slots * task.n)), tiles * tiling.tile_m
    constants = {
        **task.constants,
        **vars(tiling),
        "m": rows,
        "x": _seen("x", tokens.dtype, rows, tokens.width * inputs // x.width),
        "w": _seen("w", w.dtype, stack.rows, w.width),
        "slots": routes.slots,
        "splits": 1,
    }
    for own, part in stack.slices(w):
        step = gpu.Dispatch(
            f"matmul/{tiling.kernel}",
            (ceil_div(task.n, tiling.tile_n), tiles, 1),
            {"tokens": tokens, "matrices": part, "groups": groups},
            {"y": y},
            constants | {"stack": own},
            batched=False,
        )
        gpu.Trace.current().dispatches.append(step)
    return y


def _seen(name: str, dtype: str, rows: int, width: int) -> Binding:
    """An operand as the kernel sees it. grouped.wgsl has its accessor."""
    return Binding(name, dtype, rows, width, 0, 0, writable=False, space="storage", interleave=1)


def _groups(routes: Routes, tiling: Tiling) -> tuple[Tensor, int]:
    """With the most tiles that there can be. All are launched, and the empty ones leave at once."""
    table, tile_m, made = routes.table, tiling.tile_m, gpu.Trace.current().conversions
    pairs = table.rows * routes.slots
    tiles = (pairs + min(pairs, routes.experts) * (tile_m - 1)) // tile_m
    if (key := (_groups, (table.place, tile_m))) not in made:
        made[key] = Tensor.empty((tiles * (1 + tile_m),), "U32")
        gpu.dispatch(
            "experts/group",
            (1, table.rows, 1),
            reads={"routes": table},
            writes={"groups": made[key]},
            experts=routes.experts,
            tile_m=tile_m,
            tiles=tiles,
            threads=16 if on_software() else 256,
        )
    return made[key], tiles
