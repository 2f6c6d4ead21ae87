"""The trained SmolLM2-135M-Instruct, converted to Q8_0 as llama.cpp's tools would."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tests.oracles.cache import from_hub
from tests.oracles.model_file import ModelFile, Tensor, prefixed

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
FILES = (
    "config.json", "generation_config.json", "model.safetensors", "tokenizer.json",
    "tokenizer_config.json",
)  # fmt: skip


def build() -> ModelFile:
    config = _json("config.json")
    head = config["hidden_size"] // config["num_attention_heads"]
    settings = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "vocab_size": config["vocab_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": float(config["rope_theta"]),
        "rope.dimension_count": head,
    }
    general = {
        "architecture": "llama",
        "name": "SmolLM2-135M-Instruct",
        "file_type": int(gguf.LlamaFileType.MOSTLY_Q8_0),
    }
    metadata = prefixed("general", general) | prefixed("llama", settings) | _tokenizer()
    return ModelFile(metadata, _tensors(config["num_hidden_layers"], head))


def download(name: str) -> Path:
    return from_hub(REPOSITORY, REVISION, name)


def _json(name: str) -> Any:
    return json.loads(download(name).read_bytes())


def _tokenizer() -> dict[str, Any]:
    tokenizer, config = _json("tokenizer.json"), _json("tokenizer_config.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    types = [gguf.TokenType.CONTROL if t in control else gguf.TokenType.NORMAL for t in tokens]
    return {"tokenizer.chat_template": config["chat_template"]} | prefixed("tokenizer.ggml", {
        "model": "gpt2", "pre": "smollm",
        "tokens": tokens,
        "token_type": [int(kind) for kind in types],
        "merges": tokenizer["model"]["merges"],
        "bos_token_id": ids[config["bos_token"]], "eos_token_id": ids[config["eos_token"]],
        "unknown_token_id": ids[config["unk_token"]], "padding_token_id": ids[config["pad_token"]],
        "add_bos_token": False, "add_space_prefix": False,
    })  # fmt: skip


def _tensors(layers: int, head: int) -> dict[str, Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    tensors = {}
    for source, stored in safetensors.deserialize(download("model.safetensors").read_bytes()):
        name = names.get_name(source, try_suffixes=[".weight"])
        data = np.frombuffer(stored["data"], np.uint8)
        values = gguf.dequantize(data, Type.BF16).reshape(stored["shape"])
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            values = _interleave_rope_pairs(values, head)
        if values.ndim == 1:
            tensors[name] = Tensor(values)
        else:  # llama.cpp quantizes from an F16 file
            rounded = values.astype(np.float16).astype(np.float32)
            tensors[name] = Tensor(gguf.quantize(rounded, Type.Q8_0), Type.Q8_0)
    return dict(sorted(tensors.items()))


def _interleave_rope_pairs(rows: NDArray[np.float32], head: int) -> NDArray[np.float32]:
    """transformers turns row i with row i + head / 2; a llama GGUF turns neighbours."""
    return rows.reshape(-1, 2, head // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
