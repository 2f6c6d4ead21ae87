"""Embedders and rerankers against sentence-transformers, transformers and llama.cpp."""

import asyncio
import base64
import json

import numpy as np
import pytest

import tablm
from tablm import browser
from tablm.generation import encoding
from tablm.ops.activations import exact_gelu
from tests.browser.remote import Remote, picked
from tests.browser.support import error, pretend, run, shared_model

GATE = 2e-5
LLAMA_CPP_GATE = 5e-3  # its GELU is the tanh form, from a table of f16
EMBEDDERS = ["bert", "bert-max", "roberta", "modernbert", "gemma", "qwen3"]
RERANKERS = ["bert-reranker", "xlm-roberta-reranker", "modernbert-reranker", "qwen3-reranker"]


@pytest.fixture(scope="module")
def case():
    from types import SimpleNamespace

    from tests.oracles import encoders, goldens

    return SimpleNamespace(
        query=encoders.QUERY,
        texts=encoders.TEXTS,
        documents=[text for text in encoders.TEXTS if text],
        long=encoders.LONG_TEXT,
        without_gguf=encoders.WITHOUT_GGUF,
        expected=dict(np.load(goldens.path("encoders"))),
    )


@pytest.fixture(scope="module")
def tiny(library):
    from tests.oracles import encoders

    for name in encoders.TINY:
        encoders.write_tiny(name, library / "encoders" / name)
    return library / "encoders"


@pytest.fixture
def trained(name, tmp_path):
    from tests.oracles import encoders

    return encoders.write_trained(encoders.TRAINED[name], tmp_path / name)


async def load(source, **options):
    return await tablm.load(source, **{"precision": "exact", "cache": False} | options)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("name", ["minilm", "e5", "granite"])
async def test_trained_embedders(name, trained, case):
    model = await load(trained)
    vectors = await model.embed(case.texts)
    assert (vectors.dtype, vectors.shape) == (np.float32, (4, 384))
    assert (vectors * unit(case.expected[f"{name}/plain"])).sum(axis=1).min() > 0.99999
    assert (model.context, model.notes) == ({"minilm": 256, "e5": 512, "granite": 8192}[name], ())
    model.close()


@pytest.mark.parametrize("name", ["ms-marco"])
async def test_a_trained_reranker(name, trained, case):
    model = await load(trained)
    scores = await model.rerank(case.query, case.documents)
    assert error(scores, case.expected["ms-marco/plain"]) < GATE
    assert scores[0] > 0 > scores[1:].max()
    model.close()


@pytest.mark.parametrize("name", EMBEDDERS)
async def test_an_embedder_from_its_folder_and_its_gguf(tiny, name, case):
    for file in [""] if name in case.without_gguf else ["", "tiny.gguf"]:
        model = await load(f"{tiny}{name}/{file}")
        for kind in None, "query", "document":
            vectors = await model.embed(case.texts, kind=kind, normalize=False)
            assert error(vectors, case.expected[f"{name}/{kind or 'plain'}"]) < GATE, (file, kind)
        cut = await model.embed([case.long], truncate=True)
        assert error(cut, unit(case.expected[f"{name}/cut"])) < GATE
        if file:
            theirs = unit(case.expected[f"{name}/llama.cpp"])
            assert error(await model.embed(case.texts), theirs) < LLAMA_CPP_GATE
        assert model.notes == ()


@pytest.mark.parametrize("name", RERANKERS)
async def test_a_reranker_from_its_folder_and_its_gguf(tiny, name, case):
    pairs = [
        (case.query, case.long),
        (case.long, case.texts[0]),
        (case.long + case.query, case.long),
    ]
    for file in [""] if name in case.without_gguf else ["", "tiny.gguf"]:
        model = await load(f"{tiny}{name}/{file}")
        scores, cut = await model.rerank(case.query, case.documents), case.expected[f"{name}/cut"]
        if file:
            assert error(scores, case.expected[f"{name}/llama.cpp"]) < LLAMA_CPP_GATE
        ours = [(await model.rerank(q, [d], truncate=True))[0] for q, d in pairs[: len(cut)]]
        scores = np.array([*scores, *ours])
        if file and name != "qwen3-reranker":  # a GGUF does not ask for the sigmoid
            scores = 1 / (1 + np.exp(-scores))
        assert error(scores, np.array([*case.expected[f"{name}/plain"], *cut])) < GATE, file
        with pytest.raises(tablm.ContextFullError, match=r"Document 1 with .* 128\. .*truncate"):
            await model.rerank(case.query, ["short", case.long])


