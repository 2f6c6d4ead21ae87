"""The code of the README and of docs/ runs as it is printed, each page from top to bottom.

Small models stand in for those on the Hub. A block marked `py` is not a program for the browser.
"""

import ast
import inspect
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import tablm
from tablm import browser
from tablm.lab import reference
from tablm.storage.hub import ENCODER_NAMES, SHORT_NAMES
from tablm.training.config import PRESETS
from tests.browser.remote import Remote
from tests.browser.runs import delete_all_runs
from tests.browser.support import fetch
from tests.oracles import towers

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)
PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    if BLOCK.search(path.read_text("utf-8"))
]
ON_THE_HUB = {
    **{"/".join(place): "stand-in.gguf" for place in SHORT_NAMES.values()},
    **{
        f"HuggingFaceTB/SmolLM2-135M-Instruct/{name}": f"qwen2/{name}"
        for name in ("config.json", "model.safetensors", "tokenizer.json")
    },
    **{
        f"{towers.REAL}/{name}": f"smolvlm/{name}"
        for name in ("model.safetensors", *(f"{stem}.json" for stem in towers.DOCUMENTS))
    },
    **{
        f"{repository}/{name}": f"encoders/{'bert-reranker' if 'marco' in short else 'bert'}/{name}"
        for short, (repository, _) in ENCODER_NAMES.items()
        for name in ("config.json", "model.safetensors", "tokenizer.json")
        + ("modules.json", "1_Pooling/config.json") * ("marco" not in short)
    },
}


@pytest.fixture(scope="module")
def files(library, tmp_path_factory):
    """What the samples find under files/."""
    from scripts.make_shards import main as make_shards
    from tests.oracles import encoders, small_models, training_cases
    from tests.oracles.small_vocabularies import LLAMA_TEMPLATE

    metadata = {
        "tokenizer.chat_template": "{{ 'Use a tool.' if tools }}" + LLAMA_TEMPLATE,
        "general.sampling.temp": 0.0,  # so that every run is the same
    }
    folder = tmp_path_factory.mktemp("files")
    (text := tmp_path_factory.mktemp("corpus") / "text.txt").write_text(
        training_cases.text(), "utf-8"
    )
    make_shards([str(folder), str(text), "--vocab-size=1024", "--shard-tokens=1500"])
    shutil.copy(small_models.write("llama", library / "stand-in.gguf", metadata), folder)
    shutil.copy(ROOT / "tests/oracles/expected/llama.reference.npz", folder)
    for name in "bert", "bert-reranker":
        encoders.write_tiny(name, library / "encoders" / name)
    towers.write("smolvlm", library)
    return folder


@pytest.fixture
def source(page_name):
    return (ROOT / page_name).read_text("utf-8")


@pytest.mark.parametrize("page_name", PAGES)
async def test_the_samples_run(page_name, source, files, hub, monkeypatch):
    await Remote.open(hub, monkeypatch, ON_THE_HUB)
    await delete_all_runs()
    monkeypatch.setattr(sys, "argv", ["story.py", "stand-in.gguf"])
    monkeypatch.setitem(PRESETS, "tabgpt", replace(PRESETS["tiny"], total_tokens=3000))
    (shipped := Path("/tmp/references")).mkdir(exist_ok=True)
    (shipped / "smollm2-135m.npz").write_bytes(await fetch(files + "llama.reference.npz"))
    monkeypatch.setattr(reference, "SHIPPED", shipped)
    site = browser.scope().location.origin + "/"

    names = {"tablm": tablm}
    try:
        for block in BLOCK.finditer(source):
            code = block[1].replace('"files/', f'"{files}')
            code = "\n" * source.count("\n", 0, block.start(1)) + code
            code = code.replace("https://example.org/tablm/", site)
            program = compile(code, page_name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.isawaitable(running := eval(program, names)):
                await running
    finally:
        for value in names.values():
            if isinstance(value, tablm.Run):
                await value.discard()
            elif isinstance(value, tablm.Model):
                value.close()
        await delete_all_runs()
