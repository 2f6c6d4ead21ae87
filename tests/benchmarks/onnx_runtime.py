"""Measure ONNX Runtime Web's 4-bit matmul, MatMulNBits, and check its answers against NumPy.

tablm run tests/benchmarks/onnx_runtime.py --files DIR [--rows 256 1024] [--widths 256 512]

DIR holds two files from dist/ of the npm package onnxruntime-web 1.31.1: ort.jspi.bundle.min.mjs
and ort-wasm-simd-threaded.jspi.wasm. A run is eight chained products, from the first width to the
second and back, with one wait at the end. Inputs and outputs stay on the GPU.
"""

import argparse
import statistics
import sys
from typing import NamedTuple

import numpy as np

from tablm import browser, gpu

PRODUCTS, BLOCK = 8, 32
DISTINCT_ROWS = 251
ONNX_TYPES = {"float32": 1, "uint8": 2, "float16": 10}


class Mode(NamedTuple):
    dtype: str
    accuracy_level: int
    matrices: bool
    tolerance: float  # Rounding adds up over the chain. A wrong answer is off by about 1.


MODES = {
    "f32": Mode("float32", 0, False, 1e-3),
    "f32-accuracy-4": Mode("float32", 4, False, 0.1),
    "f16-accuracy-4": Mode("float16", 4, False, 0.2),
    "f16-matrices": Mode("float16", 0, True, 0.2),
}

start_session = browser.evaluate("""async (name, model, dataType, matrices, bufferCache) => {
  const MATRICES = "chromium-experimental-subgroup-matrix";
  const shaders = [], errors = [];
  let device;
  // ONNX Runtime makes its own device, as it does for its users. This watches, and hides a feature.
  navigator.gpu.requestAdapter = async (options) => {
    const adapter = await GPU.prototype.requestAdapter.call(navigator.gpu, options);
    const value = new Set([...adapter.features].filter((feature) => feature !== MATRICES));
    if (!matrices) Object.defineProperty(adapter, "features", { value });
    adapter.requestDevice = async (request) => {
      device = await GPUAdapter.prototype.requestDevice.call(adapter, request);
      device.addEventListener("uncapturederror", ({ error }) => errors.push(error.message));
      device.createShaderModule = (shader) => {
        shaders.push(shader.code);
        return GPUDevice.prototype.createShaderModule.call(device, shader);
      };
      return device;
    };
    return adapter;
  };
  // The query gives each mode a runtime, and so a device, of its own.
  const ort = await import(new URL(`files/ort.jspi.bundle.min.mjs?${name}`, location.href).href);
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(model, {
    executionProviders: [{ name: "webgpu", storageBufferCacheMode: bufferCache }],
    preferredOutputLocation: "gpu-buffer",
    extra: { session: { disable_cpu_ep_fallback: "1" } },
  });
  if (!matrices && device.features.has(MATRICES)) throw new Error("The matrices were not hidden.");

  async function measure(bytes, dims, checked, runs, leastMs) {
    const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
    const input = device.createBuffer({ size: bytes.length, usage: STORAGE | COPY_SRC | COPY_DST });
    device.queue.writeBuffer(input, 0, bytes);
    const x0 = ort.Tensor.fromGpuBuffer(input, { dataType, dims });
    let output;
    async function repeat(count, ms) {
      const times = [], until = performance.now() + ms;
      while (times.length < count || performance.now() < until) {
        output?.dispose();
        const started = performance.now();
        [output] = Object.values(await session.run({ x0 }));
        await device.queue.onSubmittedWorkDone();
        times.push(performance.now() - started);
      }
      return times;
    }
    await repeat(1, 0); // Compiles.
    await repeat(0, leastMs); // Brings the GPU's clock up.
    const times = await repeat(runs, leastMs);

    const size = bytes.length / dims[0], encoder = device.createCommandEncoder();
    const rows = device.createBuffer({ size: size * checked.length, usage: MAP_READ | COPY_DST });
    checked.forEach((row, at) =>
      encoder.copyBufferToBuffer(output.gpuBuffer, row * size, rows, at * size, size));
    device.queue.submit([encoder.finish()]);
    await rows.mapAsync(GPUMapMode.READ);
    output.dispose();
    input.destroy();
    if (errors.length) throw new Error(errors[0]);
    return { times, rows: rows.getMappedRange().slice(0) };
  }
  const { vendor, architecture, description } = device.adapterInfo;
  return {
    measure,
    adapter: [vendor, architecture, description].filter(Boolean).join(" ") || "unnamed GPU",
    version: ort.env.versions.web,
    compiled: (word) => shaders.some((code) => code.includes(word)),
    close: () => session.release().then(() => device.destroy()),
  };
}""")


