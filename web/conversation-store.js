// The stored conversations. A tab writes only its own turns, and only the fields that it has changed,
// so two tabs cannot overwrite each other: what both add to one conversation becomes two branches.
import { digestsOf, withTurns } from "./conversation.js";
import { settled, transact } from "./database.js";
import { collectPictures, readPicture, writePictures } from "./picture-store.js";

const TURNS_A_READ = 500;

const otherTabs = new BroadcastChannel("tablm.conversations");
const waiting = new Map(); // by id: a conversation, and those of its changes that are not yet stored
let queue = Promise.resolve();

const inTurn = (work) => (queue = queue.then(work, work));
const rangeOf = (id) => IDBKeyRange.bound([id], [id, []]);
const turnsOf = async ({ turns }, id) => (await settled(turns.getAll(rangeOf(id)))).map(({ turn }) => turn);
const recordOf = (conversation) => Object.fromEntries(Object.entries(conversation).filter(([name]) => name !== "turns"));

/** Calls `listener(id)` when another tab has changed that conversation, or with null for several. */
export const onChangeElsewhere = (listener) => otherTabs.addEventListener("message", ({ data }) => listener(data));

/**
 * Makes a change to `conversation` at once, and stores it. Gives whether the browser has taken every change.
 * One that it refuses stays in this page, and is tried again with the next. Other tabs hear of none that is `quiet`.
 */
export function save(conversation, { settings = {}, turns = [], ...fields }, { quiet = false } = {}) {
  Object.assign(conversation, fields);
  conversation.settings = { ...conversation.settings, ...settings };
  conversation.turns = withTurns(conversation.turns, turns);
  const before = waiting.get(conversation.id);
  if (conversation.turns.length > 0) {
    waiting.set(conversation.id, {
      conversation,
      quiet,
      fields: { ...before?.fields, ...fields },
      settings: { ...before?.settings, ...settings },
      turns: withTurns(before?.turns ?? [], turns),
    });
  }
  return retry();
}

/** Gives whether the browser has now taken every change. */
export function retry() {
  return inTurn(async () => {
    let taken = true;
    for (const [id, change] of [...waiting]) {
      try {
        await transact("readwrite", (stores) => write(stores, change));
        if (waiting.get(id) === change) waiting.delete(id);
        if (!change.quiet) otherTabs.postMessage(id);
      } catch {
        taken = false;
      }
    }
    return taken;
  });
}

async function write(stores, { conversation, fields, settings, turns }) {
  const stored = await settled(stores.conversations.get(conversation.id));
  if (stored) await put(stores, { ...stored, ...fields, settings: { ...stored.settings, ...settings } }, turns);
  else if (turns.length > 0) await put(stores, recordOf(conversation), conversation.turns); // new, or deleted meanwhile
}

async function put(stores, record, turns) {
  stores.conversations.put(record);
  for (const turn of turns) stores.turns.put({ conversation: record.id, digests: digestsOf([turn]), turn });
  await writePictures(stores, digestsOf(turns));
}

/** Adds what is not yet stored of these, all or none. Gives for each its `id`, and whether it `added` anything. */
export async function addAll(conversations) {
  async function add(stores, conversation) {
    const { id } = conversation;
    const stored = await settled(stores.conversations.get(id));
    const had = new Map(stored ? (await turnsOf(stores, id)).map((turn) => [turn.id, turn]) : []);
    const differs = (turn) => ["parent", "created", "question", "thinking", "answer"].some((name) => had.get(turn.id)[name] !== turn[name]);
    if (conversation.turns.some((turn) => had.has(turn.id) && differs(turn))) return add(stores, { ...conversation, id: `${id}+` });
    const turns = conversation.turns.filter((turn) => !had.has(turn.id));
    await put(stores, stored ? { ...stored, updated: Math.max(stored.updated, conversation.updated) } : recordOf(conversation), turns);
    await writePictures(stores, digestsOf(conversation.turns)); // also any that the browser has lost
    return { id, added: turns.length > 0 };
  }
  const outcomes = [];
  await inTurn(() =>
    transact("readwrite", async (stores) => {
      for (const conversation of conversations) outcomes.push(await add(stores, conversation));
    }),
  );
  otherTabs.postMessage(null);
  return outcomes;
}

/** The whole conversation, or null if there is none. */
export async function load(id) {
  const stored = await inTurn(() =>
    transact("readonly", async (stores) => {
      const record = await settled(stores.conversations.get(id));
      return record ? { ...record, turns: withTurns([], await turnsOf(stores, id)) } : null;
    }),
  ).catch((error) => (waiting.has(id) ? null : Promise.reject(error)));
  await Promise.all(digestsOf(stored?.turns ?? []).map(readPicture)); // in case it is deleted, and comes back
  const change = waiting.get(id);
  if (!change || !stored) return change?.conversation ?? stored;
  const [settings, turns] = [{ ...stored.settings, ...change.settings }, withTurns(stored.turns, change.turns)];
  return { ...stored, ...change.fields, settings, turns };
}

/** All of them without their turns, the latest first. `unreadable` is any error, which leaves only this page's own. */
export async function list() {
  let unreadable = null;
  const stored = await inTurn(() => transact("readonly", ({ conversations }) => settled(conversations.getAll()))).catch((error) => {
    unreadable = error;
    return [];
  });
  const own = [...waiting.values()].map(({ conversation }) => ({ ...recordOf(conversation), unsaved: true }));
  const records = [...stored.filter(({ id }) => !waiting.has(id)), ...own];
  return { records: records.sort((one, other) => other.updated - one.updated), unreadable };
}

/** Each `conversation` id with a `turn` of it, in batches. */
export async function* everyTurn() {
  for (const [id, { conversation }] of waiting) yield conversation.turns.map((turn) => ({ conversation: id, turn }));
  for (let range = null; ; ) {
    const rows = await transact("readonly", ({ turns }) => settled(turns.getAll(range, TURNS_A_READ)));
    yield rows;
    if (rows.length < TURNS_A_READ) return;
    range = IDBKeyRange.lowerBound([rows.at(-1).conversation, rows.at(-1).turn.id], true);
  }
}

export function remove(id) {
  return inTurn(async () => {
    await transact("readwrite", async (stores) => {
      stores.conversations.delete(id);
      stores.turns.delete(rangeOf(id));
      await collectPictures(stores);
    });
    waiting.delete(id);
    otherTabs.postMessage(id);
  });
}
