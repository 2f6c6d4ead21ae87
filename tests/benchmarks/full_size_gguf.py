"""Write a GGUF with a real model's shapes and quant types, filled with seeded random weights.

    python full_size_gguf.py gemma4-e2b  VOCAB.gguf OUT.gguf               3.1 GB
    python full_size_gguf.py qwen3.8-27b VOCAB.gguf OUT.gguf [--layers N]  16.4 GB; 2.7 with 4
    python full_size_gguf.py qwen3.5-35b-a3b VOCAB.gguf OUT.gguf [--layers N]  21.2 GB
    python full_size_gguf.py gemma4-26b-a4b  VOCAB.gguf OUT.gguf [--layers N]  16.8 GB
    python full_size_gguf.py gemma3-270m VOCAB.gguf OUT.gguf               0.3 GB
    python full_size_gguf.py gemma4-e2b-assistant VOCAB.gguf OUT.gguf      0.1 GB
    python full_size_gguf.py gemma4-e2b-mmproj VOCAB.gguf OUT.gguf         0.4 GB

`--mtp` adds a Qwen's MTP block, and leaves the other tensors as they are.
`--type IQ3_S`, or another IQ type or MXFP4, takes the place of Q4_K.
VOCAB.gguf gives the tokenizer: `tests.oracles.downloads.vocabulary` fetches "gemma-4" and "qwen35".
The result costs an engine the same time and memory as the real model, and its text is nonsense.
gemma4-e2b.golden.npz and qwen3.8-27b-4-layers.golden.npz hold llama.cpp's logits for two of these
files. Needs only numpy and gguf.
"""

import argparse
import functools
import math
import os
import struct
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Q
from gguf import GGUFValueType as ValueType

POOL_BLOCKS = 262139  # a prime above any tensor's count of rows, so that no row repeats in one
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
OTHER_TYPES = [kind.name for kind in Q if kind.name.startswith(("IQ", "MXFP4"))]
SCALAR_FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q"}

# One stream serves every tensor, so a change to the order of draws invalidates the golden.
rng = np.random.Generator(np.random.SFC64(0))


