"""Pretraining and fine-tuning: data, the loop, optimizers and checkpoints."""

import sys

from tablm import javascript
from tablm.training.config import PRESETS, Config
from tablm.training.data import Dataset, dataset
from tablm.training.gradients import value_and_grad
from tablm.training.history import Accuracy, Evaluation, Sample, Step
from tablm.training.lora import Examples, FinetuneConfig, FinetuningRun, examples, finetune
from tablm.training.optimizer import SGD, AdamW, Optimizer
from tablm.training.pretraining import PretrainingRun, pretrain
from tablm.training.recording import Jitted, jit
from tablm.training.run import Run
from tablm.training.shelf import SavedRun, delete_run, export_run, import_run, saved_runs
from tablm.training.weights import Weights, trainable

__all__ = [
    "PRESETS",
    "SGD",
    "Accuracy",
    "AdamW",
    "Config",
    "Dataset",
    "Evaluation",
    "Examples",
    "FinetuneConfig",
    "FinetuningRun",
    "Jitted",
    "Optimizer",
    "PretrainingRun",
    "Run",
    "Sample",
    "SavedRun",
    "Step",
    "Weights",
    "dataset",
    "delete_run",
    "examples",
    "export_run",
    "finetune",
    "import_run",
    "jit",
    "pretrain",
    "saved_runs",
    "trainable",
    "value_and_grad",
]

if sys.platform == "emscripten":
    javascript.accept_js_values(globals())
