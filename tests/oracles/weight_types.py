"""The small `llama-mix`, with its matrices in the types of a grid, MXFP4, Q1_0 and Q2_0."""

import functools

import gguf
import numpy as np

from tests.oracles import block_types, seeded, small_models
from tests.oracles.model_file import ModelFile, Tensor

NAME, BASE = "llama-low-bits", "llama-mix"
TYPES = {
    "token_embd": "IQ3_S",
    "blk.0.attn_q": "IQ2_XXS", "blk.1.attn_q": "IQ3_XXS",
    "blk.0.attn_k": "IQ2_XS", "blk.1.attn_k": "IQ2_S",
    "blk.0.attn_v": "IQ1_M", "blk.1.attn_v": "MXFP4",
    "blk.0.attn_output": "Q1_0", "blk.1.attn_output": "Q2_0",
    "blk.0.ffn_gate": "IQ1_S", "blk.1.ffn_gate": "IQ2_S",
    "blk.0.ffn_up": "IQ1_M", "blk.1.ffn_up": "IQ3_XXS",
    "blk.0.ffn_down": "IQ2_XS", "blk.1.ffn_down": "IQ2_XS",
}  # fmt: skip


def _like(label: str, values: np.ndarray, name: str) -> Tensor:
    """Random blocks whose weights are about as large as `values`."""
    kind = block_types.named(name)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = values.size // weights
    blocks = seeded.random_bytes(label, count * size).reshape(count, size)
    block_types.set_factors(blocks, name, np.ones(count))
    # A power of two, so that the order of the sums cannot change a bit.
    _, exponent = np.frexp(values.std() / block_types.dequantize(blocks, kind).std())
    signs = 2 * seeded.integers(f"{label} signs", count, 2) - 1
    factors = signs * seeded.uniform(f"{label} scale", count, 0.5, 1) * 2.0**exponent
    block_types.set_factors(blocks, name, factors)
    return Tensor(blocks.reshape(len(values), -1), kind)


@functools.cache
def build() -> ModelFile:
    base = small_models.build(BASE)
    tensors = {
        f"{name}.weight": _like(f"{NAME} {name}", base.tensors[f"{name}.weight"].values(), kind)
        for name, kind in TYPES.items()
    }
    return base.changed({"general.name": NAME}, tensors)
