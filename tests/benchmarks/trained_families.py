"""Compare trained models with transformers: a prompt's tokens, its logits, and a greedy reply.

    python -m tests.benchmarks.trained_families [REPOSITORY ...]

It needs torch and transformers, and `tablm` on PATH. It downloads each model, asks transformers,
and then has `tablm run` execute trained_families_tab.py on the same files.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

REPOSITORIES = (
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "ibm-granite/granite-4.0-350m",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
)
MESSAGES = [
    {"role": "system", "content": "Be brief. /no_think"},
    {"role": "user", "content": "What is the capital of France?"},
]


@torch.no_grad()
def expected(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_tensors="pt")
    prompt = ids["input_ids"][0].tolist()
    whole = model.generate(**ids, max_new_tokens=12, do_sample=False)[0].tolist()
    return {
        "messages": MESSAGES,
        "prompt": prompt,
        "logits": model(**ids).logits[0, -1].tolist(),
        "reply": tokenizer.decode(whole[len(prompt) :], skip_special_tokens=True),
    }


for repository in sys.argv[1:] or REPOSITORIES:
    patterns = ["model*.safetensors", "*.json", "*.jinja"]
    folder = Path(snapshot_download(repository, allow_patterns=patterns))
    with tempfile.TemporaryDirectory(dir=folder.parent) as served:
        for file in filter(Path.is_file, folder.iterdir()):
            Path(served, file.name).hardlink_to(file.resolve())
        Path(served, "expected.json").write_text(json.dumps(expected(folder)))
        print(repository, flush=True)
        script = Path(__file__).with_name("trained_families_tab.py")
        subprocess.run(["tablm", "run", script, "--files", served], check=True)
