"""What is planned for mixtures of experts at their real size. No kernel runs."""

from types import SimpleNamespace

import pytest

from tablm import fusion, gpu, models
from tablm.engine import Engine
from tablm.formats.gguf import Header, TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.generation import stepping
from tablm.gpu import kernel
from tablm.loading import weights
from tablm.tuning.profiles import profile_for
from tests.benchmarks import full_size_gguf
from tests.host import paper_gpu
from tests.host.test_plans import SMALLEST

each_model = pytest.mark.parametrize("name", ["qwen3.5-35b-a3b", "gemma4-26b-a4b"])


def planned(name, device, rows):
    make, architecture, *_ = full_size_gguf.MODELS[name]
    metadata = {"general.architecture": architecture}
    adders = dict.fromkeys(("add_uint32", "add_float32", "add_array"), metadata.__setitem__)
    made = list(make(SimpleNamespace(arch=architecture, **adders), 6))
    tensors = {t.name: TensorInfo(t.name, t.shape, t.type.name, 0) for t in made}
    network = models.from_gguf(Hyperparameters(Header(metadata, tensors), name, None))
    arena = gpu.Arena(device)
    arena.variants = {job: best for job, (best, *_) in profile_for(device)[0].preferences.items()}
    weights.allocate(network, tensors, arena)
    engine = Engine(network, arena, 2048, exact=False)
    trace, outputs = engine.trace(stepping.fill_cache, rows)
    return fusion.plan(trace, outputs.values())


@each_model
def test_a_step_routes_beside_the_shared_mlp_and_has_two_products(name, monkeypatch):
    paper_gpu.install(monkeypatch)
    steps = planned(name, paper_gpu.PaperDevice(), 1)
    routing = [step.kernel for step in steps if "routes" in step.writes]
    assert routing == ["matmul/matvec"] * 5  # the last layer's MLP leaves nothing in the cache
    assert sum("stack" in step.constants for step in steps) == 2 * 5


def test_qwens_router_and_shared_gate_and_up_are_one_dispatch(monkeypatch):
    paper_gpu.install(monkeypatch)
    steps = planned("qwen3.5-35b-a3b", paper_gpu.PaperDevice(), 1)
    outputs = [[part.constants.get("n") for part in step.parts] for step in steps]
    assert outputs.count([256, 1, 512, 512]) == 5


@each_model
@pytest.mark.parametrize("rows", [1, 512])
def test_every_kernel_keeps_to_the_default_limits(name, rows, monkeypatch):
    paper_gpu.install(monkeypatch)
    steps = planned(name, paper_gpu.PaperDevice(**SMALLEST, binding_limit=128 << 20), rows)
    assert sum("stack" in step.constants for step in steps) > 2 * 5  # the experts are sliced
    for step in steps:
        views = kernel.specialize(step)[1]
        assert len(views) <= 8
        assert max(kernel.bound_range(view)[1] for view in views) <= 128 << 20


@pytest.mark.parametrize("name", ["qwen3.5-35b-a3b", "gemma4-26b-a4b", "qwen3.8-27b"])
@pytest.mark.parametrize("limits", [{}, SMALLEST], ids=["nvidia", "smallest"])
def test_sums_have_one_order_for_any_few_rows(name, limits, monkeypatch):
    """tests/browser/test_few_rows.py shows that these plans then give the same bits."""
    paper_gpu.install(monkeypatch)

    def orders(rows):
        steps = planned(name, paper_gpu.PaperDevice(**limits), rows)
        products = [step for step in steps if step.kernel == "matmul/matvec"]
        assert products
        return [[step.constants[key] for key in ("lanes", "runs", "subgroup")] for step in products]

    assert orders(1) == orders(2) == orders(5) == orders(8)
