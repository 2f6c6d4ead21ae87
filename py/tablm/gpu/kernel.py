"""From a dispatch to its WGSL: the kernel's file, followed by its bindings and their accessors."""

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

from tablm.gpu import grids, templates
from tablm.gpu.layout import Layout, layout, pieces
from tablm.gpu.trace import Dispatch
from tablm.gpu.view import View, ceil_div, round_up

BINDING_ALIGNMENT = 256


class Binding(NamedTuple):
    """What a template knows about a view. Views that agree in this share a compiled kernel."""

    name: str
    dtype: str
    rows: int
    width: int
    start: int  # bytes from the start of the binding
    stride: int
    writable: bool
    space: str
    interleave: int

    @property
    def layout(self) -> Layout:
        return layout(self.dtype)

    @property
    def quads(self) -> int:
        return ceil_div(self.width, 4)

    @property
    def pieces(self) -> int:
        return pieces(self.dtype, self.width)

    @property
    def whole_quads(self) -> bool:
        """Whether it can be bound as an array of four-number vectors."""
        quad_bytes = 4 * self.layout.block_bytes
        return not (self.width % 4 or self.start % quad_bytes or self.stride % quad_bytes)


Variables = tuple[tuple[str, Hashable], ...]  # a dict that can be hashed


class Kernel(NamedTuple):
    """Everything that decides a dispatch's source text."""

    name: str
    bindings: tuple[Binding, ...]
    constants: Variables
    epilogues: Variables  # for each output, the expressions that a quad goes through
    parts: tuple[Variables, ...]
    prologue: tuple[Variables, ...]

    @property
    def buffers(self) -> list[Binding]:
        return [binding for binding in self.bindings if binding.space == "storage"]


class _Binder:
    """Names the views of a dispatch. Its members share the binding of a view that they share."""

    def __init__(self, step: Dispatch) -> None:
        self.views: dict[Binding, View] = {}
        self.epilogues: dict[str, Hashable] = {}
        # WebGPU refuses a buffer that is writable in one binding and read-only in another.
        self._written = {view.storage for view in step.outputs()}
        self._by_place: dict[Hashable, Binding] = {}

    def bind(self, name: str, view: View, *, shared: bool = True) -> Binding:
        """A kernel's own file calls its views by name, so those are not shared."""
        if shared and (view.place, view.dtype) in self._by_place:
            return self._by_place[view.place, view.dtype]
        binding = Binding(
            f"{name}_{len(self.views)}" if shared else name,
            view.dtype,
            view.rows,
            view.width,
            view.offset % BINDING_ALIGNMENT,
            view.stride,
            view.storage in self._written or view.storage.space != "storage",
            view.storage.space,
            view.storage.interleave,
        )
        self.views[binding] = view
        self._by_place[view.place, view.dtype] = binding
        return binding

    def part(self, step: Dispatch, *, shared: bool) -> Variables:
        named = self._named(step, shared)
        if step.epilogue:
            load = functools.partial(_broadcast, y=named["y"])
            self.epilogues[named["y"].name] = self._expressions(step, load)
        return (*named.items(), *step.constants.items())

    def stage(self, step: Dispatch) -> Variables:
        """A prologue's operands wait in registers."""
        named = self._named(step, shared=True)
        formulas = self._expressions(step, lambda binding: f"loaded_{binding.name}[turn]")
        loaded = tuple(self.bind("", view) for view in step.inputs())
        return (*named.items(), *step.constants.items(), ("formulas", formulas), ("loaded", loaded))

    def _named(self, step: Dispatch, shared: bool) -> dict[str, Binding]:
        views = {**step.reads, **step.writes}
        return {name: self.bind(name, view, shared=shared) for name, view in views.items()}

    def _expressions(self, step: Dispatch, load: Callable[[Binding], str]) -> tuple[str, ...]:
        return tuple(
            formula.expression.format(
                *(load(self.bind("operand", v)) if v else "value" for v in formula.operands)
            )
            for formula in step.epilogue
        )


def specialize(step: Dispatch) -> tuple[Kernel, list[View]]:
    """The kernel for `step`, and the views to bind to it in order."""
    binder = _Binder(step)
    own = binder.part(step, shared=False)
    parts = tuple(binder.part(part, shared=True) for part in step.parts) or (own,)
    prologue = tuple(binder.stage(stage) for stage in step.prologue)
    for name in grids.needed_by(binder.views.values()):
        binder.bind(f"{name}_grid", grids.table(name), shared=False)
    epilogues = tuple(binder.epilogues.items())
    kernel = Kernel(step.kernel, tuple(binder.views), own, epilogues, parts, prologue)
    return kernel, [binder.views[binding] for binding in kernel.buffers]


def binding_count(step: Dispatch) -> int:
    return len(specialize(step)[1])


def _broadcast(operand: Binding, y: Binding) -> str:
    """A narrower operand is one number, or else one head."""
    name, row = operand.name, "row" if operand.rows > 1 else "0u"
    quad = f"quad % {operand.quads}u" if operand.width < y.width else "quad"
    return f"{name}({row}, {quad})" if operand.width > 1 else f"{name}({row}, 0u).xxxx"


def bound_range(view: View) -> tuple[int, int]:
    """The offset and the size at which `view` is bound."""
    if view.storage.grows:
        return 0, view.storage.size
    start = view.offset % BINDING_ALIGNMENT
    return view.offset - start, round_up(start + view.extent, 16)


@functools.lru_cache(maxsize=1024)
def source(kernel: Kernel, may_be_wider: bool = False, keeps_subnormals: bool = False) -> str:
    """`may_be_wider` says that subgroups can have more threads than the kernel plans with."""
    parts, prologue = ([dict(each) for each in group] for group in (kernel.parts, kernel.prologue))
    variables = dict(kernel.constants, parts=parts, prologue=prologue, may_be_wider=may_be_wider)
    body = templates.render(str(variables.get("frame", kernel.name)), variables)
    accessors = {
        "bindings": kernel.bindings,
        "epilogues": dict(kernel.epilogues),
        "keeps_subnormals": keeps_subnormals,
        "has_formulas": bool(kernel.epilogues or prologue),
        "packs": "pack_halves" in body,
    }
    return f"{body}\n\n{templates.render('common/bindings', accessors)}"
