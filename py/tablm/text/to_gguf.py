"""A tokenizer.json as GGUF metadata."""

import json
from typing import Any

from tablm.errors import UnsupportedError
from tablm.text.bpe import ByteLevelBpe
from tablm.text.tokenizer import Tokenizer


def gguf_metadata(tokenizer: Tokenizer, tokenizer_json: str) -> dict[str, Any]:
    if not isinstance(bpe := tokenizer._segmenter, ByteLevelBpe):
        raise UnsupportedError(
            "Only a byte-level BPE can be written to GGUF. Save a Hugging Face folder, as "
            "NAME.zip, and convert it with llama.cpp's convert_hf_to_gguf.py."
        )
    merges = json.loads(tokenizer_json)["model"]["merges"]
    # With no BOS of its own, llama.cpp would take token 11 for one.
    bos = tokenizer.eos_id if tokenizer.bos_id is None else tokenizer.bos_id
    always_merges = bpe._pre_tokenizer == "llama-bpe" and not bpe._whole_words
    settings = {
        "model": "gpt2",
        "pre": "dbrx" if always_merges else bpe._pre_tokenizer,
        "tokens": list(tokenizer._vocabulary.tokens),
        "token_type": list(tokenizer._vocabulary.kinds),
        "merges": [each if isinstance(each, str) else " ".join(each) for each in merges],
        "bos_token_id": bos,
        "eos_token_id": tokenizer.eos_id,
        "add_bos_token": tokenizer.adds_bos,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in settings.items() if value is not None}
