// The list of conversations: finding, renaming, deleting, exporting and importing them.
import { download } from "../boot.js";
import { asJson, asMarkdown, importFile } from "../conversation-files.js";
import * as store from "../conversation-store.js";
import { drawList, render, say } from "../dom.js";
import { counted } from "../figures.js";
import { askToPersist } from "../persistence.js";
import { drawRow } from "./chat-history-row.js";

const ROWS_AT_A_TIME = 100;
const AROUND = 30; // letters before what was found
const EVICTABLE = "This browser may delete these when the disk runs low or the page goes unused. Export those that matter.";

const MARKUP = `
  <div class="tools">
    <input data-part="search" type="search" aria-label="Search conversations" placeholder="Search" autocomplete="off">
    <button data-part="pick" type="button" class="quiet">Import…</button>
    <button data-part="exportAll" type="button" class="quiet">Export all</button>
    <input data-part="files" type="file" accept=".json,application/json" multiple hidden>
  </div>
  <p data-part="error" class="notice error" role="alert" hidden></p>
  <p data-part="done" class="offer" hidden>
    <span data-part="outcome" role="status"></span>
    <button data-part="undo" type="button" class="small">Undo</button>
  </p>
  <div class="scroller">
    <ul data-part="rows" aria-label="Conversations"></ul>
    <button data-part="more" type="button" class="quiet small" hidden></button>
    <small data-part="none" hidden></small>
    <small data-part="evictable" hidden></small>
  </div>`;

const folded = (text) => text.normalize().replace(/\s+/g, " ");
/** `opened(turn)` is called when one has been opened, with the id of any turn that the search found. */
export function mountHistory(root, memory, opened) {
  const ui = render(root, MARKUP);
  const holding = askToPersist(ui.evictable, EVICTABLE);
  const deleted = []; // whole, for Undo
  let most = ROWS_AT_A_TIME;
  let looks = 0;

  async function look() {
    const own = ++looks;
    const query = folded(ui.search.value).trim();
    const pattern = new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu");
    ui.rows.ariaBusy = "true";
    const { records, unreadable } = await store.list();
    const found = new Map();
    try {
      for await (const rows of query ? store.everyTurn() : []) {
        if (own !== looks) return;
        for (const { conversation, turn } of rows) if (!found.get(conversation)) found.set(conversation, find(pattern, turn));
      }
    } catch (error) {
      if (!unreadable) say(ui.error, `The search could not read every conversation. ${error.message}`);
    }
    if (own !== looks) return;
    const rows = records.filter(({ id, title }) => found.get(id) || pattern.test(folded(title)));
    const drawn = ({ id, title, updated, unsaved }) => ({ id, title, updated, unsaved, found: found.get(id), isOpen: id === memory.conversation.id });
    drawList(ui.rows, rows.slice(0, most).map(drawn), (row) => drawRow(row, actions));
    say(ui.more, rows.length > most ? `Show more of ${counted(rows.length, "conversation")}` : null);
    say(ui.none, rows.length > 0 ? null : query ? "No conversation has that." : "No conversations yet.");
    if (unreadable) say(ui.error, `The browser's storage could not be read. ${unreadable.message}`);
    ui.exportAll.disabled = records.length === 0;
    ui.rows.ariaBusy = "false";
    if (navigator.storage) holding(records.length);
  }

  function tell(outcome) {
    say(ui.outcome, outcome ?? (deleted.length > 0 ? `Deleted “${deleted.at(-1).title}”.` : null));
    ui.done.hidden = ui.outcome.hidden;
    ui.undo.hidden = Boolean(outcome);
  }

  /** An action that says why it failed, and then brings the list up to date. */
  const attempt = (what, work) => async (...given) => {
    say(ui.error, null);
    tell();
    try {
      await work(...given);
    } catch (error) {
      say(ui.error, `${what} failed. ${reasonFor(error)}`);
    }
    await memory.retry();
    await look();
  };

  async function whole(id) {
    const conversation = id === memory.conversation.id ? memory.conversation : await store.load(id);
    if (!conversation) throw new Error("The conversation was deleted in another tab.");
    return conversation;
  }

  const actions = {
    open: attempt("Opening", async (id, turn) => {
      if (!(await memory.open(id, turn))) throw new Error("The conversation was deleted in another tab.");
      opened(turn);
    }),
    rename: attempt("Renaming", async (id, title) => {
      await store.save(await whole(id), { title });
      ui.search.focus();
    }),
    export: attempt("The export", async (id, ending) => {
      const conversation = await whole(id);
      download(`${[...conversation.title].slice(0, 60).join("")}.${ending}`, await (ending === "md" ? asMarkdown(conversation) : asJson([conversation])));
    }),
    remove: attempt("Deleting", async (id) => {
      if (id === memory.conversation.id) await memory.begin();
      const conversation = await whole(id);
      await store.remove(id);
      deleted.push(conversation);
      tell();
      ui.undo.focus();
    }),
  };

  ui.undo.onclick = attempt("Undo", async () => {
    const conversation = deleted.pop();
    tell();
    if (ui.done.hidden) ui.search.focus();
    await store.save(conversation, { turns: conversation.turns });
  });
  ui.exportAll.onclick = attempt("The export", async () => {
    const all = await Promise.all((await store.list()).records.map(({ id }) => store.load(id)));
    download("tablm conversations.json", await asJson(all.filter(Boolean)));
  });
  ui.pick.onclick = () => ui.files.click();
  ui.files.onchange = attempt("The import", async () => {
    const [files, refusals] = [[...ui.files.files], []];
    let [added, known] = [0, 0];
    ui.files.value = ui.search.value = ""; // so that the same file can be picked again
    for (const file of files) {
      const outcome = await importFile(file).catch((error) => void refusals.push(`${file.name} was not imported. ${reasonFor(error)}`));
      [added, known] = [added + (outcome?.added ?? 0), known + (outcome?.known ?? 0)];
    }
    say(ui.error, refusals.join(" "));
    if (refusals.length < files.length) tell(`Imported ${counted(added, "conversation")}.${known ? ` ${known} ${known === 1 ? "was" : "were"} here already.` : ""}`);
  });
  ui.more.onclick = () => {
    most *= 2;
    look();
  };
  ui.search.oninput = () => {
    most = ROWS_AT_A_TIME;
    look();
  };
  store.onChangeElsewhere(() => root.hidden || look());

  return {
    show() {
      say(ui.error, null);
      tell();
      if (matchMedia("(pointer: fine)").matches) ui.search.focus(); // A phone's keyboard would cover the list.
      return look();
    },
  };
}

/** The turn's id and the words around the match, or null. */
function find(pattern, { id, question, answer }) {
  const text = folded(`${question} ${answer}`);
  const at = text.search(pattern);
  return at < 0 ? null : { turn: id, words: (at > AROUND ? "…" : "") + text.slice(Math.max(0, at - AROUND), at + 4 * AROUND) };
}

const reasonFor = ({ name, message }) => (name === "QuotaExceededError" ? "The browser's storage is full." : message);