class Weights:
    """Random weights whose rows recur, so that NumPy without BLAS can afford the product."""

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int) -> None:
        shape = (DISTINCT_ROWS, inputs // BLOCK)
        self.inputs, self.outputs = inputs, outputs
        self.order = rng.integers(0, DISTINCT_ROWS, outputs)
        self.packed = rng.integers(0, 256, (*shape, BLOCK // 2), np.uint8)
        nibbles = np.stack([self.packed & 15, self.packed >> 4], -1).reshape(*shape, BLOCK) - 8.0
        scales = rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape)
        # Activations keep their size along the chain, and both types hold the scales exactly.
        self.scales = (scales / (scales.std() * nibbles.std() * inputs**0.5)).astype(np.float16)
        self.distinct = (nibbles * self.scales[..., None]).reshape(DISTINCT_ROWS, inputs)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return (x @ self.distinct.T)[:, self.order]


def message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """A protocol buffer, from field numbers (see onnx.proto) and values."""

    def varint(n: int) -> bytes:
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [varint(number << 3), varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [varint(number << 3 | 2), varint(len(data)), data]
    return b"".join(parts)


def onnx_model(pair: list[Weights], mode: Mode) -> bytes:
    def constant(name: str, array: np.ndarray) -> bytes:
        dims = ((1, size) for size in array.shape)
        return message(*dims, (2, ONNX_TYPES[array.dtype.name]), (8, name), (9, array.tobytes()))

    def activation(name: str) -> bytes:
        shape = message((1, message((2, "rows"))), (1, message((1, pair[0].inputs))))
        tensor = message((1, ONNX_TYPES[mode.dtype]), (2, shape))
        return message((1, name), (2, message((1, tensor))))

    def product(step: int) -> bytes:
        side = step % 2
        settings = {"K": pair[side].inputs, "N": pair[side].outputs, "bits": 4}
        settings |= {"block_size": BLOCK, "accuracy_level": mode.accuracy_level}
        return message(
            *((1, name) for name in (f"x{step}", f"weights{side}", f"scales{side}")),
            (2, f"x{step + 1}"),
            (4, "MatMulNBits"),
            *((5, message((1, name), (3, value), (20, 2))) for name, value in settings.items()),
            (7, "com.microsoft"),
        )

    graph = [(1, product(step)) for step in range(PRODUCTS)]
    for side, weights in enumerate(pair):
        scales = weights.scales.astype(mode.dtype)[weights.order]
        graph.append((5, constant(f"weights{side}", weights.packed[weights.order])))
        graph.append((5, constant(f"scales{side}", scales)))
    ends = (2, "chain"), (11, activation("x0")), (12, activation(f"x{PRODUCTS}"))
    opsets = (8, message((2, 21))), (8, message((1, "com.microsoft"), (2, 1)))
    return message((1, 10), (7, message(*graph, *ends)), *opsets)


async def measure(name: str, mode: Mode) -> bool:
    """Print a line for each number of rows. Gives whether all answers were right."""
    model = browser.to_js(onnx_model(pair, mode))
    session = await start_session(name, model, mode.dtype, mode.matrices, options.buffer_cache)
    all_right = True
    for rows in options.rows:
        checked = [row for row in expected if row < rows]
        inputs = browser.to_js(x[:rows].astype(mode.dtype).view(np.uint8).ravel())
        shape, least_ms = browser.to_js([rows, narrow]), options.seconds * 1000
        done = await session.measure(inputs, shape, browser.to_js(checked), options.runs, least_ms)
        found = np.frombuffer(done.rows.to_bytes(), mode.dtype).reshape(len(checked), narrow)
        wanted = np.array([expected[row] for row in checked])
        error = (np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1)).max()
        ms = statistics.median(done.times)
        rate = 2 * PRODUCTS * rows * narrow * wide / ms / 1e9
        right = bool(error < mode.tolerance)
        all_right &= right
        builtins = ("subgroupMatrixMultiply", "dot4I8Packed", "subgroupShuffle")
        print(
            f"onnxruntime-web {session.version} {name:14} {rows:5} rows:",
            f"{rate:.4g} TFLOP/s" if right else "WRONG ANSWER",
            f"({ms:.2f} ms, median of {len(done.times)}; error {error:.1e};",
            f"compiled {', '.join(filter(session.compiled, builtins)) or 'plain WGSL'})",
            f"on {session.adapter}",
        )
    await session.close()
    return all_right


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, nargs="+", default=[256, 1024, 4096])
parser.add_argument("--widths", type=int, nargs=2, default=[5120, 17408])
parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
parser.add_argument("--runs", type=int, default=5, help="the fewest timed runs of a case")
parser.add_argument("--seconds", type=float, default=0.6, help="the least warm-up, and timing")
# Its own default, "bucket", keeps no buffer as large as the activations of 4,096 rows.
parser.add_argument("--buffer-cache", choices=["simple", "bucket"], default="simple")
options = parser.parse_args()
narrow, wide = options.widths
if min(*options.rows, narrow, wide, options.runs) < 1 or narrow % BLOCK or wide % BLOCK:
    parser.error(f"rows and runs must be positive, and widths positive multiples of {BLOCK}")

rng = np.random.default_rng(0)
pair = [Weights(rng, narrow, wide), Weights(rng, wide, narrow)]
x = rng.integers(-1024, 1024, (max(options.rows), narrow), np.int16) / np.float32(512)
some_rows = sorted({0, min(options.rows) // 3, *(rows - 1 for rows in options.rows)})
answers = x[some_rows].astype(np.float64)
for step in range(PRODUCTS):
    answers = pair[step % 2].apply(answers)
expected = dict(zip(some_rows, answers, strict=True))

features, failed = (await gpu.device()).features, False
for name in options.modes:
    if MODES[name].dtype == "float16" and "shader-f16" not in features:
        print(f"{name}: not run, because this adapter has no shader-f16")
        continue
    try:
        failed |= not await measure(name, MODES[name])
    except browser.js_error() as error:
        print(f"{name}: FAILED: {error}")
        failed = True
sys.exit(int(failed))
