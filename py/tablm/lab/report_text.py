"""A report as Markdown, under the headings of .github/ISSUE_TEMPLATE/device-report.md."""

import re
from collections.abc import Callable, Iterable
from typing import Any

SLOWEST_KERNELS = 8
RATES = {
    "first_token_seconds": "Time to first token, s",
    "prefill_tokens_per_second": "Prefill, tokens/s",
    "decode_tokens_per_second": "Decode, tokens/s",
    "sampled_tokens_per_second": "Decode with sampling, tokens/s",
    "speculative_tokens_per_second": "The same with drafts, tokens/s",
}
Data = dict[str, Any]


def write_report(found: Data) -> str:
    sections: list[tuple[str, str, Callable[[Any], str]]] = [
        ("Device", "device", _device),
        ("Browser", "browser", _browser),
        ("Features", "device", _features),
        ("Profile", "tune", _profile),
        ("Bench", "bench", _bench),
        ("Slowest kernels", "profile", _kernels),
        ("Self-test", "self_test", _self_test),
    ]
    return "\n".join(
        f"### {heading}\n\n{write(found[key]) if found[key] else _code(found['problems'][key])}\n"
        for heading, key, write in sections
    )


def _code(value: object) -> str:
    """Names and messages stay text: no link, no mention, and no break in a table."""
    text = re.sub(r"\S+://\S+", "(a URL)", " ".join(str(value).split())).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _number(value: float | None, scale: float = 1) -> str:
    if value is None:
        return "–"
    return f"{value * scale:,.0f}" if value * scale >= 100 else f"{value * scale:.3g}"


def _table(headings: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _device(device: Data) -> str:
    return (
        f"{_code(device['adapter'])}, with {device['bindings']} storage bindings of up to "
        f"{device['binding_bytes'] >> 20:,} MiB, and {device['workgroup_bytes'] >> 10} KiB of "
        "workgroup memory."
    )


def _browser(browser: Data) -> str:
    memory = f", about {browser['memory_gib']:g} GiB" if browser["memory_gib"] else ""
    return (
        f"- {_code(browser['user_agent'])}\n- {browser['cores']} cores{memory}\n"
        f"- tablm {browser['tablm']}, Pyodide {browser['pyodide']}, NumPy {browser['numpy']}"
    )


def _features(device: Data) -> str:
    units = [f"{element} {m}×{n}×{k}" for element, m, n, k in device["matrix_units"]]
    lists = {
        "WebGPU": device["features"],
        "WGSL": device["language_features"],
        "Fixed subgroup size": [*filter(None, [device["subgroup_size"]])],
        "Subgroup matrices": units,
    }
    return "\n".join(f"- {k}: {', '.join(map(_code, v)) or 'none'}" for k, v in lists.items())


def _profile(tune: Data) -> str:
    rows = [(job, _code(each["variant"]), each["source"]) for job, each in tune["jobs"].items()]
    table = _table(["Job", "Variant", "Source"], rows)
    return f"{_code(tune['profile'])}. {tune['reason']}\n\n{table}"


def _bench(bench: Data) -> str:
    spread = bench["spread"]
    rows = [
        (label, *map(_number, (bench[key], spread[key]["min"], spread[key]["max"])))
        for key, label in RATES.items()
    ]
    return (
        f"{_code(bench['model'])}, {bench['gpu_bytes'] / 1e6:,.0f} MB on the GPU: a prompt of "
        f"{bench['prefill']:,} tokens, and a reply of {bench['decode']:,}.\n\n"
        f"{_table(['Measure', 'Median', 'Least', 'Most'], rows)}\n\n"
        f"Decoding reaches {_number(bench['bandwidth_share'], 100)}% of the measured "
        f"{_number(bench['memory_bytes_per_second'], 1e-9)} GB/s. "
        f"Of {bench['drafted_tokens']:,} drafted tokens, {bench['accepted_tokens']:,} were accepted."
    )


def _kernels(profile: Data) -> str:
    rows = [
        (
            _code(row["kernel"]),
            row["dispatches"],
            _number(row["seconds"], 1e3),
            _number(row["bytes_per_second"], 1e-9),
        )
        for row in profile["kernels"][:SLOWEST_KERNELS]
    ]
    return (
        f"A token takes {_number(profile['wall_seconds'], 1e3)} ms in {profile['dispatches']:,} "
        f"dispatches, and Python is busy for {_number(profile['python_share'], 100)}% of that. "
        f"{profile['note']}\n\n{_table(['Kernel', 'Dispatches', 'ms', 'GB/s'], rows)}"
    )


def _self_test(checks: list[Data]) -> str:
    def outcome(check: Data) -> str:
        reason = f" {_code(check['problem'])}" if check["problem"] else ""
        return "passed" if check["passed"] else f"**FAILED**{reason}"

    rows = [(c["name"], _number(c["error"]), _number(c["gate"]), outcome(c)) for c in checks]
    table = _table(["Check", "Relative error", "Gate", "Outcome"], rows)
    return f"{sum(check['passed'] for check in checks)} of {len(checks)} passed.\n\n{table}"
