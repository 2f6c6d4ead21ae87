"""The pytest plugin that gives tests their models. `goldens.py` describes the expected values."""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
import safetensors.numpy

from tests.harness.hub import FakeHub, State
from tests.oracles import adapter_cases, encoders, goldens, small_models, towers, training_cases
from tests.oracles import drafters as drafter_files
from tests.oracles import library as model_library
from tests.oracles import smollm2 as smollm2_model
from tests.oracles.cache import cached
from tests.oracles.small_vocabularies import LLAMA_TEMPLATE


def _version(modules: list[str], models: list[str]) -> str:
    """Changes with the code and goldens of a cached folder, so that a stale one is not used."""
    sources = [Path(__file__).with_name(f"{module}.py") for module in ("model_file", *modules)]
    files = [*sources, *map(goldens.path, models)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


@pytest.fixture(scope="session")
def models() -> Path:
    """A folder with NAME.gguf and NAME.golden.npz for each name in `small_models.SPECS`."""

    def fill(folder: Path) -> None:
        for name in small_models.SPECS:
            goldens.install(name, small_models.build(name), folder / f"{name}.gguf")

    version = _version(["seeded", "small_models", "small_vocabularies"], list(small_models.SPECS))
    return cached(f"models-{version}", fill)


@pytest.fixture(scope="session")
def tool_user(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The small Llama, with a template that has a place for tools."""
    calls = """{{ 'Use a tool.' if tools }}
    {%- for message in messages %}{% for call in message.tool_calls or () %}
    {{- {"name": call.function.name, "parameters": call.function.arguments} | tojson }}
    {%- endfor %}{% endfor %}"""
    path = tmp_path_factory.mktemp("tool-user") / "llama.gguf"
    return small_models.write("llama", path, {"tokenizer.chat_template": calls + LLAMA_TEMPLATE})


@pytest.fixture(scope="session")
def searchers(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the small embedder bert/, and the small bert-reranker/."""
    folder = tmp_path_factory.mktemp("searchers")
    for name in ("bert", "bert-reranker"):
        encoders.write_tiny(name, folder / name)
    return folder


@pytest.fixture(scope="session")
def seers(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the small SmolVLM and Qwen3.5 of `towers.py`."""
    folder = tmp_path_factory.mktemp("seers")
    for name in ("smolvlm", "qwen35"):
        towers.write(name, folder)
    return folder


@pytest.fixture(scope="session")
def drafters(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the files of `drafters.py`, and their golden."""
    drafter_files.fill(folder := tmp_path_factory.mktemp("drafters"))
    shutil.copy(goldens.path("drafters"), folder)
    return folder


@pytest.fixture(scope="session")
def library(models: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the files of `library.py`."""
    folder = tmp_path_factory.mktemp("library")
    model_library.fill(folder, models)
    return folder


@pytest.fixture(scope="session")
def fake_hub(library: Path) -> Iterator[FakeHub]:
    with FakeHub(library) as hub:
        yield hub


@pytest.fixture
def hub(fake_hub: FakeHub) -> str:
    """The URL of a Hub that holds nothing yet, and can serve the files of `library`."""
    fake_hub.state, fake_hub.log = State(), []
    return fake_hub.url


@pytest.fixture(scope="session")
def training(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the text and the goldens of `training_cases`, and all of tests/stored/."""
    folder = tmp_path_factory.mktemp("training")
    (folder / "text.txt").write_text(training_cases.text(), "utf-8")
    shutil.copy(Path(__file__).parents[2] / "examples" / "nanogpt.py", folder)
    runs = (f"training-{case}" for case in training_cases.CASES)
    for name in ("saved-models", "gradients", "nanogpt", *runs):
        shutil.copy(goldens.path(name), folder)
    shutil.copytree(Path(__file__).parents[1] / "stored", folder, dirs_exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def adapters(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the goldens of `adapter_cases`, and its model as pretrained.safetensors."""
    folder, (weights, metadata) = tmp_path_factory.mktemp("adapters"), adapter_cases.pretrained()
    safetensors.numpy.save_file(weights, folder / "pretrained.safetensors", metadata)
    for name in ("exports", "methods", *(f"adapter-{case}" for case in adapter_cases.NAMES)):
        shutil.copy(goldens.path(name), folder)
    shutil.copytree(Path(__file__).parents[1] / "stored", folder, dirs_exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def smollm2() -> Path:
    """A folder with SmolLM2-135M-Instruct in Q8_0 as model.gguf, and model.golden.npz."""

    def fill(folder: Path) -> None:
        goldens.install("smollm2", smollm2_model.build(), folder / "model.gguf")

    return cached(f"smollm2-{_version(['smollm2'], ['smollm2'])}", fill)


@pytest.fixture(scope="session")
def smollm2_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """SmolLM2-135M-Instruct as it is published."""
    folder = tmp_path_factory.mktemp("SmolLM2", numbered=False)
    for name in smollm2_model.FILES:
        shutil.copy(smollm2_model.download(name), folder / name)
    return folder
