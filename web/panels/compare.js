// The box in which to ask the base model and the tuned one the same thing, or a classifier for a label.
import { onSubmit, render, say } from "../dom.js";

const MARKUP = `
  <div data-part="replies" class="replies" hidden>
    <div data-part="left" class="output" role="log" aria-label="Base reply" tabindex="0"><small>Base</small><p data-part="base"></p></div>
    <div class="output" role="log" aria-label="Tuned reply" tabindex="0"><small data-part="caption"></small><p data-part="tuned"></p></div>
  </div>
  <p data-part="error" class="notice error" role="alert" hidden></p>
  <input data-part="input" class="start" required autocomplete="off">
  <div class="actions">
    <button data-part="ask"></button>
    <button data-part="stop" type="button" hidden>Stop</button>
  </div>`;

export function mount(form, python) {
  const ui = render(form, MARKUP);
  python.on("state", ({ replies, classifies, busy, error }) => {
    ui.left.hidden = classifies;
    ui.input.ariaLabel = classifies ? "Text to classify" : "Question for both";
    ui.input.placeholder = classifies ? "A text to classify" : "Ask the base and the tuned model";
    say(ui.caption, classifies ? "Labels" : "Tuned");
    say(ui.ask, classifies ? "Classify" : "Compare");
    ui.replies.hidden = replies.length === 0;
    ui.replies.ariaBusy = String(busy);
    say(ui.base, replies[0]);
    say(ui.tuned, replies[1]);
    say(ui.error, error);
    ui.ask.hidden = ui.ask.disabled = busy;
    ui.stop.hidden = !busy;
  });
  onSubmit(form, () => python.call("ask", ui.input.value));
  ui.stop.onclick = () => python.call("stop");
}
