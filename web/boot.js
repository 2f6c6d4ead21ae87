// Starts Python in a module worker. The page calls `startWorker` or `saveDownloads`, and the worker `bootPython`.
// Keep workers beside this file: relative URLs in Python resolve against the worker's own.
// Each file has its own `new URL(NAME, import.meta.url)`, by which a bundler finds and renames it.

const REVOKE_AFTER_MS = 60_000; // A browser reads a download's blob some time after the click.
// For so many small files, this takes half the time of Pyodide's `unpackArchive`.
const UNPACK = `
import io, os, site, zipfile

def unpack(buffer, root=site.getsitepackages()[0]):
    archive = zipfile.ZipFile(io.BytesIO(buffer.to_bytes()))
    for folder in {name.rpartition("/")[0] for name in archive.namelist()}:
        os.makedirs(f"{root}/{folder}", exist_ok=True)
    for name in archive.namelist():
        if not name.endswith("/"):
            with open(f"{root}/{name}", "wb", buffering=0) as file:
                file.write(archive.read(name))

unpack`;

/** In the page: start a worker, and `save(name, blob)` the files that its Python hands out. */
export function startWorker(url, { save } = {}) {
  return saveDownloads(new Worker(url, { type: "module" }), save);
}

export function saveDownloads(worker, save = download) {
  worker.addEventListener("message", async (event) => {
    if (!event.data?.tablmDownload) return;
    event.stopImmediatePropagation();
    const [reply] = event.ports;
    try {
      await save(...event.data.tablmDownload);
      reply.postMessage(null);
    } catch (error) {
      reply.postMessage(error.message);
    }
  });
  return worker;
}

/**
 * In the worker: start Pyodide, import tablm, and return Pyodide.
 * `write(stream, text)` gets "stdout" and "stderr" as they are written, newlines included.
 * `crashed(error)` is called if the interpreter dies; pending calls then never finish.
 */
export async function bootPython({ write, crashed } = {}) {
  const [pyodide, ...archives] = await Promise.all([
    startPyodide(),
    getBytes(new URL("./runtime/packages.zip", import.meta.url)),
    getWheel(),
    getBytes(new URL("./tablm-bytecode.zip", import.meta.url)),
  ]);
  if (crashed) pyodide._api.on_fatal = crashed;
  if (write) {
    pyodide.setStdout(textWriter((text) => write("stdout", text)));
    pyodide.setStderr(textWriter((text) => write("stderr", text)));
  }
  if (!globalThis.document) globalThis.tablmDownload = passToPage;
  // What the start makes is there to stay, so looking for garbage in it, now or later, is wasted time.
  const gc = pyodide.pyimport("gc");
  gc.disable();
  const unpack = pyodide.runPython(UNPACK, { globals: pyodide.toPy({}) });
  for (const archive of archives) unpack(archive);
  pyodide.runPython("import tablm");
  gc.freeze();
  gc.enable();
  return pyodide;
}

async function startPyodide() {
  const imported = (url) => import(/* @vite-ignore */ url.href);
  const { loadPyodide } = await imported(new URL("./runtime/pyodide.mjs", import.meta.url));
  const core = imported(new URL("./runtime/pyodide.asm.mjs", import.meta.url));
  return loadPyodide({
    createPyodideModule: async (settings) => (await core).default(settings),
    // Pyodide adds the usual name of this one file, which the # turns into a fragment.
    indexURL: `${new URL("./runtime/pyodide.asm.wasm", import.meta.url)}#`,
    stdLibURL: new URL("./runtime/python_stdlib.zip", import.meta.url).href,
    lockFileURL: new URL("./runtime/pyodide-lock.json", import.meta.url).href,
    env: { PYTHONUNBUFFERED: "1", MPLBACKEND: "agg" }, // matplotlib's default there needs a document.
  });
}

async function getWheel() {
  const { wheel, packages } = await (await get(new URL("./tablm-site.json", import.meta.url))).json();
  // For tablm/packages.py, which installs these when a file first needs them.
  const whole = ([module, paths]) => [module, paths.map((path) => new URL(path, import.meta.url).href)];
  globalThis.tablmPackages = packages && Object.fromEntries(Object.entries(packages).map(whole));
  return getBytes(new URL(`./${wheel.replace(/\.whl$/, "")}.whl`, import.meta.url));
}

async function getBytes(url) {
  return (await get(url)).arrayBuffer();
}

async function get(url) {
  const response = await fetch(url, { cache: "no-cache" });
  if (!response.ok) throw new Error(`Could not load ${url}: HTTP ${response.status}`);
  return response;
}

function textWriter(write) {
  const decoder = new TextDecoder();
  return {
    write(bytes) {
      write(decoder.decode(bytes, { stream: true }));
      return bytes.length;
    },
  };
}

function passToPage(name, blob) {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve, reject) => {
    port1.onmessage = ({ data }) => (data === null ? resolve() : reject(new Error(data)));
    postMessage({ tablmDownload: [name, blob] }, [port2]);
  });
}

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), REVOKE_AFTER_MS);
}
