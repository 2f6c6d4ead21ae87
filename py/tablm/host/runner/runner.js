// The headless page: it relays between the host (see session.py) and the worker. Python can keep
// the worker busy for minutes, so output leaves from here.
import { startWorker } from "./boot.js";

const control = `control/${encodeURIComponent(location.hash.slice(1))}/`;
let unsent = [];
let sending = false;

async function report(event) {
  const last = unsent.at(-1);
  if (event.stream && event.stream === last?.stream) last.text += event.text;
  else unsent.push(event);
  if (sending) return;
  sending = true;
  while (unsent.length > 0) {
    const body = JSON.stringify(unsent);
    unsent = [];
    await fetch(`${control}events`, { method: "POST", body });
  }
  sending = false;
}

async function save(name, body) {
  const url = `${control}files/${encodeURIComponent(name)}`;
  const response = await fetch(url, { method: "POST", body });
  if (!response.ok) throw new Error(await response.text());
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const parts = piece.value.split("\n");
    parts[0] = unfinished + parts[0];
    unfinished = parts.pop();
    yield* parts.filter(Boolean);
  }
}

// The host takes a closed page for a crash, which is the last way left to tell it.
addEventListener("unhandledrejection", () => close());

const calls = await fetch(`${control}calls`);
report({ result: JSON.stringify(Boolean(await navigator.gpu?.requestAdapter())) });
const worker = startWorker("runner-worker.js", { save });
worker.onerror = (error) => {
  report({ failure: `The worker failed: ${error.message ?? "it did not load"}` });
};
worker.onmessage = ({ data }) => {
  // A worker ends without any event, but its locks are released.
  if (data.lock) navigator.locks.request(data.lock, () => report({ failure: "The worker ended." }));
  else report(data);
};
try {
  for await (const line of lines(calls)) worker.postMessage(line);
} finally {
  close(); // The host has gone, so nobody else would stop this browser.
}
