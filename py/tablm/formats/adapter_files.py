"""LoRA adapters as PEFT and llama.cpp store them."""

import io
import math
import posixpath
import re
import zipfile
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tablm.errors import Error, FormatError, UnsupportedError
from tablm.formats import exports, gguf_writing
from tablm.formats.floats import Floats
from tablm.formats.transformers_tensors import Names

PEFT_CONFIG, PEFT_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
LARGEST_ADAPTER = 384 << 20  # bytes. It is held in Python's heap
_PEFT_PREFIX = "base_model.model."
_PEFT_HEAD = f"{_PEFT_PREFIX}score.weight"
_OTHER_TOWERS = re.compile(r"vision|audio|visual|multi_modal")
_PEFT_EXTRAS = {
    "use_dora": "DoRA",
    "lora_bias": "biases",
    "layer_replication": "repeated layers",
    "alora_invocation_tokens": "activated LoRA",
}
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")  # as init_lora_weights


class Pair(NamedTuple):
    """A matrix w acts as w + b·a. Any scale is already in b."""

    a: Floats
    b: Floats


Pairs = dict[str, Pair]  # by the layer's name in GGUF, such as "blk.0.attn_q"
Merged = Mapping[str, Mapping[str, int]]  # for a matrix that stacks several: their names and rows


class Order(NamedTuple):
    """For each of a matrix's rows and columns in a GGUF, its index in transformers."""

    rows: NDArray[np.intp] | None = None  # None if they are the same
    columns: NDArray[np.intp] | None = None

    def inverse(self) -> "Order":
        return Order(*(None if each is None else np.argsort(each) for each in self))

    def of(self, pair: Pair) -> Pair:
        a = pair.a if self.columns is None else pair.a[:, self.columns]
        return Pair(a, pair.b if self.rows is None else pair.b[self.rows])


def split(pairs: Pairs, merged: Merged) -> Pairs:
    """The parts of a merged matrix share its a."""
    parts: Pairs = {}
    for name, (a, b) in pairs.items():
        for part, rows in merged.get(name, {name: len(b)}).items():
            parts[part], b = Pair(a, b[:rows]), b[rows:]
    return parts


def joined(pairs: Pairs, merged: Merged) -> Pairs:
    """A merged matrix has the ranks of its parts together, unless they share their a."""
    result = dict(pairs)
    for name, parts in merged.items():
        found = {part: pairs[part] for part in parts if part in pairs}
        widths = {pair.a.shape[1] for pair in found.values()}
        if name in pairs or len(widths) != 1 or any(len(found[n].b) != parts[n] for n in found):
            continue  # what is left does not fit the model, which `Adapter` reports
        starts = dict(zip(parts, accumulate(parts.values(), initial=0), strict=False))
        terms: dict[bytes, Pair] = {}
        for part, (a, b) in found.items():
            zeros = np.zeros((sum(parts.values()), len(a)), b.dtype)
            terms.setdefault(a.tobytes(), Pair(a, zeros)).b[starts[part] :][: len(b)] = b
            del result[part]
        all_a, all_b = zip(*terms.values(), strict=True)
        result[name] = Pair(np.vstack(all_a), np.hstack(all_b))
    return result


class Head(NamedTuple):
    """Of a classifier: a row for each label, which scores a text's last token."""

    labels: tuple[str, ...]
    weight: Floats


def check_size(size: int, file: str) -> None:
    if size > LARGEST_ADAPTER:
        raise UnsupportedError(
            f"{file} has {size / 1e6:,.0f} MB, and an adapter may have "
            f"{LARGEST_ADAPTER / 1e6:,.0f}. Merge it into its model, and load that."
        )


def unzip_peft(data: bytes, file: str) -> dict[str, bytes]:
    """The folder's two files. Of several, as with a trainer's checkpoints, the outermost."""
    found = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for entry in sorted(archive.infolist(), key=lambda entry: -entry.filename.count("/")):
                if (name := posixpath.basename(entry.filename)) in (PEFT_CONFIG, PEFT_WEIGHTS):
                    found[name] = entry
            for name in {PEFT_CONFIG, PEFT_WEIGHTS} - found.keys():
                raise FormatError(f"{file} is no PEFT folder: it holds no {name}.")
            check_size(sum(entry.file_size for entry in found.values()), file)
            return {name: archive.read(entry) for name, entry in found.items()}
    except Error:
        raise
    except Exception as error:  # zipfile and its decompressors share no base class
        raise FormatError(f"{file} is truncated or damaged: {error}") from None


def from_gguf(metadata: Mapping[str, Any], tensors: Mapping[str, Floats], file: str) -> Pairs:
    if metadata.get("general.type") != "adapter" or metadata.get("adapter.type") != "lora":
        raise FormatError(f"{file} is not a LoRA adapter.")
    if "adapter.alora.invocation_tokens" in metadata:
        raise UnsupportedError(f"{file} uses activated LoRA, which tablm lacks.")
    alpha = _number(metadata.get("adapter.lora.alpha", 0.0), file)
    halves = _halves(tensors, r"(.*)\.weight\.lora_([ab])", file)
    return {name: Pair(a, b * (alpha / len(a) or 1)) for name, (a, b) in halves.items()}


