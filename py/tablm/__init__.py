"""Run, inspect and train language models in a browser tab.

model = await tablm.load("smollm2-135m")
async for text in model.chat().stream("Tell me about ravens."):
    print(text, end="")
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from tablm import gpu, javascript
from tablm.errors import (
    ChangedFileError,
    ChoiceError,
    ContextFullError,
    DivergedError,
    Error,
    FormatError,
    GPUError,
    IncompleteError,
    MissingFileError,
    NoWebGPUError,
    OutOfMemoryError,
    ShaderError,
    SourceError,
    StorageError,
    TemplateError,
    TransientError,
    UnsupportedError,
    UsageError,
)
from tablm.storage.cache import CachedModel, cached_models, delete_cached_model

if TYPE_CHECKING:
    from tablm import lab, nn, ops, training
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
    from tablm.loading import Estimate, load_adapter, load_tokenizer
    from tablm.loading.load import estimate, load
    from tablm.models import architecture
    from tablm.pictures import Picture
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

__all__ = [
    "SGD",
    "AdamW",
    "Adapter",
    "CachedModel",
    "ChangedFileError",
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
    "MissingFileError",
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
    "TransientError",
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


# These packages, and tablm's names from them, are imported when first used, for a quick start.
_LATE = {
    **dict.fromkeys(("autograd", "engine", "fusion", "lab", "nn", "ops", "tuning"), ""),
    "generation": """Adapter Chat Classification Completion Drafter Logprob Model Reply Sampling
        Score Stats Stream ToolCall""",
    "loading": "Estimate estimate load load_adapter load_tokenizer",
    "models": "architecture",
    "pictures": "Picture",
    "text": "Tokenizer",
    "training": """SGD AdamW Dataset Examples Optimizer Run dataset delete_run examples export_run
        finetune import_run jit pretrain saved_runs trainable value_and_grad""",
}

if not TYPE_CHECKING:  # which would take any name for granted

    def __getattr__(name: str) -> Any:
        for package, names in _LATE.items():
            if name in (package, *names.split()):
                module = importlib.import_module(f"tablm.{package}")
                globals()[name] = module if name == package else getattr(module, name)
                return globals()[name]
        raise AttributeError(f"module 'tablm' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


if sys.platform == "emscripten":
    javascript.accept_js_values(globals())
