// The conversation, and the box to write in.
import { discloses, follow, render, say, showProgress } from "../dom.js";
import { keepConversation } from "./chat-memory.js";
import { mountAttachments } from "./chat-pictures.js";
import * as settings from "./chat-settings.js";
import { createTurn, sendOnEnter } from "./chat-turn.js";
import * as starters from "./starters.js";

export const title = "Chat";

const UNSAVED = "The browser's storage is full or turned off, so a reload would lose the latest of this conversation.";

const MARKUP = `
  <div class="scroller" tabindex="0" role="log" aria-label="Conversation">
    <div data-part="turns" class="turns"></div>
    <p data-part="empty" class="empty"></p>
    <div data-part="starters" class="starters" hidden></div>
  </div>
  <div data-part="loading" class="loading" hidden>
    <small data-part="step"></small>
    <progress data-part="bar" aria-label="Progress of the model's part for pictures"></progress>
  </div>
  <p data-part="unsaved" class="notice warning" hidden></p>
  <p data-part="error" class="notice error" role="alert" hidden></p>
  <div data-part="settings" id="chat-settings" class="stacked settings" role="group" aria-label="Settings" hidden></div>
  <form data-part="form" class="composer">
    <ul data-part="attached" class="pictures removable" aria-label="Attached pictures" hidden></ul>
    <textarea data-part="message" rows="2" aria-label="Message" placeholder="Write a message"></textarea>
    <button data-part="attach" type="button" class="quiet attach" aria-label="Attach" title="Attach pictures">
      <svg viewBox="0 0 20 20" aria-hidden="true"><path d="M14 6v7.5a4 4 0 0 1-8 0v-8.5a2.5 2.5 0 0 1 5 0v8a1 1 0 0 1-2 0v-6.5"/></svg>
    </button>
    <input data-part="files" type="file" accept="image/*" multiple hidden>
    <button data-part="toggle" type="button" class="quiet">Settings <span data-part="changed" class="badge" aria-hidden="true" hidden></span></button>
    <div class="actions">
      <button data-part="reset" type="button" class="quiet" disabled>New chat</button>
      <button data-part="send" class="primary" disabled>Send</button>
      <button data-part="stop" type="button" hidden>Stop</button>
    </div>
  </form>`;

export function mount(root, python, connect) {
  const ui = render(root, MARKUP);
  const toEnd = follow(ui.turns);
  const drawn = [];
  let latest = null; // of the reply being written, until the next frame draws it
  let restUntil = 0;
  let shown = []; // the pictures of all turns
  const sending = new Set(); // lists of pictures that come back if no reply begins
  const unsent = () => [attachments.get(), ...sending].flat();

  // In this order, so that Python has the saved conversation before it hears of a change to it.
  const saved = keepConversation(python, (kept) => say(ui.unsaved, kept ? null : UNSAVED), unsent);
  const attachments = mountAttachments(root, ui, python, saved.keepPictures);
  settings.mount(ui.settings, ui.changed, python, saved.settings);
  starters.mount(ui.starters, connect("picker"));

  /** If no reply begins, it calls `refused`. */
  async function send(text, pictures, place, refused) {
    const held = [...shown, ...pictures];
    sending.add(held);
    ui.message.focus();
    toEnd();
    const began = await python.call("send", text, {}, place, pictures);
    if (!began) refused?.();
    sending.delete(held);
    saved.keepPictures();
    return began;
  }

  python.on("state", ({ model, turns, progress, busy, error }) => {
    latest = null;
    shown = turns.flatMap(({ pictures }) => pictures);
    for (const turn of drawn.splice(turns.length)) turn.root.remove();
    turns.forEach((turn, place) => {
      drawn[place] ??= createTurn((text, pictures) => send(text, pictures, place));
      if (!drawn[place].root.isConnected) ui.turns.append(drawn[place].root);
      drawn[place].draw(turn);
      drawn[place].allow({ busy, last: place === turns.length - 1 });
    });
    say(ui.empty, model && turns.length === 0 ? `Say something to ${model}.` : null);
    say(ui.error, error);
    ui.loading.hidden = !progress;
    showProgress(ui.step, ui.bar, progress);
    ui.starters.hidden = Boolean(model) || turns.length > 0;
    ui.turns.ariaBusy = String(busy);
    ui.reset.disabled = turns.length === 0;
    ui.send.hidden = ui.send.disabled = busy;
    ui.stop.hidden = !busy;
  });
  python.on("turn", (turn) => {
    if (!latest) setTimeout(() => requestAnimationFrame(drawLatest), restUntil - performance.now());
    latest = turn;
  });
  function drawLatest() {
    const start = performance.now();
    if (latest) drawn.at(-1)?.draw(latest);
    latest = null;
    restUntil = performance.now() + 3 * (performance.now() - start); // However long the reply, keys get through.
  }

  ui.form.onsubmit = async (event) => {
    event.preventDefault();
    await attachments.opened();
    const [text, pictures] = [ui.message.value, attachments.get()];
    if (!text.trim() && pictures.length === 0) return;
    ui.message.value = "";
    send(text, pictures, drawn.length, () => {
      ui.message.value = [text, ui.message.value].filter(Boolean).join("\n");
      attachments.set([...pictures, ...attachments.get()]);
    });
    attachments.set([]);
  };
  ui.message.onkeydown = (event) => sendOnEnter(event, ui.send, ui.stop);
  discloses(ui.toggle, ui.settings);
  for (const action of ["stop", "reset"]) {
    ui[action].onclick = () => {
      python.call(action);
      ui.message.focus(); // the button is about to go
    };
  }
  return { focus: () => ((!ui.starters.hidden && ui.starters.querySelector(":enabled")) || ui.message).focus() };
}
