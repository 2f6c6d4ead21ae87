// The page's Python. It passes calls to tablm.app, and that app's events back.
import { bootPython } from "./boot.js";

const SPELL_MS = 100;
const WRITES_A_SPELL = 50;
const MOST_HELD = 200_000; // characters; the page shows fewer than this

let held = null; // output that came too fast to be sent piece by piece
let spell = { end: 0, writes: 0 };

function post(message) {
  flush();
  postMessage(message);
}

function flush() {
  if (held) postMessage({ panel: "repl", event: "output", data: held });
  held = null;
}

/** A loop that prints without end must not swamp the page, whose Restart button is the way out. */
function write(kind, text) {
  const now = performance.now();
  if (now > spell.end) spell = { end: now + SPELL_MS, writes: 0 };
  const flooding = ++spell.writes > WRITES_A_SPELL;
  if (flooding && !held) setTimeout(flush);
  // In a flood the streams merge, or two that take turns would never be held.
  held = { kind: held?.kind ?? kind, text: (held?.text ?? "") + text };
  if (held.text.length > 2 * MOST_HELD) held.text = held.text.slice(-MOST_HELD);
  if (!flooding) flush();
}

const crashed = (error) => post({ crash: String(error?.message ?? error) });

const started = bootPython({ write, crashed }).then((pyodide) => {
  pyodide.setStdin({ stdin: () => null }); // A worker cannot wait for keys, so input is at its end.
  return pyodide.pyimport("tablm.app").App((json) => post(JSON.parse(json)), pyodide.globals);
});
started.catch(crashed);

onmessage = async ({ data: { id, panel, action, args } }) => {
  try {
    const app = await started;
    post({ id, ...(await app.call(panel, action, args)) });
  } catch (error) {
    crashed(error); // A panel shows its own errors, so this is the interpreter's.
  }
};
