"""Tokenizers and chat templates, in plain Python."""

import sys

from tablm import javascript
from tablm.text.from_gguf import tokenizer_from_gguf
from tablm.text.from_json import tokenizer_from_json
from tablm.text.template import ChatTemplate
from tablm.text.tokenizer import StreamDecoder, Tokenizer

__all__ = [
    "ChatTemplate",
    "StreamDecoder",
    "Tokenizer",
    "tokenizer_from_gguf",
    "tokenizer_from_json",
]

if sys.platform == "emscripten":
    javascript.accept_js_values(globals(), ["Tokenizer"])
