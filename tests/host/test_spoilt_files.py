"""Whatever is done to a file, its reader gives a result or a `tablm.Error`, and reads little."""

import asyncio
import contextlib
import io
import json
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tablm
from tablm import models
from tablm.formats import gguf, safetensors
from tablm.formats.hyperparameters import Hyperparameters
from tablm.lab.npz import read_npz
from tablm.loading.reading import read_contents, whole_model
from tablm.models import translate
from tablm.storage.cache_manifest import Manifest
from tablm.storage.model_files import ModelFiles
from tablm.text import tokenizer_from_json
from tablm.text.template import ChatTemplate
from tablm.training.checkpoint import Checkpoint
from tablm.training.data.origins import BytesSource
from tests.host.mutations import ODD_VALUES, seeded, spoilt_bytes, spoilt_json, spoilt_values
from tests.oracles import dense, folders, small_models

STORED = Path(__file__).parents[1] / "stored"
ARCHITECTURES = ["gemma3", "gemma4", "llama", "qwen2", "qwen3", "qwen35"]
tolerated = contextlib.suppress(tablm.Error)
pytestmark = pytest.mark.filterwarnings("ignore:.*invalid escape sequence")


class Files(ModelFiles):
    def __init__(self, main, contents):
        super().__init__(main, "folder")
        self.contents = contents

    async def _open(self, name):
        if name not in self.contents:
            raise tablm.errors.MissingFileError(name)
        return BytesSource(self.contents[name], name)

    def starting_from(self, main):
        return Files(main, self.contents)


def read(main, contents):
    """All that a load does before it needs a GPU."""

    async def steps():
        return await read_contents(await whole_model(Files(main, contents)), None)

    found = asyncio.run(steps())
    use(found.make_tokenizer(), found.chat_template)
    return found


def use(tokenizer, template=None):
    tokenizer.decode(tokenizer.encode("Hello é<|im_end|>\n", bos=tokenizer.adds_bos, special=True))
    if template:
        ChatTemplate(template, tokenizer).encode([{"role": "user", "content": "Hello"}])


def with_header(data, header):
    (length,) = struct.unpack_from("<Q", data)
    return struct.pack("<Q", len(header)) + header + data[8 + length :]


def header_of(data):
    return json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])


def spoilt_safetensors(data):
    header = header_of(data)
    in_json = spoilt_json(header).map(lambda text: with_header(data, text))
    return in_json | spoilt_bytes(data, struct.unpack_from("<Q", data)[0])


@pytest.fixture(scope="module")
def folder(library):
    return {path.name: path.read_bytes() for path in (library / "qwen3").iterdir()}


def test_the_files_are_sound_before_they_are_spoilt(models, folder):
    assert read("m.gguf", {"m.gguf": (models / "qwen2.gguf").read_bytes()}).chat_template
    assert read("config.json", folder).chat_template
    assert read("m", {"m": (STORED / "llama-v1.safetensors").read_bytes()}).tokenizer_json


@seeded
@given(data=st.data())
def test_gguf_bytes(models, data):
    content = (models / "qwen2.gguf").read_bytes()
    end = content.index(b"blk.1.ffn_down") + 60
    with tolerated:
        read(
            "m.gguf", {"m.gguf": data.draw(spoilt_bytes(content, end) | spoilt_bytes(content, 900))}
        )


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_gguf_setting_with_each_odd_value(name):
    model = small_models.build(name)
    tensors = {n: gguf.TensorInfo(n, t.data.shape, "F32", 0) for n, t in model.tensors.items()}
    for key in (key for key in model.metadata if key.startswith(f"{name}.")):
        for value in ODD_VALUES:
            header = gguf.Header(model.metadata | {key: value}, tensors)
            with tolerated:
                models.from_gguf(Hyperparameters(header, "m.gguf", None))


@seeded
@given(data=st.data())
def test_any_file_of_a_folder(folder, data):
    name = data.draw(st.sampled_from(sorted(folder)))
    content = folder[name]
    ways = (
        spoilt_json(json.loads(content)) if name.endswith("json") else spoilt_safetensors(content)
    )
    with tolerated:
        read("config.json", folder | {name: data.draw(ways | spoilt_bytes(content, 3000))})


@seeded
@given(data=st.data())
def test_the_config_of_each_architecture(data):
    saved = folders.expected()
    configs = [each["config"] for each in (*saved["models"].values(), saved["llama3"])]
    configs += map(dense.config_of, dense.CASES)
    for config in configs:
        with tolerated:
            stated = translate(data.draw(spoilt_values(config)), "config.json")
            embedding = {"token_embd.weight": gguf.TensorInfo("", (8, 8), "F32", 0)}
            header = gguf.Header(stated.metadata, embedding)
            models.from_gguf(Hyperparameters(header, "folder", stated.rope_freqs))


@seeded
@given(data=st.data())
def test_tokenizer_json(library, data):
    content = (
        library / data.draw(st.sampled_from(["qwen3", "gemma4"])) / "tokenizer.json"
    ).read_bytes()
    with tolerated:
        use(
            tokenizer_from_json(data.draw(spoilt_json(json.loads(content)) | spoilt_bytes(content)))
        )


@seeded
@given(data=st.data())
def test_a_saved_model(data):
    content = (STORED / "llama-v1.safetensors").read_bytes()
    header = header_of(content)

    def with_config(text):
        metadata = header["__metadata__"] | {"config": text.decode()}
        return with_header(content, json.dumps(header | {"__metadata__": metadata}).encode())

    settings = spoilt_json(json.loads(header["__metadata__"]["config"])).map(with_config)
    with tolerated:
        read("m.safetensors", {"m.safetensors": data.draw(settings | spoilt_safetensors(content))})


