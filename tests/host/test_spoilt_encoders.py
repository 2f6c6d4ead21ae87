"""Whatever is done to the files of an encoder, they give a result or a `tablm.Error`."""

import asyncio
import functools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tablm.generation.framing import Framer
from tablm.loading.reading import read_contents
from tablm.models.recipe import Recipe
from tablm.text import tokenizer_from_gguf, tokenizer_from_json
from tests.host.mutations import seeded, spoilt_json, spoilt_values
from tests.host.test_spoilt_files import Files, spoilt_safetensors, tolerated
from tests.oracles import encoders


@pytest.fixture(scope="module", params=["bert-max", "xlm-roberta-reranker", "modernbert-reranker"])
def folder(request, tmp_path_factory):
    root = encoders.write_tiny(request.param, tmp_path_factory.mktemp("encoder"))
    paths = (path for path in root.rglob("*.[js]*") if path.is_file())
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
    assert asyncio.run(read_contents(Files("config.json", files), None)).network.recipe.pooling
    return files | {"tokenizer.json": b"{}"}


@seeded
@given(data=st.data())
def test_any_file_of_a_folder(folder, data):
    content = folder[name := data.draw(st.sampled_from(sorted(folder)))]
    is_json = name.endswith("json")
    spoilt = data.draw(spoilt_json(json.loads(content)) if is_json else spoilt_safetensors(content))
    with tolerated:
        asyncio.run(read_contents(Files("config.json", folder | {name: spoilt}), None))


@functools.cache
def small(repository):
    document = encoders.tokenizer_json(repository)
    vocab = document["model"]["vocab"]
    vocab = vocab[:200] if isinstance(vocab, list) else {t: n for t, n in vocab.items() if n < 200}
    added = [token for token in document["added_tokens"] if token["id"] < 200]
    return document | {"model": document["model"] | {"vocab": vocab}, "added_tokens": added}


def use(tokenizer):
    framer = Framer(tokenizer, Recipe(), 100, truncate=True)
    for text in framer.single("Hé, the 東", "", 0), *framer.pairs("a", ["b"]):
        assert all(type(id) is int and 0 <= id < tokenizer.vocab_size for id in text.tokens)
        tokenizer.decode(text.tokens)


@pytest.mark.parametrize("repository", [encoders.MINILM, encoders.MULTILINGUAL])
@seeded
@given(data=st.data())
def test_tokenizer_json(repository, data):
    with tolerated:
        use(tokenizer_from_json(data.draw(spoilt_values(small(repository)))))


@pytest.mark.parametrize(
    ("repository", "kind"), [(encoders.MINILM, "bert"), (encoders.MULTILINGUAL, "xlm-roberta")]
)
def test_each_key_of_a_ggufs_tokenizer(repository, kind):
    keys = encoders.gguf_vocabulary(small(repository), kind) | {"general.architecture": "bert"}
    keys = {key: list(value) if isinstance(value, bytes) else value for key, value in keys.items()}
    use(tokenizer_from_gguf(keys))
    for key in keys:
        for value in None, -1, 2**40, 0.5, "x", [], [0], ["x"]:
            with tolerated:
                use(tokenizer_from_gguf(keys | {key: value}))
