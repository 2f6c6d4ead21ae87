"""The sizes that towers give pictures, which file holds one, and its kernels on a real GPU."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tablm import gpu
from tablm.formats.gguf import Header, TensorInfo, read_header
from tablm.formats.hyperparameters import Hyperparameters
from tablm.loading import weights
from tablm.storage.choosing import tower_for
from tablm.text import tokenizer_from_gguf
from tablm.text.template import TILE_ID, ChatTemplate, Expansions
from tablm.tuning.profiles import profile_for
from tablm.vision.gemma4 import Gemma4
from tablm.vision.qwen35 import Qwen35
from tablm.vision.runner import Runner
from tablm.vision.smolvlm import SmolVLM
from tests.host import paper_gpu
from tests.host.scripted import run
from tests.host.test_dataset import synchronous
from tests.oracles import downloads, goldens, small_vocabularies, towers

FAMILIES = {"gemma4-280": Gemma4, "qwen35": Qwen35, "smolvlm": SmolVLM}


def tower_of(name, width=768):
    settings = {
        "embedding_length": width, "attention.head_count": 12, "block_count": 1,
        "patch_size": towers.CASES[name].patch, "image_size": towers.SIZES["idefics3"],
        "preproc_image_size": towers.SMOL_LONGEST,
    }  # fmt: skip
    metadata = {"general.architecture": "clip"} | {
        f"clip.vision.{k}": v for k, v in settings.items()
    }
    shapes = {"blk.0.ffn_up.weight": (4 * width, width), "position_embd.weight": (20480, width)}
    tensors = {key: TensorInfo(key, shape, "F16", 0) for key, shape in shapes.items()}
    model = SimpleNamespace(config=SimpleNamespace(width=1536))
    return FAMILIES[name](Hyperparameters(Header(metadata, tensors), name, None), model)


@pytest.mark.parametrize("name", towers.RESIZING)
def test_sizes_are_those_of_transformers(name):
    tower, expected = tower_of(name), np.load(goldens.path("towers"))[f"{name}.sizes"]
    assert [[*tower.layout(*each, None).sizes[-1]] for each in towers.shapes()] == expected.tolist()


@pytest.mark.parametrize("name", towers.RESIZING)
def test_a_bound_holds_for_any_shape(name):
    tower, least = tower_of(name), 16 if name == "smolvlm" else 1
    for shape in *towers.shapes(), (16000, 1), (1, 16000):
        for most in least, 17, 64, 65, 280, 10**6:
            layout = tower.layout(*shape, most)
            assert 0 < layout.tokens <= most
            assert tower.bucket(layout.rows * layout.columns)


def test_which_file_beside_a_model_is_its_tower():
    unnamed = [
        "m-Q4_K_M.gguf",
        "m-Q8_0.gguf",
        *(f"mmproj-{t}.gguf" for t in ("BF16", "F16", "F32")),
    ]
    assert tower_for("m-Q4_K_M.gguf", unnamed) == "mmproj-F16.gguf"
    assert tower_for("m-Q4_K_M.gguf", [*unnamed, "other-Q4_K_M.gguf"]) is None
    named = ["a-Q8_0.gguf", "b-Q8_0.gguf", "mmproj-a-f16.gguf", "b.mmproj-Q8_0.gguf"]
    assert [tower_for(main, named) for main in named[:2]] == named[2:]


@synchronous
async def test_a_real_gpu_gets_its_matrix_kernels_and_few_programs(monkeypatch):
    paper_gpu.install(monkeypatch)
    tower, arena = tower_of("gemma4-280"), gpu.Arena(device := paper_gpu.PaperDevice())
    arena.variants = {job: best for job, (best, *_) in profile_for(device)[0].preferences.items()}
    infos = {key: TensorInfo(key, w.shape, "F16", 0) for key, w in tower.parameters().items()}
    weights.allocate(tower, infos, arena)
    runner = Runner(tower, arena, exact=False)
    for shape in towers.shapes()[:8]:
        await runner.run(np.zeros((*tower.layout(*shape, None).sizes[0], 3), np.uint8))
    ((program, _),) = runner._programs.values()
    kernels = {
        step.kernel for step in program.dispatches if step.kernel.startswith(("matmul", "att"))
    }
    assert kernels - {"matmul/add_splits"} == {
        "matmul/matrix",
        "attention/append",
        "attention/matrix",
    }


@pytest.mark.parametrize(
    ("family", "vocabulary", "template", "written"),
    [
        ("gemma4-280", "gemma-4", "google-gemma-4-31B-it", ["<|image>", "<image|>"]),
        ("qwen35", "qwen35", "Qwen3.5-4B", ["<|vision_start|>", "<|vision_end|>"]),
    ],
)
def test_real_templates_frame_a_picture(family, vocabulary, template, written):
    data, tower = downloads.vocabulary(vocabulary).read_bytes(), tower_of(family)

    async def read(offset, length):
        return data[offset : offset + length]

    metadata = dict(run(read_header(read, len(data), vocabulary)).metadata)
    if family == "qwen35":  # llama.cpp's test vocabulary has placeholders for these
        tokens, kinds = (list(metadata[f"tokenizer.ggml.{k}"]) for k in ("tokens", "token_type"))
        tokens[-3:], kinds[-3:] = towers.CASES[family].tokens, [3] * 3
        metadata |= {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds}
    tokenizer = tokenizer_from_gguf(metadata)
    chat = ChatTemplate(downloads.template(template).read_text("utf-8"), tokenizer)
    messages = [
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": tower.marker}]},
        {"role": "assistant", "content": tower.marker},
        {"role": "user", "content": "Hello"},
    ]
    ids = chat.encode(messages, Expansions(tower.marker, [tower.layout(9, 9, None).text]))
    (place,) = (at for at, id in enumerate(ids) if id == TILE_ID)
    assert [tokenizer.decode([ids[place + step]]) for step in (-1, 1)] == written
    assert tokenizer._vocabulary.special[tower.marker] not in ids
    assert tower.filler in tokenizer._vocabulary.special


def test_a_template_that_takes_only_parts_gets_them():
    source = """{% for part in messages[0].content %}
    {{- '<image>' if part.type == 'image' else part.text }}{% endfor %}"""
    tokenizer = tokenizer_from_gguf(small_vocabularies.qwen(512, "qwen2"))
    ids = ChatTemplate(source, tokenizer).encode([{"role": "user", "content": "Hello"}])
    assert tokenizer.decode(ids) == "Hello"


def test_text_imports_no_tower():
    script = "import sys, tablm; tablm.load, tablm.models.families(); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "tablm.generation.model" in imported
    assert not [name for name in imported if name.startswith("tablm.vision")]
