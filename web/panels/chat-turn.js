// A question and its reply.
import { copyButton, drawList, element, render, say } from "../dom.js";
import { drawMarkdown } from "../markdown.js";
import { drawPictures } from "./chat-pictures.js";

const KEPT = "This reply and all that follows it stay, as another branch.";

const MARKUP = `
  <ul data-part="pictures" class="pictures" aria-label="Pictures" hidden></ul>
  <div data-part="asked" class="asked">
    <button data-part="edit" type="button" class="quiet small">Edit</button>
    <p data-part="question" class="question"></p>
  </div>
  <form data-part="editor" class="rewrite" hidden>
    <ul data-part="kept" class="pictures removable" aria-label="Pictures" hidden></ul>
    <textarea data-part="draft" aria-label="Edited question"></textarea>
    <small data-part="hint" aria-live="polite"></small>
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
    <div class="actions">
      <span data-part="branches" class="branches" hidden>
        <button data-part="previous" type="button" class="quiet small" aria-label="Previous branch">‹</button>
        <span data-part="place"></span>
        <button data-part="next" type="button" class="quiet small" aria-label="Next branch">›</button>
      </span>
      <button data-part="goOn" type="button" class="quiet small">Go on</button>
      <button data-part="again" type="button" class="quiet small">Regenerate</button>
    </div>
  </footer>`;

/**
 * `resend(id, asked)` starts a branch beside this turn, and gives whether a reply began. `turnTo(id, arrow)` shows another.
 * `edited()` is called when an edit is changed or given up.
 */
export function createTurn({ resend, turnTo, edited }) {
  const root = element("article", {});
  const ui = render(root, MARKUP);
  let turn = {};
  let wasWriting = false;
  let kept = []; // the pictures of the question that is being edited

  function keepOnly(pictures) {
    kept = pictures;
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
  function hint(problem) {
    say(ui.hint, problem ?? KEPT);
    ui.hint.classList.toggle("error", Boolean(problem));
  }

  const wholeText = () => (turn.plain ? turn.question : "") + turn.answer;
  ui.branches.after(copyButton("Copy", wholeText));
  ui.again.onclick = () => resend(turn.id, { question: turn.question, pictures: turn.pictures });
  ui.goOn.onclick = () => resend(turn.id, { question: wholeText(), pictures: turn.pictures });
  ui.edit.onclick = () => {
    ui.draft.value = turn.question;
    keepOnly(turn.pictures);
    hint();
    setEditing(true);
  };
  ui.cancel.onclick = () => {
    setEditing(false);
    edited();
  };
  ui.draft.oninput = () => {
    hint();
    edited();
  };
  ui.draft.onkeydown = (event) => {
    if (event.key === "Escape" && !event.isComposing) ui.cancel.click();
    sendOnEnter(event, ui.resend);
  };
  ui.editor.onsubmit = async (event) => {
    event.preventDefault();
    if (!ui.draft.value.trim() && kept.length === 0) return hint("A question cannot be blank. Write one, or press Cancel.");
    setEditing(false);
    if (!(await resend(turn.id, { question: ui.draft.value, pictures: kept }))) setEditing(true);
  };

  function draw(next, writing) {
    if (next === turn && writing === wasWriting) return;
    const { question, pictures, model, thinking, answer, ending, figures, plain } = next;
    if (answer !== turn.answer) {
      if (plain) ui.answer.replaceChildren(element("span", { className: "given" }, question), answer);
      else drawMarkdown(ui.answer, answer);
    }
    [turn, wasWriting] = [next, writing];
    root.classList.toggle("writing", writing);
    root.classList.toggle("plain", Boolean(plain));
    drawPictures(ui.pictures, pictures);
    say(ui.question, plain ? null : question);
    say(ui.speaker, model);
    say(ui.thinking, thinking);
    say(ui.foldTitle, writing && !answer ? "Thinking…" : "Thinking");
    say(ui.ending, writing ? null : ending);
    drawList(ui.figures, writing ? [] : figures, (figure) => element("span", {}, figure));
    ui.fold.hidden = !thinking;
    ui.waiting.hidden = !writing || Boolean(thinking || answer);
    ui.footer.hidden = writing;
  }

  /** `siblings` are the ids of the turns that follow the same one, with this turn's own. */
  function allow({ busy, ready, last, siblings }) {
    ui.edit.disabled = ui.resend.disabled = ui.again.disabled = ui.goOn.disabled = busy || !ready;
    ui.again.hidden = !last;
    ui.goOn.hidden = !last || !turn.plain;
    ui.branches.hidden = siblings.length < 2;
    const place = siblings.indexOf(turn.id);
    say(ui.place, `${place + 1} / ${siblings.length}`);
    for (const [arrow, other] of Object.entries({ previous: siblings[place - 1], next: siblings[place + 1] })) {
      ui[arrow].disabled = busy || other === undefined;
      ui[arrow].onclick = () => turnTo(other, arrow);
    }
  }

  const focusArrow = (arrow) => (ui[arrow].disabled ? ui.branches.querySelector(":enabled") : ui[arrow])?.focus();

  return { root, draw, allow, focusArrow };
}

/** Enter presses `send`. Shift+Enter adds a line, as Enter does if `send` is off. */
export function sendOnEnter(event, send) {
  if (event.isComposing || event.key !== "Enter" || event.shiftKey || send.disabled) return;
  event.preventDefault();
  send.click();
}
