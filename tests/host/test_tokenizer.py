"""GGUF tokenizers against llama.cpp's recorded answers; decoding; bad input."""

import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from tablm.errors import FormatError, UnsupportedError, UsageError
from tablm.text import tokenizer_from_gguf
from tablm.text.words import outline
from tests.oracles import downloads
from tests.oracles.tokenizer_expected import DIGEST_LENGTH, STRING_COUNT, digest, expected
from tests.oracles.tokenizer_files import NAMES, metadata, tokenizer
from tests.oracles.tokenizer_strings import strings

STRINGS = strings(STRING_COUNT)


def edited(name, **changes):
    keys = metadata(name) | {f"tokenizer.ggml.{key}": value for key, value in changes.items()}
    return tokenizer_from_gguf({key: value for key, value in keys.items() if value is not None})


def test_the_strings_are_those_that_llama_cpp_saw():
    assert digest(STRINGS, 16) == expected()["strings"]


@pytest.mark.parametrize("name", NAMES)
def test_ids_equal_llama_cpp(name):
    encode, digests = tokenizer(name).encode, expected()["tokenizers"][name]
    wrong = [
        text
        for index, text in enumerate(STRINGS)
        if digest([encode(text), encode(text, special=True)])
        != digests[index * DIGEST_LENGTH : (index + 1) * DIGEST_LENGTH]
    ]
    assert not wrong, f"{len(wrong)} strings differ; the shortest is {min(wrong, key=len)!a}"


@pytest.mark.parametrize("name", downloads.VOCABULARIES)
def test_llama_cpps_own_vectors(name):
    path = downloads.vocabulary(name)
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    answers = Path(f"{path}.out").read_text().splitlines()
    assert len(answers) > 40
    for text, answer in zip(texts[: len(answers)], answers, strict=True):
        assert tokenizer(name).encode(text) == [int(id) for id in answer.split()], text


@pytest.mark.parametrize(
    ("name", "size", "bos", "eos", "adds_bos", "stop_ids"),
    [  # as llama.cpp reports them
        ("gemma-4", 262144, 2, 1, True, {1, 50, 106}),
        ("gpt-2", 50257, 50256, 50256, False, {50256}),
        ("llama-bpe", 128256, 128000, 128001, True, {128001, 128009}),
        ("llama-spm", 32000, 1, 2, True, {2}),
        ("qwen2", 151936, 151643, 151643, False, {128247, 151643, 151645}),
        ("smollm", 49152, 1, 2, False, {0, 2, 4}),
    ],
)
def test_special_ids(name, size, bos, eos, adds_bos, stop_ids):
    t = tokenizer(name)
    assert (t.vocab_size, t.bos_id, t.eos_id, t.adds_bos) == (size, bos, eos, adds_bos)
    assert t.stop_ids == stop_ids
    assert t.encode("Hi", bos=True) == [bos, *t.encode("Hi")]


def test_gemma_4_starts_and_stops_alike_whatever_the_file_says():
    t = edited("gemma-4", eos_token_id=106, add_bos_token=False)
    assert (t.eos_id, t.stop_ids, t.adds_bos) == (106, {1, 50, 106}, True)


def test_gemma_4_takes_a_run_of_newlines_whole_even_without_merges():
    assert edited("gemma-4", merges=[]).encode("\n\n\n") == [109]


def test_merging_never_makes_a_control_token():
    tokens = [*metadata("llama-spm")["tokenizer.ggml.tokens"][:-1], "<s"]  # one merge from <s>
    t = edited("llama-spm", tokens=tokens)
    assert t.encode("\n<s>")[-2:] == [31999, tokens.index(">")]


@pytest.mark.parametrize("name", NAMES)
def test_decode_undoes_encode(name):
    t = tokenizer(name)
    for text in STRINGS[:500]:
        if name == "smollm" and set(text.encode()) & {4, 6, 19, 20, 22, 29, 241, 242}:
            continue  # it has no tokens for these bytes
        if name in ("gemma-3", "gemma-4", "llama-spm"):
            text = text.replace("▁", " ")  # they cannot tell the two apart
        assert t.decode(t.encode(text)) == t.decode(t.encode(text, special=True)) == text


@pytest.mark.parametrize("name", NAMES)
def test_streaming_never_splits_a_character(name):
    t, text = tokenizer(name), " é 🦩𓀀 ꙮ!"
    ids, decoder = t.encode(text), t.stream_decoder()
    chunks = [decoder.push(id) for id in ids]
    assert "" in chunks, "no character of the text takes several tokens"
    assert ("".join(chunks), decoder.finish()) == (text, "")


