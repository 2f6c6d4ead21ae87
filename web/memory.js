// Small texts that outlast a reload. Each tab has its own, and a new tab starts from the latest.

const [OWN, SHARED] = ["sessionStorage", "localStorage"]; // by name, as even looking at one can throw

function read(store, key) {
  try {
    return window[store].getItem(`tablm.${key}`);
  } catch {
    return null; // The browser allows this page no storage, which `keep` will report.
  }
}

/** What any tab has kept last. */
export const latest = (key) => read(SHARED, key);
export const recall = (key) => read(OWN, key) ?? latest(key);

/** Whether the browser took it. If not, what it held before is unharmed. */
export function keep(key, text, { asLatest = true } = {}) {
  try {
    for (const store of asLatest ? [OWN, SHARED] : [OWN]) window[store].setItem(`tablm.${key}`, text);
    return true;
  } catch {
    return false;
  }
}

/** Removes `text`, wherever `key` still holds it. */
export function forget(key, text) {
  for (const store of [OWN, SHARED]) if (read(store, key) === text) window[store].removeItem(`tablm.${key}`);
}
