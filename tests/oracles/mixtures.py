"""Small random mixtures of experts, each as a GGUF and as a folder laid out as published ones are.

experts-NAME.golden.npz holds, from `remake_mixtures.py`:

    ids                      the prompt
    transformers, llama_cpp  the logits of its last ROWS positions: from the folder, from the GGUF
    loss, gradient/WEIGHT    from PEFT, with `first_pairs`, on the `tokens` of dense.TEXT
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tablm.formats.adapter_files import Pair
from tests.oracles import adapter_cases, dense
from tests.oracles.dense import FFN, HEAD, HEADS, KV_HEADS, VOCABULARY, WIDTH, Case, Json

EXPERTS, USED, HIDDEN, WINDOW = 7, 3, 36, 19
Layout = Iterator[tuple[str, str, tuple[int, ...]]]  # GGUF's name, transformers', and the shape

_COUNTS = {"num_experts": EXPERTS, "num_experts_per_tok": USED, "moe_intermediate_size": HIDDEN}
_SETTINGS = {
    "expert_count": EXPERTS, "expert_used_count": USED, "expert_feed_forward_length": HIDDEN,
}  # fmt: skip
_HEAD = {"attention.key_length": HEAD, "attention.value_length": HEAD}
_GPT_OSS = {
    "model_type": "gpt_oss", "num_local_experts": EXPERTS, "num_experts_per_tok": USED,
    "intermediate_size": HIDDEN, "head_dim": HEAD, "sliding_window": WINDOW,
}  # fmt: skip
_YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 64}
CASES = {
    "qwen3moe": Case(
        "qwen3moe", {"model_type": "qwen3_moe", "norm_topk_prob": True, **_COUNTS}, _HEAD
    ),
    "qwen35moe": Case(
        "qwen35moe",
        {"model_type": "qwen3_5_moe_text", **_COUNTS, "intermediate_size": None, "head_dim": HEAD,
         "shared_expert_intermediate_size": FFN, "linear_num_key_heads": 2,
         "linear_num_value_heads": 2, "linear_key_head_dim": HEAD, "linear_value_head_dim": HEAD,
         "layer_types": ["linear_attention", "full_attention"], "rope_theta": None,
         "rope_parameters": {"rope_type": "default", "rope_theta": 500.0,
                             "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}},
        {**_HEAD, "feed_forward_length": None, "expert_shared_feed_forward_length": FFN,
         "full_attention_interval": 2, "rope.dimension_count": HEAD // 2,
         "rope.dimension_sections": [2, 1, 1, 0], "ssm.conv_kernel": 4, "ssm.state_size": HEAD,
         "ssm.group_count": 2, "ssm.time_step_rank": 2, "ssm.inner_size": 2 * HEAD},
    ),
    "gemma4": Case(
        "gemma4",
        dense.CASES["gemma4"].config | {
            "model_type": "gemma4_text", "hidden_size_per_layer_input": 0, "enable_moe_block": True,
            "num_experts": EXPERTS, "top_k_experts": USED, "moe_intermediate_size": HIDDEN,
        },
        dense.CASES["gemma4"].settings, layers=4, tied=True,
    ),
    "granitemoe": Case(
        "granitemoe",
        dense.CASES["granite"].config | {
            "model_type": "granitemoe", "num_local_experts": EXPERTS, "num_experts_per_tok": USED,
            "intermediate_size": HIDDEN,
        },
        dense.CASES["granite"].settings
        | {"feed_forward_length": HIDDEN, "expert_feed_forward_length": None},
        tied=True,
    ),
    "lfm2moe": Case(
        "lfm2moe",
        {"model_type": "lfm2_moe", **_COUNTS, "num_dense_layers": 1, "norm_eps": 1e-5,
         "layer_types": ["conv", "full_attention", "conv"], "rms_norm_eps": None},
        dense.CASES["lfm2"].settings | {"leading_dense_block_count": 1, "expert_gating_func": 2},
        layers=3, tied=True,
    ),
    # llama.cpp always rounds the ends of YaRN's ramp, and the published folder says not to.
    "gpt-oss": Case(
        "gpt-oss",
        _GPT_OSS | {"rope_scaling": _YARN | {"truncate": True}},
        {**_HEAD, "attention.sliding_window": WINDOW, "rope.scaling.type": "yarn",
         "rope.scaling.factor": 32.0, "rope.scaling.original_context_length": 64},
    ),
    "gpt-oss-unrounded": Case(
        "gpt-oss", _GPT_OSS | {"rope_scaling": _YARN | {"truncate": False}}, in_llama_cpp=False,
        tuned=False,
    ),
}  # fmt: skip
TUNED = [name for name, case in CASES.items() if case.tuned]


def _delta_net() -> Layout:
    yield "attn_qkv", "linear_attn.in_proj_qkv", (6 * HEAD, WIDTH)
    yield "attn_gate", "linear_attn.in_proj_z", (2 * HEAD, WIDTH)
    yield "ssm_beta", "linear_attn.in_proj_b", (2, WIDTH)
    yield "ssm_alpha", "linear_attn.in_proj_a", (2, WIDTH)
    yield "ssm_conv1d", "linear_attn.conv1d", (6 * HEAD, 4)
    yield "ssm_norm", "linear_attn.norm", (HEAD,)
    yield "ssm_out", "linear_attn.out_proj", (WIDTH, 2 * HEAD)
    yield "ssm_a!", "linear_attn.A_log!", (2,)
    yield "ssm_dt.bias", "linear_attn.dt_bias!", (2,)


def _qwen_attention(gated: bool) -> Layout:
    for part, heads in ("q", HEADS * (1 + gated)), ("k", KV_HEADS), ("v", KV_HEADS):
        yield f"attn_{part}", f"self_attn.{part}_proj", (heads * HEAD, WIDTH)
    for part in "qk":
        yield f"attn_{part}_norm", f"self_attn.{part}_norm", (HEAD,)
    yield "attn_output", "self_attn.o_proj", (WIDTH, HEADS * HEAD)


def _without_experts(architecture: str, layer: int) -> Layout:
    if architecture.startswith("qwen"):
        is_35 = architecture == "qwen35moe"
        yield "attn_norm", "input_layernorm", (WIDTH,)
        yield from _delta_net() if is_35 and not layer else _qwen_attention(is_35)
        yield "post_attention_norm" if is_35 else "ffn_norm", "post_attention_layernorm", (WIDTH,)
        return
    is_oss = architecture == "gpt-oss"
    keeps_mlp = architecture == "gemma4" or (architecture, layer) == ("lfm2moe", 0)
    for ours, theirs, shape in dense._layer(architecture.removesuffix("moe"), layer):
        if keeps_mlp or ours not in ("ffn_gate", "ffn_up", "ffn_down"):
            ours = "post_attention_norm" if is_oss and ours == "ffn_norm" else ours
            yield ours, theirs + "!" * theirs.endswith("scalar"), shape
            if is_oss and len(shape) == 2:
                yield f"{ours}.bias", f"{theirs}.bias", shape[:1]


def _experts(architecture: str) -> Layout:
    """In transformers' names, # stands for each expert. A name with ! takes no ".weight"."""
    inner, outer = (EXPERTS, HIDDEN, WIDTH), (EXPERTS, WIDTH, HIDDEN)
    router, gate, up, down = {
        "qwen3moe": ["mlp.gate", *(f"mlp.experts.#.{p}_proj" for p in ("gate", "up", "down"))],
        "qwen35moe": ["mlp.gate", *["mlp.experts.gate_up_proj!"] * 2, "mlp.experts.down_proj!"],
        "gpt-oss": ["mlp.router", *["mlp.experts.gate_up_proj!"] * 2, "mlp.experts.down_proj!"],
        "gemma4": ["router.proj", None, "experts.gate_up_proj!", "experts.down_proj!"],
        "lfm2moe": ["feed_forward.gate", *(f"feed_forward.experts.#.w{n}" for n in (1, 3, 2))],
        "granitemoe": [
            f"block_sparse_moe.{p}"
            for p in ("router.layer", *["input_linear"] * 2, "output_linear")
        ],
    }[architecture]
    yield "ffn_gate_inp", router, (EXPERTS, WIDTH)
    if gate:
        yield from (("ffn_gate_exps", gate, inner), ("ffn_up_exps", up, inner))
    else:
        yield "ffn_gate_up_exps", up, (EXPERTS, 2 * HIDDEN, WIDTH)
    yield "ffn_down_exps", down, outer
    if architecture == "qwen35moe":
        yield "ffn_gate_inp_shexp", "mlp.shared_expert_gate", (1, WIDTH)
        for part, shape in ("gate", (FFN, WIDTH)), ("up", (FFN, WIDTH)), ("down", (WIDTH, FFN)):
            yield f"ffn_{part}_shexp", f"mlp.shared_expert.{part}_proj", shape
    if architecture == "gemma4":
        yield "ffn_gate_inp.scale", "router.scale", (WIDTH,)
        yield "ffn_down_exps.scale", "router.per_expert_scale!", (EXPERTS,)
        for side, number in ("pre", 2), ("post", 1), ("post", 2):
            yield f"{side}_ffw_norm_{number}", f"{side}_feedforward_layernorm_{number}", (WIDTH,)
    if architecture == "lfm2moe":
        yield "exp_probs_b.bias", "feed_forward.expert_bias!", (EXPERTS,)
    if architecture == "gpt-oss":
        yield "attn_sinks", "self_attn.sinks!", (HEADS,)
        yield "ffn_gate_inp.bias", "mlp.router.bias", (EXPERTS,)
        for part in "gate", "up":
            yield f"ffn_{part}_exps.bias", "mlp.experts.gate_up_proj_bias!", inner[:2]
        yield "ffn_down_exps.bias", "mlp.experts.down_proj_bias!", outer[:2]


