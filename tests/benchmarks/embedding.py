"""MiniLM-L6 on paragraphs of Moby Dick, from text to vectors: tablm against ONNX Runtime Web.

tablm run tests/benchmarks/embedding.py --files DIR [--passages 2000] [--kernels]

DIR holds:
    minilm/             the folder sentence-transformers/all-MiniLM-L6-v2
    model.onnx          from onnx/ of Xenova/all-MiniLM-L6-v2; model_fp16.onnx too, if you have it
    tokenizers.min.mjs  from dist/ of the npm package @huggingface/tokenizers 0.2.0
    and the two files of onnxruntime-web that onnx_runtime.py names

ONNX Runtime gets its passages sorted by length, so that batches have little padding, and several
sizes of batch. It pools in JavaScript, as Transformers.js does. tablm starts each run with an empty
cache of words. A run counts only if every vector agrees with that of tablm in exact precision.
"""

import argparse
import gzip
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import tablm
from tablm import browser, gpu
from tablm.generation import encoding
from tablm.training.data.origins import _SHIPPED

LONGEST, WIDTH = 256, 384
LEAST_COSINE = 0.999  # two paragraphs have about 0.3

start_session = browser.evaluate("""async (file, longest, width) => {
  const at = (name) => new URL(`files/${name}`, location.href).href;
  const json = async (name) => (await fetch(at(`minilm/${name}.json`))).json();
  const { Tokenizer } = await import(at("tokenizers.min.mjs"));
  const tokenizer = new Tokenizer(await json("tokenizer"), await json("tokenizer_config"));
  const ort = await import(at("ort.jspi.bundle.min.mjs"));
  ort.env.wasm.numThreads = 1;
  ort.env.logLevel = "error";
  const session = await ort.InferenceSession.create(at(file), {
    executionProviders: ["webgpu"],
    logSeverityLevel: 3,
  });

  async function embed(texts, size) {
    const started = performance.now();
    const all = texts.map((text) => tokenizer.encode(text).ids);
    for (const ids of all) if (ids.length > longest) ids.splice(longest - 1, ids.length - longest);
    const tokenizing = performance.now() - started;
    const order = [...all.keys()].sort((a, b) => all[b].length - all[a].length);
    const vectors = new Float32Array(texts.length * width);
    let pooling = 0;
    for (let first = 0; first < order.length; first += size) {
      const batch = order.slice(first, first + size), length = all[batch[0]].length;
      const [ids, mask, types] = [0, 1, 2].map(() => new BigInt64Array(batch.length * length));
      batch.forEach((text, row) => {
        ids.set(all[text].map(BigInt), row * length);
        mask.fill(1n, row * length, row * length + all[text].length);
      });
      const tensor = (data) => new ort.Tensor("int64", data, [batch.length, length]);
      const inputs = { input_ids: tensor(ids), attention_mask: tensor(mask) };
      const outputs = await session.run({ ...inputs, token_type_ids: tensor(types) });
      const states = outputs.last_hidden_state.data, ran = performance.now();
      batch.forEach((text, row) => {
        const sum = vectors.subarray(text * width, (text + 1) * width);
        for (let token = row * length; token < row * length + all[text].length; token++)
          for (let i = 0; i < width; i++) sum[i] += states[token * width + i];
        const norm = Math.hypot(...sum);
        for (let i = 0; i < width; i++) sum[i] /= norm;
      });
      pooling += performance.now() - ran;
    }
    return { vectors, tokenizing: tokenizing / 1000, pooling: pooling / 1000 };
  }
  return { embed, version: ort.env.versions.web, close: () => session.release() };
}""")


