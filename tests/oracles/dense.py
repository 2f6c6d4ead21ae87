"""Small random models of the dense families, each as a GGUF and as a folder.

Their settings are spelt as published files spell them. dense-NAME.golden.npz holds, from
`remake_dense.py`:

    ids                      the prompt
    transformers, llama_cpp  the logits of its last ROWS positions: from the folder, from the GGUF
    tokens                   of TEXT, between a start and an end token
    loss, gradient/WEIGHT    from PEFT, with `adapter`, on those; of the first layers
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tablm.formats.adapter_files import Pair
from tablm.generation import Adapter
from tests.oracles import adapter_cases

WIDTH, FFN, HEADS, KV_HEADS, HEAD, VOCABULARY, CONTEXT = 96, 80, 6, 2, 16, 515, 2048
PROMPT, ROWS, WINDOW = 75, 2, 19
TEXT = "RAVENS KNOW 17 FACES, AND TELL THEIR YOUNG WHICH OF THEM TO SHUN; so do crows."
Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    architecture: str
    config: Json
    settings: Json = field(default_factory=dict)
    layers: int = 2
    tied: bool = False
    context: int | None = None  # to load it with
    in_llama_cpp: bool = True  # which has no window for Mistral and Phi
    tuned: bool = True


def _yarn(context: int) -> tuple[Json, Json]:
    config = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": context}
    settings = {"type": "yarn", "factor": 4.0, "original_context_length": context}
    return config, {f"rope.scaling.{key}": value for key, value in settings.items()}


LONG_ROPE = {"short_factor": [1.0, 1.25, 1.5, 2.0], "long_factor": [1.5, 3.0, 9.0, 20.0]}


def _phi(original: int, **more: Any) -> Case:
    config = {
        "model_type": "phi3", "partial_rotary_factor": 0.5, "sliding_window": 262144,
        "original_max_position_embeddings": original,
        "rope_scaling": {"type": "longrope", **LONG_ROPE},
    }  # fmt: skip
    settings = {
        "rope.dimension_count": HEAD // 2,
        "attention.sliding_window": 262144,
        "rope.scaling.original_context_length": original,
        "rope.scaling.attn_factor": math.sqrt(1 + math.log(CONTEXT / original, original)),
    }
    return Case("phi3", config, settings, **more)


_GEMMA4_SLIDES = [True, False, True, False]
CASES = {
    "granite": Case(
        "granite",
        {"model_type": "granite", "embedding_multiplier": 1.5, "residual_multiplier": 0.7,
         "attention_multiplier": 0.4, "logits_scaling": 1.25},
        {"embedding_scale": 1.5, "residual_scale": 0.7, "attention.scale": 0.4,
         "logit_scale": 1.25, "attention.head_count_kv": [KV_HEADS] * 2},
        tied=True,
    ),
    "granite4": Case(
        "granite",
        {"model_type": "granitemoehybrid", "layer_types": ["attention"] * 2, "mamba_n_heads": 4,
         "num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": FFN,
         "position_embedding_type": "rope", "attention_multiplier": 0.3},
        {"attention.scale": 0.3, "logit_scale": 1.0, "ssm.conv_kernel": 4, "ssm.state_size": 256,
         "expert_count": 0, "rope.scaling.finetuned": True},
        tied=True, tuned=False,
    ),
    "lfm2": Case(
        "lfm2",
        {"model_type": "lfm2", "intermediate_size": None, "block_ff_dim": 110, "norm_eps": 1e-5,
         "block_multiple_of": 16, "full_attn_idxs": [1], "rms_norm_eps": None},
        {"attention.head_count_kv": [0, KV_HEADS, 0], "shortconv.l_cache": 3},
        layers=3, tied=True,
    ),
    "phi3": _phi(512, tied=True, tuned=False),
    "phi3-long": _phi(64, context=CONTEXT),
    "phi3-window": Case(
        "phi3", {"model_type": "phi3", "sliding_window": WINDOW},
        {"attention.sliding_window": WINDOW}, in_llama_cpp=False, tuned=False,
    ),
    "mistral": Case(
        "llama", {"model_type": "mistral", "sliding_window": None}, tuned=False
    ),
    "mistral-window": Case(
        "llama", {"model_type": "mistral", "sliding_window": WINDOW}, in_llama_cpp=False,
        tuned=False,
    ),
    "mistral3": Case(
        "mistral3",
        {"model_type": "ministral3", "head_dim": HEAD, "rope_parameters": _yarn(32)[0] | {
            "rope_theta": 500.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3,
        }},
        _yarn(32)[1]
        | {"rope.scaling.yarn_log_multiplier": 1.0, "attention.temperature_scale": 0.3},
    ),
    "llama-yarn": Case(
        "llama", {"model_type": "llama", "rope_scaling": _yarn(512)[0]}, _yarn(512)[1], tuned=False
    ),
    "smollm3": Case("smollm3", {"model_type": "smollm3"}, layers=4, tied=True),
    "gemma2": Case(
        "gemma2",
        {"model_type": "gemma2", "head_dim": HEAD, "query_pre_attn_scalar": HEAD,
         "sliding_window": WINDOW, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 9.0},
        {"attention.sliding_window": WINDOW, "attn_logit_softcapping": 2.0,
         "final_logit_softcapping": 9.0, "attention.key_length": HEAD,
         "attention.value_length": HEAD},
        tied=True,
    ),
    "gemma4": Case(
        "gemma4",
        {"model_type": "gemma4_unified_text", "head_dim": HEAD, "global_head_dim": 2 * HEAD,
         "num_global_key_value_heads": 1, "attention_k_eq_v": True, "sliding_window": WINDOW,
         "final_logit_softcapping": 30.0, "rope_theta": None,
         "layer_types": ["sliding_attention", "full_attention"] * 2,
         "rope_parameters": {
             "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
             "full_attention": {
                 "rope_type": "proportional", "rope_theta": 500.0, "partial_rotary_factor": 0.25,
             },
         }},
        {"attention.head_count_kv": [KV_HEADS, 1] * 2, "attention.sliding_window": WINDOW,
         "attention.sliding_window_pattern": _GEMMA4_SLIDES, "final_logit_softcapping": 30.0,
         "attention.key_length": 2 * HEAD, "attention.value_length": 2 * HEAD,
         "attention.key_length_swa": HEAD, "attention.value_length_swa": HEAD,
         "rope.dimension_count": 2 * HEAD, "rope.dimension_count_swa": HEAD,
         "rope.freq_base_swa": 1e4, "embedding_length_per_layer_input": 0,
         "attention.shared_kv_layers": 0},
        layers=4, tied=True,
    ),
}  # fmt: skip
TUNED = [name for name, case in CASES.items() if case.tuned]
# At the published sizes. dense-yarn.golden.npz has transformers' gain and frequencies for each.
YARNS = {
    name: {
        "model_type": "llama", "hidden_size": 128, "intermediate_size": 8, "num_hidden_layers": 1,
        "num_attention_heads": 2, "max_position_embeddings": 131072, "rope_theta": 150000.0,
        "rope_scaling": _yarn(4096)[0] | {"factor": 32.0} | own,
    }
    for name, own in {
        "rounded": {},
        "gpt-oss": {"truncate": False, "beta_fast": 32.0, "beta_slow": 1.0},
        "stated": {"attention_factor": 0.8, "beta_fast": 16.0, "beta_slow": 2.0},
        "mscale": {"mscale": 1.0, "mscale_all_dim": 0.707},
    }.items()
}  # fmt: skip


def _layer(architecture: str, layer: int) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Each weight's name in GGUF, its name in transformers, and its shape."""
    is_lfm2, is_gemma = architecture == "lfm2", "gemma" in architecture
    is_full = architecture == "gemma4" and not _GEMMA4_SLIDES[layer]
    size, kv_heads = (2 * HEAD, 1) if is_full else (HEAD, KV_HEADS)
    yield "attn_norm", "operator_norm" if is_lfm2 else "input_layernorm", (WIDTH,)
    if is_lfm2 and layer != 1:
        yield "shortconv.in_proj", "conv.in_proj", (3 * WIDTH, WIDTH)
        yield "shortconv.conv", "conv.conv", (WIDTH, 3)
        yield "shortconv.out_proj", "conv.out_proj", (WIDTH, WIDTH)
    else:
        heads = {"q": HEADS, "k": kv_heads} | ({} if is_full else {"v": kv_heads})
        for part, count in (
            {"qkv": sum(heads.values())} if architecture == "phi3" else heads
        ).items():
            yield f"attn_{part}", f"self_attn.{part}_proj", (count * size, WIDTH)
        for part in "qk" if architecture in ("lfm2", "gemma4") else "":
            yield f"attn_{part}_norm", f"self_attn.{part}_{'layer' * is_lfm2}norm", (size,)
        yield "attn_output", f"self_attn.{'out' if is_lfm2 else 'o'}_proj", (WIDTH, HEADS * size)
    if is_gemma:
        yield "post_attention_norm", "post_attention_layernorm", (WIDTH,)
        yield "ffn_norm", "pre_feedforward_layernorm", (WIDTH,)
        yield "post_ffw_norm", "post_feedforward_layernorm", (WIDTH,)
    else:
        yield "ffn_norm", "ffn_norm" if is_lfm2 else "post_attention_layernorm", (WIDTH,)
    if architecture == "phi3":
        yield "ffn_up", "mlp.gate_up_proj", (2 * FFN, WIDTH)
    for part, number in [("down", 2)] + [("gate", 1), ("up", 3)] * (architecture != "phi3"):
        theirs = f"feed_forward.w{number}" if is_lfm2 else f"mlp.{part}_proj"
        yield f"ffn_{part}", theirs, (WIDTH, FFN) if part == "down" else (FFN, WIDTH)
    if architecture == "gemma4":
        yield "layer_output_scale", "layer_scalar", (1,)


