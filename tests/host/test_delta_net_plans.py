"""What DeltaNet's backward pass takes at full size. No kernel runs."""

from tablm import autograd, fusion, gpu, ops
from tablm.gpu import kernel
from tablm.ops.tape import Tape
from tests.host import paper_gpu


def test_the_27b_fits_the_default_limits(monkeypatch):
    """Its own tensors do. Only the input and its gradient, which the caller sizes, do not."""
    paper_gpu.install(monkeypatch)
    arena, rows = gpu.Arena(paper_gpu.PaperDevice(binding_count=8)), 4096
    heads = ops.DeltaHeads(16, 128, 48, 128)
    shapes = (rows, heads.channels), (rows, 48), (rows, 48), (48,), (48,), (rows, 48, 128)
    qkv, beta, alpha, bias, rate, dy = (ops.Tensor.zeros(arena, shape) for shape in shapes)
    state = ops.DeltaSequences(heads, ops.Tensor.zeros(arena, (rows,), "U32"))
    with Tape(arena) as tape:
        y = ops.delta_rule(qkv, beta, alpha, bias, rate, state, 1e-6)
        found = dict(autograd.gradients(tape, y, dy, {"qkv": qkv, "beta": beta, "alpha": alpha}))
    steps = fusion.plan(tape, found.values())
    made = {view.storage for step in steps for view in step.outputs()} - {found["qkv"].storage}
    assert max(storage.size for storage in made) <= 128 << 20
    assert max(len(kernel.specialize(step)[0].buffers) for step in steps) <= 8
    assert sum(storage.size for storage in arena.scratch) < 6 * qkv.storage.size
