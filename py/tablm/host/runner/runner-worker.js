// The headless page's Python: it answers the host's calls with guest.py.
import { bootPython } from "./boot.js";

const lock = crypto.randomUUID();
navigator.locks.request(lock, () => new Promise(() => postMessage({ lock })));

const fail = (error) => postMessage({ failure: `Python failed in the browser: ${error.message}` });

try {
  const pyodide = await bootPython({
    write: (stream, text) => postMessage({ stream, text }),
    crashed: fail,
  });
  const { answer } = pyodide.pyimport("tablm.host.guest");
  onmessage = ({ data }) => answer(data).then((result) => result && postMessage({ result }), fail);
  globalThis.tablmPost = (message) => postMessage({ message });
  postMessage({ result: "null" });
} catch (error) {
  fail(error);
}
