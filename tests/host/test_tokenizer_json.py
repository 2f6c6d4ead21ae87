"""tokenizer.json against the `tokenizers` package."""

import functools
import itertools
import json
import re

import pytest
import tokenizers

from tablm.errors import FormatError, UnsupportedError, UsageError
from tablm.text import tokenizer_from_json
from tests.oracles.tokenizer_files import SMOLLM, hub_text, metadata
from tests.oracles.tokenizer_strings import strings

# `tokenizers` has its own Unicode version, so it may class or normalise rare characters otherwise.
RARE = re.compile("[\u0870-\u08ff\U00010000-\U0001d3ff\U0001e000-\U0001efff\U0002b000-\U00033fff]")
STRINGS = [RARE.sub("", text) for text in strings(500, seed=1)]
SIZE = 12_000  # of the vocabularies cut from real ones

CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+" + SPACES
QWEN2 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+" + SPACES
QWEN35 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+" + SPACES
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
ESCAPE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PREPEND = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, ESCAPE]}


def split(pattern, behavior="Isolated"):
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}


def byte_level(pattern):
    return {"type": "Sequence", "pretokenizers": [split({"Regex": pattern}), BYTES]}


def metaspace(scheme, split=False):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def added(id, content, special):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": id, "content": content, "special": special, **flags}


def cut_from(name, normalizer, pre_tokenizer, **options):
    """The start of a real vocabulary, with the steps that its model's tokenizer.json has."""
    real = metadata(name)
    characters = ["▁", *map(chr, range(33, 127))] if name == "gemma-4" else []
    tokens = dict.fromkeys([*real["tokenizer.ggml.tokens"][:SIZE], *characters])
    pairs = (merge.split(" ") for merge in real["tokenizer.ggml.merges"][: 4 * SIZE])
    merges = [[a, b] for a, b in pairs if a in tokens and b in tokens and a + b in tokens]
    extra = {"<bos>": True, "<|im_end|>": True, "<think>": False, "\n\n": False, "\n\n\n": False}
    ids = {token: id for id, token in enumerate(tokens | extra)}
    bos = {"id": "<bos>", "ids": [ids["<bos>"]], "tokens": ["<bos>"]}
    first, second = ({"Sequence": {"id": id, "type_id": 0}} for id in "AB")
    single = [{"SpecialToken": {"id": "<bos>", "type_id": 0}}, first]
    template = {"single": single, "pair": [*single, second], "special_tokens": {"<bos>": bos}}
    vocab = {token: ids[token] for token in tokens}
    return {
        "version": "1.0",
        "added_tokens": [added(ids[token], token, special) for token, special in extra.items()],
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "post_processor": {"type": "TemplateProcessing", **template},
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, **options},
    }


def sentencepiece(normalizer, pre_tokenizer):
    return cut_from("gemma-4", normalizer, pre_tokenizer, byte_fallback=True)


DOCUMENTS = {
    "gpt-2": lambda: json.loads(hub_text("openai-community/gpt2", "tokenizer.json")),
    "smollm": lambda: json.loads(hub_text(SMOLLM, "tokenizer.json")),
    "llama-3": lambda: cut_from("llama-bpe", None, byte_level(LLAMA3), ignore_merges=True),
    "qwen2": lambda: cut_from("qwen2", {"type": "NFC"}, byte_level(QWEN2)),
    "qwen3.5": lambda: cut_from("qwen2", {"type": "NFC"}, byte_level(QWEN35)),
    "gemma": lambda: sentencepiece(ESCAPE, split({"String": " "}, "MergedWithPrevious")),
    "llama-2": lambda: sentencepiece(PREPEND, None),
    "metaspace first": lambda: sentencepiece(None, metaspace("first")),
    "metaspace always": lambda: sentencepiece(None, metaspace("always")),
    "metaspace never": lambda: sentencepiece(None, metaspace("never")),
}


@functools.cache
def document(name):
    return DOCUMENTS[name]()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_ids_equal_the_tokenizers_package(name, version):
    text = json.dumps(document(name))
    if version == "2.0":
        text = tokenizers.Tokenizer.from_str(text).to_str()
    assert json.loads(text)["version"] == version
    ours, theirs = tokenizer_from_json(text), tokenizers.Tokenizer.from_str(text).compile()
    assert ours.vocab_size == theirs.get_vocab_size()
    for string, special in itertools.product(STRINGS, (True, False)):
        ids = ours.encode(string, bos=ours.adds_bos, special=special)
        assert ids == theirs.encode(string, encode_special_tokens=not special).ids, ascii(string)


@pytest.mark.parametrize("name", DOCUMENTS)
def test_decode_undoes_encode(name):
    t, text = tokenizer_from_json(document(name)), "Hé  🦩<|im_end|>a<think>b\n\n c<|endoftext|>"
    if name == "metaspace always":  # it cannot tell whether a space follows a special token
        text = text.replace("\n ", "\n")
    assert t.decode(t.encode(text, special=True)) == text
    assert t.decode([t.eos_id]) in ("<|im_end|>", "<|endoftext|>")
    assert t.eos_id in t.stop_ids


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_files_as_editors_save_them(encoding):
    text = json.dumps(document("llama-3"), ensure_ascii=False, indent=1).replace("\n", "\r\n")
    wanted = tokenizer_from_json(document("llama-3")).encode("Hé there")
    assert tokenizer_from_json(text.encode(encoding)).encode("Hé there") == wanted


def changed(model=(), **changes):
    original = document("gemma")
    return original | {"model": original["model"] | dict(model)} | changes


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": "3.0"}, "version 3.0"),
        ({"model": {"type": "WordLevel"}}, "type WordLevel"),
        ({"model": {"dropout": 0.1}}, "dropout"),
        ({"model": {"end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"model": {"byte_fallback": False}}, "byte_fallback"),
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ({"normalizer": None, "pre_tokenizer": metaspace("first", split=True)}, "Metaspace"),
        ({"normalizer": None, "pre_tokenizer": byte_level("[a-z]+")}, r"\[a-z\]\+"),
        ({"post_processor": {"type": "Mirror"}}, "Mirror"),
        ({"added_tokens": [added(4, "<mask>", True) | {"single_word": True}]}, "word.*<mask>"),
    ],
)
def test_other_tokenizers_are_refused_by_name(changes, cause):
    with pytest.raises(UnsupportedError, match=cause):
        tokenizer_from_json(changed(**changes))


def test_damaged_files():
    for source, cause in [
        (b"", "not valid JSON"),
        (b"\x80\x81\x82\x83", "not valid JSON"),
        ("<!doctype html>", "starts with '<!doctype"),
        ('{"model": {"type": "BP', "not valid JSON"),
        ("[]", 'no "model"'),
        ('{"tokenizer_class": "GPT2Tokenizer"}', "not tokenizer_config.json"),
        ('{"model": {"type": "BPE"}}', "'vocab' is missing"),
        (changed({"vocab": {"a": 10**12}}), "range"),
        (changed({"vocab": {"a": 0, "b": 0}}), "same id"),
        (changed({"merges": ["nosuch token"]}), "nosuch token"),
        (changed({"merges": [3]}), "damaged"),
    ]:
        with pytest.raises(FormatError, match=cause):
            tokenizer_from_json(source)
    with pytest.raises(UsageError, match="not NoneType"):
        tokenizer_from_json(None)
