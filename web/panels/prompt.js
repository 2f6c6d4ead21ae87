// The box in which to try the model that is being trained.
import { follow, onSubmit, render, say } from "../dom.js";
import { explain } from "../wording.js";

const MARKUP = `
  <div data-part="output" class="output" role="log" aria-label="Continuation" tabindex="0" hidden>
    <p data-part="lines"><strong data-part="prompt"></strong><span data-part="text"></span></p>
  </div>
  <p data-part="error" class="notice error" role="alert" hidden></p>
  <input data-part="input" class="start" aria-label="Prompt" placeholder="Try it: start a sentence"
    required autocomplete="off">
  <label>Temperature <input data-part="temperature" name="temperature" inputmode="decimal" size="4" placeholder="auto" autocomplete="off"></label>
  <div class="actions">
    <button data-part="write">Write</button>
    <button data-part="stop" type="button" hidden>Stop</button>
  </div>`;

export function mount(form, python) {
  const ui = render(form, MARKUP);
  const toEnd = follow(ui.lines);
  python.on("state", ({ prompt, text, busy, error }) => {
    ui.output.hidden = !prompt;
    ui.output.ariaBusy = String(busy);
    say(ui.prompt, prompt);
    say(ui.text, text);
    explain(ui.error, error, form);
    ui.write.hidden = ui.write.disabled = busy;
    ui.stop.hidden = !busy;
  });
  onSubmit(form, () => {
    toEnd();
    return python.call("write", ui.input.value, ui.temperature.value);
  });
  ui.stop.onclick = () => python.call("stop");
}
