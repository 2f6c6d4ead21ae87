"""SigLIP, the plain vision transformer in Gemma 3 and SmolVLM. It takes squares of one size."""

from typing import Any, ClassVar

from numpy.typing import NDArray

from tablm import nn, ops
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models.transformer import Transformer
from tablm.nn.layers import BiasedLinear, LayerNorm
from tablm.ops import Tensor
from tablm.vision.tower import Numbers, Patches, Tower


class Block(nn.Module):
    def __init__(self, tower: Tower) -> None:
        width, self.head_size = tower.width, tower.head_size
        self.ln1, self.ln2 = LayerNorm(width, tower.eps), LayerNorm(width, tower.eps)
        self.attn_out = BiasedLinear(width, width)
        self.ffn_up = BiasedLinear(width, tower.ffn_width)
        self.ffn_down = BiasedLinear(tower.ffn_width, width)
        self.declare_projections(width)

    def declare_projections(self, width: int) -> None:
        self.attn_q, self.attn_k, self.attn_v = (BiasedLinear(width, width) for _ in range(3))

    def projections(self, x: Tensor, tile: Patches) -> list[Tensor]:
        return [each(x).heads(self.head_size) for each in (self.attn_q, self.attn_k, self.attn_v)]

    def attention(self, x: Tensor, tile: Patches) -> Tensor:
        q, k, v = self.projections(self.ln1(x), tile)
        return self.attn_out(tile.attend(q, k, v, self.head_size**-0.5))

    def neurons(self, x: Tensor) -> Tensor:
        return ops.gelu(self.ffn_up(self.ln2(x)))

    def output(self, neurons: Tensor) -> Tensor:
        return self.ffn_down(neurons)


class Siglip(Tower):
    names: ClassVar = {
        "embeddings.patch_embedding": "patch_embd",
        "embeddings.position_embedding": "position_embd",
        "post_layernorm": "post_ln",
        **{f".layer_norm{n}": f".ln{n}" for n in (1, 2)},
        **{f".self_attn.{part}_proj": f".attn_{part}" for part in ("q", "k", "v", "out")},
        ".mlp.fc1": ".ffn_up",
        ".mlp.fc2": ".ffn_down",
    }

    def __init__(self, file: Hyperparameters, model: Transformer) -> None:
        super().__init__(file, model)
        self.size = file.count("vision.image_size")
        self.across, rest = divmod(self.size // self.patch, self.merge)  # tokens
        if rest or not self.across:
            raise file.refusal("vision.image_size", self.size)
        self.patch_embd = BiasedLinear(3 * self.patch**2, self.width)
        self.position_embd = nn.Embedding((self.size // self.patch) ** 2, self.width)
        self.blk = [Block(self) for _ in range(self.layers)]
        self.post_ln = LayerNorm(self.width, self.eps)

    def embed(self, pixels: Tensor, tile: Patches) -> Tensor:
        return self.patch_embd(pixels) + self.position_embd(tile.numbers["place"])

    def numbers(self, rows: NDArray[Any], columns: NDArray[Any]) -> Numbers:
        return {"place": rows * (self.size // self.patch) + columns}

    def bucket(self, tokens: int) -> int:
        return tokens


def restate(vision: TransformersConfig) -> dict[str, Any]:
    vision.require("hidden_act", "gelu_pytorch_tanh")
    return {
        "embedding_length": vision.count("hidden_size"),
        "block_count": vision.layers,
        "attention.head_count": vision.count("num_attention_heads"),
        "attention.layer_norm_epsilon": vision.number("layer_norm_eps", 1e-6),
        "patch_size": vision.count("patch_size"),
        "image_size": vision.count("image_size", 224),
    }
