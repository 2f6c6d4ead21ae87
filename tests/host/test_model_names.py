"""What users type or paste for a model, and which file of a repository that means."""

import math

import numpy as np
import pytest

import tablm
from tablm.models import translate
from tablm.storage import hub
from tablm.storage.choosing import choose
from tablm.storage.hub import Address
from tests.oracles import folders

PAGE = "https://huggingface.co/a/b-GGUF"
PATHS = [
    "README.md", "imatrix_unsloth.gguf", "mmproj-F16.gguf", "m-BF16.gguf", "m-F16.gguf",
    "m-IQ4_XS.gguf", "m-Q4_0.gguf", "m-Q4_0_4_4.gguf", "m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf",
    "m-UD-Q4_K_XL.gguf", "m.q6_k.gguf", "m-Q6_K_L.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf",
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("a/b-GGUF", Address("a/b-GGUF")),
        ("\u200b 'a / b-GGUF : q4_k_m'\r\n", Address("a/b-GGUF", wanted="q4_k_m")),
        ("hf.co/a/b-GGUF:Q8_0", Address("a/b-GGUF", wanted="Q8_0")),
        ("Qwen/Qwen3.5-0.8B", Address("Qwen/Qwen3.5-0.8B")),
        (f"{PAGE}/", Address("a/b-GGUF")),
        (f"{PAGE}?local-app=llama.cpp#usage", Address("a/b-GGUF")),
        (f"{PAGE}/discussions/3", Address("a/b-GGUF")),
        ("HTTP://www.HuggingFace.co/a/b-GGUF/tree/main", Address("a/b-GGUF")),
        (f"{PAGE}/tree/refs%2Fpr%2F2/Q8_0", Address("a/b-GGUF", "refs/pr/2", folder="Q8_0")),
        (f"{PAGE}?show_file_info=m-Q4_0.gguf", Address("a/b-GGUF", file="m-Q4_0.gguf")),
        (f"{PAGE}/blob/main/my%20m.gguf", Address("a/b-GGUF", file="my m.gguf")),
        (f"{PAGE}/resolve/v1/Q/m.gguf?download=true", Address("a/b-GGUF", "v1", file="Q/m.gguf")),
        (f"{PAGE}/raw/main/m.gguf", Address("a/b-GGUF", file="m.gguf")),
        ("files/folder", None),
        ("./a/b", None),
        ("../b", None),
        ("models/tiny.GGUF", None),
        ("models/tiny/", None),
        ("https://example.com/a/b", None),
        ("https://huggingface.co.example.com/a/b", None),
        ("https://huggingface.co/datasets/a/b/resolve/main/t.txt", None),
    ],
)
def test_addresses(text, address):
    assert hub.parse(hub.cleaned(text)) == address


def test_the_page_of_a_dataset_file_stands_for_the_file():
    file = "https://huggingface.co/datasets/a/b.c/resolve/main/blob/my%20t.txt"
    assert hub.resolve("hf.co/datasets/a/b.c/blob/main/blob/my%20t.txt") == file
    assert hub.resolve(file) == file


def test_only_the_hub_gets_a_token():
    assert hub.owns(Address("a/b").url("m.gguf"))
    for host in ("huggingface.co.example.com", "huggingface.co@example.com", "cdn.huggingface.co"):
        assert not hub.owns(f"https://{host}/a/b")
    assert not hub.owns("http://huggingface.co/a/b")


@pytest.mark.parametrize(
    ("wanted", "path"),
    [
        ("", "m-Q4_K_M.gguf"),
        ("f16", "m-F16.gguf"),
        ("Q4_0", "m-Q4_0.gguf"),
        ("Q6_K", "m.q6_k.gguf"),
        ("q4_k_xl", "m-UD-Q4_K_XL.gguf"),
        ("UD-Q4_K_M", "m-UD-Q4_K_M.gguf"),
        ("Q8_0", "Q8_0/m-Q8_0-00001-of-00002.gguf"),
        ("M-bf16.gguf", "m-BF16.gguf"),
    ],
)
def test_choosing_a_file(wanted, path):
    assert choose(PATHS, wanted, "a/b", str) == path


def test_a_folder_is_chosen_unless_a_gguf_is_obvious():
    folder = ["config.json", "model.safetensors", "onnx/config.json"]
    assert choose([*folder, "a-F16.gguf", "a-Q8_0.gguf"], "", "a/b", str) == "config.json"
    assert choose([*folder, "a-F16.gguf"], "", "a/b", str) == "a-F16.gguf"
    with pytest.raises(tablm.SourceError, match="no model in a/b"):
        choose(["config.json", "pytorch_model.bin"], "", "a/b", str)


def test_llama_3_turns_as_in_transformers():
    expected = folders.expected()["llama3"]
    divisors = np.array(translate(expected["config"], "config.json").rope_freqs)
    assert {1, 32} < set(divisors.round(6))
    frequencies = 5e5 ** -(np.arange(32) / 32) / divisors
    np.testing.assert_allclose(frequencies, expected["frequencies"], rtol=2e-6)


def test_gemma_configs_in_the_spelling_of_earlier_transformers():
    models = folders.expected()["models"]
    gemma3, gemma4 = models["gemma3"]["config"], models["gemma4"]["config"]
    earlier3 = gemma3 | {
        "rope_parameters": None, "layer_types": None, "rope_theta": 1e6,
        "rope_local_base_freq": 1e4, "rope_scaling": {"rope_type": "linear", "factor": 8},
    }  # fmt: skip
    earlier4 = gemma4 | {"per_layer_config": None, "global_head_dim": 64}
    assert translate(earlier3, "") == translate(gemma3, "")
    assert translate(earlier4, "") == translate(gemma4, "")
    scale = translate(gemma3 | {"query_pre_attn_scalar": 168}, "").metadata[
        "gemma3.attention.scale"
    ]
    assert math.isclose(scale, 1 / math.sqrt(168))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "mamba"}, "'mamba'.*gemma3.*Adding a family"),
        ({"hidden_act": "relu"}, "activation 'relu'"),
        ({"use_sliding_window": True}, "sliding window"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 4}}, "dynamic"),
        ({"hidden_size": None}, "hidden_size is missing"),
    ],
)
def test_a_config_that_would_be_misread_is_refused(change, cause):
    with pytest.raises(tablm.Error, match=cause):
        translate(folders.expected()["models"]["qwen2"]["config"] | change, "config.json")