@pytest.mark.targets("dawn")
@pytest.mark.parametrize("name", ["bert", "modernbert"])
async def test_many_texts_with_the_kernels_of_a_real_gpu(tiny, name, case, monkeypatch):
    monkeypatch.setattr(encoding, "MANY_NUMBERS", 1024 * 384)
    model, told = await load(f"{tiny}{name}/tiny.gguf"), []
    await pretend(monkeypatch, is_software=False)
    vectors = await model.embed(case.texts * 60, progress=lambda *both: told.append(both))
    assert error(vectors, np.tile(unit(case.expected[f"{name}/plain"]), (60, 1))) < GATE
    assert (len(told), told[-1]) == (3, (240, 240))  # some 2,600 tokens, with no padding


@pytest.mark.targets("dawn")
async def test_in_fast_precision_with_subgroup_matrices(tiny, case, monkeypatch):
    async def as_on_a_real_gpu(_, wait=True):
        return {"matvec": "dot8", "quantized": "dot8", "dense": "matrix-large", "exact": "tile"}

    await pretend(monkeypatch, is_software=False)
    monkeypatch.setattr(tablm.tuning, "variants_for", as_on_a_real_gpu)
    model = await load(f"{tiny}bert-reranker/", precision="fast")
    scores = await model.rerank(case.query, case.documents)
    assert 1e-6 < error(scores, case.expected["bert-reranker/plain"]) < 5e-3


async def test_calls_at_the_same_time_and_a_lost_gpu(tiny, case):
    model, expected = await load(f"{tiny}bert/"), unit(case.expected["bert/plain"])
    many, *singles = await asyncio.gather(*map(model.embed, [case.texts * 30, *case.texts]))
    assert error(many, np.tile(expected, (30, 1))) < GATE
    assert error(np.array(singles), expected) < GATE
    model.engine.arena.device.handle.destroy()
    await model.engine.arena.device.handle.lost
    await asyncio.sleep(0.05)
    assert error(await model.embed(case.texts), expected) < GATE


@pytest.mark.parametrize("name", ["llama", "qwen35"])
async def test_a_chat_model_embeds_with_a_pooling_and_beyond_the_rows_of_a_prompt(models, name):
    model = await shared_model(models, name)
    with pytest.raises(tablm.UsageError, match=r"no embedding model.*pooling="):
        await model.embed(["Hello"])
    with pytest.raises(tablm.UsageError, match="is no reranker"):
        await model.rerank("Hello", ["Hello"])
    ids = model.tokenizer.encode("", bos=model.tokenizer.adds_bos) + [*range(3, 200)] * 3
    states = (await model.activations(ids, keep="final"))["final"]
    for pooling, expected in {"mean": states.mean(axis=0), "last": states[-1]}.items():
        vectors = await model.embed([ids[:9], ids], pooling=pooling, normalize=False)
        assert error(vectors[1], expected) < GATE


async def test_ids_prompts_and_dimensions(tiny, case):
    model, text = await load(f"{tiny}bert/"), case.texts[0]
    expected, ids = case.expected["bert/plain"][0], model.tokenizer.encode(text)
    vectors = await model.embed([ids, [101, *ids, 102], np.array(ids)])
    assert error(vectors, unit(np.array([expected] * 3))) < GATE
    assert error(await model.embed(text, dimensions=8), unit(expected[:8])) < GATE
    assert error(await model.embed(text[7:], prompt=text[:7]), unit(expected)) < GATE
    model.prompts["query"] = text[:7]
    assert error(await model.embed(text[7:], kind="query"), unit(expected)) < GATE
    assert (await model.embed([])).shape == (0, 32)
    spelled, real = await model.embed(
        ["a [SEP] b", model.tokenizer.encode("a [SEP] b", special=True)]
    )
    assert error(spelled, real) > 0.01
    assert (model.config.architecture, model.config.layers, model.config.heads) == ("bert", 3, 4)


