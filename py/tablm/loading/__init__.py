"""From a file to a model."""

import sys

from tablm import javascript
from tablm.loading.adapters import load_adapter
from tablm.loading.load import estimate, load
from tablm.loading.memory import Estimate
from tablm.loading.tokenizer import load_tokenizer

__all__ = ["Estimate", "estimate", "load", "load_adapter", "load_tokenizer"]

if sys.platform == "emscripten":
    javascript.accept_js_values(globals())
