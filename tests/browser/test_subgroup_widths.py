"""Kernels that plan with fewer lanes than a subgroup has, as where the adapter reports a range."""

from types import SimpleNamespace

import numpy as np
import pytest

import tablm
from tablm import gpu, nn, ops
from tablm.generation import stepping
from tablm.gpu.adapter import Device
from tablm.ops import matvec
from tablm.tuning import trials
from tablm.tuning.tuner import Tuner
from tests.browser.support import build, error, golden, normal, place, pretend, run
from tests.browser.test_attention import reference
from tests.browser.test_few_rows import step
from tests.browser.test_matmul import some_types
from tests.browser.test_merging import norm

pytestmark = pytest.mark.targets("dawn")


async def pretend_wider(monkeypatch):
    """Each real subgroup then holds two of those that the kernels plan with."""
    lanes = (await gpu.device()).subgroup_size // 2
    await pretend(monkeypatch, is_software=False, subgroup_size=None, narrowest_subgroup=lanes)
    return lanes


async def device_reporting(least, most):
    info = {"vendor": "intel", "architecture": "", "description": "", "subgroupMatrixConfigs": []}
    info = SimpleNamespace(subgroupMinSize=least, subgroupMaxSize=most, **info)
    return Device(SimpleNamespace(info=info), (await gpu.device()).handle)


async def test_a_range_leaves_out_only_the_matrices():
    device = await device_reporting(32, 128)
    device.matrix_units = (await gpu.device()).matrix_units
    assert (device.subgroup_size, device.subgroup_for(64), device.subgroup_for(48)) == (None, 32, 0)
    assert trials.obstacle("quantized", "register", device) is None
    assert "one fixed size" in trials.obstacle("quantized", "matrix", device)


@some_types(("Q4_K", 37, 256))
@pytest.mark.parametrize("rows", [1, 3])
async def test_norms_and_a_matvec(matrix, rows, monkeypatch):
    lanes = await pretend_wider(monkeypatch)
    monkeypatch.setattr(matvec, "choose_matvec", lambda *_: matvec.MatVec(8, 4, 2))
    x, weight = normal(rows, 256), normal(256)

    def block(x, weight, w):
        return ops.matmul(ops.rms_norm(x + ops.rms_norm(x, weight, 1e-6), weight, 1e-6), w)

    with gpu.Arena(await gpu.device()) as arena:
        tensors = [await place(arena, value) for value in (x, weight, matrix)]
        program, (y,) = await build(arena, block, *tensors)
        assert {each.constants["subgroup"] for each in program.dispatches} == {lanes}
        program.run()
        expected = norm(x + norm(x.astype(float), weight), weight) @ matrix.values.T
        assert error(await arena.read(y), expected) < 1e-5


@some_types(("Q4_K", 70, 256))
async def test_the_register_tile(matrix, monkeypatch):
    await pretend_wider(monkeypatch)
    x = normal(19, 256)
    assert error(await run(ops.matmul, x, matrix, variant="register"), x @ matrix.values.T) < 2e-6


async def test_attention_of_one_query(monkeypatch):
    await pretend_wider(monkeypatch)
    q, k, v = normal(1, 6, 64), normal(90, 2, 64, seed=1), normal(90, 2, 64, seed=2)

    def attend(q, keys, values, positions):
        y = ops.attention(q, ops.KeyValues(keys, values, None, cached=True), positions, 0.4)
        assert gpu.Trace.current().dispatches[0].kernel == "attention/decode"
        return y

    assert error(await run(attend, q, k, v, np.array([89])), reference(q, k, v, 0.4)) < 5e-6


async def test_subgroups_that_are_narrower_than_reported_are_given_up(monkeypatch):
    device = await device_reporting(2 * (await gpu.device()).subgroup_size, 128)
    tuner = Tuner(device)
    tuner._opened = True
    tuner.trials = [trials.Trial("matvec", "float", seconds=1.0)]  # a stored timing is no proof
    monkeypatch.setattr(tablm.tuning.tuner, "JOBS", {"matvec": "decoding"})
    with pytest.warns(UserWarning, match="without subgroups"):
        await tuner.choices()
    assert not device.lanes


async def test_the_steps_of_a_whole_model(models, monkeypatch):
    async def nothing(_):
        """The kernels of a prompt are slow to compile, and use no subgroups."""

    monkeypatch.setattr(stepping, "prepare", nothing)
    model = await tablm.load(f"{models}qwen3.gguf", precision="exact", context=128)
    lanes = await pretend_wider(monkeypatch)
    expected = await golden(models, "qwen3")
    async with model.alone() as engine:
        recording, slot = await engine.program(step, 1), engine.cache.take([])
        for at, token in enumerate(expected["ids"].tolist()):
            await engine.run(recording, [nn.Span(slot.index, at, at + 1)], [token])
        assert error((await recording.read(1))["logits"][0], expected["logits"][-1]) < 1e-4
    using = {each.kernel for each in recording.program.dispatches if each.constants.get("subgroup")}
    assert "matmul/matvec" in using
    assert "attention/heads" in using or 4 * lanes > model.config.head_size
    model.close()
