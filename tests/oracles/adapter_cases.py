"""The adapters and examples of the fine-tuning tests. Both sides import this.

adapter-NAME.golden.npz holds, from transformers with PEFT on the small model NAME:

    tokens.N, learned.N  each example, by `apply_chat_template` and the model's own tokens
    loss, gradient/LAYER.a, gradient/LAYER.b
                         the mean over learned tokens; in the order of transformers
    peft_logits          the last rows for tokens.0, after PEFT read the folder that tablm wrote
    llama_cpp_logits     the same, after llama.cpp read the GGUF that tablm wrote
    digest.zip, digest.gguf
                         of those two files

methods.golden.npz holds METHOD.loss, METHOD.accuracy and METHOD.gradient/WEIGHT on the small llama:
from TRL's DPOTrainer on PREFERENCES (also with its hinge loss, as the method hinge), and from
PEFT's sequence classifier on LABELLED, with its `probabilities` and the `digest` of the folder.

exports.golden.npz holds the same for `pretrained`: `text`, and for each export
the `ids.KIND` and `logits.KIND` that transformers or llama.cpp gave, and its `digest.KIND`.
"""

import hashlib
import json
from pathlib import Path

import numpy as np

from tablm import models, nn
from tablm.formats.adapter_files import Head, Pair
from tablm.generation import Adapter
from tablm.training.lora.config import MATRICES

NAMES = ("gemma4", "llama", "gemma3", "qwen2", "qwen3", "qwen35")
RANK, ALPHA, LOGIT_ROWS = 2, 6, 4
EXPORTS = {"zip": None, "F16": "F16", "Q8_0": "Q8_0"}
EXPORT_TEXT = "Call me Ishmæl,\n 12. Some years ago, never mind"


def chat(*texts):
    roles = ["user", "assistant"] * len(texts)
    return {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]}


EXAMPLES = [chat("Hello", "to you and", "of the", "is in"), chat("the", "Hello, you!")]
PREFERENCES = [
    {"prompt": "Hello", "chosen": "to you and", "rejected": "is in"},
    {"prompt": "of the", "chosen": "you", "rejected": "Hello, you!"},
    {"prompt": "the", "chosen": "and to", "rejected": "of"},
]
BETA = 0.3
LABELLED = [
    {"text": text, "label": label}
    for text, label in [("Hello, you!", "b"), ("of the", "a"), ("is in", "c"), ("to you and", "a")]
]


def seeded(label, *shape):
    numbers = np.frombuffer(hashlib.shake_128(label.encode()).digest(np.prod(shape)), np.int8)
    return (numbers.reshape(shape) / 1024).astype(np.float32)


def first_pairs(shapes):
    """With a random b too, or a's gradient would be zero. No scale is applied yet."""
    return {
        name: Pair(seeded(f"{name} a", RANK, inputs), seeded(f"{name} b", outputs, RANK))
        for name, (outputs, inputs) in shapes.items()
        if name.endswith(MATRICES)
    }


def adapter(network):
    shapes = {name: layer.weight.shape for name, layer in network.linears().items()}
    pairs = {name: Pair(a, b * (ALPHA / RANK)) for name, (a, b) in first_pairs(shapes).items()}
    return Adapter("seeded", network, pairs, ALPHA, interleaved=False)


def classifier(network):
    made = adapter(network)
    made.head = Head(("a", "b", "c"), 4 * seeded("head", 3, network.config.width))
    return made


def pretrained():
    """A Llama as `pretrain` would save it, wide enough for Q8_0: its weights and its metadata."""
    stored = (Path(__file__).parents[1] / "stored" / "llama-v1.safetensors").read_bytes()
    metadata = json.loads(stored[8 : 8 + int.from_bytes(stored[:8], "little")])["__metadata__"]
    sizes = {"layers": 2, "width": 32, "heads": 4, "kv_heads": 2, "ffn_width": 48, "context": 64}
    shape = json.loads(metadata["config"]) | sizes | {"tied_head": False, "rope_base": 500.0}
    declared = models.from_shape(nn.Shape(**shape)).parameters()
    weights = {n: 2 * seeded(n, *w.shape) + (len(w.shape) == 1) for n, w in declared.items()}
    return weights, metadata | {"config": json.dumps(shape)}


def digest(content):
    return hashlib.sha256(content).hexdigest()