@dataclass
class Tensor:
    name: str
    shape: tuple[int, ...]  # NumPy order: rows first
    type: Q = Q.F32
    std: float | None = None  # of a matrix; 1 / sqrt(columns) unless given
    values: np.ndarray | None = None

    @property
    def byte_count(self) -> int:
        block, size = gguf.GGML_QUANT_SIZES[self.type]
        return math.prod(self.shape) // block * size

    def pieces(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(self.data())]

    def data(self) -> np.ndarray:
        if self.values is not None:
            return self.values.astype(np.float32)
        std = self.std or self.shape[-1] ** -0.5
        if self.type in (Q.F32, Q.F16, Q.BF16):
            weights = rng.standard_normal(self.shape, dtype=np.float32) * np.float32(std)
            return gguf.quantize(weights, self.type)
        return random_blocks(self.type, int(np.prod(self.shape)) // 256, std)


class Pooled(Tensor):
    """A quantized matrix that goes round a pool of blocks from a random start: fewer to draw."""

    def pieces(self) -> list[np.ndarray]:
        blocks = pool(self.type, self.std or self.shape[-1] ** -0.5)
        start = int(rng.integers(POOL_BLOCKS))
        end = start + math.prod(self.shape) // gguf.GGML_QUANT_SIZES[self.type][0]
        laps = range(0, end, POOL_BLOCKS)
        return [blocks[max(0, start - lap) : end - lap] for lap in laps]


@functools.cache
def pool(kind: Q, std: float) -> np.ndarray:
    return random_blocks(kind, POOL_BLOCKS, std)


def random_blocks(kind: Q, count: int, std: float) -> np.ndarray:
    """Blocks of random bytes, with scales that give zero mean and about `std`."""
    size = gguf.GGML_QUANT_SIZES[kind][1]
    if kind.name in OTHER_TYPES:
        return symmetric_blocks(kind, count, std)
    raw = rng.bit_generator.random_raw(count * size // 8 + 1).view(np.uint8)
    blocks = raw[: count * size].reshape(count, size)
    if kind in (Q.Q5_0, Q.Q8_0):  # the sign of the scale is random, which takes off the codes' mean
        scales = rng.choice([-std, std], (count, 1)) / (9.23 if kind == Q.Q5_0 else 74)
        blocks[:, :2] = scales.astype(np.float16).view(np.uint8)
        return blocks
    if kind == Q.Q6_K:
        blocks[:, -2:] = np.float16([std / (74 * 18.5)]).view(np.uint8)
        return blocks
    middle, spread = (7.5, 4.61) if kind == Q.Q4_K else (15.5, 9.23)
    scale = std / (36.5 * spread)
    blocks[:, :4] = np.float16([scale, scale * middle]).view(np.uint8)
    blocks[:, 8:12] = blocks[:, 4:8]  # each sub-block's minimum equals its scale
    blocks[:, 12:16] = (blocks[:, 12:16] & 15) * 17
    return blocks


def symmetric_blocks(kind: Q, count: int, std: float) -> np.ndarray:
    """As `random_blocks`, for a type with one factor and no minimum."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (count * 256 // weights, size), np.uint8)

    def scale_by(factor: float) -> None:
        half = np.float16([factor])
        if kind == Q.MXFP4:
            blocks[:, 0] = 128 + round(math.log2(factor))
        elif kind == Q.IQ1_M:  # it lies in four top nibbles
            nibbles = half.view(np.uint16) >> np.arange(0, 16, 4) & 15
            blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
        else:
            blocks[:, :2] = half.view(np.uint8)

    scale_by(1)
    scale_by(std / gguf.dequantize(blocks[:256], kind).std())
    return blocks.reshape(count, -1)


def vector(name: str, size: int, low: float = 0.5, high: float = 1.5) -> Tensor:
    return Tensor(name, (size,), values=rng.uniform(low, high, size))


def wide_type(layer: int, layers: int) -> Q:
    """The layers in which a Q4_K_M file keeps attn_v and ffn_down at six bits."""
    edge = layers // 8
    return Q.Q6_K if layer < edge or layer >= 7 * layers // 8 or (layer - edge) % 3 == 2 else Q.Q4_K


def gemma4_e2b(out: gguf.GGUFWriter) -> Iterator[Tensor]:
    layers, width, vocab, ple = 35, 1536, 262144, 256
    sliding = [i % 5 != 4 for i in range(layers)]
    ffn = [6144 if i < 15 else 12288 for i in range(layers)]
    add_metadata(out, {
        "block_count": layers, "context_length": 131072, "embedding_length": width,
        "feed_forward_length": ffn, "embedding_length_per_layer_input": ple,
        "final_logit_softcapping": 30.0, "attention.head_count": 8, "attention.head_count_kv": 1,
        "attention.layer_norm_rms_epsilon": 1e-6, "attention.shared_kv_layers": 20,
        "attention.key_length": 512, "attention.value_length": 512,
        "attention.key_length_swa": 256, "attention.value_length_swa": 256,
        "attention.sliding_window": 512, "attention.sliding_window_pattern": sliding,
        "rope.freq_base": 1e6, "rope.freq_base_swa": 1e4,
        "rope.dimension_count": 512, "rope.dimension_count_swa": 256,
    })  # fmt: skip
    signs = rng.choice([-1, 1], width)  # or the tied head would echo its input
    yield Tensor("output_norm.weight", (width,), values=rng.uniform(0.5, 1.5, width) * signs)
    yield Tensor("per_layer_model_proj.weight", (layers * ple, width), Q.BF16)
    yield vector("per_layer_proj_norm.weight", ple)
    yield Tensor("per_layer_token_embd.weight", (vocab, layers * ple), Q.Q5_K, ple**-0.5)
    yield Tensor("rope_freqs.weight", (256,), values=np.where(np.arange(256) < 64, 1, 1e30))
    yield Tensor("token_embd.weight", (vocab, width), Q.Q4_K, 3 * width**-0.5)
    for i in range(layers):
        b, head = f"blk.{i}.", 256 if sliding[i] else 512
        yield Tensor(b + "attn_k.weight", (head, width), Q.Q4_K)
        yield vector(b + "attn_k_norm.weight", head, head**-0.5, 3 * head**-0.5)
        yield vector(b + "attn_norm.weight", width)
        yield Tensor(b + "attn_output.weight", (width, 8 * head), Q.Q4_K)
        yield Tensor(b + "attn_q.weight", (8 * head, width), Q.Q4_K)
        yield vector(b + "attn_q_norm.weight", head)
        yield Tensor(b + "attn_v.weight", (head, width), wide_type(i, layers))
        yield Tensor(b + "ffn_down.weight", (width, ffn[i]), wide_type(i, layers))
        yield Tensor(b + "ffn_gate.weight", (ffn[i], width), Q.Q4_K)
        yield vector(b + "ffn_norm.weight", width)
        yield Tensor(b + "ffn_up.weight", (ffn[i], width), Q.Q4_K)
        yield Tensor(b + "inp_gate.weight", (ple, width))
        yield vector(b + "layer_output_scale.weight", 1, 0.9, 1.05)
        for norm in ("post_attention_norm", "post_ffw_norm", "post_norm"):
            yield vector(f"{b}{norm}.weight", width, 0.1, 0.4)
        yield Tensor(b + "proj.weight", (width, ple))


def gemma4_e2b_assistant(out: gguf.GGUFWriter, _: int) -> Iterator[Tensor]:
    sliding, width, model_width, ffn = [True, True, True, False], 256, 1536, 2048
    add_metadata(out, {
        "block_count": 4, "nextn_predict_layers": 4, "context_length": 131072,
        "embedding_length": width, "embedding_length_out": model_width, "feed_forward_length": ffn,
        "embedding_length_per_layer_input": 0, "attention.head_count": 4,
        "attention.head_count_kv": 1, "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.shared_kv_layers": 4, "attention.key_length": 512, "attention.value_length": 512,
        "attention.key_length_swa": 256, "attention.value_length_swa": 256,
        "attention.sliding_window": 512, "attention.sliding_window_pattern": sliding,
        "rope.freq_base": 1e6, "rope.freq_base_swa": 1e4,
        "rope.dimension_count": 512, "rope.dimension_count_swa": 256,
    })  # fmt: skip
    yield vector("output_norm.weight", width)
    yield Tensor("rope_freqs.weight", (256,), values=np.where(np.arange(256) < 64, 1, 1e30))
    yield Pooled("token_embd.weight", (262144, width), Q.Q8_0, 3 * width**-0.5)
    yield Pooled("nextn.pre_projection.weight", (width, 2 * model_width), Q.Q8_0)
    yield Pooled("nextn.post_projection.weight", (model_width, width), Q.Q8_0)
    for i, slides in enumerate(sliding):
        b, head = f"blk.{i}.", 256 if slides else 512
        yield Pooled(b + "attn_q.weight", (4 * head, width), Q.Q8_0)
        yield vector(b + "attn_q_norm.weight", head)
        yield Pooled(b + "attn_output.weight", (width, 4 * head), Q.Q8_0)
        yield Pooled(b + "ffn_gate.weight", (ffn, width), Q.Q8_0)
        yield Pooled(b + "ffn_up.weight", (ffn, width), Q.Q8_0)
        yield Pooled(b + "ffn_down.weight", (width, ffn), Q.Q8_0)
        yield vector(b + "layer_output_scale.weight", 1, 0.9, 1.05)
        for norm in "attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm":
            yield vector(f"{b}{norm}.weight", width)


def gemma3_270m(out: gguf.GGUFWriter, layers: int) -> Iterator[Tensor]:
    """Rows of 640 are no whole K blocks, so Q5_0 stands for Q4_K there, and Q8_0 for Q6_K."""
    width, vocab, ffn, head = 640, 262144, 2048, 256
    add_metadata(out, {
        "block_count": layers, "context_length": 32768, "embedding_length": width,
        "feed_forward_length": ffn, "attention.head_count": 4, "attention.head_count_kv": 1,
        "attention.key_length": head, "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": 1e-6, "attention.sliding_window": 512,
        "rope.freq_base": 1e6, "rope.freq_base_swa": 1e4,
    })  # fmt: skip
    signs = rng.choice([-1, 1], width)
    yield Tensor("output_norm.weight", (width,), values=rng.uniform(0.5, 1.5, width) * signs)
    yield Pooled("token_embd.weight", (vocab, width), Q.Q8_0, 3 * width**-0.5)
    for i in range(layers):
        b, wide = f"blk.{i}.", wide_type(i, layers)
        yield Pooled(b + "attn_q.weight", (4 * head, width), Q.Q5_0)
        yield Pooled(b + "attn_k.weight", (head, width), Q.Q5_0)
        yield Pooled(b + "attn_v.weight", (head, width), Q.Q8_0 if wide == Q.Q6_K else Q.Q5_0)
        yield vector(b + "attn_q_norm.weight", head)
        yield vector(b + "attn_k_norm.weight", head)
        yield Pooled(b + "attn_output.weight", (width, 4 * head), Q.Q4_K)
        yield Pooled(b + "ffn_gate.weight", (ffn, width), Q.Q5_0)
        yield Pooled(b + "ffn_up.weight", (ffn, width), Q.Q5_0)
        yield Pooled(b + "ffn_down.weight", (width, ffn), wide)
        for norm in "attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm":
            yield vector(f"{b}{norm}.weight", width)


@dataclass(frozen=True)
class Qwen:
    """What the two Qwens share: all but their MLPs. Every fourth layer attends."""

    layers: int
    width: int
    heads: int
    kv_heads: int
    delta_heads: int  # DeltaNet's value heads

    def add_settings(self, out: gguf.GGUFWriter, mlp: dict[str, object]) -> None:
        add_metadata(out, {
            "block_count": self.layers, "context_length": 262144, "embedding_length": self.width,
            **mlp, "full_attention_interval": 4,
            "attention.head_count": self.heads, "attention.head_count_kv": self.kv_heads,
            "attention.key_length": 256, "attention.value_length": 256,
            "attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e7,
            "rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16,
            "ssm.time_step_rank": self.delta_heads, "ssm.inner_size": 128 * self.delta_heads,
        })  # fmt: skip

    def ends(self, embedding_std: float) -> Iterator[Tensor]:
        yield Pooled("output.weight", (248320, self.width), Q.Q6_K, 3 * self.width**-0.5)
        yield vector("output_norm.weight", self.width)
        yield Pooled("token_embd.weight", (248320, self.width), Q.Q4_K, embedding_std)

    def norms(self, i: int) -> Iterator[Tensor]:
        for norm in "attn_norm", "post_attention_norm":
            yield vector(f"blk.{i}.{norm}.weight", self.width)

    def mixer(self, i: int, qkv_type: Q, out_type: Q) -> Iterator[Tensor]:
        """Attention, or else DeltaNet with two of its matrices in these types."""
        b, width = f"blk.{i}.", self.width
        if i % 4 == 3:
            queries, keys = 256 * self.heads, 256 * self.kv_heads
            yield Pooled(b + "attn_q.weight", (2 * queries, width), Q.Q4_K)
            yield Pooled(b + "attn_k.weight", (keys, width), Q.Q4_K)
            yield Pooled(b + "attn_v.weight", (keys, width), wide_type(i, self.layers))
            yield vector(b + "attn_q_norm.weight", 256)
            yield vector(b + "attn_k_norm.weight", 256)
            yield Pooled(b + "attn_output.weight", (width, queries), Q.Q4_K)
            return
        heads = self.delta_heads
        values, channels = 128 * heads, 128 * (heads + 2 * 16)
        yield Pooled(b + "attn_qkv.weight", (channels, width), qkv_type)
        yield Pooled(b + "attn_gate.weight", (values, width), Q.Q4_K)
        yield Pooled(b + "ssm_alpha.weight", (heads, width), Q.Q4_K)
        yield Pooled(b + "ssm_beta.weight", (heads, width), Q.Q4_K)
        yield Tensor(b + "ssm_conv1d.weight", (channels, 4))
        yield vector(b + "ssm_a", heads, -1.0, -0.02)
        yield vector(b + "ssm_dt.bias", heads, -3.0, 0.0)
        yield vector(b + "ssm_norm.weight", 128)
        yield Pooled(b + "ssm_out.weight", (width, values), out_type)


def qwen38_27b(out: gguf.GGUFWriter, layers: int) -> Iterator[Tensor]:
    width, ffn = 5120, 17408
    qwen = Qwen(layers, width, heads=24, kv_heads=4, delta_heads=48)
    qwen.add_settings(out, {"feed_forward_length": ffn})
    yield from qwen.ends(embedding_std=1.0)
    for i in range(layers):
        b = f"blk.{i}."
        yield from qwen.norms(i)
        yield Pooled(b + "ffn_down.weight", (width, ffn), wide_type(i, layers))
        yield Pooled(b + "ffn_gate.weight", (ffn, width), Q.Q4_K)
        yield Pooled(b + "ffn_up.weight", (ffn, width), Q.Q4_K)
        yield from qwen.mixer(i, qkv_type=Q.Q4_K, out_type=Q.Q5_K)


def qwen35_35b_a3b(out: gguf.GGUFWriter, layers: int) -> Iterator[Tensor]:
    """The branches are weak beside the embedding, so that tokens differ and routing spreads."""
    width, experts, ffn = 2048, 256, 512
    qwen = Qwen(layers, width, heads=16, kv_heads=2, delta_heads=32)
    qwen.add_settings(out, {
        "expert_count": experts, "expert_used_count": 8, "expert_feed_forward_length": ffn,
        "expert_shared_feed_forward_length": ffn,
    })  # fmt: skip
    yield from qwen.ends(embedding_std=4.0)
    for i in range(layers):
        b = f"blk.{i}."
        yield from qwen.norms(i)
        yield Tensor(b + "ffn_gate_inp.weight", (experts, width))
        yield Tensor(b + "ffn_gate_inp_shexp.weight", (width,))
        for kind, count in ("exps", (experts,)), ("shexp", ()):
            yield Pooled(f"{b}ffn_down_{kind}.weight", (*count, width, ffn), wide_type(i, layers))
            yield Pooled(f"{b}ffn_gate_{kind}.weight", (*count, ffn, width), Q.Q4_K)
            yield Pooled(f"{b}ffn_up_{kind}.weight", (*count, ffn, width), Q.Q4_K)
        yield from qwen.mixer(i, qkv_type=wide_type(i, layers), out_type=Q.Q4_K)


def gemma4_26b_a4b(out: gguf.GGUFWriter, layers: int) -> Iterator[Tensor]:
    width, vocab, experts, ffn, expert_ffn = 2816, 262144, 128, 2112, 704
    sliding = [i % 6 != 5 for i in range(layers)]
    add_metadata(out, {
        "block_count": layers, "context_length": 262144, "embedding_length": width,
        "feed_forward_length": ffn, "embedding_length_per_layer_input": 0,
        "expert_count": experts, "expert_used_count": 8, "expert_feed_forward_length": expert_ffn,
        "final_logit_softcapping": 30.0, "attention.head_count": 16,
        "attention.head_count_kv": [8 if slides else 2 for slides in sliding],
        "attention.layer_norm_rms_epsilon": 1e-6, "attention.shared_kv_layers": 0,
        "attention.key_length": 512, "attention.value_length": 512,
        "attention.key_length_swa": 256, "attention.value_length_swa": 256,
        "attention.sliding_window": 1024, "attention.sliding_window_pattern": sliding,
        "rope.freq_base": 1e6, "rope.freq_base_swa": 1e4,
        "rope.dimension_count": 512, "rope.dimension_count_swa": 256,
    })  # fmt: skip
    signs = rng.choice([-1, 1], width)
    yield Tensor("output_norm.weight", (width,), values=rng.uniform(0.5, 1.5, width) * signs)
    yield Tensor("rope_freqs.weight", (256,), values=np.where(np.arange(256) < 64, 1, 1e30))
    yield Pooled("token_embd.weight", (vocab, width), Q.Q6_K, 3 * width**-0.5)
    for i in range(layers):
        b, (head, kv_heads) = f"blk.{i}.", (256, 8) if sliding[i] else (512, 2)
        down = Q.Q8_0 if wide_type(i, layers) == Q.Q6_K else Q.Q5_0  # rows are no whole K blocks
        yield Pooled(b + "attn_q.weight", (16 * head, width), Q.Q4_K)
        yield Pooled(b + "attn_k.weight", (kv_heads * head, width), Q.Q4_K)
        if sliding[i]:
            yield Pooled(b + "attn_v.weight", (kv_heads * head, width), wide_type(i, layers))
        yield vector(b + "attn_q_norm.weight", head)
        yield vector(b + "attn_k_norm.weight", head, head**-0.5, 3 * head**-0.5)
        yield Pooled(b + "attn_output.weight", (width, 16 * head), Q.Q4_K)
        yield Pooled(b + "ffn_gate.weight", (ffn, width), Q.Q4_K)
        yield Pooled(b + "ffn_up.weight", (ffn, width), Q.Q4_K)
        yield Pooled(b + "ffn_down.weight", (width, ffn), down)
        yield Tensor(b + "ffn_gate_inp.weight", (experts, width), std=1.0)
        yield vector(b + "ffn_gate_inp.scale", width)
        yield Pooled(b + "ffn_gate_up_exps.weight", (experts, 2 * expert_ffn, width), Q.Q4_K)
        yield Pooled(b + "ffn_down_exps.weight", (experts, width, expert_ffn), down)
        yield vector(b + "ffn_down_exps.scale", experts)
        yield vector(b + "layer_output_scale.weight", 1, 0.95, 1.05)
        for norm in "attn_norm", "ffn_norm", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2":
            yield vector(f"{b}{norm}.weight", width)
        for norm in ("post_attention_norm", "post_ffw_norm"):
            yield vector(f"{b}{norm}.weight", width, 0.1, 0.4)


def mtp_block(out: gguf.GGUFWriter, tensors: list[Tensor], layers: int) -> Iterator[Tensor]:
    """Like layer 3, which attends. It is drawn only once the other tensors have been."""
    out.kv_data[0][f"{out.arch}.block_count"].value += 1
    add_metadata(out, {"nextn_predict_layers": 1})
    b, width = f"blk.{layers}.", tensors[0].shape[1]
    own = np.random.default_rng(0)  # so that `rng` goes on as it would have
    yield Pooled(b + "nextn.eh_proj.weight", (width, 2 * width), Q.Q4_K)
    for norm in "enorm", "hnorm", "shared_head_norm":
        yield Tensor(f"{b}nextn.{norm}.weight", (width,), values=own.uniform(0.5, 1.5, width))
    for t in tensors:
        if t.name.startswith("blk.3."):
            is_wide = "attn_v" in t.name or "ffn_down" in t.name  # as in all the last layers
            yield replace(t, name=t.name.replace("blk.3.", b), type=Q.Q6_K if is_wide else t.type)


def gemma4_e2b_mmproj(out: gguf.GGUFWriter, layers: int) -> Iterator[Tensor]:
    width, ffn, head = 768, 3072, 64
    out.add_string("clip.vision.projector_type", "gemma4v")
    add_metadata(out, {
        "vision.block_count": layers, "vision.embedding_length": width, "vision.patch_size": 16,
        "vision.feed_forward_length": ffn, "vision.attention.head_count": width // head,
        "vision.attention.layer_norm_epsilon": 1e-6, "vision.projection_dim": 1536,
    })  # fmt: skip
    yield Tensor("mm.input_projection.weight", (1536, width), Q.F16)
    yield Tensor("v.patch_embd.weight", (width, 3, 16, 16), std=768**-0.5)
    yield Tensor("v.position_embd.weight", (2, 10240, width), std=0.3)
    shapes = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_out"), (width, width))
    shapes |= {"ffn_gate": (ffn, width), "ffn_up": (ffn, width), "ffn_down": (width, ffn)}
    for b in (f"v.blk.{layer}." for layer in range(layers)):
        for name, shape in shapes.items():
            yield Tensor(f"{b}{name}.weight", shape, Q.F16)
            for side in "input", "output":
                yield vector(f"{b}{name}.{side}_min", 1, -6, -3)
                yield vector(f"{b}{name}.{side}_max", 1, 3, 6)
        for name in "ln1", "ln2", "attn_post_norm", "ffn_post_norm":
            yield vector(f"{b}{name}.weight", width)
        yield vector(b + "attn_q_norm.weight", head)
        yield vector(b + "attn_k_norm.weight", head, 0.1, 0.3)  # scores are unscaled


# Each with its architecture, its vocabulary and its layers.
MODELS = {
    "gemma4-e2b": (lambda out, _: gemma4_e2b(out), "gemma4", "gemma4", 35),
    "gemma4-e2b-assistant": (gemma4_e2b_assistant, "gemma4-assistant", "gemma4", 4),
    "gemma4-e2b-mmproj": (gemma4_e2b_mmproj, "clip", None, 16),
    "gemma4-26b-a4b": (gemma4_26b_a4b, "gemma4", "gemma4", 30),
    "gemma3-270m": (gemma3_270m, "gemma3", "gemma4", 18),
    "qwen3.8-27b": (qwen38_27b, "qwen35", "qwen35", 64),
    "qwen3.5-35b-a3b": (qwen35_35b_a3b, "qwen35moe", "qwen35", 40),
}


def add_metadata(out: gguf.GGUFWriter, values: dict[str, object]) -> None:
    add = {int: out.add_uint32, float: out.add_float32, list: out.add_array}
    for key, value in values.items():
        add[type(value)](f"{out.arch}.{key}", value)


def read_metadata(path: str) -> dict[str, tuple[Any, ValueType]]:
    """Each key's value and type. gguf.GGUFReader needs half a minute for Gemma's vocabulary."""
    with Path(path).open("rb") as file:

        def scalar(code: str) -> Any:
            return struct.unpack("<" + code, file.read(struct.calcsize(code)))[0]

        def value(kind: int) -> Any:
            if kind == ValueType.STRING:
                return file.read(scalar("Q")).decode()
            if kind == ValueType.ARRAY:
                item_kind = scalar("I")
                return [value(item_kind) for _ in range(scalar("Q"))]
            return scalar(SCALAR_FORMATS[kind])

        if file.read(16)[:4] != b"GGUF":  # then the version and the tensor count
            sys.exit(f"{path} is not a GGUF file")
        metadata = {}
        for _ in range(scalar("Q")):
            key, kind = value(ValueType.STRING), ValueType(scalar("I"))
            metadata[key] = value(kind), kind
        return metadata


def copy_tokenizer(out: gguf.GGUFWriter, path: str, kind: str, size: int) -> None:
    """Unused tokens fill it up to the model's size."""
    metadata = read_metadata(path)
    if kind not in [metadata.get(f"tokenizer.ggml.{key}", [None])[0] for key in ("model", "pre")]:
        sys.exit(f"{path} does not hold the vocabulary of {kind}")
    (tokens, _), (types, _) = (
        metadata[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type")
    )
    tokens += [f"[UNUSED{index}]" for index in range(len(tokens), size)]
    types += [int(gguf.TokenType.UNUSED)] * (size - len(types))
    metadata.setdefault("tokenizer.chat_template", (CHATML, ValueType.STRING))
    for key, (value, value_type) in metadata.items():
        if key.startswith("tokenizer."):
            out.add_key_value(key, value, value_type)


def write_at(path: str, offset: int, pieces: list[np.ndarray]) -> None:
    with Path(path).open("r+b") as file:
        file.seek(offset)
        file.writelines(pieces)


def write(out: gguf.GGUFWriter, tensors: list[Tensor], path: str) -> None:
    for t in tensors:
        out.add_tensor_info(t.name, t.shape, np.dtype(np.float32), t.byte_count, t.type)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_ti_data_to_file()
    out.close()
    sizes = [Path(path).stat().st_size, *(t.byte_count for t in tensors)]
    *offsets, end = np.cumsum([out.ggml_pad(size, out.data_alignment) for size in sizes]).tolist()
    os.truncate(path, end)
    with ThreadPoolExecutor(os.cpu_count()) as writers:  # the draws stay in order, on this thread
        places = zip(offsets, tensors, strict=True)
        for job in [writers.submit(write_at, path, offset, t.pieces()) for offset, t in places]:
            job.result()


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("vocabulary")
    parser.add_argument("--type", choices=OTHER_TYPES, default="Q4_K")
    parser.add_argument("out")
    parser.add_argument("--layers", type=int, choices=range(4, 65, 2), metavar="4, 6, ... 64")
    parser.add_argument("--mtp", action="store_true")
    options = parser.parse_args()
    if options.model.startswith("gemma4-e2b") and options.layers:
        parser.error(f"--layers is not for {options.model}")
    if options.mtp and not options.model.startswith("qwen"):
        parser.error("--mtp is only for the Qwens")
    make, architecture, vocabulary, layers = MODELS[options.model]
    out = gguf.GGUFWriter(options.out, architecture)
    out.add_name(f"{options.model} shapes, random weights")
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    tensors = list(make(out, options.layers or layers))
    if options.mtp:
        tensors += list(mtp_block(out, tensors, options.layers or layers))
    if vocabulary:
        size = next(t.shape[0] for t in tensors if t.name == "token_embd.weight")
        copy_tokenizer(out, options.vocabulary, vocabulary, size)
    for t in tensors:
        t.type = Q[options.type] if t.type == Q.Q4_K else t.type
    write(out, tensors, options.out)


if __name__ == "__main__":
    main()
