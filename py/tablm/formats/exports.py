"""A Llama that was trained here, as a Hugging Face folder or as GGUF."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from tablm.formats import gguf_writing, safetensors
from tablm.formats.floats import Floats
from tablm.formats.transformers_tensors import Names

FILE_TYPES = {"F32": 0, "F16": 1, "Q8_0": 7}  # GGUF's numbers for a whole file
TURNED = ("attn_q", "attn_k")  # the matrices whose rows RoPE pairs


def pairs_apart(rows: Floats, head_size: int) -> Floats:
    """From rows whose RoPE pairs are neighbours, as in a Llama's GGUF, to transformers' halves."""
    return rows.reshape(-1, head_size // 2, 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def pairs_together(rows: NDArray[Any], head_size: int) -> NDArray[Any]:
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def safetensors_file(tensors: Mapping[str, Floats], more: Mapping[str, str] | None = None) -> bytes:
    contents = {name: ("F32", values.shape) for name, values in tensors.items()}
    header = safetensors.header_bytes(contents, {"format": "pt", **(more or {})})
    return b"".join([header, *(values.astype("<f4").tobytes() for values in tensors.values())])


def zip_file(files: Mapping[str, bytes | str | dict[str, Any]]) -> bytes:
    """A browser cannot download a folder. Equal files give equal bytes: there is no date."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            is_json = isinstance(content, dict)
            archive.writestr(entry, json.dumps(content, indent=2) if is_json else content)  # type: ignore[arg-type]
    return buffer.getvalue()


def llama_folder(
    shape: Mapping[str, Any],
    weights: Mapping[str, Floats],
    tokenizer_json: str,
    roles: Mapping[str, tuple[int, str]],
    names: Names,
) -> bytes:
    """`roles` has the id and the spelling of "bos" and "eos", if there are such tokens."""
    head_size, tensors = shape["width"] // shape["heads"], {}
    for name, values in weights.items():
        own = names.in_transformers(name)
        turned = name.split(".")[-2] in TURNED
        key = own if own.startswith("lm_head") else f"model.{own}"
        tensors[key] = pairs_apart(values, head_size) if turned else values
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "float32",
        "vocab_size": shape["vocab_size"],
        "max_position_embeddings": shape["context"],
        "num_hidden_layers": shape["layers"],
        "hidden_size": shape["width"],
        "intermediate_size": shape["ffn_width"],
        "num_attention_heads": shape["heads"],
        "num_key_value_heads": shape["kv_heads"],
        "head_dim": head_size,
        "hidden_act": "silu",
        "rms_norm_eps": shape["eps"],
        "rope_theta": shape["rope_base"],
        "tie_word_embeddings": shape["tied_head"],
        **{
            f"{role}_token_id": roles[role][0] if role in roles else None for role in ("bos", "eos")
        },
    }
    # Without this class, transformers would build Llama's own tokenizer around the vocabulary.
    tokenizer_config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    tokenizer_config |= {f"{role}_token": spelling for role, (_, spelling) in roles.items()}
    return zip_file(
        {
            "config.json": config,
            "model.safetensors": safetensors_file(tensors),
            "tokenizer.json": tokenizer_json,
            "tokenizer_config.json": tokenizer_config,
        }
    )


def llama_gguf(
    name: str,
    shape: Mapping[str, Any],
    weights: Mapping[str, Floats],
    tokenizer_metadata: Mapping[str, Any],
    kind: str,
) -> Iterator[bytes]:
    metadata = {
        "general.architecture": "llama",
        "general.name": name,
        "general.file_type": FILE_TYPES[kind],
        "general.quantization_version": 2,
        "llama.vocab_size": shape["vocab_size"],
        "llama.context_length": shape["context"],
        "llama.block_count": shape["layers"],
        "llama.embedding_length": shape["width"],
        "llama.feed_forward_length": shape["ffn_width"],
        "llama.attention.head_count": shape["heads"],
        "llama.attention.head_count_kv": shape["kv_heads"],
        "llama.attention.layer_norm_rms_epsilon": float(shape["eps"]),
        "llama.rope.freq_base": float(shape["rope_base"]),
        "llama.rope.dimension_count": shape["width"] // shape["heads"],
        **tokenizer_metadata,
    }
    tensors = {key: gguf_writing.encode(values, kind) for key, values in weights.items()}
    return gguf_writing.file_parts(metadata, tensors)
