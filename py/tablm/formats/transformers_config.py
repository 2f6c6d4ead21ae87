"""The config.json of transformers, read with a check on every value."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from tablm.errors import FormatError, UnsupportedError
from tablm.formats.hyperparameters import LARGEST_COUNT, MOST_LAYERS

NEVER_TURNS = 1e30  # as a divisor of a RoPE frequency

# Settings that would change the output, and that most families do not follow.
_REFUSED = {
    "quantization_config": "holds weights that are quantized in another way than GGUF's",
    "quantization": "holds weights that are quantized for MLX",
    "use_sliding_window": "uses a sliding window",
    "attn_logit_softcapping": "caps its attention scores",
    "attention_k_eq_v": "uses its keys as values",
    "enable_moe_block": "is a mixture of experts",
}


class TransformersConfig:
    """transformers leaves out a value that is its default, so most keys have one here."""

    def __init__(self, values: Any, name: str) -> None:
        if not isinstance(values, Mapping):
            raise FormatError(f"{name} is damaged: {values!r:.60} stands where settings should.")
        self.nulls = {key for key, value in values.items() if value is None}
        self.values, self.name = {k: v for k, v in values.items() if v is not None}, name

    def count(self, key: str, default: int | None = None, most: int = LARGEST_COUNT) -> int:
        value = self.values.get(key, default)
        if type(value) is not int or not (0 if default == 0 else 1) <= value <= most:
            raise self.refusal(key)
        return value

    def number(self, key: str, default: float | None = None, most: float = 1e30) -> float:
        value = self.values.get(key, default)
        if not isinstance(value, int | float) or not (1e-30 <= value <= most or value == default):
            raise self.refusal(key)
        return float(value)

    def part(self, key: str) -> "TransformersConfig":
        return TransformersConfig(self.values.get(key, {}), self.name)

    def with_defaults(self, **usual: object) -> "TransformersConfig":
        """For the keys that the file leaves out. One that it sets to null has none."""
        return TransformersConfig(usual | dict.fromkeys(self.nulls) | self.values, self.name)

    def refusal(self, key: str) -> FormatError:
        found = f"cannot be {self.values[key]!r:.80}" if key in self.values else "is missing"
        return FormatError(f"{self.name} is damaged: {key} {found}.")

    def require(self, key: str, usual: object) -> None:
        """For a setting that changes the results, and of which only one value is followed."""
        if (stated := self.values.get(key, usual)) != usual:
            raise UnsupportedError(
                f"{self.name} sets {key} to {stated!r:.40}, which tablm cannot follow."
            )

    @property
    def layers(self) -> int:
        return self.count("num_hidden_layers", most=MOST_LAYERS)

    def sliding_layers(self, period: int, first_full: int = -1) -> list[bool]:
        usual = [
            "sliding_attention" if (i - first_full) % period else "" for i in range(self.layers)
        ]
        kinds = self.values.get("layer_types", usual)
        if not isinstance(kinds, list) or len(kinds) != self.layers:
            raise self.refusal("layer_types")
        return [kind == "sliding_attention" for kind in kinds]

    def rope(self, layer_type: str = "") -> "TransformersConfig":
        """Version 5 of transformers gathers in rope_parameters what several keys used to hold."""
        own = self.part("rope_parameters")
        own = own.part(layer_type) if layer_type in own.values else own
        if layer_type == "sliding_attention":
            earlier = {"rope_theta": self.values.get("rope_local_base_freq")}
        else:
            earlier = {key: self.values.get(key) for key in ("rope_theta", "partial_rotary_factor")}
            earlier |= self.part("rope_scaling").values
        return TransformersConfig(earlier | own.values, self.name)


def of_text_model(document: Mapping[str, Any], name: str) -> TransformersConfig:
    """A model that also sees or hears keeps these settings in a part of their own."""
    outer = TransformersConfig(document, name)
    own = {key: value for key, value in outer.values.items() if key == "tie_word_embeddings"}
    text = outer.part("text_config")
    nulls = dict.fromkeys(outer.nulls | text.nulls)  # which some keys tell from their default
    return TransformersConfig(nulls | outer.values | text.values | own, name)


def refuse_what_would_be_ignored(
    config: TransformersConfig,
    activation: str | None,
    bidirectional: bool = False,
    followed: Collection[str] = (),
) -> None:
    values = config.values
    causes = [cause for key, cause in _REFUSED.items() if values.get(key) and key not in followed]
    if not bidirectional and (
        values.get("use_bidirectional_attention") in (True, "all")
        or values.get("is_causal") is False
    ):
        causes.append("attends in both directions")
    stated = values.get("hidden_activation", values.get("hidden_act", activation))
    if activation and stated != activation:
        causes.append(f"has the activation {stated!r:.40}")
    if causes:
        raise UnsupportedError(
            f"{config.name} describes a model that {causes[0]}, which tablm cannot run. "
            "Use the original model, or a GGUF file."
        )


def rope_type(rope: TransformersConfig) -> object:
    return rope.values.get("rope_type", rope.values.get("type", "default"))


def rope_divisors(rope: TransformersConfig, size: int, base: float) -> list[float]:
    """What each of the size / 2 frequencies is divided by, as in a GGUF's rope_freqs."""
    kind, pairs = rope_type(rope), size // 2
    if kind == "default":
        return [1.0] * pairs
    if kind == "linear":
        return [rope.number("factor")] * pairs
    if kind == "proportional":
        turning = int(pairs * rope.number("partial_rotary_factor", 1.0, most=1))
        return [rope.number("factor", 1.0)] * turning + [NEVER_TURNS] * (pairs - turning)
    if kind != "llama3":
        raise UnsupportedError(f"{rope.name} scales RoPE by {kind!r:.40}, which tablm lacks.")
    # Pairs that turn often in the original context stay, the slowest slow down, and others blend.
    factor, context = rope.number("factor"), rope.count("original_max_position_embeddings")
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if high <= low:
        raise rope.refusal("high_freq_factor")
    turns = (context * base ** (-pair / pairs) / math.tau for pair in range(pairs))
    kept = (min(1.0, max(0.0, (each - low) / (high - low))) for each in turns)
    return [1 / (share + (1 - share) / factor) for share in kept]
