"""Take tablm's main figures and its peers' on one machine, one after another, and print a table.

python3 tests/benchmarks/beside_peers.py DIR [--llama-bench PATH] [--only WORD ...]

DIR holds e2b.gguf, 27b.gguf and 270m.gguf from full_size_gguf.py, gemma4-e2b.golden.npz from this
folder, and Moby Dick as moby.txt. The peers need CUDA builds of llama.cpp and PyTorch, with
transformers and PEFT. Each of tablm's scripts checks its own results.
"""

import argparse
import functools
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
NUMBER = r"([\d,.]+)"
Figure = tuple[tuple[str, ...], str]  # a command, and a pattern whose # is the figure in its output

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("folder")
parser.add_argument("--llama-bench", default="llama-bench")
parser.add_argument("--only", nargs="+", default=[""], help="the rows whose names have these words")
options = parser.parse_args()


def tab(script: str, *arguments: str) -> tuple[str, ...]:
    run = sys.executable, "-m", "tablm", "run", str(HERE / script)
    return *run, "--files", options.folder, *arguments


def llama(model: str, test: str) -> Figure:
    prompt = "1024" if model == "27b" else "0"
    settings = f"-ngl 99 -fa 1 -r 3 -n 128 -p {prompt}".split()
    return (
        options.llama_bench,
        "-m",
        f"{options.folder}/{model}.gguf",
        *settings,
    ), test + r" \| +#"


def decoding(model: str) -> tuple[Figure, Figure]:
    return (tab("decoding.py", f"files/{model}.gguf"), "greedy: #"), llama(model, "tg128")


PREFILL, PROMPT = tab("prefill.py", "files/27b.gguf"), llama("27b", "pp1024")
PRETRAINING, NAMED = tab("pretraining.py", "files/moby.txt"), tab("named_run.py")
PYTORCH = sys.executable, str(HERE / "pytorch_training.py")
LOAD = tab("first_load.py", "e2b.gguf", "gemma4-e2b.golden.npz")
ROWS: dict[str, tuple[Figure, Figure]] = {
    "27B decode": decoding("27b"),
    "E2B decode": decoding("e2b"),
    "270M decode": decoding("270m"),
    "27B prefill, with matrices": ((PREFILL, "matrix-large: #"), PROMPT),
    "27B prefill, without": ((PREFILL, "dot8: #"), PROMPT),
    "Pretraining, with matrices": ((PRETRAINING, "# tokens/s"), (PYTORCH, "bf16: #")),
    "Pretraining, without": (
        ((*PRETRAINING, "--without", "subgroup-matrix"), "# tokens/s"),
        (PYTORCH, "f32: #"),
    ),
    "A named run, beside its steps": ((NAMED, "# tokens/s"), (NAMED, "times the #")),
    "LoRA on E2B": (
        (tab("finetuning.py", "speed", "files/e2b.gguf"), "8 × 512: #"),
        ((sys.executable, str(HERE / "peft_training.py")), "8 × 512: #"),
    ),
    "Seconds to load E2B, beside its fetch": ((LOAD, "# s to the first"), (LOAD, "fetch of #")),
}


@functools.cache
def output_of(command: tuple[str, ...]) -> str | None:
    done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=False)
    print("$", *command, f"\n{done.stdout}", flush=True)
    return None if done.returncode else done.stdout


def measure(command: tuple[str, ...], pattern: str) -> float | None:
    found = re.search(pattern.replace("#", NUMBER), output_of(command) or "")
    return float(found[1].replace(",", "")) if found else None


chosen = [name for name in ROWS if any(word in name for word in options.only)]
figures = {name: [measure(*figure) for figure in ROWS[name]] for name in chosen}
print("| | tablm | Peer | Ratio |\n|---|---|---|---|")
for name, (ours, theirs) in figures.items():
    ratio = f"{ours / theirs:.2f}" if ours and theirs else "failed"
    print(
        f"| {name} |", *(f"{each:,g} |" if each else "– |" for each in (ours, theirs)), ratio, "|"
    )
sys.exit(not all(map(all, figures.values())))
