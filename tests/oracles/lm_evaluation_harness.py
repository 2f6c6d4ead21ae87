"""lm-evaluation-harness scores the real SmolLM2 through `tablm api` as through transformers.

    python -m tests.oracles.lm_evaluation_harness [TABLM]

Needs `lm-eval[api]`, torch and transformers. TABLM is the `tablm` command, if it is not on PATH.
The tasks are tiny, so that a software GPU does them in minutes.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import lm_eval
import numpy as np

from tests.oracles import smollm2

QUESTIONS = [  # the first choice is the right one
    ("The capital of France is", ["Paris", "a kind of cheese", "Rome"]),
    ("Two plus two makes", ["four", "five", "twenty-two"]),
    ("A raven is a kind of", ["bird", "fish", "writing desk"]),
    ("The ninth month is", ["September", "March", "December"]),
    ("In Japanese, a face is", ["顔", "手", "kao desu"]),
]
TASKS = {
    "choosing": {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    },
    "reading": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "{{question}} {{choices[0]}}.",
        "metric_list": [{"metric": "word_perplexity"}, {"metric": "bits_per_byte"}],
    },
    "writing": {
        "output_type": "generate_until",
        "doc_to_target": " {{choices[0]}}",
        "generation_kwargs": {"until": [".", ","], "max_gen_toks": 4, "do_sample": False},
        "metric_list": [{"metric": "exact_match"}],
    },
}


def evaluate(folder, kind, batch_size, **arguments):
    """The metrics, each log-likelihood, and all else in the model's answers."""
    files = {"data_files": {"test": str(folder / "questions.jsonl")}}
    common = {"dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
    tasks = [{"task": name, "doc_to_text": "question", **common, **TASKS[name]} for name in TASKS]
    found = lm_eval.simple_evaluate(kind, arguments, tasks, batch_size=batch_size, device="cpu")
    metrics = {
        f"{task} {name.removesuffix(',none')}": value
        for task in TASKS
        for name, value in found["results"][task].items()
        if name.endswith(",none") and "stderr" not in name
    }
    answers = [each["filtered_resps"] for task in TASKS for each in found["samples"][task]]
    answers = [answer for own in answers for answer in own]
    values = [v for each in answers for v in (each if isinstance(each, tuple | list) else [each])]
    numbers = [value for value in values if isinstance(value, float)]
    return metrics, np.array(numbers), [value for value in values if not isinstance(value, float)]


def main(tablm="tablm"):
    with tempfile.TemporaryDirectory() as scratch:
        folder, model = Path(scratch), Path(scratch, "SmolLM2")
        rows = [json.dumps({"question": text, "choices": choices}) for text, choices in QUESTIONS]
        (folder / "questions.jsonl").write_text("\n".join(rows))
        model.mkdir()
        for name in smollm2.FILES:
            (model / name).symlink_to(smollm2.download(name))
        theirs = evaluate(folder, "hf", 1, pretrained=str(model), dtype="float32")
        command = [tablm, "api", model, "--port=0", "--precision=exact", "--context=32"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = re.search(r"http\S+", server.stdout.readline())[0] + "/completions"
                settings = {"base_url": url, "max_length": 32, "timeout": 900}
                ours = evaluate(folder, "local-completions", 15, model=str(model), **settings)
            finally:
                server.terminate()
    for name, value in theirs[0].items():
        print(f"{name}: {value:.5f} through transformers, {ours[0][name]:.5f} through tablm")
    gap = np.abs(ours[1] - theirs[1]).max()
    print(f"{len(ours[1])} log-likelihoods differ by at most {gap:.1e}; and the rest: {ours[2]}")
    assert gap < 1e-3 and ours[2] == theirs[2], theirs[2]
    np.testing.assert_allclose([*ours[0].values()], [*theirs[0].values()], rtol=1e-4)


if __name__ == "__main__":
    main(*sys.argv[1:])
