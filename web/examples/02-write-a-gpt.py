# Lesson 2: write a GPT and train it
from tablm import nn, ops


# 1. A block. Attention moves information between tokens, and the MLP works on each token alone.
class Block(nn.Module):
    def __init__(self, shape, layer):
        width, self.size, self.layer = shape.width, shape.head_size, layer
        self.norm1, self.norm2 = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def __call__(self, x, batch):  # x: [tokens, width]
        normed = self.norm1(x)
        q, k, v = (linear(normed).heads(self.size) for linear in (self.q, self.k, self.v))
        batch.store(self.layer, k, v)  # while generating, this is the KV cache
        x = x + self.out(batch.attend(self.layer, q, scale=self.size**-0.5))
        return x + self.down(ops.gelu(self.up(self.norm2(x))))


# 2. The network: a vector for each token and its position, the blocks, and a logit for each token.
@tablm.architecture("lesson-gpt")
class GPT(nn.Network):
    def __init__(self, shape):
        self.vocab_size, self.trained_context = shape.vocab_size, shape.context
        self.tokens = nn.Embedding(shape.vocab_size, shape.width)
        self.positions = nn.Embedding(shape.context, shape.width)
        self.blocks = [Block(shape, layer) for layer in range(shape.layers)]
        self.norm = nn.RMSNorm(shape.width, 1e-5)

    def __call__(self, tokens, batch):
        x = self.tokens(tokens) + self.positions(batch.positions)
        for block in self.blocks:
            x = block(x, batch)
        return self.tokens.as_head(self.norm(x))  # [tokens, vocabulary]


# 3. The data: Moby-Dick. With a vocabulary this small, a token is nearly always one letter.
data = await tablm.dataset("moby-dick", vocab_size=260)

# 4. Train it to predict each next token. tablm derives the backward pass from the code above.
is_slow = (await tablm.gpu.device()).is_software
layers, context, batch, steps = (1, 16, 4, 30) if is_slow else (2, 64, 16, 1500)
sizes = dict(layers=layers, width=32, heads=2, context=context, batch=batch)
mine = await tablm.pretrain(
    data, architecture="lesson-gpt", total_tokens=steps * batch * context, sample_every=0, **sizes
)
losses = await mine.train()
plot({"loss": losses})
print(f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f}")

# 5. It is now a model like any other.
print(repr((await mine.model.generate("The ", max_tokens=context - 4, temperature=0.7)).text))
await mine.close()
