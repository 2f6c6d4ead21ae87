"""The peer's figure for pretraining.py: the preset "tabgpt" in PyTorch, as one CUDA graph a step.

python tests/benchmarks/pytorch_training.py

It has the same layers, batch, clipping and AdamW, in bf16 (autocast) and in f32 (without TF32).
"""

import time

import torch
from torch import nn
from torch.nn import functional

VOCABULARY, LAYERS, WIDTH, HEADS, BATCH, CONTEXT = 16384, 10, 384, 8, 16, 128
SIZE = WIDTH // HEADS
WARM, TIMED = 60, 150


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln1, self.ln2 = nn.RMSNorm(WIDTH, 1e-5), nn.RMSNorm(WIDTH, 1e-5)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x, turns):
        qkv = self.qkv(self.ln1(x)).unflatten(-1, (3, HEADS, SIZE))
        qk, v = qkv.split((2, 1), 2)
        pairs = torch.view_as_complex(qk.float().unflatten(-1, (-1, 2)))
        qk = functional.rms_norm(torch.view_as_real(pairs * turns).flatten(-2), (SIZE,), eps=1e-6)
        q, k, v = (each.transpose(1, 2) for each in (*qk.to(v.dtype).unbind(2), v.squeeze(2)))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        hidden = self.up(self.ln2(x)).relu()
        return x + self.down(hidden * hidden)


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.norm = nn.Embedding(VOCABULARY, WIDTH), nn.RMSNorm(WIDTH, 1e-5)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        angles = torch.arange(CONTEXT)[:, None] * 1e4 ** -(torch.arange(0, SIZE, 2) / SIZE)
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles)[:, None, None])
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.normal_(weight, std=0.02)

    def forward(self, rows):
        x = self.tokens(rows[:, :-1])
        for block in self.blocks:
            x = block(x, self.turns)
        logits = functional.linear(self.norm(x), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


def tokens_per_second(bf16):
    torch.manual_seed(0)
    model = GPT().cuda()
    assert sum(weight.numel() for weight in model.parameters()) == 23_994_240
    optimizer = torch.optim.AdamW(
        model.parameters(), 6e-4, (0.9, 0.99), fused=True, capturable=True
    )
    # Some tokens are far more common than others, as in text, which leaves something to learn.
    batches = (VOCABULARY ** torch.rand(WARM + TIMED, BATCH, CONTEXT + 1) - 1).long().cuda()
    rows = batches[0].clone()

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=bf16, cache_enabled=False):
            loss = model(rows)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # a graph cannot hold the first steps' set-up
        first, *_ = [step().item() for _ in range(3)]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss = step()

    def seconds(some):
        start = time.perf_counter()
        for batch in some:
            rows.copy_(batch)
            graph.replay()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds(batches[:WARM])
    rate = TIMED * BATCH * CONTEXT / seconds(batches[WARM:])
    assert loss.item() < first - 1, (first, loss.item())
    return rate


if __name__ == "__main__":
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    for name in "bf16", "f32":
        print(f"{name}: {tokens_per_second(name == 'bf16'):,.0f} tokens/s", flush=True)
