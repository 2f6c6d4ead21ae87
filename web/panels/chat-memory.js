// The conversation that this tab has open, and its unsent message. Both outlast a reload.
import * as store from "../conversation-store.js";
import { branchOf, digestsOf, newConversation, withTurns } from "../conversation.js";
import { forget, keep, latest, recall } from "../memory.js";
import { holdOnly } from "../picture-store.js";

const VERSION = 1;
const UNSAVED =
  "The browser's storage is full or turned off, so a reload would lose the latest of what is here. " +
  "Under History, export it, or delete other conversations to make room.";
const DELETED = "This conversation was deleted in another tab. A new message here brings it back.";

function recallDesk() {
  const blank = { open: null, leaf: null, settings: {}, draft: { text: "", pictures: [] } };
  try {
    const stored = JSON.parse(recall("desk"));
    return stored?.version === VERSION ? { ...blank, ...stored } : blank;
  } catch {
    return blank;
  }
}

/** `changed()` is called when `conversation` or `warning` has. `settle()` ends any reply, before another conversation opens. */
export function createMemory({ changed, settle }) {
  const desk = recallDesk();
  const kept = { desk: true, turns: true, pictures: true };
  let conversation = newConversation(desk.settings);
  let { draft } = desk;
  let remark = null; // about the open conversation
  let claimed = null;
  let queue = Promise.resolve();

  /** One after another, so that each finds the conversation that the last has left open. */
  const inTurn = (work) => (queue = queue.then(work, work));

  function report(part, taken) {
    if (kept[part] === taken) return;
    kept[part] = taken;
    changed();
  }

  function keepDesk(options) {
    if (conversation.turns.length > 0 || !desk.open) Object.assign(desk, { open: conversation.turns[0] ? conversation.id : null, leaf: conversation.leaf });
    report("desk", keep("desk", JSON.stringify({ ...desk, version: VERSION, settings: conversation.settings, draft }), options));
  }

  function claimPictures() {
    return inTurn(async () => {
      const digests = digestsOf([draft]);
      if (kept.pictures && String(digests) === claimed) return;
      claimed = String(digests);
      report("pictures", await holdOnly(digests));
    });
  }

  function show(next, leaf = next.leaf, options = {}) {
    conversation = Object.assign(next, { leaf: branchOf({ turns: next.turns, leaf }).at(-1)?.id ?? null });
    desk.open = remark = null;
    keepDesk(options);
    changed();
  }

  async function start() {
    const upgraded = recall("chat") === null ? {} : await upgrade();
    try {
      const found = upgraded.conversation ?? (desk.open && (await store.load(desk.open)));
      show(found || conversation, desk.leaf, { asLatest: false });
    } catch (error) {
      remark = `The last conversation could not be read from the browser's storage. ${error.message}`;
    }
    remark = upgraded.problem ?? remark;
    report("turns", await store.retry());
    changed();
  }

  store.onChangeElsewhere((id) =>
    inTurn(async () => {
      if (conversation.turns.length === 0 || ![null, conversation.id].includes(id)) return;
      const [before, stored] = [new Set(conversation.turns), await store.load(conversation.id).catch(() => conversation)];
      remark = stored ? null : DELETED;
      // This tab stays on its own branch, and keeps any turn that it has written meanwhile.
      const written = conversation.turns.filter((turn) => !before.has(turn));
      if (stored) Object.assign(conversation, stored, { leaf: conversation.leaf, turns: withTurns(stored.turns, written) });
      conversation.leaf = branchOf(conversation).at(-1).id;
      changed();
    }),
  );

  inTurn(start);
  claimPictures();
  return {
    get conversation() {
      return conversation;
    },
    get warning() {
      return Object.values(kept).every(Boolean) ? remark : UNSAVED;
    },
    draft,
    inTurn,
    keepDraft(next) {
      draft = next;
      keepDesk();
      claimPictures();
    },
    /** Changes the open conversation, as `save` in conversation-store.js does. */
    async change(changes, options) {
      const saving = store.save(conversation, changes, options);
      if (changes.turns) remark = null;
      keepDesk();
      report("turns", await saving);
    },
    retry: async () => report("turns", await store.retry()),
    /** On the branch of the turn `leaf`, if that is given. Gives whether the conversation still exists. */
    open: (id, leaf) =>
      inTurn(async () => {
        if (id === conversation.id && !leaf) return true;
        await settle();
        const found = await store.load(id);
        if (found) show(found, leaf);
        return Boolean(found);
      }),
    begin: (settings) =>
      inTurn(async () => {
        await settle();
        show(newConversation(settings ?? conversation.settings));
      }),
  };
}

/** Moves what earlier versions kept in `tablm.chat` into the store. Gives this tab's `conversation`, and any `problem`. */
async function upgrade() {
  const { parse } = await import("../conversation-format.js");
  const own = recall("chat");
  const outcome = {};
  for (const text of new Set([latest("chat") ?? own, own])) {
    let conversation;
    try {
      [conversation] = (await parse(text)).conversations;
    } catch ({ message }) {
      outcome.problem = `The saved conversation could not be read, and is kept as tablm.chat.unread. ${message}`;
      if (keep("chat.unread", text)) forget("chat", text);
      continue;
    }
    try {
      if (conversation.turns.length > 0) conversation = await store.load((await store.addAll([conversation]))[0].id);
      else conversation = newConversation(conversation.settings);
      forget("chat", text);
    } catch {
      store.save(conversation, { turns: conversation.turns }); // It stays where it was, for the next visit.
    }
    outcome.conversation = conversation;
  }
  return outcome;
}
