"""What the dense families make of their settings, and which matrices fine-tuning takes."""

import numpy as np
import pytest

import tablm
from tablm import models
from tablm.formats.gguf import Header, TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.training.lora.config import FinetuneConfig, adapted_layers, targets_of
from tests.oracles import dense, goldens


def network_of(config):
    stated = models.translate(config, "config.json")
    embedding = {"token_embd.weight": TensorInfo("", (dense.VOCABULARY, dense.WIDTH), "F32", 0)}
    return models.from_gguf(
        Hyperparameters(Header(stated.metadata, embedding), "m", stated.rope_freqs)
    )


@pytest.mark.parametrize("name", dense.YARNS)
def test_yarn_turns_as_in_transformers(name):
    rotation = network_of(dense.YARNS[name]).config.rotation
    frequencies = rotation.base ** -(np.arange(32) / 32) / rotation.divisors
    with np.load(goldens.path("dense-yarn")) as expected:
        np.testing.assert_allclose([rotation.gain, *frequencies], expected[name], rtol=3e-6)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("granite4", {"layer_types": ["mamba", "attention"]}, "Mamba layers"),
        ("granite4", {"position_embedding_type": "nope"}, "without RoPE"),
        ("granite4", {"num_local_experts": 8}, "num_local_experts"),
        ("granite", {"attn_logit_softcapping": 50}, "caps its attention scores"),
        ("lfm2", {"conv_L_cache": 5}, "convolves 5 tokens"),
        ("lfm2", {"layer_types": ["conv", "sliding_attention", "conv"]}, "layer_types"),
        ("mistral", {"layer_types": ["sliding_attention", "full_attention"]}, "layer_types"),
        ("phi3", {"rope_scaling": {"type": "longrope", "short_factor": [1]}}, "short_factor"),
        ("smollm3", {"no_rope_layers": [1, 0]}, "rope.layers"),
    ],
)
def test_what_cannot_be_followed_is_refused(name, change, cause):
    with pytest.raises(tablm.Error, match=cause):
        network_of(dense.config_of(name) | change)


def chosen(name, targets):
    network = network_of(dense.config_of(name))
    layers = adapted_layers(network.linears(), FinetuneConfig(targets=targets).targets)
    again = FinetuneConfig(targets=targets_of(layers, network.architecture)).targets
    assert adapted_layers(network.linears(), again) == layers  # as for `start_from`
    return {layer.split(".", 2)[2] for layer in layers}


@pytest.mark.parametrize(
    ("name", "targets", "kinds"),
    [
        ("phi3", ["qkv_proj", "gate_up_proj"], "attn_qkv ffn_up"),
        ("phi3", "attention", "attn_qkv attn_output"),
        ("lfm2", ["w1", "w2", "in_proj"], "ffn_gate ffn_down shortconv.in_proj"),
        ("lfm2", ["q_proj", "out_proj"], "attn_q attn_output shortconv.out_proj"),
        (
            "lfm2",
            "attention",
            "attn_q attn_k attn_v attn_output shortconv.in_proj shortconv.out_proj",
        ),
    ],
)
def test_targets_as_peft_names_them(name, targets, kinds):
    assert chosen(name, targets) == set(kinds.split())


@pytest.mark.parametrize(("target", "cause"), [("q_proj", "one matrix"), ("gate_proj", "ffn_up")])
def test_a_part_of_one_of_phis_matrices_is_refused(target, cause):
    with pytest.raises(tablm.UsageError, match=cause):
        chosen("phi3", [target, "down_proj"])


def test_granite_4s_mlp_is_not_saved_under_names_that_peft_would_pass_over():
    adapter = dense.adapter("granite4", network_of(dense.config_of("granite4")))
    with pytest.raises(tablm.UsageError, match=r"Save NAME\.gguf"):
        adapter.file_parts("mine.zip")


def test_a_users_architecture_may_have_the_name_of_a_family_that_is_not_pretrained(monkeypatch):
    monkeypatch.setattr(models, "_users_own", {})
    tablm.architecture("granite")(tablm.nn.Network)
    assert "granite" in models._users_own
    with pytest.raises(tablm.UsageError, match="new name"):
        tablm.architecture("llama")
