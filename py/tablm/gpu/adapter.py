"""Finding the GPU, and compiling kernels for it."""

import asyncio
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import NoWebGPUError, ShaderError, UsageError

# Our name for each optional feature, and the browser's.
FEATURES = {
    "shader-f16": "shader-f16",
    "subgroups": "subgroups",
    "subgroup-matrix": "chromium-experimental-subgroup-matrix",
}
LANGUAGE_FEATURES = ("packed_4x8_integer_dot_product", "subgroup_id")
RAISED_LIMITS = (
    "maxBufferSize",
    "maxStorageBufferBindingSize",
    "maxStorageBuffersPerShaderStage",
    "maxComputeWorkgroupStorageSize",
    "maxComputeWorkgroupSizeX",
    "maxComputeInvocationsPerWorkgroup",
)
LARGEST_BINDING = 1 << 30  # keeps every index and size well inside 32 bits
COMPUTE_STAGE = 4
TIMESTAMPS = "timestamp-query"  # only the profiler uses it
CAUTION = (1, 4, 16)  # after so many losses, the GPU gets this many times less work at once


class MatrixUnit(NamedTuple):
    """A product that a subgroup makes in one step, with f32 sums."""

    element: str
    shape: tuple[int, int, int]  # m, n, k


@dataclass(frozen=True)
class Pipeline:
    """A compiled kernel, and the layout of its one bind group."""

    handle: JsValue
    layout: JsValue


class Device:
    """A WebGPU device with its features, its limits and the kernels compiled so far."""

    def __init__(self, adapter: JsValue, handle: JsValue) -> None:
        info, limits = adapter.info, handle.limits
        self.handle = handle
        self.features = frozenset(k for k, v in FEATURES.items() if handle.features.has(v))
        self.has_timestamps = bool(handle.features.has(TIMESTAMPS))
        self.binding_limit: int = int(
            min(limits.maxStorageBufferBindingSize, limits.maxBufferSize, LARGEST_BINDING)
        )
        self.binding_count: int = limits.maxStorageBuffersPerShaderStage
        self.workgroup_memory: int = limits.maxComputeWorkgroupStorageSize
        self.most_threads: int = min(
            limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX
        )
        language = browser.scope().navigator.gpu.wgslLanguageFeatures
        self.language = frozenset(filter(language.has, LANGUAGE_FEATURES))
        self.subgroup_size, self.narrowest_subgroup = _subgroup_sizes(info, self.features)
        self.matrix_units = _matrix_units(info, self.features)
        self.vendor: str = info.vendor
        self.is_software = bool(getattr(info, "isFallbackAdapter", False))
        self.keeps_subnormals = False if self.is_software else None  # tuning/subnormals.py
        words = " ".join(filter(None, (info.vendor, info.architecture, info.description)))
        self.description = (words or "unnamed GPU") + (" (software)" if self.is_software else "")
        self.lost: str | None = None
        # No driver resets a software GPU.
        caution = 0 if self.is_software else CAUTION[min(_choice.losses, len(CAUTION) - 1)]
        self.pace = pace_class().new(handle.queue, caution)
        self._pipelines: dict[str, asyncio.Future[Pipeline]] = {}
        handle.lost.then(self._on_lost)

    def __repr__(self) -> str:
        return f"<Device {self.description}>"

    @property
    def lanes(self) -> int:
        """The threads that every kernel's subgroups have at least, or 0 if none can be used."""
        size = self.subgroup_size or self.narrowest_subgroup
        return size if size and "subgroup_id" in self.language else 0

    def subgroup_for(self, threads: int) -> int:
        """`lanes`, if a workgroup of `threads` is a multiple of them, or else 0."""
        size = self.lanes
        return size if size and threads % size == 0 else 0

    def drop_subgroups(self) -> None:
        """Plan without them from now on, as some drivers get them wrong."""
        self.features -= {"subgroups", "subgroup-matrix"}
        self.subgroup_size, self.narrowest_subgroup, self.matrix_units = None, None, []

    def _on_lost(self, info: JsValue) -> None:
        self.lost = info.message or info.reason
        _choice.losses += info.reason != "destroyed"

    async def compile(
        self, name: str, source: str, writable: tuple[bool, ...], least_bytes: int = 16
    ) -> Pipeline:
        """The pipeline for `source`, which is compiled only the first time."""
        if source not in self._pipelines:
            self._pipelines[source] = asyncio.ensure_future(
                self._compile(name, source, writable, least_bytes)
            )
        # Others may be waiting for the same kernel, so cancelling one caller must not stop it.
        return await asyncio.shield(self._pipelines[source])

    async def _compile(
        self, name: str, source: str, writable: tuple[bool, ...], least_bytes: int
    ) -> Pipeline:
        gpu, to_js = self.handle, browser.to_js
        entries = [
            {
                "binding": index,
                "visibility": COMPUTE_STAGE,
                "buffer": {
                    "type": "storage" if writes else "read-only-storage",
                    "minBindingSize": least_bytes,
                },
            }
            for index, writes in enumerate(writable)
        ]
        gpu.pushErrorScope("validation")
        module = gpu.createShaderModule(to_js({"label": name, "code": source}))
        group = gpu.createBindGroupLayout(to_js({"entries": entries}))
        layout = gpu.createPipelineLayout(to_js({"bindGroupLayouts": [group]}))
        invalid = gpu.popErrorScope()
        request = {"label": name, "layout": layout, "compute": {"module": module}}
        try:
            return Pipeline(await gpu.createComputePipelineAsync(to_js(request)), group)
        except browser.js_error() as refusal:
            messages = (await module.getCompilationInfo()).messages
            lines = dict(enumerate(source.split("\n"), 1))
            faults = [
                f"line {m.lineNum}: {m.message}\n    {lines.get(m.lineNum, '').strip()}"
                for m in messages
                if m.type == "error"
            ]
            cause = "\n".join(faults) or getattr(await invalid, "message", str(refusal))
            raise ShaderError(
                f"The kernel {name} did not compile on {self.description}: {cause}"
            ) from None


