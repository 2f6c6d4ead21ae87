// The pictures of conversations, by digest. docs/stored-formats.md says when one is removed.
import { settled, transact } from "./database.js";
import { keep, latest, recall } from "./memory.js";

const CLAIM_MS = 30 * 24 * 3600 * 1000; // A closed or sleeping tab may come back with its message.

const page = String(Math.random()); // Not the tab, as a duplicate of that starts with its name.
const known = new Map(); // They outlast a full disk, and a deletion that is undone.
let succession = null;

/** It is written with the first turn or claim that has it. A record has a `file`, and a `thumbnail` as a data: URL. */
export const addPicture = (digest, record) => known.set(digest, record);

/** Its record, or null if the browser has lost it. */
export async function readPicture(digest) {
  if (!known.has(digest)) {
    const record = await transact("readonly", ({ pictures }) => settled(pictures.get(digest))).catch(() => null);
    if (record) known.set(digest, record);
  }
  return known.get(digest) ?? null;
}

/** As part of a transaction. */
export async function writePictures({ pictures }, digests) {
  for (const digest of digests.filter((each) => known.has(each))) {
    if (!(await settled(pictures.getKey(digest)))) pictures.put(known.get(digest), digest);
  }
}

/** Claims the pictures of this page's unsent message. Gives whether the browser took them. */
export async function holdOnly(digests) {
  try {
    const gone = await (succession ??= succeed(recall("page")));
    await transact("readwrite", async (stores) => {
      await writePictures(stores, digests);
      for (const name of [page, ...gone]) stores.claims.delete(name);
      if (digests.length > 0) stores.claims.put({ digests, until: Date.now() + CLAIM_MS }, page);
      await collectPictures(stores);
    });
    return true;
  } catch {
    return digests.length === 0;
  }
}

/** After a reload, this page's claim replaces that of the one before. A live page holds its lock. */
async function succeed(before) {
  navigator.locks.request(`tablm.page.${page}`, () => new Promise(() => {}));
  keep("page", page, { asLatest: false });
  return navigator.locks.request(`tablm.page.${before}`, { ifAvailable: true }, (isGone) => (before && isGone ? [before] : []));
}

/** As part of a transaction, removes those that nothing needs. */
export async function collectPictures({ pictures, claims, turns }) {
  const [pages, all, stored] = await Promise.all([claims.getAllKeys(), claims.getAll(), pictures.getAllKeys()].map(settled));
  all.forEach(({ until }, index) => until < Date.now() && claims.delete(pages[index]));
  // Found by their looks, so that a conversation in a version that cannot be read keeps its pictures too.
  const remembered = ["desk", "chat", "chat.unread"].flatMap((key) => latest(key)?.match(/(?<="digest": ?")[0-9a-f]{64}/g) ?? []);
  const claimed = new Set([...remembered, ...all.flatMap(({ digests, until }) => (until < Date.now() ? [] : digests))]);
  async function removeIfUnused(digest) {
    if (!(await settled(turns.index("digests").getKey(digest)))) pictures.delete(digest);
  }
  await Promise.all(stored.filter((digest) => !claimed.has(digest)).map(removeIfUnused));
}
