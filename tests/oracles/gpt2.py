"""The real GPT-2 as it is published, and a tiny one of seeded weights as a folder and as a GGUF."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy

from tests.oracles.cache import from_hub
from tests.oracles.model_file import ModelFile, Tensor, prefixed

REPOSITORY, REVISION = "openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e"
FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
WIDTH, LAYERS, HEADS, CONTEXT, VOCABULARY = 32, 2, 4, 48, 50257
MATRICES = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}


def download(name: str) -> Path:
    return from_hub(REPOSITORY, REVISION, name)


def write_real(folder: Path) -> None:
    for name in FILES:
        shutil.copy(download(name), folder / name)


def _seeded(shapes: dict[str, tuple[int, ...]], scale: float) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {k: (scale * random.standard_normal(v)).astype(np.float32) for k, v in shapes.items()}


def write_tiny(folder: Path) -> None:
    """Also a PEFT adapter for it in adapter/, and the model as tiny.gguf."""
    shapes: dict[str, tuple[int, ...]] = {"wte": (VOCABULARY, WIDTH), "wpe": (CONTEXT, WIDTH)}
    shapes |= {f"h.{n}.ln_{i}": (WIDTH,) for n in range(LAYERS) for i in (1, 2)} | {
        "ln_f": (WIDTH,)
    }
    matrices = {
        f"h.{layer}.{name}": (inputs * WIDTH, outputs * WIDTH)
        for layer in range(LAYERS)
        for name, (inputs, outputs) in MATRICES.items()
    }
    named = {f"{name}.weight": shape for name, shape in (shapes | matrices).items()}
    named |= {f"{k}.bias": v[-1:] for k, v in (shapes | matrices).items() if k[0] != "w"}
    weights = {k: v + ("ln_" in k and "weight" in k) for k, v in _seeded(named, 0.3).items()}
    stored = {f"transformer.{name}": values for name, values in weights.items()}
    safetensors.numpy.save_file(stored, folder / "model.safetensors", {"format": "pt"})
    sizes = {"n_embd": WIDTH, "n_layer": LAYERS, "n_head": HEADS, "n_positions": CONTEXT}
    config = json.loads(download("config.json").read_bytes()) | sizes
    (folder / "config.json").write_text(json.dumps(config))
    for name in FILES[2:]:
        shutil.copy(download(name), folder / name)

    halves = {}
    for name, (inputs, outputs) in matrices.items():
        start = f"base_model.model.transformer.{name}"
        halves |= {f"{start}.lora_A.weight": (2, inputs), f"{start}.lora_B.weight": (outputs, 2)}
    (adapter := folder / "adapter").mkdir()
    safetensors.numpy.save_file(_seeded(halves, 0.1), adapter / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "fan_in_fan_out": True}
    settings["target_modules"] = ["c_attn", "c_proj", "c_fc"]
    (adapter / "adapter_config.json").write_text(json.dumps(settings))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, LAYERS)
    tensors = {
        names.get_name(name, try_suffixes=[".weight", ".bias"]): Tensor(
            values.T.copy() if name.startswith("transformer.h.") else values
        )
        for name, values in stored.items()
    }
    ModelFile(_metadata(), tensors).write(folder / "tiny.gguf")


def _metadata() -> dict[str, object]:
    """As llama.cpp's converter writes it."""
    model = json.loads(download("tokenizer.json").read_bytes())["model"]
    settings = {
        "block_count": LAYERS,
        "context_length": CONTEXT,
        "embedding_length": WIDTH,
        "feed_forward_length": 4 * WIDTH,
        "attention.head_count": HEADS,
        "attention.layer_norm_epsilon": 1e-5,
    }
    kinds = [int(gguf.TokenType.NORMAL)] * (VOCABULARY - 1) + [int(gguf.TokenType.CONTROL)]
    tokenizer = {"model": "gpt2", "pre": "gpt-2", "merges": model["merges"], "token_type": kinds}
    tokenizer |= {"tokens": sorted(model["vocab"], key=model["vocab"].get)}
    tokenizer |= dict.fromkeys(("bos_token_id", "eos_token_id"), VOCABULARY - 1)
    own = prefixed("gpt2", settings) | prefixed("tokenizer.ggml", tokenizer)
    return {"general.architecture": "gpt2"} | own
