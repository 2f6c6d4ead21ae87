// The pictures of conversations, by digest, in IndexedDB. docs/stored-formats.md describes it.
import { keep, recall } from "./memory.js";

const VERSION = 1;
const CLAIM_MS = 30 * 24 * 3600 * 1000; // A closed or sleeping tab may come back with its conversation.

const page = String(Math.random()); // Not the tab, as a duplicate of that starts with its name.
const unwritten = new Map();
let database;

const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function open() {
  const request = indexedDB.open("tablm", VERSION);
  request.onupgradeneeded = () => ["pictures", "claims"].forEach((name) => request.result.createObjectStore(name));
  const opened = await settled(request);
  opened.onversionchange = () => opened.close(); // or a newer page would wait for this one
  await succeed(recall("page"), opened);
  return opened;
}

/** After a reload, this page's claim replaces that of the one before. A live page holds its lock. */
async function succeed(before, opened) {
  navigator.locks.request(`tablm.page.${page}`, () => new Promise(() => {}));
  keep("page", page, { asLatest: false });
  if (!before) return;
  await navigator.locks.request(`tablm.page.${before}`, { ifAvailable: true }, async (isGone) => {
    const claims = opened.transaction("claims", "readwrite").objectStore("claims");
    const claim = isGone && (await settled(claims.get(before)));
    if (!claim) return;
    claims.put(claim, page);
    claims.delete(before);
  });
}

/** It is written by the next `holdOnly`. A record has a `file`, and a `thumbnail` as a data: URL. */
export const addPicture = (digest, record) => unwritten.set(digest, record);

/** Its record, or null if the browser has lost it. */
export async function readPicture(digest) {
  const read = (opened) => settled(opened.transaction("pictures").objectStore("pictures").get(digest));
  return unwritten.get(digest) ?? (await (database ??= open()).then(read).catch(() => null)) ?? null;
}

/**
 * Claims `digests` for this page, and removes every picture that no page claims, unless `shared()` lists it.
 * Gives whether the browser took the new ones.
 */
export async function holdOnly(digests, shared) {
  for (const digest of unwritten.keys()) if (!digests.includes(digest)) unwritten.delete(digest);
  const added = [...unwritten];
  try {
    const transaction = (await (database ??= open())).transaction(["pictures", "claims"], "readwrite");
    const committed = new Promise((resolve) => (transaction.oncomplete = transaction.onabort = resolve));
    const [pictures, claims] = ["pictures", "claims"].map((name) => transaction.objectStore(name));
    for (const [digest, record] of added) pictures.put(record, digest);
    if (digests.length > 0) claims.put({ digests, until: Date.now() + CLAIM_MS }, page);
    else claims.delete(page);
    const [pages, all, stored] = await Promise.all([claims.getAllKeys(), claims.getAll(), pictures.getAllKeys()].map(settled));
    all.forEach(({ until }, index) => until < Date.now() && claims.delete(pages[index]));
    const claimed = new Set([...shared(), ...all.flatMap((claim) => (claim.until < Date.now() ? [] : claim.digests))]);
    for (const digest of stored) if (!claimed.has(digest)) pictures.delete(digest);
    if ((await committed).type === "complete") added.forEach(([digest]) => unwritten.delete(digest));
  } catch {
    // The browser's storage is full or turned off. This page still has them, until it is reloaded.
  }
  return added.every(([digest]) => !unwritten.has(digest));
}