async def test_openais_shape(tiny, case):
    model, expected = await load(f"{tiny}bert/"), unit(case.expected["bert/plain"])
    ids = model.tokenizer.encode(text := case.texts[0])
    for given in text, [text], ids, [ids]:
        answer = await model.embeddings({"input": given, "model": "any", "dimensions": None})
        ((item,), count) = json.loads(json.dumps(answer)).pop("data"), len(ids) + 2
        assert error(np.array(item.pop("embedding")), expected[0]) < GATE
        assert item == {"object": "embedding", "index": 0}
        assert answer["usage"] == {"prompt_tokens": count, "total_tokens": count}
    request = {"input": case.texts, "encoding_format": "base64", "dimensions": 8}
    data = (await model.embeddings(request))["data"]
    vectors = [np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in data]
    assert error(np.array(vectors), unit(expected[:, :8])) < GATE
    for request, cause in [
        ({}, "needs an input"),
        ({"input": 3}, "texts or ids"),
        ({"input": "a", "encoding_format": "hex"}, "encoding_format"),
        ({"input": "a", "dimensions": 33}, "from 1 to 32"),
        ({"input": "a", "stream": True}, "cannot follow stream"),
        ({"input": ["a", None]}, "not NoneType"),
        ({"input": [10**6]}, "token id"),
    ]:
        with pytest.raises(tablm.Error, match=cause):
            await model.embeddings(request)


async def test_wrong_uses_are_named(tiny, case):
    model, reranker = await load(f"{tiny}bert/"), await load(f"{tiny}bert-reranker/")
    for call, cause in [
        (lambda: model.embed(["a", case.long]), r"Text 1 has 182 tokens.* 128\. .*truncate=True"),
        (lambda: model.embed(["a"], kind="passage"), "kind must be one of"),
        (lambda: model.embed(["a"], kind="query", prompt="b"), "not both"),
        (lambda: model.embed(["a"], pooling="cls"), "pooling must be one of"),
        (lambda: model.embed(["a"], truncate="no"), "True or False"),
        (lambda: model.embed(["\ud800"]), "lone surrogate"),
        (lambda: model.embed({"a"}), "a list of texts"),
        (lambda: model.chat().send("a"), r"an encoder, which cannot chat\. Use `model.embed`"),
        (lambda: model.chat_completion([{"role": "user", "content": "a"}]), "cannot chat"),
        (lambda: model.generate("a"), "cannot write text"),
        (lambda: model.logits("a"), "cannot predict tokens"),
        (lambda: model.activations("a", keep="layer.0"), "cannot predict tokens"),
        (lambda: model.perplexity("a b"), "cannot predict tokens"),
        (lambda: tablm.finetune(model, ["a b"]), "cannot be fine-tuned"),
        (lambda: model.rerank("a", ["b"]), "is no reranker"),
        (lambda: reranker.embed(["a"]), r"a reranker, which cannot embed\. Use `model.rerank`"),
        (lambda: reranker.rerank("a", "b"), "a list of documents"),
        (lambda: reranker.rerank("a", [{"text": "b"}]), "not dict"),
    ]:
        with pytest.raises(tablm.Error, match=cause):
            await call()
    model.close()
    with pytest.raises(tablm.UsageError, match="closed"):
        await model.embed(["a"])


@pytest.fixture
def files_of_gemma(tiny):
    paths = (tiny / "gemma").rglob("*.[js]*")
    return [path.relative_to(tiny / "gemma").as_posix() for path in paths]


async def test_from_the_hub_the_cache_and_a_picked_folder(
    tiny, files_of_gemma, hub, case, monkeypatch
):
    repository, expected = "sentence-transformers/all-MiniLM-L6-v2", case.expected["gemma/plain"]
    served = {f"{repository}/{name}": f"encoders/gemma/{name}" for name in files_of_gemma}
    remote = await Remote.open(hub, monkeypatch, served)

    async def check(source):
        model = await load(source, cache=True)
        assert error(await model.embed(case.texts), unit(expected)) < GATE
        model.close()

    await check("all-MiniLM-L6-v2")
    await check(repository)
    await remote.set(files={})
    await check(*await tablm.cached_models())

    files = await picked(f"{tiny}gemma/", *sorted(files_of_gemma, key=len, reverse=True))
    with pytest.raises(tablm.SourceError, match=r"1_Pooling/config\.json\. Give the whole folder"):
        await load(files)
    place = browser.evaluate(
        "(f, value) => Object.defineProperty(f, 'webkitRelativePath', { value })"
    )
    for file, name in zip(files, sorted(files_of_gemma, key=len, reverse=True), strict=True):
        place(file, f"gemma/{name}")
    await check(files)


