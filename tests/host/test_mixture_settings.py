"""What the mixtures of experts refuse, in their settings and among a folder's tensors."""

import pytest

import tablm
from tablm import models
from tablm.formats.gguf import Header, TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tests.oracles import dense, mixtures


def network_of(name, config, metadata):
    stated = models.translate(mixtures.config_of(name) | config, "config.json")
    embedding = {"token_embd.weight": TensorInfo("", (dense.VOCABULARY, dense.WIDTH), "F32", 0)}
    header = Header(stated.metadata | metadata, embedding)
    return models.from_gguf(Hyperparameters(header, "m", stated.rope_freqs))


@pytest.mark.parametrize(
    ("name", "config", "metadata", "cause"),
    [
        ("qwen3moe", {"norm_topk_prob": False}, {}, "norm_topk_prob"),
        ("qwen3moe", {"mlp_only_layers": [0]}, {}, "mlp_only_layers"),
        ("qwen3moe", {"num_experts_per_tok": 8}, {}, "expert_used_count cannot be 8"),
        ("qwen3moe", {"num_experts": 5000}, {}, "3 of 5000 experts"),
        ("qwen3moe", {"moe_intermediate_size": 35}, {}, "no multiple of 4"),
        ("qwen3moe", {}, {"qwen3moe.expert_weights_scale": 2.5}, "expert_weights_scale"),
        ("lfm2moe", {}, {"lfm2moe.expert_gating_func": 1}, "expert_gating_func"),
        ("lfm2moe", {"routed_scaling_factor": 2}, {}, "routed_scaling_factor"),
        ("gpt-oss", {"swiglu_limit": 5.0}, {}, "swiglu_limit"),
        ("gpt-oss", {"quantization_config": {"quant_method": "mxfp4"}}, {}, "or a GGUF file"),
    ],
)
def test_what_cannot_be_followed_is_refused(name, config, metadata, cause):
    with pytest.raises(tablm.Error, match=cause):
        network_of(name, config, metadata)


@pytest.mark.parametrize(
    ("rows", "cause"), [({0: 8, 2: 8}, "lacks its expert 1"), ({0: 8, 1: 4}, "1.up_proj.* differs")]
)
def test_a_folder_with_a_wrong_expert(rows, cause):
    names = {f"model.layers.0.mlp.experts.{at}.up_proj.weight": n for at, n in rows.items()}
    tensors = {name: TensorInfo(name, (n, 4), "F32", 0) for name, n in names.items()}
    with pytest.raises(tablm.FormatError, match=cause):
        models.families()["qwen3moe"].spellings().stack_experts(tensors)