def layout(name: str) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    case = CASES[name]
    yield "token_embd", "model.embed_tokens", (VOCABULARY, WIDTH)
    is_lfm2 = case.architecture == "lfm2"
    ours, theirs = ("token_embd_norm", "embedding_norm") if is_lfm2 else ("output_norm", "norm")
    yield ours, f"model.{theirs}", (WIDTH,)
    if not case.tied:
        yield "output", "lm_head", (VOCABULARY, WIDTH)
    for layer in range(case.layers):
        for ours, theirs, shape in _layer(case.architecture, layer):
            yield f"blk.{layer}.{ours}", f"model.layers.{layer}.{theirs}", shape


def _tensors(name: str) -> tuple[Json, Json]:
    """As the GGUF holds them, and as the folder does."""
    from tests.oracles import seeded

    architecture = CASES[name].architecture
    k_norm = 0.5 if architecture == "gemma4" else 1  # its scores are unscaled
    gains = {"token_embd": 3, "output": 3, "attn_q": 1.5, "attn_qkv": 1.3, "attn_k_norm": k_norm}
    weights, folder = seeded.Weights(architecture, {}, gains), {}
    for ours, theirs, shape in layout(name):
        if len(shape) == 1:
            weights.norm(ours, *shape, signed="." not in ours)
        else:
            weights.matrix(ours, *shape)
        values = weights.tensors[f"{ours}.weight"].values()
        # What llama.cpp's converter does, undone.
        if re.search("attn_[qk]$", ours) and not re.match("gemma|lfm2", architecture):
            values = values.reshape(-1, HEAD // 2, 2, WIDTH).swapaxes(1, 2).reshape(shape)
        if ours.endswith("norm") and architecture == "gemma2":
            values = values - 1
        if ours.endswith("shortconv.conv"):
            values = values[:, None]
        folder[theirs if theirs.endswith("scalar") else f"{theirs}.weight"] = values.copy()
    for layer in range(CASES[name].layers) if name == "granite4" else ():
        mlp = f"model.layers.{layer}.%s.weight"
        gate, up, down = (folder.pop(mlp % f"mlp.{part}_proj") for part in ("gate", "up", "down"))
        folder[mlp % "shared_mlp.input_linear"] = np.vstack([gate, up])
        folder[mlp % "shared_mlp.output_linear"] = down
    if "short_factor" in CASES[name].config.get("rope_scaling", {}):
        for kind in "short", "long":
            weights.vector(f"rope_factors_{kind}", np.array(LONG_ROPE[f"{kind}_factor"]))
    if architecture == "gemma4":
        weights.vector("rope_freqs", np.where(np.arange(HEAD) < HEAD // 4, 1, 1e30))
    return weights.tensors, folder


def config_of(name: str, cases: dict[str, Case] = CASES) -> Json:
    case = cases[name]
    config = {
        "num_hidden_layers": case.layers, "max_position_embeddings": CONTEXT, "hidden_size": WIDTH,
        "intermediate_size": FFN, "num_attention_heads": HEADS, "rope_theta": 500.0,
        "num_key_value_heads": KV_HEADS, "rms_norm_eps": 1e-5, "vocab_size": VOCABULARY,
        "tie_word_embeddings": case.tied, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
    } | case.config  # fmt: skip
    return {k: v for k, v in config.items() if v is not None or k == "sliding_window"}


def metadata_of(case: Case) -> Json:
    """A setting that is None is left out."""
    from tests.oracles import small_vocabularies
    from tests.oracles.model_file import prefixed

    settings = {
        "block_count": case.layers, "context_length": CONTEXT, "embedding_length": WIDTH,
        "feed_forward_length": FFN, "attention.head_count": HEADS, "rope.freq_base": 500.0,
        "attention.head_count_kv": KV_HEADS, "attention.layer_norm_rms_epsilon": 1e-5,
    } | case.settings  # fmt: skip
    stated = {key: value for key, value in settings.items() if value is not None}
    metadata = prefixed(case.architecture, stated) | small_vocabularies.llama(VOCABULARY)
    return metadata | {"general.architecture": case.architecture}


def write_both(path: Path, model: Any, config: Json, tensors: Json) -> None:
    """The `ModelFile` as PATH.gguf, and the rest with its tokenizer as PATH/."""
    from safetensors.numpy import save_file

    from tests.oracles import folders

    model.write(path.with_name(f"{path.name}.gguf"))
    path.mkdir()
    save_file(tensors, path / "model.safetensors")
    for stem, document in ("config", config), ("tokenizer", folders._tokenizer(model.metadata)):
        (path / f"{stem}.json").write_text(json.dumps(document))


def write(name: str, folder: Path) -> None:
    from tests.oracles.model_file import ModelFile

    ours, theirs = _tensors(name)
    write_both(folder / name, ModelFile(metadata_of(CASES[name]), ours), config_of(name), theirs)


def first_pairs(name: str) -> dict[str, Pair]:
    """For each matrix of the layers, in the order of transformers. No scale is applied yet."""
    seeded, rank = adapter_cases.seeded, adapter_cases.RANK
    return {
        ours: Pair(seeded(f"{ours} a", rank, shape[1]), seeded(f"{ours} b", shape[0], rank))
        for ours, _, shape in layout(name)
        if ours.startswith("blk") and len(shape) == 2 and not ours.endswith(".conv")
    }


def adapter(name: str, network: Any) -> Adapter:
    alpha, scale = adapter_cases.ALPHA, adapter_cases.ALPHA / adapter_cases.RANK
    pairs = {layer: Pair(a, b * scale) for layer, (a, b) in first_pairs(name).items()}
    return Adapter("seeded", network, pairs, alpha, interleaved=False)