@seeded
@given(data=st.data())
def test_a_checkpoint(data):
    """Even without its checksum, which is the first defence."""
    export = (STORED / "run-v1.tablm").read_bytes()
    start, end = header_of(export)["checkpoint"]["data_offsets"]
    content = export[8 + struct.unpack_from("<Q", export)[0] :][start:end]
    header, body = header_of(content), content[8 + struct.unpack_from("<Q", content)[0] :]

    def with_record(text):
        offsets = [len(body), len(body) + len(text)]
        record = {"dtype": "U8", "shape": [len(text)], "data_offsets": offsets}
        return with_header(content, json.dumps(header | {"record": record}).encode()) + text

    async def snapshot(content):
        return await (await Checkpoint.open(BytesSource(content, "checkpoint"))).snapshot(
            tablm.training.Config()
        )

    record = json.loads(body[slice(*header["record"]["data_offsets"])])
    assert len(asyncio.run(snapshot(with_record(json.dumps(record).encode()))).history.steps) == 5
    with tolerated:
        asyncio.run(
            snapshot(data.draw(spoilt_json(record).map(with_record) | spoilt_safetensors(content)))
        )


@seeded
@given(data=st.data())
def test_an_npz(data):
    """The archive, or an array inside a sound archive, whose checksum would otherwise tell."""

    def archive(member):
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as writer:
            writer.writestr(zipfile.ZipInfo("x.npy"), member)
        return file.getvalue()

    np.save(array := io.BytesIO(), np.ones((3, 4)))
    sound = array.getvalue()
    assert read_npz(archive(sound), "x.npz")["x"].sum() == 12
    with tolerated:
        read_npz(
            data.draw(spoilt_bytes(archive(sound)) | spoilt_bytes(sound, 80).map(archive)), "x"
        )


@seeded
@given(spoilt_json(json.loads((STORED / "cache-v1.json").read_bytes())))
def test_a_cache_manifest(content):
    with tolerated:
        found = Manifest.decode(content)
        assert not found or all(isinstance(file.id, str) for file in found.files.values())


@contextlib.contextmanager
def allocating_little(most=40e6):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("reader", "start", "cause"),
    [
        (gguf, struct.pack("<4sIQQ", b"GGUF", 3, 2**40, 0), "claims"),
        (gguf, struct.pack("<4sIQQQ", b"GGUF", 3, 0, 1, 2**33), "claims"),
        (gguf, struct.pack("<4sIQQQ1sIIQ", b"GGUF", 3, 0, 1, 1, b"k", 9, 0, 10**8), "items"),
        (gguf, struct.pack("<4sIQQQ1sIIQ", b"GGUF", 3, 0, 1, 1, b"k", 9, 9, 1), "type 9"),
        (safetensors, struct.pack("<Q", 2**31) + b"{", "does not fit"),
    ],
)
def test_a_huge_claim_in_a_huge_file_is_refused_at_once(reader, start, cause):
    async def endless(offset, length):
        return start[offset : offset + length].ljust(length, b"\0")

    with allocating_little(3e6), pytest.raises(tablm.FormatError, match=cause):
        asyncio.run(reader.read_header(endless, 1 << 36, "huge"))


def doubling(start, step):
    loop = f"{{% for _ in range(99) %}}{{% set n.v = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(v={start}) %}}{loop}{{{{ n.v }}}}"


@pytest.mark.parametrize(
    "source",
    [
        "{% set s = 'a' * 1000000 %}{% for _ in range(9999) %}{{ s }}{% endfor %}",
        doubling("'a'", "n.v ~ n.v"),
        doubling("'a'", "n.v + n.v"),
        doubling("'a' * 99", "[n.v, n.v]"),
        doubling("3", "n.v * n.v"),
        "{{ 'a' * 10**10 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'a' | center(3000000000) }}",
        "{{ 'a'.ljust(3000000000) }}",
        "{{ '%3000000000s' % 'a' }}",
        "{{ '{:>{}}'.format('a', 3000000000) }}",
        "{{ ('a' * 99999) | replace('a', 'b' * 99999) }}",
        "{{ range(4000) | map('string') | join('b' * 999999) }}",
        "{{ lipsum(10**9) }}",
        "{{ " + "(" * 5000 + ")" * 5000 + " }}",
        "{{ " + "9" * 5000 + " }}",
        "{# #}" * 60_000,
    ],
    ids=lambda source: source[-40:],
)
def test_a_template_that_would_fill_the_memory(source, folder):
    template = ChatTemplate(source, tokenizer_from_json(folder["tokenizer.json"]))
    with allocating_little(70e6), pytest.raises(tablm.TemplateError):
        template.encode([{"role": "user", "content": "Hello"}])


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(999) %}{% for b in range(999) %}{% for c in range(999) %}"
        + "{% endfor %}" * 3,
        "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
    ],
    ids=["loops", "a tree of calls", "recursion"],
)
def test_a_template_that_would_not_end(source, folder):
    template = ChatTemplate(source, tokenizer_from_json(folder["tokenizer.json"]))
    with pytest.raises(tablm.TemplateError, match=r"too many steps|RecursionError"):
        template.encode([{"role": "user", "content": "Hello"}])
