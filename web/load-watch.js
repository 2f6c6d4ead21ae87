// Notices that a tab has died in a load, as one does that takes too much memory.
// A loading tab leaves a mark, and holds a lock of the same name. Only a death frees the lock and keeps the mark.

const PREFIX = "tablm.loading.";
const VERSION = 1;
const PATIENCE_MS = 2000; // for the lock of a tab that has only just died
const SETTLE_MS = 500; // The removal of a mark may reach this tab after the release of its lock.

/** The `name` and the `bytes` of what a dead tab was loading, if there was one. It is told once. */
export const lastDeath = findDeath().catch(() => null); // A page may be allowed no storage.

async function findDeath() {
  const marks = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  const taken = marks.map((key) =>
    navigator.locks.request(key, { signal: AbortSignal.timeout(PATIENCE_MS) }, async () => {
      await new Promise((resolve) => setTimeout(resolve, SETTLE_MS));
      const mark = localStorage.getItem(key);
      localStorage.removeItem(key);
      return JSON.parse(mark);
    }),
  );
  return (await Promise.allSettled(taken)).find(({ value }) => value?.version === VERSION)?.value;
}

export function watchLoads(picker) {
  const key = PREFIX + Math.random().toString(36).slice(2);
  let loading = null; // the text of the mark
  let release = null;

  // A hidden tab is closed, or cleared away, for many reasons and without notice.
  function mark(text = document.hidden ? null : loading) {
    try {
      if (text) localStorage.setItem(key, text);
      else localStorage.removeItem(key);
    } catch {
      // Without storage a death goes unnoticed, and the load is none the worse.
    }
  }

  function follow(progress) {
    const next = progress ? JSON.stringify({ version: VERSION, name: progress.name, bytes: progress.bytes }) : null;
    if (next === loading) return;
    if (!loading) {
      const ended = new Promise((resolve) => (release = resolve));
      navigator.locks?.request(key, () => ended).catch(console.warn);
    }
    loading = next;
    mark();
    if (!loading) release();
  }

  picker.on("state", ({ progress }) => follow(progress));
  picker.on("end", () => follow(null));
  document.addEventListener("visibilitychange", () => mark());
  addEventListener("pagehide", () => follow(null));
  lastDeath.then((death) => death && picker.call("report_death", death.name, death.bytes));
}
