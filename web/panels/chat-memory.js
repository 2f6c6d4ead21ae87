// Keeps the conversation across reloads and restarts. docs/stored-formats.md describes how.
import { keep, latest, recall } from "../memory.js";
import { holdOnly } from "../picture-store.js";

// Found by their looks, so that a conversation in a version that cannot be read keeps its pictures too.
const digestsIn = (text) => text?.match(/(?<="digest": ?")[0-9a-f]{64}/g) ?? [];

/**
 * `report(kept)` tells whether the browser took each change. `unsent()` lists further pictures to keep.
 * Returns the saved `settings`, and `keepPictures()` for when those change.
 */
export function keepConversation(python, report, unsent) {
  let stored = recall("chat");
  let shared = stored; // If the latest is anything else, another tab has gone on since.
  let [textKept, picturesKept] = [true, true];
  let held = null;

  async function keepPictures() {
    const digests = [...new Set([...[stored, recall("chat")].flatMap(digestsIn), ...unsent().map(({ digest }) => digest)])];
    if (picturesKept && String(digests) === held) return;
    held = String(digests);
    picturesKept = await holdOnly(digests, () => ["chat", "chat.unread"].map(latest).flatMap(digestsIn));
    report(textKept && picturesKept);
  }

  python.on("keep", ({ text, newReply }) => {
    const asLatest = newReply || [null, shared].includes(latest("chat"));
    textKept = keep("chat", (stored = text), { asLatest });
    if (textKept && asLatest) shared = text;
    report(textKept && picturesKept);
    keepPictures();
  });
  python.on("start", () => {
    const text = stored;
    // The next message would overwrite one that cannot be read, so that is set aside.
    if (text) python.request("restore", text).catch(({ name }) => name === "AbortError" || keep("chat.unread", text));
    if (digestsIn(text).length > 0) keepPictures();
  });
  return { settings: settingsOf(stored), keepPictures };
}

function settingsOf(text) {
  try {
    return JSON.parse(text).settings ?? {};
  } catch {
    return {}; // There is none yet, or Python will say what is wrong with it.
  }
}
