"""Remake the goldens of pretraining: `python -m tests.oracles.remake_training`.

Needs torch and transformers 5.27. `training_cases.py` describes the goldens of the two runs.
saved-models.golden.npz holds `ids`, and under the name of each model in tests/stored/ the logits
that PyTorch gives when it loads that file.
"""

import asyncio
import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import tablm
from tablm.training import Config
from tests.oracles import torch_models, training_cases

TESTS = Path(__file__).parents[1]
FOLDER = TESTS / "oracles" / "expected"


def learning_rate(config: Config, step: int) -> float:
    """Five steps of warm-up; then a cosine, or a plateau and ten steps of decay."""
    if step < 5:
        return config.learning_rate * step / 5
    cosine, plateau = (1 + math.cos(math.pi * (step - 5) / 45)) / 2, min(1, (50 - step) / 10)
    return config.learning_rate * (
        0.05 + 0.95 * (cosine if config.schedule == "cosine" else plateau)
    )


async def run_golden(name: str, config: Config, smoothing: float = 0) -> dict:
    data = await tablm.dataset(text=training_cases.text(), vocab_size=config.vocab_size)
    weights = {
        key: torch.tensor(values, dtype=torch.float64, requires_grad=True)
        for key, values in training_cases.first_weights(name).items()
    }
    groups = [
        {"params": [w for w in weights.values() if w.ndim == axes], "weight_decay": decay}
        for axes, decay in ((1, 0), (2, config.weight_decay))
    ]
    optimizer = torch.optim.AdamW(groups, betas=config.betas, eps=config.adam_eps)

    def loss_of(rows: np.ndarray) -> torch.Tensor:
        ids = torch.tensor(rows.astype(np.int64))
        logits = torch_models.logits(weights, asdict(config.shape), ids[:, :-1])
        return F.cross_entropy(
            logits.flatten(0, 1), ids[:, 1:].flatten(), label_smoothing=smoothing
        )

    golden, losses, norms = {}, [], []
    for index in range(training_cases.STEPS):
        optimizer.zero_grad()
        loss = loss_of(await data.batch(config.seed, index, config.batch, config.context))
        loss.backward()
        if index == 0:
            golden = {f"gradient/{key}": w.grad.float().numpy() for key, w in weights.items()}
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(weights.values(), config.clip).item())
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(config, index + 1)
        optimizer.step()
    clipped = sum(norm > config.clip for norm in norms)
    print(f"{name}: loss {losses[0]:.3f} to {losses[-1]:.3f}, {clipped} steps clipped")
    if not smoothing and not 0 < clipped < len(norms):
        raise SystemExit("check failed: some steps must be clipped, and some not")
    held_out = loss_of(await data.held_out(config.eval_rows, config.context)).item()
    return golden | {"losses": losses, "gradient_norms": norms, "held_out_loss": held_out}


class NanoGPT(torch.nn.Module):
    """With the names of examples/nanogpt.py."""

    def __init__(self, vocab_size: int, context: int, layers: int, heads: int, width: int) -> None:
        super().__init__()
        nn, self.heads = torch.nn, heads
        self.tokens, self.positions = nn.Embedding(vocab_size, width), nn.Embedding(context, width)
        self.norm, self.blocks = nn.LayerNorm(width), nn.ModuleList()
        for _ in range(layers):
            attention = {"qkv": nn.Linear(width, 3 * width), "out": nn.Linear(width, width)}
            norms = {name: nn.LayerNorm(width) for name in ("norm1", "norm2")}
            mlp = {"up": nn.Linear(width, 4 * width), "down": nn.Linear(4 * width, width)}
            self.blocks.append(nn.ModuleDict({"attention": nn.ModuleDict(attention)} | norms | mlp))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.tokens(ids) + self.positions.weight
        for block in self.blocks:
            qkv = block.attention.qkv(block.norm1(x)).unflatten(-1, (3, self.heads, -1))
            mixed = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
            x = x + block.attention.out(mixed.transpose(1, 2).flatten(2))
            x = x + block.down(F.gelu(block.up(block.norm2(x)), approximate="tanh"))
        return self.norm(x) @ self.tokens.weight.T


async def remake_nanogpt() -> None:
    data = await tablm.dataset(text=training_cases.text(), vocab_size=training_cases.VOCAB_SIZE)
    gpt, steps, losses = NanoGPT(**training_cases.NANOGPT).double(), training_cases.STEPS, []
    first = training_cases.seeded_weights({n: w.shape for n, w in gpt.named_parameters()})
    gpt.load_state_dict({name: torch.tensor(values) for name, values in first.items()})
    groups = [
        {"params": [w for w in gpt.parameters() if w.ndim == axes], "weight_decay": decay}
        for axes, decay in ((1, 0), (2, 0.1))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95))
    for step in range(steps):
        ids = torch.tensor((await data.batch(0, step, 4, 20)).astype(np.int64))
        optimizer.zero_grad()
        (loss := F.cross_entropy(gpt(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())).backward()
        torch.nn.utils.clip_grad_norm_(gpt.parameters(), 1.0)
        for group in optimizer.param_groups:
            share = min(1, (step + 1) / 5) * (0.55 + 0.45 * math.cos(math.pi * step / steps))
            group["lr"] = 1e-2 * share
        optimizer.step()
        losses.append(loss.item())
    smoothed = await run_golden("gpt", training_cases.CASES["gpt"], training_cases.SMOOTHING)
    np.savez(FOLDER / "nanogpt.golden.npz", losses=losses, smoothed=smoothed["losses"])


def remake_saved_models() -> None:
    ids = torch.tensor([[67, 97, 108, 108, 32, 109, 101, 259, 0, 257]])
    logits = {
        path.stem: torch_models.logits(*torch_models.load(path), ids)[0].float().numpy()
        for path in sorted((TESTS / "stored").glob("*.safetensors"))
    }
    np.savez(FOLDER / "saved-models.golden.npz", ids=ids[0].numpy(), **logits)


if __name__ == "__main__":
    for case in training_cases.CASES.items():
        np.savez(FOLDER / f"training-{case[0]}.golden.npz", **asyncio.run(run_golden(*case)))
    asyncio.run(remake_nanogpt())
    remake_saved_models()
