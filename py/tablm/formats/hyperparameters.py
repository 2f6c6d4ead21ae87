"""A GGUF's description of its model, read with a check on every value."""

import re
from collections.abc import Sequence
from typing import Any

from tablm.errors import FormatError, UnsupportedError
from tablm.formats.gguf import Header

MOST_LAYERS = 1024
LARGEST_HEAD = 1 << 14
LARGEST_COUNT = 1 << 30

# Keys that change the results. Where a model file does not read one, it may only have this value.
_NEUTRAL = {
    "attention.causal": True,
    "use_parallel_residual": False,
    "swin_norm": False,
    **dict.fromkeys(("attention.scale", "attention.clamp_kqv", "attention.max_alibi_bias"), 0),
    **dict.fromkeys(("attn_logit_softcapping", "final_logit_softcapping"), 0),
    **dict.fromkeys(("attention.sliding_window", "attention.shared_kv_layers", "expert_count"), 0),
    **dict.fromkeys(("embedding_scale", "residual_scale", "logit_scale"), 1),
    **dict.fromkeys(("rope.scaling.attn_factor", "attention.output_scale"), 1),
}
# Keys that repeat what the tensors show, or that count only beside another which is checked.
_HARMLESS = re.compile(
    r"vocab_size|pooling_type|full_attention_interval|tensor_data_layout|expert_.*|dense_._feat_.*"
    r"|attention\.(value_length.*|layer_norm_epsilon|recurrent_layers)"
    r"|rope\.(dimension_sections|scaling\..*)"
    r"|(vision|audio|mm|classifier)\..*"
)


class Hyperparameters:
    """Keys are given without the architecture's prefix. A default makes a key optional."""

    def __init__(self, header: Header, name: str, rope_freqs: Sequence[float] | None) -> None:
        self.name, self.tensors, self.rope_freqs = name, header.tensors, rope_freqs
        self._metadata = header.metadata
        self.architecture = str(header.metadata.get("general.architecture", "none"))
        self._read: set[str] = set()

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return self._metadata.get(f"{self.architecture}.{key}", default)

    def count(self, key: str, default: int | None = None) -> int:
        """A whole number above zero, or zero where that is the default."""
        value = self.get(key, default)
        if isinstance(value, list) and len(value) > 1 and value.count(value[0]) == len(value):
            value = value[0]  # some converters repeat it for each layer
        return self._whole(key, value, 0 if default == 0 else 1)

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        least = 1 if "freq_base" in key else 0
        if not isinstance(value, int | float) or not least <= value < 1e38:
            raise self.refusal(key, value)
        return float(value)

    def per_layer(
        self, key: str, default: int | list[int] | None = None, least: int = 1
    ) -> list[int]:
        """One whole number for each layer, which the file may give just once."""
        value = self.get(key, default)
        values = value if isinstance(value, list) else [value] * self.layers
        if len(values) != self.layers:
            raise self.refusal(key, value)
        return [self._whole(key, each, least) for each in values]

    @property
    def layers(self) -> int:
        if (layers := self.count("block_count")) > MOST_LAYERS:
            raise self.refusal("block_count", layers)
        return layers

    @property
    def vocab_size(self) -> int:
        if "token_embd.weight" not in self.tensors:
            raise FormatError(f"{self.name} holds no model: it has no tensor token_embd.weight.")
        return self.rows_of("token_embd.weight")

    def rows_of(self, matrix: str) -> int:
        if matrix not in self.tensors:
            raise FormatError(f"{self.name} lacks the tensor {matrix}.")
        shape = self.tensors[matrix].shape
        if len(shape) != 2 or not 0 < shape[0] <= LARGEST_COUNT:
            raise FormatError(f"In {self.name}, {matrix} has the shape {shape}.")
        return shape[0]

    def rope_divisors(self, size: int) -> Sequence[float]:
        """What the file divides each of the size / 2 RoPE frequencies by."""
        kind = self.get("rope.scaling.type", "linear")
        if kind not in ("none", "linear"):
            raise UnsupportedError(f"{self.name} scales RoPE by {kind!r}, which tablm lacks.")
        older = self.number("rope.scale_linear", 1.0)  # its name in early files
        factor = (kind == "linear" and self.number("rope.scaling.factor", older)) or 1.0
        divisors = self.rope_freqs or [1.0] * (size // 2)
        if len(divisors) != size // 2 or not all(divisor > 0 for divisor in divisors):
            raise FormatError(
                f"{self.name}: rope_freqs.weight is not {size // 2} positive numbers."
            )
        return [divisor * factor for divisor in divisors]

    def unread(self) -> list[str]:
        """The keys that nothing asked for and that tablm does not know. One that it knows to
        change the results is refused.
        """
        prefix, unknown = f"{self.architecture}.", []
        for name, value in self._metadata.items():
            if not name.startswith(prefix) or (key := name.removeprefix(prefix)) in self._read:
                continue
            never_bites = key == "attention.sliding_window" and value == self.get("context_length")
            if key in _NEUTRAL and value != _NEUTRAL[key] and not never_bites:
                raise UnsupportedError(
                    f"{self.name} sets {name} to {value!r:.40}, which tablm cannot follow."
                )
            if key not in _NEUTRAL and not _HARMLESS.fullmatch(key):
                unknown.append(name)
        return unknown

    def refusal(self, key: str, value: object) -> FormatError:
        found = "is missing" if value is None else f"cannot be {value!r:.80}"
        return FormatError(f"{self.name} is damaged: {self.architecture}.{key} {found}.")

    def _whole(self, key: str, value: object, least: int) -> int:
        is_size = key.startswith(("attention.key_length", "rope.dimension"))
        most = LARGEST_HEAD if is_size else LARGEST_COUNT
        if not isinstance(value, int) or not least <= value <= most:
            raise self.refusal(key, value)
        return int(value)
