"""The settings of a fine-tuning run."""

from collections.abc import Collection
from dataclasses import dataclass

from tablm.arguments import check_choice, flag
from tablm.errors import UsageError, check_range
from tablm.formats.examples import METHODS
from tablm.training.settings import Settings

ATTENTION = ("attn_q", "attn_k", "attn_v", "attn_output")
MLP = ("ffn_gate", "ffn_up", "ffn_down")
DELTA_NET = ("attn_qkv", "attn_gate", "ssm_out", "ssm_beta", "ssm_alpha")
MATRICES = ATTENTION + MLP + DELTA_NET + ("in_proj",)  # the last is of LFM2's convolution
_IN_TRANSFORMERS = (
    *("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"),
    *("in_proj_qkv", "in_proj_z", "out_proj", "in_proj_b", "in_proj_a", "in_proj"),
)
TARGETS = {
    "all": ATTENTION + MLP,
    "attention": ATTENTION,
    "mlp": MLP,
    **{name: (name,) for name in MATRICES},
    **{theirs: (ours,) for theirs, ours in zip(_IN_TRANSFORMERS, MATRICES, strict=True)},
    **{"qkv_proj": ATTENTION[:3], "gate_up_proj": MLP[:2]},  # Phi's
    **{"w1": MLP[:1], "w3": MLP[1:2], "w2": MLP[2:]},  # LFM2's
}


def adapted_layers(names: Collection[str], targets: tuple[str, ...]) -> list[str]:
    kinds = {name: name.rpartition(".")[2] for name in names}
    chosen = {*targets} | _implied({*targets})
    if "ssm_out" in targets and "in_proj" in kinds.values():
        chosen |= {"attn_output"}  # transformers calls both of LFM2's out_proj
    if "ssm_out" in chosen:
        chosen |= {"out_proj"}
    for merged, parts in _merged(has_delta_net="ssm_out" in kinds.values()).items():
        if chosen >= {*parts}:
            chosen.add(merged)
        elif chosen & {*parts} and merged in kinds.values():
            raise UsageError(
                f"This model has {', '.join(parts[:-1])} and {parts[-1]} in one matrix. "
                "Target all of them, or none."
            )
    if "ffn_gate" in chosen and "ffn_up" not in chosen and "ffn_gate" not in kinds.values():
        raise UsageError("This model has no ffn_gate of its own. Target ffn_up, or all of the MLP.")
    if not (found := [name for name, kind in kinds.items() if kind in chosen]):
        raise UsageError(f"This model has no {' or '.join(targets)}. Choose other targets.")
    return found


def targets_of(names: Collection[str], architecture: str) -> list[str]:
    """Those that adapt these layers."""
    merged = _merged(architecture not in ("gpt2", "phi3")) | {"out_proj": ("ssm_out",)}
    kinds = {name.rpartition(".")[2] for name in names}
    parts = {part for kind in kinds for part in merged.get(kind, (kind,))}
    return [kind for kind in MATRICES if kind in parts]


def _implied(targets: set[str]) -> set[str]:
    """All of attention also stands for the large matrices of what takes its place."""
    return {*DELTA_NET[:3], "in_proj"} if targets >= {*ATTENTION} else set()


def _merged(has_delta_net: bool) -> dict[str, tuple[str, ...]]:
    """The matrices that stand for several targets. DeltaNet's attn_qkv is a target of its own."""
    if has_delta_net:
        return {"attn_qkv_gate": DELTA_NET[:2], "ssm_beta_alpha": DELTA_NET[3:]}
    return {"attn_qkv": ATTENTION[:3]}


@dataclass(frozen=True, kw_only=True)
class FinetuneConfig(Settings):
    """docs/finetuning.md describes each field. `finetune` fits some to the examples."""

    method: str = "sft"
    beta: float = 0.1  # of DPO
    labels: tuple[str, ...] = ()  # of a classifier; by default, those of its examples
    rank: int = 8
    alpha: float = 16
    targets: tuple[str, ...] = ATTENTION + MLP
    held_out: float = 0.1
    skip_long: bool = False

    context: int = 256
    batch: int = 1
    learning_rate: float = 5e-4
    weight_decay: float = 0.0
    warmup_tokens: int = 0
    eval_every: int = 20
    eval_rows: int = 16  # `finetune` makes it all that are held out
    sample_every: int = 0
    sample_prompt: str = ""  # by default, that of a held-out example

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("method", self.method, (*METHODS,))
        check_range("beta", self.beta, 1e-6, 1e3)
        if not isinstance(self.labels, list | tuple) or (self.labels and self.method != "classify"):
            raise UsageError(f'labels is a list, for method="classify"; not {self.labels!r:.60}.')
        object.__setattr__(self, "labels", tuple(map(str, self.labels)))
        if len({*self.labels}) < len(self.labels):
            raise UsageError(f"labels has one twice: {self.labels!r:.200}.")
        check_range("rank", self.rank, 1, 256, whole=True)
        check_range("context", self.context, 2, 32768, whole=True)
        check_range("alpha", self.alpha, 1e-3, 1e6)
        check_range("held_out", self.held_out, 0, 0.9)
        object.__setattr__(self, "skip_long", flag("skip_long", self.skip_long))
        given = self.targets if isinstance(self.targets, list | tuple | set) else [self.targets]
        if not given or not all(isinstance(name, str) and name in TARGETS for name in given):
            raise UsageError(f"targets must be some of {', '.join(TARGETS)}; not {given!r:.80}.")
        chosen = {layer for name in given for layer in TARGETS[name]}
        chosen -= _implied(chosen)  # so that equal choices are equal settings
        object.__setattr__(self, "targets", tuple(n for n in MATRICES if n in chosen))
        object.__setattr__(self, "rank", int(self.rank))
        for name in "alpha", "beta", "held_out":
            object.__setattr__(self, name, float(getattr(self, name)))
