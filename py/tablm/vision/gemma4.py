"""Gemma 4's tower: blocks like the text model's, on a picture that is scaled to fill a budget."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tablm import nn, ops
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.formats.transformers_tensors import adjusted
from tablm.models.transformer import Transformer
from tablm.ops import Tensor, patches
from tablm.ops.rope import rope_by_axes
from tablm.text.template import TILE
from tablm.vision.tower import Layout, Numbers, Patches, Tower

USUAL_TOKENS, MOST_TOKENS = 280, 1120  # it was trained with 70, 140, 280, 560 and 1,120
MATRICES = {
    **{f".self_attn.{part}_proj": f".attn_{part}" for part in "qkv"},
    ".self_attn.o_proj": ".attn_out",
    **{f".mlp.{part}_proj": f".ffn_{part}" for part in ("gate", "up", "down")},
}


class ClampedLinear(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.input_min, self.input_max = nn.parameter(1), nn.parameter(1)
        self.output_min, self.output_max = nn.parameter(1), nn.parameter(1)

    def __call__(self, x: Tensor) -> Tensor:
        x = ops.formula("clamp({0}, {1}, {2})", x, self.input_min, self.input_max)
        y = super().__call__(x)
        return ops.formula("clamp({0}, {1}, {2})", y, self.output_min, self.output_max)


class Block(nn.Module):
    def __init__(self, tower: "Gemma4", layer: int, stored: Collection[str]) -> None:
        def linear(name: str, inputs: int = tower.width, outputs: int = tower.width) -> nn.Linear:
            is_clamped = f"blk.{layer}.{name}.input_min" in stored
            return (ClampedLinear if is_clamped else nn.Linear)(inputs, outputs)

        width, size, eps = tower.width, tower.head_size, tower.eps
        self.head_size, self.eps, self.rotation = size, eps, tower.rotation
        self.ln1, self.attn_post_norm = nn.RMSNorm(width, eps), nn.RMSNorm(width, eps)
        self.attn_q, self.attn_q_norm = linear("attn_q"), nn.RMSNorm(size, eps)
        self.attn_k, self.attn_k_norm = linear("attn_k"), nn.RMSNorm(size, eps)
        self.attn_v, self.attn_out = linear("attn_v"), linear("attn_out")
        self.ln2, self.ffn_post_norm = nn.RMSNorm(width, eps), nn.RMSNorm(width, eps)
        self.ffn_gate = linear("ffn_gate", outputs=tower.ffn_width)
        self.ffn_up = linear("ffn_up", outputs=tower.ffn_width)
        self.ffn_down = linear("ffn_down", inputs=tower.ffn_width)

    def attention(self, x: Tensor, tile: Patches) -> Tensor:
        x, size = self.ln1(x), self.head_size
        q = self._turned(self.attn_q_norm(self.attn_q(x).heads(size)), tile)
        k = self._turned(self.attn_k_norm(self.attn_k(x).heads(size)), tile)
        v = ops.rms_norm(self.attn_v(x).heads(size), None, self.eps)
        return self.attn_post_norm(self.attn_out(tile.attend(q, k, v, scale=1.0)))

    def _turned(self, x: Tensor, tile: Patches) -> Tensor:
        """Each half of a head by itself: the first by the column, and the second by the row."""
        places, half = (tile.numbers["column"], tile.numbers["row"]), self.head_size // 2
        axes = np.arange(self.head_size) // half
        return rope_by_axes(x.heads(half), places, self.rotation, axes).heads(self.head_size)

    def neurons(self, x: Tensor) -> Tensor:
        x = self.ln2(x)
        return ops.gelu(self.ffn_gate(x)) * self.ffn_up(x)

    def output(self, neurons: Tensor) -> Tensor:
        return self.ffn_post_norm(self.ffn_down(neurons))


class Gemma4(Tower):
    kind, marker, usual_merge = "gemma4v", "<|image|>", 3
    filler = "<pad>"  # whose row of the per-layer table a picture gets
    names: ClassVar = {
        "patch_embedder.input_proj": "patch_embd",
        "patch_embedder.position_embedding_table": "position_embd.weight",
        "embed_vision.embedding_projection": "mm.input_projection",
        **MATRICES,
        **{f"{theirs}.linear": ours for theirs, ours in MATRICES.items()},
        **{f".self_attn.{part}_norm": f".attn_{part}_norm" for part in "qk"},
        ".input_layernorm": ".ln1",
        ".post_attention_layernorm": ".attn_post_norm",
        ".pre_feedforward_layernorm": ".ln2",
        ".post_feedforward_layernorm": ".ffn_post_norm",
    }

    def __init__(self, file: Hyperparameters, model: Transformer) -> None:
        super().__init__(file, model)
        self.mean = self.deviation = (0.5,) * 3  # files say 0 and 1, and leave this to the tower
        # A GGUF does not say. The models that stay causal are E2B and E4B.
        is_large = not getattr(model, "per_layer_inputs", None)
        self.both_ways = "sliding" if file.get("vision.both_ways", is_large) else None
        self.usual_tokens = file.count("vision.usual_tokens", USUAL_TOKENS)
        self.table_rows = file.rows_of("position_embd.weight") // 2  # for columns, then for rows
        base = file.number("vision.rope.freq_base", 100.0)
        self.rotation = ops.Rotation(self.head_size // 2, base, interleaved=False)
        self.patch_embd = nn.Linear(3 * self.patch**2, self.width)
        self.position_embd = nn.Embedding(2 * self.table_rows, self.width)
        self.blk = [Block(self, layer, file.tensors) for layer in range(self.layers)]
        self.standardizes = "std_bias" in file.tensors
        if self.standardizes:
            self.std_bias, self.std_scale = nn.parameter(self.width), nn.parameter(self.width)
        self.mm = {"input_projection": nn.Linear(self.width, self.model_width)}

    def embed(self, pixels: Tensor, tile: Patches) -> Tensor:
        column, row = (self.position_embd(tile.numbers[key]) for key in ("column", "row's place"))
        return self.patch_embd(pixels) + column + row

    def project(self, x: Tensor, tile: Patches) -> Tensor:
        x = patches.merge(x, tile.grid, self.merge, averages=True) * self.width**0.5
        x = (x - self.std_bias) * self.std_scale if self.standardizes else x
        return self.mm["input_projection"](ops.rms_norm(x, None, self.eps))

    def numbers(self, rows: NDArray[Any], columns: NDArray[Any]) -> Numbers:
        return {"column": columns, "row": rows, "row's place": self.table_rows + rows}

    def layout(self, width: int, height: int, most: int | None) -> Layout:
        most = min(most or self.usual_tokens, MOST_TOKENS, self.table_rows // self.merge)
        side = self.patch * self.merge
        scale = math.sqrt(most * side**2 / (height * width))
        rows, columns = (math.floor(scale * each / side) for each in (height, width))
        if not rows or not columns:  # a thin strip
            long = min(max(width, height) // min(width, height), most)
            rows, columns = (1, long) if width > height else (long, 1)
        return self._one_tile(rows, columns, f"<|image>{TILE}<image|>")

    @classmethod
    def restate(cls, config: TransformersConfig, processor: TransformersConfig) -> dict[str, Any]:
        vision, text = config.part("vision_config"), config.part("text_config")
        vision.require("hidden_activation", "gelu_pytorch_tanh")
        return {
            "embedding_length": vision.count("hidden_size", 768),
            "block_count": vision.count("num_hidden_layers", 16),
            "attention.head_count": vision.count("num_attention_heads", 12),
            "attention.layer_norm_epsilon": vision.number("rms_norm_eps", 1e-6),
            "patch_size": vision.count("patch_size", 16),
            "projector.scale_factor": vision.count("pooling_kernel_size", 3),
            "rope.freq_base": vision.rope().number("rope_theta", 100),
            "usual_tokens": processor.count("max_soft_tokens", USUAL_TOKENS),
            "both_ways": text.values.get("use_bidirectional_attention") == "vision",
        }

    @classmethod
    def sanitize(cls, name: str, info: TensorInfo) -> TensorInfo:
        """A folder has each pixel's channels together."""
        if name == "patch_embd.weight" and len(info.shape) == 2 and not info.shape[1] % 3:
            return adjusted(info, lambda w: w.reshape(info.shape[0], -1, 3).swapaxes(1, 2))
        return info if info.shape else replace(info, shape=(1,))
