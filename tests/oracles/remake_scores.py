"""Remake the real SmolLM2's scores: `python -m tests.oracles.remake_scores`.

Needs torch and transformers 5.27.
"""

import json

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.oracles import goldens, smollm2

PAIRS = [
    ("The capital of France is", " Paris"),
    ("The capital of France is", " a kind of cheese."),
    ("Ravens", " remember 顔"),
]


@torch.no_grad()
def main() -> None:
    source = {"pretrained_model_name_or_path": smollm2.REPOSITORY, "revision": smollm2.REVISION}
    model = AutoModelForCausalLM.from_pretrained(**source, dtype=torch.float32)
    tokenizer, found = AutoTokenizer.from_pretrained(**source), []
    for context, continuation in PAIRS:
        start, ids = len(tokenizer.encode(context)), tokenizer.encode(context + continuation)
        scores = model(torch.tensor([ids])).logits[0, start - 1 : -1].double().log_softmax(-1)
        tokens = ids[start:]
        logprobs, likeliest = scores[range(len(tokens)), tokens], scores.argmax(-1).tolist()
        own = {"tokens": tokens, "logprobs": logprobs.tolist(), "likeliest": likeliest}
        found.append({"pair": [context, continuation], **own})
    (goldens.FOLDER / "smollm2-scores.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
