"""The settings that every training run has, and the checks of all settings."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from tablm.arguments import check_choice
from tablm.errors import UsageError, check_range

CHOICES = {
    "precision": ("auto", "mixed", "f32"),
    "schedule": ("cosine", "wsd"),
    "tied_head": (True, False),
}
OPTIONAL = ("kv_heads", "ffn_width", "total_tokens", "memory_limit")
WHOLE_NUMBERS = {
    **dict.fromkeys(("vocab_size", "context", "layers", "width", "heads", *OPTIONAL), 1),
    **dict.fromkeys(("batch", "accumulation", "eval_rows", "sample_tokens"), 1),
    **dict.fromkeys(("seed", "warmup_tokens", "eval_every", "sample_every"), 0),
}
NUMBERS = {
    **dict.fromkeys(("init_std", "learning_rate", "weight_decay"), (0, 10)),
    **dict.fromkeys(("final_fraction", "decay_fraction"), (0, 1)),
    "rope_base": (1, 1e12),
    "eps": (1e-12, 1),
    "adam_eps": (1e-30, 1),
    "clip": (0, 1e9),
    "checkpoint_seconds": (0, math.inf),
}


def checked_betas(betas: object) -> tuple[float, float]:
    if not isinstance(betas, tuple | list) or len(betas) != 2:
        raise UsageError(f"betas must be two numbers, not {betas!r:.40}.")
    for beta in betas:
        check_range("betas", beta, 0, 0.99999)
    return float(betas[0]), float(betas[1])


@dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/training.md describes each field."""

    # A step
    batch: int = 16
    accumulation: int = 1
    precision: str = "auto"
    betas: tuple[float, float] = (0.9, 0.99)
    adam_eps: float = 1e-8
    weight_decay: float = 0.01
    clip: float = 1.0
    seed: int = 0

    # The learning rate
    learning_rate: float = 6e-4
    schedule: str = "cosine"
    warmup_tokens: int = 300 * 2048
    total_tokens: int | None = None  # one pass over the corpus, and at least 8,000 steps
    final_fraction: float = 0.05
    decay_fraction: float = 0.2

    # Around the steps
    eval_every: int = 250
    eval_rows: int = 128
    sample_every: int = 500
    sample_prompt: str = "The"
    sample_tokens: int = 48
    checkpoint_seconds: float = 120
    memory_limit: int | None = None

    context: int = 128

    def __post_init__(self) -> None:
        for name, choices in self._own(CHOICES):
            check_choice(name, getattr(self, name), choices)
        for name, least in self._own(WHOLE_NUMBERS):
            if (value := getattr(self, name)) is not None or name not in OPTIONAL:
                if isinstance(value, float) and value.is_integer():  # such as 2e7 tokens
                    value = int(value)
                check_range(name, value, least, math.inf, whole=True)
                object.__setattr__(self, name, int(value))
        for name, (low, high) in self._own(NUMBERS):
            check_range(name, getattr(self, name), low, high)
            object.__setattr__(self, name, float(getattr(self, name)))
        object.__setattr__(self, "betas", checked_betas(self.betas))
        if not isinstance(self.sample_prompt, str):
            raise UsageError(f"sample_prompt must be some text, not {self.sample_prompt!r:.40}.")

    def _own(self, rules: Mapping[str, Any]) -> list[tuple[str, Any]]:
        return [(name, rule) for name, rule in rules.items() if hasattr(self, name)]

    @property
    def step_tokens(self) -> int:
        return self.batch * self.accumulation * self.context

    def check_names(self, changes: Mapping[str, Any]) -> None:
        known = [field.name for field in fields(self)]
        for name in changes:
            if name not in known:
                guesses = difflib.get_close_matches(name, known, cutoff=0.5) or known
                raise UsageError(f"There is no setting {name!r}. Try one of: {', '.join(guesses)}.")

    def changed(self, changes: Mapping[str, Any]) -> Self:
        self.check_names(changes)
        return replace(self, **changes)
