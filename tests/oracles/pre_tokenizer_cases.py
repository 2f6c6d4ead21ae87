"""Vocabularies that show where a text was cut, and the script that records llama.cpp's ids.

    LLAMA_PREFIX=... PYTHONPATH=py python -m tests.oracles.pre_tokenizer_cases

It also needs `tokenizers` 0.23, since 1.0 cannot read Falcon 3's steps.
"""

import functools
import json
import random
import re
import tempfile
from pathlib import Path

from tablm.text.bpe import spell_bytes
from tablm.text.words import outline
from tests.oracles import tokenizer_files
from tests.oracles.tokenizer_expected import digest, write_gguf
from tests.oracles.tokenizer_strings import strings

PATH = Path(__file__).parent / "expected" / "pre_tokenizers.json"
# Build 9222 lacks minicpm5, and takes pixtral for llama-bpe.
NAMES = (
    *("smaug-bpe", "dbrx", "falcon3", "lfm2", "refact", "starcoder", "tekken", "gpt-4o"),
    *("deepseek-coder", "deepseek-llm", "deepseek-v3", "phi-3"),
)
FALCON3 = [
    {"type": "Punctuation", "behavior": "Contiguous"},
    {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
    {"type": "Digits", "individual_digits": True},
]
# Its punctuation goes by an old Unicode.
FALCON3_TEXTS = [
    re.sub("[\u0870-\u08ff\u2e43-\u2e5d\U00010000-\U00033fff]", "", s) for s in strings(500, seed=1)
]
PHI3_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|end|>", "<|user|>", "<think>")


@functools.cache
def pairs():
    """Tokens and merges. Half of all pairs of bytes merge, and three words have no merge."""
    alphabet, draw = spell_bytes(bytes(range(256))), random.Random(0).random
    used = alphabet[:0xF5]  # by UTF-8
    merges = sorted((f"{a} {b}" for a in used for b in used), key=lambda _: draw())[:30_000]
    return [
        *alphabet,
        *(merge.replace(" ", "") for merge in merges),
        "Hello",
        "Ġthe",
        "...",
    ], merges


def as_json(steps, whole_words=False):
    tokens, merges = pairs()
    vocab = {token: id for id, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": whole_words}
    pre_tokenizer = {"type": "Sequence", "pretokenizers": steps}
    return json.dumps({"version": "1.0", "pre_tokenizer": pre_tokenizer, "model": model})


def metadata(name):
    if name == "phi-3":  # Llama 2's tokens, and a few more
        real = tokenizer_files.metadata("llama-spm")
        more = {"tokens": [*PHI3_TOKENS], "token_type": [3] * 5 + [4], "scores": [0.0] * 6}
        more = {f"tokenizer.ggml.{key}": values for key, values in more.items()}
        return real | {key: real[key] + more[key] for key in more} | {"general.name": "Phi3"}
    tokens, merges = pairs()
    keys = {"model": "gpt2", "pre": name, "tokens": tokens, "merges": merges, "bos_token_id": 0}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def texts(name):
    """Without what build 9222 gets wrong, and later ones right: marks in words, and ~ as a sign."""
    wrong = {"tekken": "\x83", "gpt-4o": "\x83", "deepseek-v3": "~"}.get(name)
    return [
        "".join(c for c, kind in zip(text, outline(text), strict=True) if kind != wrong)
        for text in strings(500, seed=2)
    ]


def main():
    from tokenizers import Tokenizer

    from tests.oracles.llama_cpp import Llama

    falcon3 = Tokenizer.from_str(as_json(FALCON3))
    ids = (falcon3.encode(text).ids for text in FALCON3_TEXTS)
    result = {"falcon3.json": "".join(digest(each, 2) for each in ids)}
    with tempfile.TemporaryDirectory() as folder:
        for name in NAMES:
            path = write_gguf(Path(folder) / f"{name}.gguf", metadata(name))
            with Llama(path, vocab_only=True) as llama:
                ids = (llama.tokenize(text, parse_special=True) for text in texts(name))
                result[name] = {
                    "adds_bos": bool(llama.tokenize("", add_special=True)),
                    "digests": "".join(digest(each, 2) for each in ids),
                }
    PATH.write_text(json.dumps(result, indent=1) + "\n")


if __name__ == "__main__":
    main()
