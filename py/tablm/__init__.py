"""Run, inspect and train language models in a browser tab.

model = await tablm.load("smollm2-135m")
async for text in model.chat().stream("Tell me about ravens."):
    print(text, end="")
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from tablm import gpu, javascript, lab, nn, ops, training
from tablm.errors import (
    ChoiceError,
    ContextFullError,
    DivergedError,
    Error,
    FormatError,
    GPUError,
    IncompleteError,
    NoWebGPUError,
    OutOfMemoryError,
    ShaderError,
    SourceError,
    StorageError,
    TemplateError,
    UnsupportedError,
    UsageError,
)
from tablm.generation import (
    Adapter,
    Chat,
    Classification,
    Completion,
    Drafter,
    Logprob,
    Model,
    Reply,
    Sampling,
    Score,
    Stats,
    Stream,
    ToolCall,
)
from tablm.loading import Estimate, estimate, load, load_adapter, load_tokenizer
from tablm.models import architecture
from tablm.storage.cache import CachedModel, cached_models, delete_cached_model
from tablm.text import Tokenizer
from tablm.training import (
    SGD,
    AdamW,
    Dataset,
    Examples,
    Optimizer,
    Run,
    dataset,
    delete_run,
    examples,
    export_run,
    finetune,
    import_run,
    jit,
    pretrain,
    saved_runs,
    trainable,
    value_and_grad,
)

if TYPE_CHECKING:
    from tablm.pictures import Picture

__all__ = [
    "SGD",
    "AdamW",
    "Adapter",
    "CachedModel",
    "Chat",
    "ChoiceError",
    "Classification",
    "Completion",
    "ContextFullError",
    "Dataset",
    "DivergedError",
    "Drafter",
    "Error",
    "Estimate",
    "Examples",
    "FormatError",
    "GPUError",
    "IncompleteError",
    "Logprob",
    "Model",
    "NoWebGPUError",
    "Optimizer",
    "OutOfMemoryError",
    "Picture",
    "Reply",
    "Run",
    "Sampling",
    "Score",
    "ShaderError",
    "SourceError",
    "Stats",
    "StorageError",
    "Stream",
    "TemplateError",
    "Tokenizer",
    "ToolCall",
    "UnsupportedError",
    "UsageError",
    "architecture",
    "cached_models",
    "dataset",
    "delete_cached_model",
    "delete_run",
    "estimate",
    "examples",
    "export_run",
    "finetune",
    "gpu",
    "import_run",
    "jit",
    "lab",
    "load",
    "load_adapter",
    "load_tokenizer",
    "nn",
    "ops",
    "pretrain",
    "saved_runs",
    "trainable",
    "training",
    "value_and_grad",
]
__version__ = "0.1.0"

if not TYPE_CHECKING:  # which would take any name for granted

    def __getattr__(name: str) -> Any:
        """Pictures are imported when they are first used."""
        if name not in ("Picture", "pictures"):
            raise AttributeError(f"module 'tablm' has no attribute {name!r}")
        pictures = importlib.import_module("tablm.pictures")
        return pictures.Picture if name == "Picture" else pictures


if sys.platform == "emscripten":
    for _public in (vars(lab), globals()):
        javascript.accept_js_values(_public)