@functools.cache
def pace_class() -> JsValue:
    return browser.evaluate((Path(__file__).parent / "pace.js").read_text("utf-8"))


def _subgroup_sizes(info: JsValue, features: frozenset[str]) -> tuple[int | None, int | None]:
    """The one fixed size; or else the least, where the driver may choose for each kernel."""
    if "subgroups" not in features:
        return None, None
    least = int(info.subgroupMinSize)
    return (least, None) if least == info.subgroupMaxSize else (None, least)


def _matrix_units(info: JsValue, features: frozenset[str]) -> list[MatrixUnit]:
    """The quickest first."""
    elements = ("f16", "f32") if "shader-f16" in features else ("f32",)
    units = [
        MatrixUnit(unit.componentType, (unit.M, unit.N, unit.K))
        for unit in (info.subgroupMatrixConfigs if "subgroup-matrix" in features else ())
        if unit.resultComponentType == "f32" and unit.componentType in elements
    ]
    return sorted(units, key=lambda unit: (unit.element, -math.prod(unit.shape)))


@dataclass
class _Choice:
    without: frozenset[str] = frozenset()
    default_limits: bool = False
    request: asyncio.Future[Device] | None = None
    losses: int = 0


_choice = _Choice()


def configure(*, without: Iterable[str] = (), default_limits: bool = False) -> None:
    """Act as a smaller GPU from now on. Models that are already loaded keep their device."""
    names = frozenset(without)
    if unknown := sorted(names - FEATURES.keys()):
        raise UsageError(f"Unknown GPU feature {unknown[0]!r}: choose from {', '.join(FEATURES)}.")
    _choice.without, _choice.default_limits, _choice.request = names, default_limits, None


async def device() -> Device:
    """The device that everything shares. After a failure or a loss it is requested again."""
    request = _choice.request
    if request is None or (request.done() and (request.exception() or request.result().lost)):
        request = _choice.request = asyncio.ensure_future(_request_device())
    return await asyncio.shield(request)


async def _request_device() -> Device:
    scope = browser.scope()
    gpu = getattr(scope.navigator, "gpu", None)
    if not gpu:
        advice = (
            "Use a recent Chrome, Edge, Firefox or Safari, with WebGPU turned on."
            if scope.isSecureContext
            else "Browsers offer it only to pages served over https or from localhost."
        )
        raise NoWebGPUError(f"This page has no WebGPU. {advice}")
    adapter = await gpu.requestAdapter(browser.to_js({"powerPreference": "high-performance"}))
    if not adapter:
        raise NoWebGPUError(
            "WebGPU found no GPU that it may use. Turn on the browser's hardware acceleration and "
            "update the graphics driver; on Linux, start Chrome with --enable-unsafe-webgpu."
        )
    wanted = [feature for name, feature in FEATURES.items() if name not in _choice.without]
    if "subgroups" in _choice.without:  # asking for the matrices would bring subgroups back
        wanted = [feature for feature in wanted if feature != FEATURES["subgroup-matrix"]]
    limits = () if _choice.default_limits else RAISED_LIMITS
    request = {
        "requiredFeatures": [each for each in (*wanted, TIMESTAMPS) if adapter.features.has(each)],
        "requiredLimits": {name: getattr(adapter.limits, name) for name in limits},
    }
    try:
        return Device(adapter, await adapter.requestDevice(browser.to_js(request)))
    except browser.js_error() as refusal:
        raise NoWebGPUError(f"The GPU refused to start: {refusal}") from None