def _spelt(name: str) -> str:
    return name.removesuffix("!") if name.endswith(("!", ".bias", ".scale")) else f"{name}.weight"


def layout(name: str) -> Layout:
    case = CASES[name]
    is_lfm2 = case.architecture == "lfm2moe"
    yield "token_embd.weight", "model.embed_tokens.weight", (VOCABULARY, WIDTH)
    ours, theirs = ("token_embd_norm", "embedding_norm") if is_lfm2 else ("output_norm", "norm")
    yield f"{ours}.weight", f"model.{theirs}.weight", (WIDTH,)
    if not case.tied:
        yield "output.weight", "lm_head.weight", (VOCABULARY, WIDTH)
    for layer in range(case.layers):
        experts = () if is_lfm2 and not layer else _experts(case.architecture)
        for ours, theirs, shape in (*_without_experts(case.architecture, layer), *experts):
            yield f"blk.{layer}.{_spelt(ours)}", f"model.layers.{layer}.{_spelt(theirs)}", shape


def _values(architecture: str, name: str, shape: tuple[int, ...]) -> Any:
    from tests.oracles import seeded

    draws = seeded.uniform(f"{architecture} {name}", int(np.prod(shape)), -1, 1).reshape(shape)
    if name.endswith(".bias"):
        return draws / 4
    if len(shape) == 1:
        signs = -1 if name.endswith("ssm_a") else 1 if "blk" in name else np.sign(draws[::-1])
        return (1 + draws / 2) * signs * (0.5 if "k_norm" in name else 1)
    gain = 1 if name.startswith("blk") else 3
    if architecture == "gpt-oss" and re.search("(gate|up|down)_exps", name):
        gain = 0.1 if "down" in name else 5  # so that its limit of 7 is reached
    if architecture == "gemma4" and "gate_inp" in name:
        gain = WIDTH**0.5
    return draws * gain * (3 / shape[-1]) ** 0.5


