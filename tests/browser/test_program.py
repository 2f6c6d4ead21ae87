"""Recording, pruning, fusing and replaying."""

from dataclasses import replace

import numpy as np
import pytest

import tablm
from tablm import gpu, ops
from tablm.loading import pools
from tests.browser.support import build, error, normal, place, pretend, run


def gated(x, gate, up):
    return x + ops.gelu(ops.matmul(x, gate)) * ops.matmul(x, up) * 0.5


async def kernels_of(function, *values, fuse=True):
    with gpu.Arena(await gpu.device()) as arena:
        tensors = [await place(arena, value) for value in values]
        program, _ = await build(arena, function, *tensors, fuse=fuse)
        return [step.kernel for step in program.dispatches]


async def test_fusing_saves_dispatches_and_keeps_the_result(monkeypatch):
    await pretend(monkeypatch, is_software=True)  # a real GPU goes on to merge the two
    values = normal(1, 24), normal(24, 24), normal(24, 24, seed=1)
    assert await kernels_of(gated, *values) == ["matmul/matvec"] * 2
    assert len(await kernels_of(gated, *values, fuse=False)) == 6
    assert error(await run(gated, *values), await run(gated, *values, fuse=False)) < 1e-6


async def test_a_value_with_two_readers_is_not_fused_away():
    def twice(x):
        shared = x * 2.0
        return shared * 3.0, shared + x

    x = normal(3, 8)
    np.testing.assert_allclose(await run(twice, x), [6 * x, 3 * x], rtol=1e-6)


async def test_unused_work_is_pruned():
    def wasteful(x):
        ops.rms_norm(x, None, 1e-6)
        return x * 2.0

    assert await kernels_of(wasteful, normal(3, 8)) == ["elementwise/formula"]


async def test_a_long_chain_reuses_two_buffers(monkeypatch):
    await pretend(monkeypatch, is_software=True)  # a real GPU merges the chain

    def chain(x):
        for _ in range(20):
            x = ops.rms_norm(x, None, 1e-6)
        return x

    with gpu.Arena(await gpu.device()) as arena:
        await build(arena, chain, await place(arena, normal(3, 8)))
        assert len(arena.scratch) == 2


async def test_a_share_of_the_rows():
    x = normal(7, 8)
    doubled = await run(lambda x: x * 2.0, x, share=3 / 7)
    np.testing.assert_array_equal(doubled[:3], 2 * x[:3])
    assert np.isnan(doubled[3:]).all()


@pytest.mark.targets("chromium", "firefox")
async def test_a_shader_error_names_the_kernel_and_the_cause():
    with pytest.raises(tablm.ShaderError, match=r"(?s)elementwise/formula.*no_such_function"):
        await run(lambda x: ops.formula("no_such_function({0})", x), normal(1, 4))


@pytest.mark.targets("chromium", "firefox")
async def test_invalid_work_raises_instead_of_giving_stale_numbers():
    def too_many_workgroups(x):
        y, dispatches = x * 2.0, gpu.Trace.current().dispatches
        dispatches[-1] = replace(dispatches[-1], grid=(2**31, 1, 1))
        return y

    with pytest.raises(tablm.GPUError, match="refused some work"):
        await run(too_many_workgroups, normal(1, 4))


def test_ops_need_a_trace():
    with pytest.raises(tablm.UsageError, match="Trace"):
        ops.gelu(ops.Tensor.empty((1, 4)))


async def test_weights_that_share_a_buffer_can_be_read_and_written_in_one_dispatch():
    first, second = normal(3, 20), normal(3, 20, seed=1)
    with gpu.Arena(await gpu.device()) as arena:
        a, b = pools.allocate(arena, dict.fromkeys("ab", ((3, 20), "F32"))).values()
        assert a.storage is b.storage
        a.assign(first)
        b.assign(second)
        with gpu.Trace(arena) as trace:
            ops.formula("{0} - {1}", a, b, into=a)
        (await gpu.Program.build(trace)).run()
        np.testing.assert_array_equal(await a.numpy(), first - second)
        np.testing.assert_array_equal(await b.numpy(), second)
