// node dawn.mjs DAWN_MODULE RUNTIME_FOLDER SITE_URL
// Stands in for a browser's worker: a line of JSON comes in for each call, and events go out.
import { join } from "node:path";
import { argv, exit, stdin, stdout } from "node:process";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [dawnModule, runtime, site] = argv.slice(2);
const report = (event) => stdout.write(`${JSON.stringify(event)}\n`);
const fail = (error) => report({ failure: `Python failed in Node: ${error.message}` });

function writer(stream) {
  const decoder = new TextDecoder();
  return {
    write(bytes) {
      report({ stream, text: decoder.decode(bytes, { stream: true }) });
      return bytes.length;
    },
  };
}

const { loadPyodide } = await import(pathToFileURL(join(runtime, "pyodide.mjs")));
const pyodide = await loadPyodide({ indexURL: runtime, env: { PYTHONUNBUFFERED: "1" } });
pyodide._api.on_fatal = fail;
pyodide.setStdout(writer("stdout"));
pyodide.setStderr(writer("stderr"));

// Only now, or Pyodide would take this for a browser.
const { create, globals } = await import(pathToFileURL(dawnModule));
Object.assign(globalThis, globals, {
  location: new URL(site),
  isSecureContext: true,
  [Symbol.for("undici.globalOrigin.1")]: new URL(site), // Where relative fetches start from.
});
// While Dawn waits for the GPU, its native code polls with setImmediate, which takes a whole core.
const { setImmediate } = globalThis;
globalThis.setImmediate = (callback, ...rest) =>
  Function.prototype.toString.call(callback).includes("[native code]") ? setTimeout(callback, 1, ...rest) : setImmediate(callback, ...rest);
navigator.gpu = create(["enable-dawn-features=allow_unsafe_apis"]);

const { wheel } = await (await fetch("tablm-site.json")).json();
const extractDir = pyodide.runPython("__import__('site').getsitepackages()[0]");
for (const archive of ["runtime/packages.zip", wheel, "tablm-bytecode.zip"]) {
  pyodide.unpackArchive(await (await fetch(archive)).arrayBuffer(), "zip", { extractDir });
}
const { answer } = pyodide.pyimport("tablm.host.guest");
for await (const line of createInterface(stdin)) {
  answer(line).then((result) => report({ result }), fail);
}
exit();
