// A question and its reply.
import { copyButton, drawList, element, render, say } from "../dom.js";
import { drawMarkdown } from "../markdown.js";
import { drawPictures } from "./chat-pictures.js";

const MARKUP = `
  <ul data-part="pictures" class="pictures" aria-label="Pictures" hidden></ul>
  <div data-part="asked" class="asked">
    <button data-part="edit" type="button" class="quiet small">Edit</button>
    <p data-part="question" class="question"></p>
  </div>
  <form data-part="editor" class="rewrite" hidden>
    <ul data-part="kept" class="pictures removable" aria-label="Pictures" hidden></ul>
    <textarea data-part="draft" aria-label="Edited question" required></textarea>
    <small>Sending replaces this reply and all that follows it.</small>
    <div class="actions">
      <button data-part="cancel" type="button" class="quiet">Cancel</button>
      <button data-part="resend" class="primary">Send again</button>
    </div>
  </form>
  <small data-part="speaker" class="speaker"></small>
  <details data-part="fold" class="thinking" hidden>
    <summary data-part="foldTitle"></summary>
    <p data-part="thinking"></p>
  </details>
  <small data-part="waiting" class="waiting" hidden>Reading the prompt…</small>
  <div data-part="answer" class="answer markdown"></div>
  <footer data-part="footer">
    <strong data-part="ending"></strong>
    <div data-part="figures" class="measures"></div>
    <div data-part="actions" class="actions">
      <button data-part="again" type="button" class="quiet small">Regenerate</button>
    </div>
  </footer>`;

/** `resend(text, pictures)` asks again from this turn, and gives whether a reply began. */
export function createTurn(resend) {
  const root = element("article", {});
  const ui = render(root, MARKUP);
  let turn = {};
  let kept = []; // the pictures of the question that is being edited

  function keepOnly(pictures) {
    kept = pictures;
    ui.draft.required = kept.length === 0;
    drawPictures(ui.kept, kept, (place) => {
      keepOnly(kept.toSpliced(place, 1));
      ui.draft.focus();
    });
  }

  function setEditing(editing) {
    ui.asked.hidden = editing;
    ui.editor.hidden = !editing;
    (editing ? ui.draft : ui.edit).focus();
  }
  ui.actions.prepend(copyButton("Copy", () => turn.answer));
  ui.again.onclick = () => resend(turn.question, turn.pictures);
  ui.edit.onclick = () => {
    ui.draft.value = turn.question;
    keepOnly(turn.pictures);
    setEditing(true);
  };
  ui.cancel.onclick = () => setEditing(false);
  ui.draft.onkeydown = (event) => sendOnEnter(event, ui.resend, ui.cancel);
  ui.editor.onsubmit = async (event) => {
    event.preventDefault();
    setEditing(false);
    if (!(await resend(ui.draft.value, kept))) setEditing(true);
  };

  function draw(next) {
    const { question, pictures, model, thinking, answer, ending, figures, writing } = next;
    if (answer !== turn.answer) drawMarkdown(ui.answer, answer);
    turn = next;
    root.classList.toggle("writing", writing);
    drawPictures(ui.pictures, pictures);
    say(ui.question, question);
    say(ui.speaker, model);
    say(ui.thinking, thinking);
    say(ui.foldTitle, writing && !answer ? "Thinking…" : "Thinking");
    say(ui.ending, ending);
    drawList(ui.figures, figures, (figure) => element("span", {}, figure));
    ui.fold.hidden = !thinking;
    ui.waiting.hidden = !writing || Boolean(thinking || answer);
    ui.footer.hidden = writing;
  }

  function allow({ busy, last }) {
    ui.edit.disabled = ui.resend.disabled = ui.again.disabled = busy;
    ui.again.hidden = !last;
  }

  return { root, draw, allow };
}

/** Enter presses `send` and Escape presses `escape`. Shift+Enter adds a line, as Enter does if `send` is off. */
export function sendOnEnter(event, send, escape) {
  if (event.isComposing) return;
  if (event.key === "Escape") escape.click();
  if (event.key !== "Enter" || event.shiftKey || send.disabled) return;
  event.preventDefault();
  send.click();
}