def from_peft(
    config: Mapping[str, Any], tensors: Mapping[str, Floats], names: Names, file: str
) -> Pairs:
    if str(kind := config.get("peft_type")).upper() != "LORA":
        raise UnsupportedError(f"{file} is an adapter of the type {kind!r:.40}, not LoRA.")
    if extras := [what for key, what in _PEFT_EXTRAS.items() if config.get(key)]:
        raise UnsupportedError(f"{file} uses {extras[0]}, which tablm lacks.")
    if (start := str(config.get("init_lora_weights"))).lower().startswith(_CHANGES_THE_BASE):
        raise UnsupportedError(
            f"{file} was begun with {start!r:.40}, so it fits only a model whose weights were "
            "changed with it. Merge it into that model with PEFT, and load the result."
        )
    of_text = {key: values for key, values in tensors.items() if not _OTHER_TOWERS.search(key)}
    pairs = {}
    halves = _halves(of_text, r"(.*)\.lora_([AB])(?:\.default)?\.weight", file)
    for module, (a, b) in halves.items():
        module = module.removeprefix(_PEFT_PREFIX)
        alpha = _alpha_of(module, config, file)
        scale = alpha / (math.sqrt(len(a)) if config.get("use_rslora") else len(a))
        name = names.in_gguf(f"{module}.weight") or module
        pairs[name.removesuffix(".weight")] = Pair(a, b * scale)
    return pairs


def take_head(tensors: dict[str, Floats], metadata: Mapping[str, Any], file: str) -> Head | None:
    """PEFT stores no labels. tablm adds them, and else numbers them as transformers does."""
    if (weight := tensors.pop(_PEFT_HEAD, None)) is None:
        return None
    if weight.ndim != 2 or not np.isfinite(weight).all():
        raise FormatError(f"{file} is damaged: its head is no matrix of finite numbers.")
    names = (metadata.get(f"label.{at}", f"LABEL_{at}") for at in range(len(weight)))
    return Head(tuple(map(str, names)), weight)


def _alpha_of(module: str, config: Mapping[str, Any], file: str) -> float:
    """As in PEFT, the first pattern that matches counts."""
    if not isinstance(patterns := config.get("alpha_pattern") or {}, Mapping):
        raise FormatError(f"{file} is damaged: its alpha_pattern is {patterns!r:.40}.")
    for ending, alpha in patterns.items():
        if not re.fullmatch(r"[\w.]+", ending):
            raise UnsupportedError(f"{file} has a regular expression in alpha_pattern.")
        if f".{module}".endswith(f".{ending}"):
            return _number(alpha, file)
    return _number(config.get("lora_alpha", 8), file)


def _number(alpha: object, file: str) -> float:
    if not isinstance(alpha, int | float) or not abs(alpha) < 1e9:
        raise FormatError(f"{file} is damaged: its alpha is {alpha!r:.40}.")
    return float(alpha)


def _halves(tensors: Mapping[str, Floats], pattern: str, file: str) -> Pairs:
    found: dict[str, dict[str, Floats]] = {}
    for key, values in tensors.items():
        if not (parts := re.fullmatch(pattern, key)):
            raise UnsupportedError(
                f"{file} also changes {key:.100}, and tablm takes only LoRA on matrices. "
                "Merge the adapter into its model, and load that."
            )
        found.setdefault(parts[1], {})[parts[2].lower()] = values
    for name, halves in found.items():
        a, b = halves.get("a", np.empty(0)), halves.get("b", np.empty(0))
        if (a.ndim, b.ndim) != (2, 2) or not 0 < len(a) == b.shape[1]:
            raise FormatError(f"{file} is damaged: the two halves of {name:.100} do not match.")
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            raise FormatError(f"{file} is damaged: {name:.100} holds NaN or infinity.")
    if not found:
        raise FormatError(f"{file} holds no LoRA weights for a text model.")
    return {name: Pair(halves["a"], halves["b"]) for name, halves in found.items()}


def _stored(pairs: Pairs, alpha: float) -> tuple[int, Pairs]:
    """With one rank for all, and without the scale that readers will apply."""
    rank = max(len(pair.a) for pair in pairs.values())
    return rank, {
        name: Pair(
            np.pad(a, ((0, rank - len(a)), (0, 0))),
            np.pad(b, ((0, 0), (0, rank - len(a)))) * np.float32(rank / alpha),
        )
        for name, (a, b) in pairs.items()
    }


def gguf_parts(pairs: Pairs, alpha: float, architecture: str) -> Iterator[bytes]:
    metadata = {
        "general.architecture": architecture,
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": float(alpha),
    }
    tensors = {
        f"{name}.weight.lora_{half}": gguf_writing.encode(values, "F32")
        for name, pair in _stored(pairs, alpha)[1].items()
        for half, values in pair._asdict().items()
    }
    return gguf_writing.file_parts(metadata, tensors)


def peft_zip(
    pairs: Pairs, alpha: float, names: Names, multimodal: bool, head: Head | None
) -> bytes:
    (rank, stored), tensors, modules = _stored(pairs, alpha), {}, []
    for name, pair in stored.items():
        own = names.in_transformers(f"{name}.weight").removesuffix(".weight")
        inside = "model.language_model" if multimodal else names.outer
        modules.append(own if own == "lm_head" else f"{inside}.{own}")
        for half, values in zip("AB", pair, strict=True):
            tensors[f"{_PEFT_PREFIX}{modules[-1]}.lora_{half}.weight"] = values
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": rank,
        "lora_alpha": alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": modules,
    }
    labels = {f"label.{at}": label for at, label in enumerate(head.labels if head else ())}
    if head:
        config |= {"task_type": "SEQ_CLS", "modules_to_save": ["score"]}
        tensors[_PEFT_HEAD] = head.weight
    weights = exports.safetensors_file(tensors, labels)
    return exports.zip_file({PEFT_CONFIG: config, PEFT_WEIGHTS: weights})
