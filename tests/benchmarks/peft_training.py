"""PEFT's figure for `finetuning.py speed`: LoRA on Gemma 4 E2B's text model, in eager bf16.

python3 tests/benchmarks/peft_training.py [BATCH]

It needs a CUDA GPU with 50 GB, torch, transformers and peft. The weights are random.
"""

import sys
import time

import peft
import torch
import transformers

CONTEXT, RANK, WARM_UP_STEPS, STEPS = 512, 8, 3, 8
TARGETS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
E2B = {
    "vocab_size": 262144, "hidden_size": 1536, "num_hidden_layers": 35,
    "intermediate_size": 6144, "use_double_wide_mlp": True, "num_kv_shared_layers": 20,
    "num_attention_heads": 8, "num_key_value_heads": 1, "head_dim": 256, "global_head_dim": 512,
    "layer_types": (4 * ["sliding_attention"] + ["full_attention"]) * 7, "sliding_window": 512,
    "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256,
    "final_logit_softcapping": 30.0,
}  # fmt: skip


def build(device="cuda", **changes):
    config = transformers.Gemma4TextConfig(**E2B | changes)
    with torch.device(device):
        model = transformers.Gemma4ForCausalLM._from_config(config, dtype=torch.bfloat16)
    lora = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=TARGETS)
    return peft.get_peft_model(model, lora).train()


def measure(model, batch=8):
    learning = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(learning, 5e-4, (0.9, 0.99), weight_decay=0, fused=True)

    def train(steps):
        losses = []
        for _ in range(steps):
            tokens = torch.randint(100, 106, (batch, CONTEXT), device=model.device)
            loss = model(input_ids=tokens, labels=tokens).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(learning, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
        return torch.stack(losses).tolist()  # which waits for the GPU

    first, start = train(WARM_UP_STEPS)[0], time.perf_counter()
    last = train(STEPS)[-1]
    rate = STEPS * batch * CONTEXT / (time.perf_counter() - start)
    memory = torch.cuda.max_memory_allocated() / 1e9
    print(f"{batch} × {CONTEXT}: {rate:,.0f} tokens/s, {memory:.1f} GB on the GPU")
    print(f"{sum(map(torch.numel, learning)):,} weights learn; loss {first:.2f} to {last:.2f}")
    assert last < first


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), *(each.__version__ for each in (torch, transformers, peft)))
    measure(build(), *map(int, sys.argv[1:]))
