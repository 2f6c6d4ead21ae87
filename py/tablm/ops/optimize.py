"""The optimizer's kernels. Each takes whole pools of weights, as [rows, 1024] tensors by role."""

from collections.abc import Mapping, Sequence

from tablm import gpu
from tablm.ops.launch import THREADS, on_software, one_thread_each
from tablm.ops.tensor import Tensor

SUM_GROUPS = 512


def judge(
    gradients: Sequence[Tensor],
    state: Tensor,
    clip: float,
    betas: tuple[float, float],
    growth_steps: int,
) -> None:
    """Measure the gradients' norm, and write to `state` what the update is to do."""
    threads = 4 if on_software() else 256
    sums = Tensor.empty((len(gradients) * SUM_GROUPS * 4,))
    for index, pool in enumerate(gradients):
        gpu.dispatch(
            "optimizer/squares",
            (SUM_GROUPS, 1, 1),
            reads={"gradients": pool},
            writes={"sums": sums.column_range(index * SUM_GROUPS * 4, SUM_GROUPS * 4)},
            groups=SUM_GROUPS,
            threads=threads,
        )
    gpu.dispatch(
        "optimizer/judge",
        (1, 1, 1),
        reads={"sums": sums},
        writes={"state": state},
        clip=clip,
        beta1=betas[0],
        beta2=betas[1],
        growth_steps=growth_steps,
        threads=threads,
    )


def adamw(
    pool: Mapping[str, Tensor],
    state: Tensor,
    rate: Tensor,
    betas: tuple[float, float],
    eps: float,
    decay: float,
) -> None:
    reads = {"gradients": pool["gradients"], "state": state, "rate": rate}
    writes = {role: pool[role] for role in ("weights", "means", "squares")}
    grid = one_thread_each(pool["weights"].quads, pool["weights"].rows)
    constants = {"beta1": betas[0], "beta2": betas[1], "eps": eps, "decay": decay}
    gpu.dispatch("optimizer/adamw", grid, reads=reads, writes=writes, threads=THREADS, **constants)
    gpu.Trace.current().forget_copies(pool["weights"].storage)
