"""The settings of a fine-tuning run."""

from collections.abc import Collection
from dataclasses import dataclass

from tablm.arguments import check_choice, flag
from tablm.errors import UsageError, check_range
from tablm.formats.examples import METHODS
from tablm.training.settings import Settings

ATTENTION = ("attn_q", "attn_k", "attn_v", "attn_output")
MLP = ("ffn_gate", "ffn_up", "ffn_down")
_IN_TRANSFORMERS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
TARGETS = {
    "all": ATTENTION + MLP,
    "attention": ATTENTION,
    "mlp": MLP,
    **{name: (name,) for name in ATTENTION + MLP},
    **{theirs: (ours,) for theirs, ours in zip(_IN_TRANSFORMERS, ATTENTION + MLP, strict=True)},
}


def adapted_layers(names: Collection[str], targets: tuple[str, ...]) -> list[str]:
    """GPT-2 has q, k and v in one matrix."""
    is_merged, chosen = any(n.endswith("attn_qkv") for n in names), set(ATTENTION[:3]) & {*targets}
    if is_merged and 0 < len(chosen) < 3:
        raise UsageError("This model has q, k and v in one matrix. Target all three, or none.")
    if not (found := [n for n in names if n.endswith(targets + ("attn_qkv",) * bool(chosen))]):
        raise UsageError(f"This model has no {' or '.join(targets)}. Choose other targets.")
    return found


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
        object.__setattr__(self, "targets", tuple(n for n in ATTENTION + MLP if n in chosen))
        object.__setattr__(self, "rank", int(self.rank))
        for name in "alpha", "beta", "held_out":
            object.__setattr__(self, name, float(getattr(self, name)))
