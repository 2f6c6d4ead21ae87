"""Small random drafters, with the models that they draft for.

    qwen35.gguf, qwen35/         a model with its MTP block. All four also exist for qwen35moe
    qwen35-bare.gguf             the model without it
    mtp-qwen35.gguf              the block, as llama.cpp's converter writes it by itself
    mtp-qwen35/                  the block, in a folder of its own
    qwen35-own.gguf              a block with its own table and head, and the model's last norm
    gemma4.gguf                  a model, whose assistant is in the next three
    mtp-gemma4.gguf, assistant/, assistant-centroids/

drafters.golden.npz holds, from `remake_drafters.py`, for each of the PROMPTS and each of GUESSES:

    CASE.tokens   what it guesses
    CASE.logits   at COLUMNS; NaN where the centroids leave a token out
    CASE.hidden   what the next guess starts from
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from tests.oracles import seeded, small_models
from tests.oracles.model_file import ModelFile, Tensor, prefixed

# The model has read all but the last token. Gemma's window is 16.
PROMPTS = [seeded.integers(f"draft {length}", length, 300).tolist() for length in (46, 10)]
GUESSES, COLUMNS = 3, np.arange(0, 315, 5, dtype=np.int16)
MTP_CASES = ("qwen35", "qwen35moe", "qwen35-own")

GEMMA = small_models.SPECS["gemma4"]
WIDTH, FFN, HEADS, SLIDING = 36, 52, 3, [True, True, False]
CENTROIDS, USED = 10, 3
ENDS = {
    "eh_proj": "fc",
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "shared_head_norm": "norm",
}


def fill(folder: Path) -> None:
    from tests.oracles import folders, mixtures

    folders.write("qwen35", folder / "qwen35")
    _add_mtp(small_models.build("qwen35"), folder, "qwen35")
    mixtures.write("qwen35moe", folder)
    _add_mtp(mixtures.model_file("qwen35moe"), folder, "qwen35moe")
    small_models.write("gemma4", folder / "gemma4.gguf")
    assistant().write(folder / "mtp-gemma4.gguf")
    for name in "assistant", "assistant-centroids":
        write_assistant(folder / name, centroids="centroids" in name)


def _add_mtp(model: ModelFile, folder: Path, name: str) -> None:
    """The block is the last layer again, with each row turned by one place."""
    from safetensors.numpy import load_file, save_file

    model.write(folder / f"{name}-bare.gguf")
    layers, width = (model.metadata[f"{name}.{key}"] for key in ("block_count", "embedding_length"))
    ours, theirs, own = f"blk.{layers - 1}.", f"model.layers.{layers - 1}.", f"blk.{layers}."
    weights = seeded.Weights(f"{name} mtp", {}, {})
    weights.matrix(f"{own}nextn.eh_proj", width, 2 * width)
    for norm in "enorm", "hnorm", "shared_head_norm":
        weights.norm(f"{own}nextn.{norm}", width)
    block = weights.tensors | {
        key.replace(ours, own): Tensor(np.roll(tensor.values(), 1, -1))
        for key, tensor in model.tensors.items()
        if key.startswith(ours)
    }
    settings = prefixed(name, {"block_count": layers + 1, "nextn_predict_layers": 1})
    whole = model.changed(settings, block)
    whole.write(folder / f"{name}.gguf")
    trunk = dict.fromkeys(key for key in model.tensors if key.startswith("blk."))
    whole.changed({}, trunk).write(folder / f"mtp-{name}.gguf")
    if name == "qwen35":
        more = seeded.Weights("own mtp", {}, {})
        for part in "embed_tokens", "shared_head_head":
            more.matrix(f"{own}nextn.{part}", len(model.tensors["output.weight"].data), width, 3)
        no_norm = {f"{own}nextn.shared_head_norm.weight": None}
        whole.changed({}, more.tensors | no_norm).write(folder / "qwen35-own.gguf")

    stored = load_file(folder / name / "model.safetensors")
    mtp = {
        key.replace(theirs, "mtp.layers.0."): np.roll(values, 1, -1)
        for key, values in stored.items()
        if key.startswith(theirs)
    }
    for part, spelt in ENDS.items():
        mtp[f"mtp.{spelt}.weight"] = block[f"{own}nextn.{part}.weight"].data - ("norm" in part)
    save_file(stored | mtp, folder / name / "model.safetensors")
    (folder / f"mtp-{name}").mkdir()
    save_file(mtp, folder / f"mtp-{name}" / "model.safetensors")
    shutil.copy(folder / name / "config.json", folder / f"mtp-{name}")


def assistant() -> ModelFile:
    weights = seeded.Weights("assistant", {}, {})
    weights.matrix("token_embd", GEMMA.vocabulary, WIDTH, gain=3)
    weights.norm("output_norm", WIDTH)
    weights.matrix("nextn.pre_projection", WIDTH, 2 * GEMMA.width)
    weights.matrix("nextn.post_projection", GEMMA.width, WIDTH)
    for layer, slides in enumerate(SLIDING):
        block, head = f"blk.{layer}", GEMMA.sliding_head if slides else GEMMA.full_head
        weights.matrix(f"{block}.attn_q", HEADS * head, WIDTH)
        weights.norm(f"{block}.attn_q_norm", head)
        weights.matrix(f"{block}.attn_output", WIDTH, HEADS * head)
        small_models._fill_ffn(weights, block, WIDTH, FFN)
        for norm in "attn_norm", "post_attention_norm", "post_ffw_norm":
            weights.norm(f"{block}.{norm}", WIDTH)
        weights.vector(f"{block}.layer_output_scale", seeded.uniform(block, 1, 0.8, 1.05))
    model = small_models.build("gemma4")
    metadata = {key.replace("gemma4.", "gemma4-assistant."): v for key, v in model.metadata.items()}
    settings = {
        **dict.fromkeys(("block_count", "nextn_predict_layers"), len(SLIDING)),
        "embedding_length": WIDTH,
        "embedding_length_out": GEMMA.width,
        "embedding_length_per_layer_input": 0,
        "feed_forward_length": FFN,
        "final_logit_softcapping": None,
        "attention.head_count": HEADS,
        "attention.shared_kv_layers": len(SLIDING),
        "attention.sliding_window_pattern": SLIDING,
    }
    settings = prefixed("gemma4-assistant", settings) | {"general.architecture": "gemma4-assistant"}
    rope_freqs = {"rope_freqs.weight": model.tensors["rope_freqs.weight"]}
    return ModelFile(metadata, weights.tensors).changed(settings, rope_freqs)


def write_assistant(folder: Path, *, centroids: bool, **changes: Any) -> None:
    """`changes` replaces tensors."""
    from safetensors.numpy import save_file

    spelt = {
        "blk": "model.layers",
        "token_embd": "model.embed_tokens",
        "output_norm": "model.norm",
        "nextn.": "",
        "attn_norm": "input_layernorm",
        "attn_q_norm": "self_attn.q_norm",
        "attn_q.": "self_attn.q_proj.",
        "attn_output": "self_attn.o_proj",
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
        "layer_output_scale.weight": "layer_scalar",
        **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    }
    tensors = {}
    for name, tensor in assistant().changed({}, {"rope_freqs.weight": None}).tensors.items():
        for ours, theirs in spelt.items():
            name = name.replace(ours, theirs)
        tensors[name] = tensor.data
    if centroids:
        scores = seeded.uniform("centroids", CENTROIDS * WIDTH, -1, 1).astype(np.float32)
        order = np.argsort(seeded.uniform("order", GEMMA.vocabulary, 0, 1), kind="stable")
        tensors["masked_embedding.centroids.weight"] = scores.reshape(CENTROIDS, WIDTH)
        tensors["masked_embedding.token_ordering"] = order.astype(np.int64)
    text = {
        "model_type": "gemma4_text", "vocab_size": GEMMA.vocabulary, "hidden_size": WIDTH,
        "intermediate_size": FFN, "num_hidden_layers": len(SLIDING), "num_attention_heads": HEADS,
        "num_key_value_heads": GEMMA.kv_heads, "head_dim": GEMMA.sliding_head,
        "global_head_dim": GEMMA.full_head, "sliding_window": GEMMA.window,
        "hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0,
        "num_kv_shared_layers": len(SLIDING),
        "layer_types": ["sliding_attention" if s else "full_attention" for s in SLIDING],
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
            "full_attention": {"rope_type": "proportional", "rope_theta": 1e6,
                               "partial_rotary_factor": 0.25},
        },
    }  # fmt: skip
    config = {
        "model_type": "gemma4_assistant", "text_config": text, "backbone_hidden_size": GEMMA.width,
        "use_ordered_embeddings": centroids, "num_centroids": CENTROIDS,
        "centroid_intermediate_top_k": USED,
    }  # fmt: skip
    folder.mkdir()
    save_file(tensors | changes, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
