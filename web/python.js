// The page's end of the line to worker.js.
import { saveDownloads } from "./boot.js";

const GONE = { result: null, failure: { name: "AbortError", message: "Python has stopped." } };

/**
 * `start()` starts Python, or starts it afresh, and `end()` ends it. `connect(name)` gives a panel its
 * line to its Python half. Every line has the events "start" and "end", besides those that Python sends,
 * and "settled" once the calls made on "start" are answered: what can wait should not hold those up.
 */
export function createPython({ crashed }) {
  const events = new EventTarget();
  const waiting = new Map();
  let calls = 0;
  let worker = null;
  let answers = null; // to the calls made on "start"

  const announce = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

  function end() {
    if (!worker) return;
    worker.terminate();
    worker = worker.onmessage = worker.onerror = null;
    for (const resolve of waiting.values()) resolve(GONE);
    waiting.clear();
    announce("end");
  }

  function crash(reason) {
    end();
    crashed(reason);
  }

  function start() {
    end();
    worker = saveDownloads(newWorker());
    worker.onerror = (error) => crash(error.message ?? "Its worker did not load.");
    worker.onmessage = ({ data: message }) => {
      if ("crash" in message) {
        crash(message.crash);
      } else if ("id" in message) {
        waiting.get(message.id)(message);
        waiting.delete(message.id);
      } else {
        announce(`${message.panel}.${message.event}`, message.data);
      }
    };
    const started = worker;
    answers = [];
    announce("start");
    Promise.all(answers).then(() => worker === started && announce("settled"));
    answers = null;
  }

  async function send(panel, action, args) {
    if (!worker) return GONE;
    const id = ++calls;
    worker.postMessage({ id, panel, action, args });
    const answer = new Promise((resolve) => waiting.set(id, resolve));
    answers?.push(answer);
    return answer;
  }

  const connect = (panel) => ({
    /** Calls a method of the panel. Gives its result, or null if it failed: the panel shows why. */
    call: async (action, ...args) => (await send(panel, action, args)).result,
    /** The same, but a failure is also thrown. */
    async request(action, ...args) {
      const { result, failure } = await send(panel, action, args);
      if (failure) throw Object.assign(new Error(failure.message), failure);
      return result;
    },
    on(event, listener) {
      const name = ["start", "settled", "end"].includes(event) ? event : `${panel}.${event}`;
      events.addEventListener(name, ({ detail }) => listener(detail));
    },
    restart: start,
  });

  return { start, end, connect };
}

function newWorker() {
  const here = new URL(import.meta.url);
  // Bundlers find a worker by this very spelling.
  if (here.origin === location.origin) return new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  // A worker's script must be of the page's origin, but may import from any.
  const script = `import ${JSON.stringify(new URL("worker.js", here))};`;
  return new Worker(URL.createObjectURL(new Blob([script], { type: "text/javascript" })), { type: "module" });
}
