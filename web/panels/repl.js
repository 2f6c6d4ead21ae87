// The Python prompt.
import { confirmed, follow, render, say } from "../dom.js";
import { createEditor } from "../editor.js";
import { printer } from "../transcript.js";

export const title = "Python";

const KEYS = "Shift+Enter adds a line · Tab completes · ↑ recalls · Ctrl+C stops";
const WAITING = "This runs when Python is free. Ctrl+C stops, and leaves it here.";
const PATIENCE_MS = 2_000;
const STUCK = "Python is not answering. A loop that never awaits cannot be stopped, but Restart ends it.";
const RESTART =
  "Restart Python? Its variables, the loaded model and any training since the last save are lost. " +
  "The conversation, saved runs and downloaded models stay.";

const MARKUP = `
  <div class="toolbar">
    <h2>Python</h2>
    <select data-part="examples" aria-label="Examples"><option value="">Examples…</option></select>
    <button data-part="clear" type="button" class="quiet">Clear</button>
    <button data-part="restart" type="button" class="quiet">Restart</button>
  </div>
  <div class="scroller" tabindex="0" role="log" aria-label="Python output">
    <p class="intro"><code>tablm</code> is imported and <code>await</code> works. <code>model</code> is
      the chat's model, and <code>run</code> is the Train tab's run. Pick an example, or type
      <code>help()</code>.</p>
    <div data-part="transcript" class="transcript"></div>
  </div>
  <p data-part="stuck" class="notice warning" role="alert" hidden></p>
  <p data-part="error" class="notice error" role="alert" hidden></p>
  <form data-part="form" class="composer">
    <div data-part="input" class="editor"></div>
    <small data-part="hint"></small>
    <div class="actions">
      <button data-part="run" class="primary" disabled>Run</button>
      <button data-part="stop" type="button" hidden>Stop</button>
    </div>
  </form>`;

export function mount(root, python) {
  const ui = render(root, MARKUP);
  const toEnd = follow(ui.transcript);
  const print = printer(ui.transcript);
  const editor = createEditor(ui.input, {
    needsMore: (source) => python.call("needs_more", source),
    complete: (line) => python.call("complete", line),
    waiting: (is) => say(ui.hint, is ? WAITING : KEYS),
    run(source) {
      ui.examples.value = "";
      toEnd();
      return python.call("run", source);
    },
  });
  say(ui.hint, KEYS);

  python.on("state", ({ busy, error }) => {
    ui.run.hidden = ui.run.disabled = busy;
    ui.stop.hidden = !busy;
    say(ui.error, error);
  });
  python.on("input", (text) => print({ kind: "source", text }));
  python.on("output", print);
  python.on("end", () => {
    editor.withdraw();
    print({ kind: "note", text: "Python has stopped, and its variables are gone." });
    ui.run.hidden = false;
    ui.stop.hidden = ui.run.disabled = true;
  });
  python.on("start", async () => {
    const examples = (await python.call("examples")) ?? [];
    ui.examples.length = 1;
    ui.examples.append(...examples.map(({ title, source }) => new Option(title, source)));
  });

  ui.form.onsubmit = (event) => {
    event.preventDefault();
    editor.submit();
    editor.focus();
  };
  ui.stop.onclick = async () => {
    editor.withdraw();
    editor.focus();
    const timer = setTimeout(() => say(ui.stuck, STUCK), PATIENCE_MS);
    await python.call("stop");
    clearTimeout(timer);
    say(ui.stuck, null);
  };
  root.onkeydown = (event) => {
    const copying = editor.hasSelection() || String(getSelection());
    if (!event.ctrlKey || event.key !== "c" || copying) return;
    editor.abandon();
    ui.stop.click();
  };
  // The menu keeps the focus, as arrow keys choose each entry that they pass.
  ui.examples.onchange = () => ui.examples.value && editor.offer(ui.examples.value);
  ui.examples.onblur = () => (ui.examples.value = "");
  ui.clear.onclick = () => ui.transcript.replaceChildren();
  ui.restart.onclick = async () => (await confirmed(RESTART, "Restart")) && python.restart();
  return { focus: editor.focus };
}
