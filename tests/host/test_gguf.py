"""The GGUF header reader, against files from the `gguf` package."""

import contextlib
import itertools
import struct

import gguf
import numpy as np
import pytest

from tablm.errors import FormatError, SourceError, UnsupportedError
from tablm.formats.gguf import READ_AHEAD, TENSOR_TYPES, Header, read_header
from tablm.formats.hyperparameters import Hyperparameters
from tests.oracles import downloads
from tests.oracles.tokenizer_files import header_of

VALUES = {
    "uint8": 255,
    "int8": -128,
    "uint16": 65535,
    "int16": -300,
    "uint32": 2**32 - 1,
    "int32": -(2**31),
    "uint64": 2**64 - 1,
    "int64": -(2**63),
    "float32": 0.5,
    "float64": 0.1,
    "bool": True,
    "string": "é\0你",
}
ARRAYS = {
    "strings": ["", "a", "\0" * 9, "▁b" * 200, "", "\1" + "\0" * 7, "z"],
    "integers": [1, -2],
    "floats": [0.25, -1.0],
    "flags": [True, False],
}


def write(path, *, alignment=None, arrays=ARRAYS, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind, value in VALUES.items():
        getattr(writer, f"add_{kind}")(kind, value)
    for key, values in arrays.items():
        writer.add_array(key, values)
    writer.add_tensor("norm", np.arange(5, dtype=np.float32))
    blocks = np.ones((2, 3, 288), np.uint8)
    writer.add_tensor("matrix", blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_K)
    writer.add_tensor("last", np.ones((4, 8), np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.read_bytes()


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "test.gguf")


def patched(data, offset, code, value):
    return data[:offset] + struct.pack(code, value) + data[offset + struct.calcsize(code) :]


@pytest.mark.parametrize("version", [2, 3])
def test_metadata(data, version):
    metadata = header_of(patched(data, 4, "<I", version)).metadata
    assert metadata == {"general.architecture": "test", **VALUES, **ARRAYS}
    assert metadata["bool"] is metadata["flags"][0] is True


@pytest.mark.parametrize("alignment", [None, 8, 64])
def test_tensors_equal_the_gguf_package(tmp_path, alignment):
    tensors = header_of(write(tmp_path / "a.gguf", alignment=alignment)).tensors
    assert tensors["matrix"].shape == (2, 3, 512)
    assert [(t.name, t.shape[::-1], t.type, t.offset, t.nbytes) for t in tensors.values()] == [
        (t.name, tuple(t.shape), t.tensor_type.name, t.data_offset, t.n_bytes)
        for t in gguf.GGUFReader(tmp_path / "a.gguf").tensors
    ]


def test_every_ggml_type_has_its_name_and_size():
    for kind, sizes in gguf.GGML_QUANT_SIZES.items():
        if kind.name == "Q8_1":  # the package still has the size from when its scales were f32
            sizes = (32, 36)
        assert TENSOR_TYPES[kind] == (kind.name, *sizes)


@pytest.mark.parametrize("read_ahead", [0, 1, 7, 100])
def test_a_request_may_end_anywhere(tmp_path, monkeypatch, read_ahead):
    words = [f"{index}é" * (index % 23) for index in range(500)]
    data = write(tmp_path / "a.gguf", arrays={"words": words, **ARRAYS})
    monkeypatch.setattr("tablm.formats.gguf.READ_AHEAD", read_ahead)
    metadata = header_of(data).metadata
    assert metadata == {"general.architecture": "test", **VALUES, "words": words, **ARRAYS}


def test_plain_strings_among_odd_ones():
    random = np.random.default_rng(0)
    odd = [b"", b"a\0", b"\0" * 7, b"\1" + b"\0" * 7, b"x" * 256, b"x" * 257, b"\xe4\xbd"]
    kinds = [*odd, *5 * [b"a", b"\xbd", "▁你".encode(), b"y" * 200, b"z" * 255]]
    for _ in range(200):
        words = [kinds[at] for at in random.integers(len(kinds), size=random.integers(1, 12))]
        array = b"".join(struct.pack("<Q", len(word)) + word for word in words)
        data = b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 8, len(words)) + array
        found = header_of(data + array).metadata["k"]  # what follows looks like more of them
        assert found == [word.decode(errors="replace") for word in words]


def test_gemmas_header_takes_few_requests_and_little_more_than_itself():
    header, reads = downloads.vocabulary("gemma-4").read_bytes(), []
    metadata = header_of(header + bytes(16 << 20), reads).metadata
    assert len(metadata["tokenizer.ggml.tokens"]) == 262144
    assert len(metadata["tokenizer.ggml.merges"]) == 514906
    assert len(reads) <= 8
    assert all(start + length == after for (start, length), (after, _) in itertools.pairwise(reads))
    assert sum(length for _, length in reads) < len(header) + (1 << 20)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>", "is an HTML page"),
        (b"\xef\xbb\xbf<html>", "is an HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "is a Git LFS pointer"),
        (b"PK\3\4" + bytes(99), "is not a GGUF file: it starts with b'PK"),
        (b"GGUF\1\0\0\0" + bytes(99), "is GGUF version 1"),
        (b"GGUF\4\0\0\0" + bytes(99), "is GGUF version 4"),
    ],
)
def test_other_files_are_named(content, cause):
    with pytest.raises(FormatError, match=f"test.gguf {cause}"):
        header_of(content)


