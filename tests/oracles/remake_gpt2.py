"""Remake GPT-2's goldens, through PyTorch's hooks: `python -m tests.oracles.remake_gpt2`.

Needs torch, transformers 5.27 and peft.
"""

import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.oracles import goldens, gpt2

CLEAN, CORRUPT = "Mary met John. John saw", "Mary met John. Mary saw"
COLUMNS = slice(0, None, 25)  # of the logits


def load(folder: Path) -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()


def ablate(_: object, inputs: tuple[torch.Tensor]) -> None:
    inputs[0].view(-1, 12, 64)[:, 9] = 0


def of_real(folder: Path, clean: torch.Tensor, corrupt: torch.Tensor) -> dict[str, torch.Tensor]:
    model, found = load(folder), {}
    layers = model.transformer.h
    neurons = layers[3].mlp.c_proj.register_forward_pre_hook(
        lambda _, inputs: found.update(neurons=inputs[0][0, -1])
    )
    out = model(clean, output_attentions=True, output_hidden_states=True)
    neurons.remove()
    found |= {"logits": out.logits[0, -1, COLUMNS], "patterns": torch.cat(out.attentions)}
    with layers[9].attn.c_proj.register_forward_pre_hook(ablate):
        found["ablated"] = model(clean).logits[0, -1, COLUMNS]

    def patch(_: object, inputs: tuple[torch.Tensor]) -> None:
        inputs[0][0, 4] = out.hidden_states[3][0, 4]

    with layers[3].register_forward_pre_hook(patch):
        found["patched"] = model(corrupt).logits[0, -1, COLUMNS]
    return found


@torch.enable_grad()
def lora_gradients(model: torch.nn.Module, ids: torch.Tensor) -> dict[str, torch.Tensor]:
    model(ids, labels=ids).loss.backward()
    names, found = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, gpt2.LAYERS), {}
    for key, weight in model.named_parameters():
        if weight.requires_grad:
            layer, _, half = key.removeprefix("base_model.model.").partition(".lora_")
            found[f"gradient/{names.get_name(layer)}.{half[0].lower()}"] = weight.grad
    return found


@torch.no_grad()
def main() -> None:
    with tempfile.TemporaryDirectory() as real, tempfile.TemporaryDirectory() as tiny:
        gpt2.write_real(Path(real))
        gpt2.write_tiny(Path(tiny))
        tokenizer = AutoTokenizer.from_pretrained(real)
        clean, corrupt = (torch.tensor([tokenizer.encode(text)]) for text in (CLEAN, CORRUPT))
        found, model = of_real(Path(real), clean, corrupt), load(Path(tiny))
        found["tiny"] = model(clean).logits[0, -1, COLUMNS]
        found["greedy"] = model.generate(clean, max_new_tokens=8, do_sample=False)[0, -8:]
        adapted = PeftModel.from_pretrained(model, Path(tiny) / "adapter", is_trainable=True).eval()
        found["adapted"] = adapted(clean).logits[0, -1, COLUMNS]
        found |= lora_gradients(adapted, torch.tensor([[*clean[0], tokenizer.eos_token_id]]))
    np.savez(goldens.path("gpt2"), **{key: value.numpy() for key, value in found.items()})


if __name__ == "__main__":
    main()
