// tablm for any page. It only forwards: app/module.py does the work, and tablm.d.ts describes it.
import { createPython } from "./python.js";

const interpreter = createPython({ crashed: (reason) => (session.crash = reason) });
const line = interpreter.connect("module");
const listeners = new Map(); // for the parts of each call that is under way
const handles = new WeakMap(); // for each model, its Python and its number there
let session = { ended: true };
let calls = 0;

line.on("start", () => (session = {}));
line.on("end", () => (session.ended = true));
// Each on its own, so that a `progress` that throws costs no other call its part.
line.on("parts", (parts) => parts.forEach(([number, part]) => queueMicrotask(() => listeners.get(number)?.(part))));
interpreter.connect("repl").on("output", ({ text }) => text?.trim() && console.log(text.trimEnd()));

export async function load(source, given) {
  const [options, settings] = parted(given);
  return modelOf(await call("load", [source, options].map(sendable), { ...settings, onLate: discard }));
}

export async function python(code, variables = {}, { signal } = {}) {
  const [values, models] = [{}, {}];
  for (const [name, value] of Object.entries(variables)) {
    if (handles.has(value)) models[name] = numberOf(value);
    else values[name] = sendable(value);
  }
  const { model, value } = await call("python", [code, values, models], { signal });
  return model ? modelOf(model) : value;
}

export const close = interpreter.end;

function modelOf({ number, ...facts }) {
  const ask = async (action, args, settings) => call(action, [numberOf(model), ...args.map(sendable)], settings);
  async function encode(name, inputs, given) {
    const [options, settings] = parted(given);
    return ask("encode", [name, inputs, options], settings);
  }
  const route = (name) => ({
    create(request, { signal } = {}) {
      const run = (settings) => ask("create", [name, request], settings);
      return request?.stream ? streamOf(run, signal) : run({ signal });
    },
  });
  const model = {
    ...facts,
    chat: { completions: route("chat/completions") },
    completions: route("completions"),
    embeddings: route("embeddings"),
    embed: (texts, options) => encode("embed", [texts], options),
    rerank: (query, documents, options) => encode("rerank", [query, documents], options),
    close: async () => void (handles.get(model).session.ended || (await discard({ number }))),
  };
  handles.set(model, { session, number });
  return model;
}

/** The options for Python, and those that stay here. */
function parted(given) {
  const { progress, signal, ...options } = given ?? {};
  if (progress && typeof progress !== "function") throw usageError("progress must be a function.");
  return [options, { signal, onPart: (part) => progress?.(...part) }];
}

const discard = ({ number }) => call("close", [number]);

function numberOf(model) {
  const { session, number } = handles.get(model);
  if (session.ended) throw session.crash ? crashError(session) : usageError("This model is closed. Load it again.");
  return number;
}

/** It resolves with the first chunk, so that a bad request fails here and not in the loop. */
async function streamOf(run, outer) {
  const controller = new AbortController();
  const signal = AbortSignal.any([controller.signal, outer ?? controller.signal]);
  const reader = new ReadableStream({
    start(queue) {
      const onPart = (chunk) => queue.enqueue({ chunk });
      run({ signal, onPart }).then(() => queue.enqueue({}), (error) => queue.enqueue({ error }));
    },
  }).getReader();
  async function next() {
    const { value } = await reader.read();
    outer?.throwIfAborted();
    if (controller.signal.aborted) return null;
    if ("error" in value) throw value.error;
    return value.chunk;
  }
  async function* chunksFrom(chunk) {
    try {
      for (; chunk; chunk = await next()) yield chunk;
    } finally {
      controller.abort(); // as after a `break`
    }
  }
  return Object.assign(chunksFrom(await next()), { controller });
}

/** `onLate` gets a result that came although the call was aborted. */
function call(action, args, { signal, onPart, onLate } = {}) {
  signal?.throwIfAborted();
  if (session.ended) interpreter.start();
  const [number, own] = [++calls, session];
  const page = globalThis.document?.baseURI ?? location.href;
  return new Promise((resolve, reject) => {
    function abort() {
      listeners.delete(number);
      line.call("cancel", ++calls, page, number);
      reject(signal.reason);
    }
    listeners.set(number, onPart);
    signal?.addEventListener("abort", abort);
    line
      .request(action, number, page, ...args)
      .then((result) => (signal?.aborted ? onLate?.(result) : resolve(result)))
      .catch((error) => reject(own.crash ? crashError(own) : error))
      .finally(() => {
        listeners.delete(number);
        signal?.removeEventListener("abort", abort);
      });
  });
}

/** A copy without what a worker cannot be sent: a framework's proxies, and URL objects. */
function sendable(value) {
  if (value instanceof URL) return value.href;
  if (Array.isArray(value) || value instanceof FileList) return Array.from(value, sendable);
  if (Object.prototype.toString.call(value) !== "[object Object]") return value;
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  return Object.fromEntries(entries.map(([key, item]) => [key, sendable(item)]));
}

const named = (name, message) => Object.assign(new Error(message), { name });
const usageError = (message) => named("UsageError", message);
const crashError = ({ crash }) => named("CrashError", `Python has stopped (${crash}). Load the model again.`);