def test_an_unfinished_character_is_replaced():
    t = tokenizer("llama-spm")
    half = t.encode("🦩")[1:3]
    decoder = t.stream_decoder()
    assert [*map(decoder.push, half), decoder.finish()] == ["", "", "\ufffd"]
    assert t.decode([*half, *t.encode("a")]) == "\ufffd a"


def test_streaming_hides_control_tokens_but_not_markers():
    t = tokenizer("gemma-4")
    ids = t.encode("<|turn><|channel>a<channel|> b<|tool_response><turn|>", special=True)
    assert "".join(map(t.stream_decoder().push, ids)) == "<|channel>a<channel|> b"
    assert t.decode(ids, special=False) == "<|channel>a<channel|> b"


def test_a_leading_space_is_kept_only_when_continuing():
    t = tokenizer("llama-spm")
    (word,) = t.encode("world")
    assert t.token_bytes(word) == b" world"
    assert t.stream_decoder().push(word) == t.decode([t.bos_id, word], special=False) == "world"
    assert t.stream_decoder(continues=True).push(word) == " world"


def test_token_bytes():
    assert [tokenizer("gemma-4").token_bytes(id) for id in (2, 100, 107, 238 + 0xF0, 1217)] == [
        *(b"<bos>", b"<|channel>", b"\n", b"\xf0", b" how")
    ]
    assert {tokenizer("gpt-2").token_bytes(id) for id in range(256)} == {
        bytes([byte]) for byte in range(256)
    }


def test_character_classes_agree_with_pythons():
    """On the characters of Unicode 14, or on those of 15.1 that are in a class."""
    text = "".join(map(chr, range(128, 0x32400)))
    newer = tuple(map(int, unicodedata.unidata_version.split("."))) > (15, 1, 0)
    stand_ins = {"Lu": "\x80", "Lt": "\x80", "Ll": "\x81", "L": "\x82", "M": "\x83"}
    stand_ins |= {"P": "\x84", "S": "\x85", "N": "0", "Z": "\t"}
    for character, found in zip(text, outline(text), strict=True):
        category = "Zl" if character == "\x85" else unicodedata.category(character)
        if category != "Cn" and not (newer and found == "\0"):
            wanted = stand_ins.get(category) or stand_ins.get(category[0], "\0")
            assert found == wanted, hex(ord(character))


def test_bad_arguments():
    t = tokenizer("llama-spm")
    for text in (None, b"Hi", ["Hi"], 3):
        with pytest.raises(UsageError, match="must be a str"):
            t.encode(text)
    with pytest.raises(UsageError, match=r"U\+D83D at index 2"):
        t.encode("Hi\ud83d")
    for ids in ([-1], [32000], [1.0], ["1"], [None], [[1]], np.ones((2, 2), int), 1, "Hi", b"Hi"):
        with pytest.raises(UsageError):
            t.decode(ids)
    for method in (t.token_bytes, t.stream_decoder().push):
        with pytest.raises(UsageError, match="0 to 31999"):
            method(-1)
    with pytest.raises(UsageError, match="no BOS"):
        edited("gpt-2", bos_token_id=None).encode("Hi", bos=True)
    assert t.decode(np.array(t.encode("Hi there"), np.uint16)) == "Hi there"


@pytest.mark.parametrize(
    ("name", "changes", "error", "cause"),
    [
        ("gpt-2", {"pre": "viking"}, UnsupportedError, "pre-tokenizer 'viking'"),
        ("gpt-2", {"pre": None}, UnsupportedError, "'default'.*Convert the model again"),
        ("gpt-2", {"model": "rwkv"}, UnsupportedError, "tokenizer 'rwkv'"),
        ("gpt-2", {"model": "llama"}, UnsupportedError, "no byte tokens"),
        ("gpt-2", {"model": None}, FormatError, "no tokenizer"),
        ("gpt-2", {"merges": None}, FormatError, "merges is missing"),
        ("gpt-2", {"tokens": [1, 2]}, FormatError, "tokens is missing or has the wrong type"),
        ("gpt-2", {"token_type": [1]}, FormatError, "1 entries for 50,257 tokens"),
        ("gpt-2", {"token_type": [300] * 50257}, FormatError, "unknown types"),
        ("llama-spm", {"scores": [0.0]}, FormatError, "scores has 1 entries"),
    ],
)
def test_unusable_vocabularies_are_refused_by_name(name, changes, error, cause):
    with pytest.raises(error, match=cause):
        edited(name, **changes)


def test_importing_loads_no_jinja():
    code = "import sys, tablm.text; sys.exit('jinja2' in sys.modules)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0
