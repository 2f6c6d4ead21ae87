"""Time a tab's first load to its first token, beside the bare fetch of the file.

tablm run tests/benchmarks/first_load.py --files DIR MODEL.gguf MODEL.golden.npz [--cache]
"""

import argparse
import io
import time

import numpy as np
from pyodide.http import pyfetch

import tablm
from tablm import browser

GATE = 3e-2  # as in inference.py
BARE_FETCH = """async (url, size) => {
  let [next, fetched] = [0, 0];
  const work = async () => {
    while (next < size) {
      const headers = { Range: `bytes=${next}-${(next += 16 << 20) - 1}` };
      const bytes = await (await fetch(url, { headers, cache: "no-store" })).arrayBuffer();
      fetched += bytes.byteLength;
    }
  };
  await Promise.all([work(), work(), work(), work()]);
  return fetched;
}"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("golden")
parser.add_argument("--cache", action="store_true", help="write the file to the cache as well")
options = parser.parse_args()
url = f"files/{options.model}"
assert not await tablm.cached_models(), "Run this with no --profile."

start = time.perf_counter()
model = await tablm.load(url, cache=options.cache)
await model.generate("Once upon a time", max_tokens=1, temperature=0, ignore_eos=True)
seconds = time.perf_counter() - start
assert not model.notes, model.notes

size = int((await pyfetch(url, method="HEAD")).headers["content-length"])
start = time.perf_counter()
assert await browser.evaluate(BARE_FETCH)(url, size) == size
bare = time.perf_counter() - start
print(
    f"{(await tablm.gpu.device()).description}, cache={options.cache}: {seconds:.2f} s to the first"
    f" token, {seconds / bare:.2f} times the bare fetch of {bare:.2f} s"
)

golden = np.load(io.BytesIO(await (await pyfetch(f"files/{options.golden}")).bytes()))
expected = golden["logits"]
logits = (await model.logits(golden["ids"].tolist(), last=len(expected)))[:, golden["columns"]]
error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
print(f"logits {error:.1e} from llama.cpp's")
assert error < GATE
model.close()
