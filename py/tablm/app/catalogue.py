"""What the picker says of each short name before anything is fetched."""

from typing import Any

import tablm
from tablm.app.figures import size
from tablm.app.fit import TOO_LARGE, Fit, Room, guess_fit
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
# An empty chat offers the first, and the next that may fit.
STARTERS = {
    "smollm2-135m": ("SmolLM2 135M", "Small and quick, for a first try. It is often wrong."),
    "gemma-4-e2b": ("Gemma 4 E2B", "A capable assistant that can think before it answers."),
    "qwen3-0.6b": ("Qwen3 0.6B", "A small assistant that can think before it answers."),
}


def choices(cached: list[tablm.CachedModel], room: Room | None) -> list[dict[str, Any]]:
    copies = {copy.url: copy for copy in cached}
    smallest, *others = STARTERS
    starters = [smallest, *[name for name in others if _fit(name, room).verdict != TOO_LARGE][:1]]
    return [
        _choice(name, copies.get(hub.resolve(name)), room, name in starters)
        for name in hub.SHORT_NAMES
    ]


def advice_after_a_death(name: str, file_bytes: int, offered: list[dict[str, Any]]) -> str:
    advice = "Close other tabs and programs, and try a smaller model"
    fitting = [each["name"] for each in offered if each["starter"] and not each["fit"]["doubtful"]]
    if file_bytes and fitting:
        less = max(fitting, key=DOWNLOAD_MB.__getitem__)
        advice += f", such as {less} ({size(DOWNLOAD_MB[less] * 10**6)})"
    loaded = f"{name} ({size(file_bytes)})" if file_bytes else name
    return f"A tab ended while it was loading {loaded}, probably for lack of memory. {advice}."


def _fit(name: str, room: Room | None) -> Fit:
    return guess_fit(DOWNLOAD_MB[name] * 10**6, ON_DISK_MB.get(name, 0) * 10**6, room)


def _choice(
    name: str, copy: tablm.CachedModel | None, room: Room | None, is_starter: bool
) -> dict[str, Any]:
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
        "fit": _fit(name, room)._asdict(),
        "starter": STARTERS[name] if is_starter else None,
    }