def _unconverted(architecture: str, name: str, values: Any) -> Any:
    """What llama.cpp's converter does, undone."""
    if architecture == "granitemoe" and re.search(r"attn_[qk]\.", name):
        return values.reshape(-1, HEAD // 2, 2, WIDTH).swapaxes(1, 2).reshape(values.shape)
    if architecture == "qwen35moe" and name.endswith("norm.weight") and "ssm" not in name:
        return values - 1
    if architecture == "gpt-oss" and name.endswith("exps.weight"):
        return values.swapaxes(1, 2)
    if name.endswith("ssm_a"):
        return np.log(-values)
    return values[:, None] if re.search(r"conv(1d)?\.weight", name) else values


def _tensors(name: str) -> tuple[Json, Json]:
    """As the GGUF holds them, and as the folder does."""
    architecture, gguf, folder = CASES[name].architecture, {}, {}
    for ours, theirs, shape in layout(name):
        gguf[ours] = _values(architecture, ours, shape).astype(np.float32)
        values = _unconverted(architecture, ours, gguf[ours])
        if "#" in theirs:
            folder |= {theirs.replace("#", str(at)): each for at, each in enumerate(values)}
        elif theirs not in folder:
            folder[theirs] = values
        elif architecture == "gpt-oss":
            folder[theirs] = np.stack([folder[theirs], values], -1).reshape(*values.shape[:-1], -1)
        else:
            folder[theirs] = np.concatenate([folder[theirs], values], 1)
        gguf[ours] = gguf[ours][0] if "inp_shexp" in ours else gguf[ours]
    if architecture == "gemma4":
        gguf["rope_freqs.weight"] = np.where(np.arange(HEAD) < HEAD // 4, 1, 1e30)
    return gguf, {key: values.copy() for key, values in folder.items()}


def model_file(name: str) -> Any:
    from tests.oracles.model_file import ModelFile

    case = replace(CASES[name], settings=_SETTINGS | CASES[name].settings)
    return ModelFile(dense.metadata_of(case), {}).changed({}, _tensors(name)[0])


def config_of(name: str) -> Json:
    return dense.config_of(name, CASES)


def write(name: str, folder: Path) -> None:
    dense.write_both(folder / name, model_file(name), config_of(name), _tensors(name)[1])


def first_pairs(name: str) -> dict[str, Pair]:
    """For the first layer's attention, whose gradients pass back through all the experts."""
    seeded, rank = adapter_cases.seeded, adapter_cases.RANK
    mixer = r"blk\.0\.(attn_(q|k|v|output|qkv|gate)|ssm_out|shortconv\.\w+_proj)\.weight"
    return {
        ours[:-7]: Pair(seeded(f"{ours} a", rank, shape[1]), seeded(f"{ours} b", shape[0], rank))
        for ours, _, shape in layout(name)
        if re.fullmatch(mixer, ours)
    }