def test_big_endian(tmp_path):
    with pytest.raises(FormatError, match="big-endian"):
        header_of(write(tmp_path / "a.gguf", endianess=gguf.GGUFEndian.BIG))


def test_truncation_at_every_byte(data):
    for length in range(1, len(data)):
        with pytest.raises(FormatError, match="truncated"):
            header_of(data[:length])


@pytest.mark.parametrize(
    ("after", "skip", "code", "value", "cause"),
    [
        (b"GGUF", 4, "<Q", 2**40, "claims 1,099,511,627,776 tensors"),
        (b"GGUF", 12, "<Q", 2**63, "keys"),
        (b"GGUF", 20, "<Q", 2**30, "claims 1,073,741,824 bytes"),
        (b"strings", 8, "<Q", 2**28, "claims"),
        (b"strings", 16, "<Q", 2**64 - 1, "claims"),
        (b"integers", 8, "<Q", 2**62, "claims"),
        (b"integers", 4, "<I", 9, "values of type 9"),
        (b"integers", 0, "<I", 13, "values of type 13"),
        (b"uint32", -2, "2s", b"16", "'uint16' comes twice"),
        (b"last", -4, "4s", b"norm", "'norm' comes twice"),
        (b"matrix", 0, "<I", 2**31, "dimensions"),
        (b"matrix", 4, "<Q", 500, "whole blocks of Q4_K"),
        (b"matrix", 12, "<Q", 2**40, "truncated"),
        (b"matrix", 32, "<Q", 33, "not aligned"),
        (b"matrix", 32, "<Q", 64, "'matrix' and 'last' overlap"),
    ],
)
def test_damage_is_refused_without_reading_on(data, after, skip, code, value, cause):
    damaged, reads = patched(data, data.index(after) + len(after) + skip, code, value), []
    with pytest.raises(FormatError, match=cause):
        header_of(damaged + bytes(4 * READ_AHEAD), reads)
    assert len(reads) == 1


def test_an_unknown_tensor_type_is_named(data):
    with pytest.raises(UnsupportedError, match=r"'matrix'.*type 99"):
        header_of(patched(data, data.index(b"matrix") + 34, "<I", 99))


def test_no_damaged_byte_raises_anything_else(data):
    refused = 0
    for offset in range(header_of(data).tensors["norm"].offset):
        refused += 1
        with contextlib.suppress(FormatError, UnsupportedError):
            header_of(patched(data, offset, "B", data[offset] ^ 0xFF))
            refused -= 1
    assert refused > 300


def test_the_older_key_for_linear_rope_scaling_counts_unless_the_newer_is_there():
    def divisors(keys):
        metadata = {"general.architecture": "llama"} | {f"llama.rope.{k}": v for k, v in keys}
        return Hyperparameters(Header(metadata, {}), "a.gguf", None).rope_divisors(4)

    assert divisors([("scale_linear", 4.0)]) == [4, 4]
    assert divisors([("scale_linear", 4.0), ("scaling.factor", 2.0)]) == [2, 2]


def test_a_short_read_is_the_sources_fault(data):
    async def read(offset, length):
        return data[offset : offset + length - 1]

    with pytest.raises(SourceError, match=r"a\.gguf"):
        read_header(read, len(data), "a.gguf").send(None)
