"""The parts of the lab that need no GPU."""

import asyncio
import io
import math
import random
import zipfile

import gguf
import numpy as np
import pytest

import tablm
from tablm import gpu
from tablm.lab.dequantize import dequantize
from tablm.lab.metrics import compare, compare_logits
from tablm.lab.npz import read_npz
from tablm.lab.reference import open_reference
from tests.oracles import block_types

ARRAYS = {
    "tokens": np.array([5, 6, 7], np.int32),
    "position": np.array(1),
    "afterLayer_00_pos1": np.linspace(0, 1, 40, dtype=np.float16),
    "L0_self_attn.q_norm_output": np.asfortranarray(np.arange(6.0).reshape(2, 3).astype(">f4")),
}


def npz(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


@pytest.mark.parametrize("name", gpu.weight_types())
def test_the_cpu_decodes_every_type_as_the_gguf_package_does(name):
    kind = block_types.named(name)
    data = np.random.default_rng(0).integers(0, 256, (64, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    with np.errstate(all="ignore"):
        expected = block_types.dequantize(data, kind)
    finite = np.isfinite(expected).all(1)  # a random scale is sometimes NaN
    actual, expected = dequantize(data.tobytes(), name).reshape(64, -1)[finite], expected[finite]
    assert finite.sum() > 48
    assert (abs(actual - expected) <= 1e-6 * abs(expected).max(1, keepdims=True)).all()


def test_measures():
    assert compare([3, 4], [0, 8]) == pytest.approx(
        {"cosine": 0.8, "relative_error": 5 / 8, "largest_difference": 4}
    )
    assert compare([0, 0], [0, 0]) == {"cosine": 1, "relative_error": 0, "largest_difference": 0}
    assert set(compare([math.nan, 1], [1, 1]).values()) == {None}

    result = compare_logits(np.log([0.1, 0.6, 0.3]) - 30, np.log([0.5, 0.3, 0.2]) - 30, 2)
    kl = 0.5 * math.log(5) + 0.3 * math.log(0.5) + 0.2 * math.log(2 / 3)
    assert result["kl"] == pytest.approx(kl)
    assert (result["top_k_agreement"], result["same_top_token"]) == (0.5, False)
    assert result["cosine"] < 0  # uncentred, it would be over 0.999


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_gives_what_numpy_saved(save):
    found = read_npz(npz(save, **ARRAYS), "x.npz")
    assert {k: v.tolist() for k, v in found.items()} == {k: v.tolist() for k, v in ARRAYS.items()}


def test_npz_refuses_pickles_and_false_sizes():
    with pytest.raises(tablm.FormatError, match="holds object, not numbers"):
        read_npz(npz(a=np.array([print], object)), "x.npz")
    header, file = io.BytesIO(), io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.npy", header.getvalue() + bytes(4))
    with pytest.raises(tablm.FormatError, match="has 1 numbers for the shape"):
        read_npz(file.getvalue(), "x.npz")


def test_a_damaged_npz_gives_only_format_errors():
    chance, refused = random.Random(0), 0
    for save in [np.savez, np.savez_compressed] * 300:
        data = bytearray(npz(save, **ARRAYS))
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(data))
            data[at : at + chance.choice([0, 1, 1, 8])] = chance.randbytes(chance.choice([1, 1, 4]))
        try:
            read_npz(bytes(data), "x.npz")
        except tablm.FormatError:
            refused += 1
    assert refused > 400


def test_a_kernel_refuses_arrays_whose_bytes_the_gpu_would_misread():
    kernel = tablm.lab.Kernel("@group(0) @binding(0) var<storage, read_write> x: array<f32>;")
    with pytest.raises(tablm.UsageError, match="Give NumPy arrays of float32"):
        asyncio.run(kernel.run(np.ones(4, ">f4"), workgroups=1))


def test_a_reference_ends_at_its_position():
    reference = asyncio.run(open_reference(ARRAYS))
    assert (reference.tokens, [*reference.layers]) == ([5, 6], [0])
    assert [*reference.insides[0]] == ["self_attn.q_norm_output"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (ARRAYS | {"version": 2}, "has version 2 of the reference format"),
        (ARRAYS | {"tokens": []}, "has no `tokens`"),
        (ARRAYS | {"tokens": [1.5, 2]}, "`tokens` must hold whole numbers"),
        (ARRAYS | {"position": 3}, "`position` is not the place"),
        (ARRAYS | {"logits_pos1": [math.inf]}, "logits_pos1 holds NaN or infinity"),
        ({"tokens": [1], "hidden": [1.0]}, "has no activations"),
        ([ARRAYS, ARRAYS | {"position": 2}], "made from different tokens"),
    ],
)
def test_a_bad_reference_is_explained(source, message):
    with pytest.raises(tablm.Error, match=message):
        asyncio.run(open_reference(source))