async def measure(name, embed):
    """Gives the median seconds, or None for wrong vectors. `embed` gives vectors and a remark."""
    times = []
    for _ in range(1 + options.runs):  # the first compiles
        start = time.perf_counter()
        vectors, remark = await embed()
        times.append(time.perf_counter() - start)
    cosine, seconds = (vectors * expected).sum(axis=1).min(), statistics.median(times[1:])
    rate = f"{len(passages) / seconds:,.0f} passages/s" if cosine > LEAST_COSINE else "WRONG ANSWER"
    print(
        f"{name:36} {rate} ({seconds:.3f} s, at first {times[0]:.2f}; cosine {cosine:.6f}{remark})"
    )
    return seconds if cosine > LEAST_COSINE else None


def with_tablm(model):
    async def embed():
        model.tokenizer._segmenter._cache.clear()
        return await model.embed(passages, truncate=True), ""

    return embed


def with_onnx_runtime(session, size):
    texts = browser.to_js(passages)

    async def embed():
        done = await session.embed(texts, size)
        vectors = np.frombuffer(done.vectors.to_bytes(), np.float32).reshape(-1, WIDTH)
        return vectors, f"; tokenizing {done.tokenizing:.3f} s, pooling {done.pooling:.3f} s"

    return embed


async def show_parts(model):
    """Tokenizing and the passes, which otherwise overlap, and the kernels of one full pass."""
    model.tokenizer._segmenter._cache.clear()
    framer, start = model._framer(True, None), time.perf_counter()
    texts = [framer.single(passage, "", 0) for passage in passages]
    tokenized = time.perf_counter()
    tokens = await encoding.encode(model._scheduler, texts, np.empty_like(expected), "mean")
    passes = time.perf_counter() - tokenized
    print(f"tablm: {tokens:,} tokens; tokenizing {tokenized - start:.3f} s, passes {passes:.3f} s")
    if options.kernels:
        recording = await encoding.program(model.engine, encoding.usual_rows(model.engine), "mean")
        some = next(encoding.packed(texts, recording.rows))
        await encoding._run(model.engine, recording, some, "mean")
        program, seconds = recording.program, Counter()
        for step, each in zip(program.dispatches, await program.time_dispatches(), strict=True):
            seconds[f"{step.kernel} -> {next(step.outputs()).width}"] += each
        print(f"A pass of {recording.rows:,} rows takes {1000 * seconds.total():.2f} ms:")
        for kernel, total in seconds.most_common():
            print(f"  {1000 * total:7.2f} ms  {kernel}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--passages", type=int, default=2000)
parser.add_argument("--runs", type=int, default=3)
parser.add_argument("--batches", type=int, nargs="+", default=[32, 128], help="for ONNX Runtime")
parser.add_argument("--kernels", action="store_true", help="time tablm's; it needs timestamps")
options = parser.parse_args()

book = gzip.decompress(_SHIPPED["moby-dick"].read_bytes()).decode()
paragraphs = (" ".join(each.split()) for each in book.split("\n\n"))
passages = [each for each in paragraphs if len(each) > 60][: options.passages]
device = await gpu.device()
print(f"{len(passages):,} passages on {device.description}")

exact = await tablm.load("files/minilm/", precision="exact", cache=False)
fast = await tablm.load("files/minilm/", cache=False)
expected = await exact.embed(passages, truncate=True)
ours = [await measure("tablm exact", with_tablm(exact)), await measure("tablm", with_tablm(fast))]
await show_parts(fast)

theirs = []
for file in "model.onnx", "model_fp16.onnx":
    if "fp16" in file and not ("shader-f16" in device.features and Path("files", file).exists()):
        print(f"{file}: not run, for lack of the file or of shader-f16")
        continue
    session = await start_session(file, LONGEST, WIDTH)
    for size in options.batches:
        name = f"ORT {session.version} {file} × {size}"
        theirs.append(await measure(name, with_onnx_runtime(session, size)))
    await session.close()
if not all(ours + theirs):
    sys.exit("Some vectors disagree.")
print(f"tablm is {min(theirs) / ours[1]:.2f} times as fast as ONNX Runtime at its best.")
