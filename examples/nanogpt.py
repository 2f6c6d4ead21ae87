"""GPT-2's architecture and a training loop, after Andrej Karpathy's nanoGPT, from tablm's parts.

tablm run examples/nanogpt.py [STEPS]
"""

import math
import sys
from dataclasses import dataclass

import numpy as np

import tablm
from tablm import nn, ops


@dataclass
class Config:
    vocab_size: int = 1024
    context: int = 64
    layers: int = 4
    heads: int = 4
    width: int = 128
    dropout: float = 0.1


def back_to_the_stream(inputs, config):
    """It starts smaller, as each layer adds to the residual stream twice."""
    return nn.BiasedLinear(inputs, config.width, nn.normal(0.02 / math.sqrt(2 * config.layers)))


class Attention(nn.Module):
    def __init__(self, config):
        self.config = config
        self.qkv = nn.BiasedLinear(config.width, 3 * config.width)
        self.out = back_to_the_stream(config.width, config)
        self.future = np.triu(np.ones((config.context, config.context), bool), 1)

    def __call__(self, x):  # [sequences * context, width]
        config, qkv = self.config, self.qkv(x)
        size = config.width // config.heads
        q, k, v = (qkv.columns(n * config.width, config.width).heads(size) for n in range(3))
        scores = ops.batched_matmul(q, k, config.context, transpose=True) / math.sqrt(size)
        pattern = ops.softmax(ops.masked_fill(scores, self.future, -math.inf))
        mixed = ops.batched_matmul(ops.dropout(pattern, config.dropout), v, config.context)
        return self.out(mixed)


class Block(nn.Module):
    def __init__(self, config):
        self.dropout = config.dropout
        self.norm1, self.attention = nn.LayerNorm(config.width), Attention(config)
        self.norm2 = nn.LayerNorm(config.width)
        self.up = nn.BiasedLinear(config.width, 4 * config.width)
        self.down = back_to_the_stream(4 * config.width, config)

    def __call__(self, x):
        x = x + ops.dropout(self.attention(self.norm1(x)), self.dropout)
        return x + ops.dropout(self.down(ops.gelu(self.up(self.norm2(x)))), self.dropout)


class GPT(nn.Module):
    def __init__(self, config):
        self.config = config
        self.tokens = nn.Embedding(config.vocab_size, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        self.blocks = [Block(config) for _ in range(config.layers)]
        self.norm = nn.LayerNorm(config.width)

    def __call__(self, tokens, positions):
        x = ops.dropout(self.tokens(tokens) + self.positions(positions), self.config.dropout)
        for block in self.blocks:
            x = block(x)
        return self.tokens.as_head(self.norm(x))

    def loss(self, tokens, positions, targets):
        return ops.cross_entropy(self(tokens, positions), targets).mean()


def split(rows):
    """The arguments of `GPT.loss`, from rows of one token more than the context."""
    tokens, targets = rows[:, :-1], rows[:, 1:]
    return tokens, np.indices(tokens.shape)[1], targets


async def train(gpt, weights, data, steps, batch=16, peak_rate=2e-3):
    """Yields the loss of each step."""
    optimizer = tablm.AdamW(weights, peak_rate, betas=(0.9, 0.95), weight_decay=0.1, clip=1.0)

    @tablm.jit
    def step(*arguments):
        loss, gradients = tablm.value_and_grad(gpt.loss, weights)(*arguments)
        optimizer.update(gradients)
        return loss

    queued = []
    for number in range(steps):
        warmup, cosine = min(1, 10 * (number + 1) / steps), math.cos(math.pi * number / steps)
        optimizer.learning_rate = peak_rate * warmup * (0.55 + 0.45 * cosine)
        rows = await data.batch(0, number, batch, gpt.config.context)
        queued.append(await step.queue(*split(rows)))
        if len(queued) == 2:  # one step runs and one waits, so that the GPU is never idle
            yield await queued.pop(0)
    for last in queued:
        yield await last


async def sample(gpt, tokens, count, temperature=0.8):
    """With no cache: each token takes a pass over the whole context."""
    logits_of, context, random = tablm.jit(gpt), gpt.config.context, np.random.default_rng(0)
    for _ in range(count):
        seen = tokens[-context:]
        logits = await logits_of(np.pad(seen, (0, context - len(seen))), np.arange(context))
        noise = random.gumbel(size=gpt.config.vocab_size)
        tokens = [*tokens, int(np.argmax(logits[len(seen) - 1] / temperature + noise))]
    return tokens


async def main(steps):
    data = await tablm.dataset("moby-dick", vocab_size=Config.vocab_size)
    gpt, losses = GPT(Config()), []
    weights = await tablm.trainable(gpt, seed=0)
    async for loss in train(gpt, weights, data, steps):
        losses.append(loss)
        if len(losses) % 100 == 0:
            print(f"step {len(losses)}: loss {np.mean(losses[-100:]):.3f}")
    held_out = split(await data.held_out(16, gpt.config.context))
    print(f"held out: loss {await tablm.jit(gpt.loss)(*held_out):.3f}")
    print(data.tokenizer.decode(await sample(gpt, data.tokenizer.encode("Call me"), 40)))


if __name__ == "__main__":
    await main(int(sys.argv[1]) if sys.argv[1:] else 1000)
