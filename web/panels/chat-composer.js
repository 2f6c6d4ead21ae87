// The box to write in. What it holds is a draft until a reply to it has begun.
import { render } from "../dom.js";
import { mountAttachments } from "./chat-pictures.js";
import { sendOnEnter } from "./chat-turn.js";

const MARKUP = `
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
  </div>`;

/** `send(asked, began)` ends when the reply does. `edited()` is called when the user changes the draft. */
export function mountComposer(form, panel, python, memory, { send, edited }) {
  const ui = render(form, MARKUP);
  let sending = null; // what has left the box, and comes back if no reply begins

  const draft = () => ({
    text: [sending?.question, ui.message.value].filter(Boolean).join("\n"),
    pictures: [...(sending?.pictures ?? []), ...attachments.get()],
  });
  const keep = () => memory.keepDraft(draft());
  const attachments = mountAttachments(panel, ui, python, { changed: keep, removed: edited }, memory.draft.pictures);
  ui.message.value = memory.draft.text;

  function fill({ text, pictures }) {
    ui.message.value = text;
    attachments.set(pictures);
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    await attachments.opened();
    const asked = { question: ui.message.value, pictures: attachments.get() };
    if (sending || (!asked.question.trim() && asked.pictures.length === 0)) return;
    sending = asked;
    fill({ text: "", pictures: [] });
    await send(asked, () => {
      sending = null;
      keep();
    });
    if (sending !== asked) return;
    const returned = draft();
    sending = null;
    fill(returned);
  };
  ui.message.onkeydown = (event) => sendOnEnter(event, ui.send);
  ui.message.oninput = () => {
    keep();
    edited();
  };

  function draw({ ready, busy, plain, empty }) {
    ui.message.placeholder = plain ? "Write the start of a text" : "Write a message";
    ui.send.textContent = plain ? "Continue" : "Send";
    ui.send.disabled = busy || !ready;
    ui.send.hidden = busy;
    ui.stop.hidden = !busy;
    ui.reset.disabled = empty;
  }
  return { ...ui, draw };
}
