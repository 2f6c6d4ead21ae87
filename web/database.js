// The IndexedDB database of conversations and their pictures. docs/stored-formats.md describes it.

const VERSION = 2;
const STORES = ["conversations", "turns", "pictures", "claims"];

let opening = null;

export const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function open() {
  const request = indexedDB.open("tablm", VERSION);
  request.onupgradeneeded = ({ oldVersion }) => {
    const made = request.result;
    if (oldVersion < 1) ["pictures", "claims"].forEach((name) => made.createObjectStore(name));
    made.createObjectStore("conversations", { keyPath: "id" });
    const turns = made.createObjectStore("turns", { keyPath: ["conversation", "turn.id"] });
    turns.createIndex("digests", "digests", { multiEntry: true });
  };
  const database = await settled(request);
  database.onversionchange = database.onclose = () => {
    database.close(); // or a newer page would wait for this one
    opening = null;
  };
  return database;
}

/** Gives what `work(stores)` gives, once all of it is committed. If it throws, nothing has changed. */
export async function transact(mode, work) {
  const database = await (opening ??= open()).catch((error) => {
    opening = null;
    throw error;
  });
  const transaction = database.transaction(STORES, mode);
  const ended = new Promise((resolve) => (transaction.oncomplete = transaction.onabort = resolve));
  let result;
  try {
    result = await work(Object.fromEntries(STORES.map((name) => [name, transaction.objectStore(name)])));
  } catch (error) {
    if (transaction.error) throw transaction.error; // the cause, of which a request knows nothing
    transaction.abort();
    throw error;
  }
  if ((await ended).type === "abort") throw transaction.error ?? new DOMException("It was aborted.", "AbortError");
  return result;
}
