"""A small modern GPT, as TabGPT trains it: RoPE, normalized queries and keys, and ReLU²."""

from tablm import nn, ops
from tablm.ops import Tensor

QK_EPS = 1e-6


class Attention(nn.Module):
    def __init__(self, shape: nn.Shape, layer: int) -> None:
        self.layer, self.size = layer, shape.head_size
        self.rotation = ops.Rotation(self.size, shape.rope_base, interleaved=True)
        self.kv_width = shape.kv_heads * self.size
        self.qkv = nn.Linear(shape.width, shape.width + 2 * self.kv_width)
        self.proj = nn.Linear(shape.width, shape.width)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        qkv = self.qkv(x)
        q = qkv.columns(0, x.width).heads(self.size)
        k = qkv.columns(x.width, self.kv_width).heads(self.size)
        v = qkv.columns(x.width + self.kv_width, self.kv_width).heads(self.size)
        q = ops.rope(ops.rms_norm(q, None, QK_EPS), batch.positions, self.rotation)
        k = ops.rope(ops.rms_norm(k, None, QK_EPS), batch.positions, self.rotation)
        batch.store(self.layer, k, v)
        return self.proj(batch.attend(self.layer, q, scale=self.size**-0.5))


class MLP(nn.Module):
    def __init__(self, shape: nn.Shape) -> None:
        self.fc = nn.Linear(shape.width, shape.ffn_width)
        self.proj = nn.Linear(shape.ffn_width, shape.width)

    def __call__(self, x: Tensor) -> Tensor:
        return nn.point("mlp", self.proj(nn.point("neurons", ops.relu_squared(self.fc(x)))))


class Block(nn.Module):
    def __init__(self, shape: nn.Shape, layer: int) -> None:
        self.ln1 = nn.RMSNorm(shape.width, shape.eps)
        self.attn = Attention(shape, layer)
        self.ln2 = nn.RMSNorm(shape.width, shape.eps)
        self.mlp = MLP(shape)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = nn.point("mid", x + self.attn(self.ln1(x), batch))
        return x + self.mlp(self.ln2(x))


class GPT(nn.Network):
    residual_outputs = ("proj.weight",)

    def __init__(self, shape: nn.Shape) -> None:
        self.vocab_size, self.trained_context = shape.vocab_size, shape.context
        self.sampling = {"temperature": 0.8, "top_k": 40}
        self.wte = nn.Embedding(shape.vocab_size, shape.width)
        self.h = [Block(shape, layer) for layer in range(shape.layers)]
        self.lnf = nn.RMSNorm(shape.width, shape.eps)
        if not shape.tied_head:  # in place of the method, since files call this matrix "head"
            vars(self)["head"] = nn.Linear(shape.width, shape.vocab_size)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.wte(tokens)

    def body(self, x: Tensor, batch: nn.Batch) -> Tensor:
        x = nn.expose("embed", x)
        for layer, block in enumerate(self.h):
            x = nn.expose(f"layer.{layer}", block(x, batch))
        return nn.expose("final", self.lnf(x))

    def head(self, x: Tensor) -> Tensor:
        return self.wte.as_head(x)

    def lens(self, x: Tensor) -> Tensor:
        return self.logits_of(self.lnf(x))


def from_shape(shape: nn.Shape) -> GPT:
    return GPT(shape)
