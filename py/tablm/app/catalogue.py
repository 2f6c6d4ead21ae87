"""What the picker says of each short name before anything is fetched."""

from typing import Any

import tablm
from tablm.app.figures import size
from tablm.app.fit import guess_fit
from tablm.storage import hub

# Rounded, as the Hub lists them. A load, and a check of the fit, go by the file itself.
DOWNLOAD_MB = {
    "smollm2-135m": 145,
    "smolvlm-256m": 513,
    "gpt2": 500,
    "llama-3.2-1b": 808,
    "gemma-4-e2b": 3107,
    "gemma-4-e4b": 4980,
    "gemma-3-1b": 806,
    "qwen3-0.6b": 639,
    "qwen3.5-0.8b": 812,
    "qwen3.5-4b": 2740,
}
ON_DISK_MB = {"gemma-4-e2b": 1615, "gemma-4-e4b": 1938}  # in low-memory mode
STARTERS = {
    "smollm2-135m": ("SmolLM2 135M", "Small and quick, for a first try. It is often wrong."),
    "gemma-4-e2b": ("Gemma 4 E2B", "A capable assistant that can think before it answers."),
}


def choices(cached: list[tablm.CachedModel], memory_gib: float | None) -> list[dict[str, Any]]:
    copies = {copy.url: copy for copy in cached}
    return [_choice(name, copies.get(hub.resolve(name)), memory_gib) for name in hub.SHORT_NAMES]


def _choice(name: str, copy: tablm.CachedModel | None, memory_gib: float | None) -> dict[str, Any]:
    whole = DOWNLOAD_MB[name] * 10**6
    if copy and copy.complete:
        cost, action = "downloaded", "Load from this browser"
    elif copy:
        cost = f"{size(max(0, copy.size - copy.stored_bytes))} to go"
        action = f"Resume: {cost}"
    else:
        cost, action = size(whole), f"Download {size(whole)}"
    return {
        "name": name,
        "repository": hub.SHORT_NAMES[name][0],
        "cost": cost,
        "action": action,
        "fit": guess_fit(whole, ON_DISK_MB.get(name, 0) * 10**6, memory_gib)._asdict(),
        "starter": STARTERS.get(name),
    }