@pytest.fixture
def spoilt(tiny, tmp_path, name, file, changes):
    import shutil

    folder = shutil.copytree(tiny / name, tmp_path / name)
    old = json.loads((folder / file).read_text())
    (folder / file).write_text(
        json.dumps(old + changes if isinstance(old, list) else old | changes)
    )
    return folder


@pytest.mark.parametrize(
    ("name", "file", "changes", "cause"),
    [
        ("bert", "config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("bert", "config.json", {"hidden_act": "mish"}, "activation 'mish'"),
        ("bert", "1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "cls_token and max"),
        ("bert", "modules.json", [{"type": "a.LSTM", "path": "2"}], "stages .* LSTM"),
        ("bert", "modules.json", [{"type": "Dense", "path": "../x"}], "a folder beside it"),
        ("bert", "modules.json", [{"type": "Dense", "path": "2"}], "lacks its file 2/config"),
        ("bert", "config_sentence_transformers.json", {"prompts": {"query": 1}}, "prompts"),
        ("qwen3", "modules.json", [{"type": "LogitScore", "path": "1"}], "stages .* LogitScore"),
        ("bert-max", "2_Dense/config.json", {"out_features": 16}, r"shape \(12, 32\)"),
        ("bert-max", "2_Dense/config.json", {"use_residual": True}, "use_residual"),
    ],
)
async def test_what_a_folder_asks_for_is_followed_or_refused(spoilt, cause):
    with pytest.raises(tablm.Error, match=cause):
        await load(spoilt)


@pytest.fixture
def incomplete_ggufs(tmp_path, monkeypatch):
    """As llama.cpp's converter leaves them."""
    from tests.oracles import encoders
    from tests.oracles.model_file import ModelFile

    write, lost = ModelFile.write, ("dense_2.weight", "dense_3.weight", "cls.weight", "cls.bias")

    def without_stages(file, path):
        return write(file.changed({}, dict.fromkeys(file.tensors.keys() & lost)), path)

    monkeypatch.setattr(ModelFile, "write", without_stages)
    for name in "gemma", "xlm-roberta-reranker":
        encoders.write_tiny(name, tmp_path / name)
    return tmp_path


async def test_a_gguf_that_lacks_stages_says_so(incomplete_ggufs):
    with pytest.warns(UserWarning, match="lacks EmbeddingGemma's dense stages"):
        await load(f"{incomplete_ggufs}gemma/tiny.gguf")
    with pytest.raises(tablm.UnsupportedError, match="lacks the layer before its classifier"):
        await load(f"{incomplete_ggufs}xlm-roberta-reranker/tiny.gguf")


async def test_exact_gelu():
    import math

    x = np.append(np.linspace(-8, 8, 1020), [-1e18, -100, 100, 1e18]).reshape(1, -1)
    expected = x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2
    assert (abs(await run(exact_gelu, x) - expected) < 1e-6 * np.maximum(1, x)).all()


async def test_a_gpu_without_room_for_large_passes_takes_small_ones(tiny, case, monkeypatch):
    model = await load(f"{tiny}bert/")
    monkeypatch.setattr(encoding, "usual_rows", lambda _: 8192)
    monkeypatch.setattr(model.engine.arena, "_limit", model.gpu_bytes + 500_000)
    vectors = await model.embed(case.texts * 30)
    assert error(vectors, np.tile(unit(case.expected["bert/plain"]), (30, 1))) < GATE


async def test_a_call_that_fails_or_is_cancelled_leaves_no_work_behind(tiny, case):
    model, told = await load(f"{tiny}bert/"), []
    with pytest.raises(tablm.ContextFullError, match="Text 400 "):
        await model.embed([*case.texts * 100, case.long])

    def stop(done, _):
        told.append(done)
        call.cancel()

    call = asyncio.ensure_future(model.embed(case.texts * 300, progress=stop))
    with pytest.raises(asyncio.CancelledError):
        await call
    assert error(await model.embed(case.texts), unit(case.expected["bert/plain"])) < GATE
    assert len(told) <= encoding.PASSES_IN_FLIGHT
