// The form for a fine-tuning run: a file of examples, what will be learned of them, a few settings.
import { drawList, element, render, say } from "../dom.js";
import { explain } from "../wording.js";

const CODE = `autocapitalize="off" autocomplete="off" spellcheck="false"`;

const MARKUP = `
  <h3 data-part="title">Fine-tune the loaded model</h3>
  <p data-part="noModel" class="notice">Load a model above first. Its own weights stay as they are.</p>
  <label>What to learn <select data-part="method" data-name="method">
    <option value="sft">Replies, from conversations or from prompt and completion</option>
    <option value="dpo">Preferences (DPO), from prompt, chosen and rejected</option>
    <option value="classify">Labels (a classifier), from text and label</option>
  </select></label>
  <label>Examples as JSONL, JSON, CSV or Parquet. They never leave this machine
    <input data-part="file" class="drop" type="file" required></label>
  <p data-part="error" class="notice error" role="alert" hidden></p>
  <p data-part="warnings" class="notice warning" hidden></p>
  <details data-part="chooser" hidden>
    <summary data-name="columns">Columns and encoding</summary>
    <div class="settings"><fieldset data-part="columns"></fieldset>
      <fieldset><label>encoding <input data-part="encoding" data-name="encoding" placeholder="auto" ${CODE}></label></fieldset></div>
  </details>
  <small data-part="summary" hidden></small>
  <div data-part="preview" class="preview" hidden>
    <div class="title">
      <small><span data-part="label"></span>: <mark>marked</mark> tokens are learned</small>
      <button data-part="previous" type="button" class="quiet small">Previous</button>
      <button data-part="next" type="button" class="quiet small">Next</button>
    </div>
    <pre data-part="stretches" tabindex="0" aria-label="Example"></pre>
  </div>
  <div class="row">
    <label>Matrices <select name="targets">
      <option value="all">All</option><option value="attention">Attention</option><option value="mlp">MLP</option>
    </select></label>
    <label>Rank <input name="rank" inputmode="numeric" placeholder="8" ${CODE}></label>
    <label>Epochs <input name="epochs" inputmode="decimal" placeholder="auto" ${CODE}></label>
    <label>Learning rate <input data-part="rate" name="learning_rate" inputmode="decimal" placeholder="5e-4" ${CODE}></label>
    <label data-part="beta" hidden>Beta <input name="beta" inputmode="decimal" placeholder="0.1" ${CODE}></label>
    <label>Context <input name="context" inputmode="numeric" placeholder="auto" ${CODE}></label>
    <label class="wide">Run name <input data-part="name" placeholder="auto" ${CODE}></label>
  </div>
  <label class="check"><input data-part="skip" data-name="skip_long" type="checkbox">Leave out examples that exceed the context</label>
  <label class="check"><input data-part="keep" type="checkbox" checked>Save the run in this browser</label>`;

/** Draws the fields in `root`. Returns `read()` for their values, and `take(files)` for a drop. */
export function createFinetuneForm(root, python) {
  const ui = render(root, MARKUP);
  let model = null;
  let fileName = null;
  const columns = new Map(); // from a use, such as "prompt", to the file's own name of a field

  function forgetColumns() {
    columns.clear();
    ui.columns.replaceChildren();
  }

  function send() {
    const [file] = ui.file.files;
    if (!model || !file) return;
    if (file.name !== fileName) {
      forgetColumns();
      ui.encoding.value = "";
    }
    fileName = file.name;
    ui.chooser.hidden = false;
    python.call("read", file, Object.fromEntries(columns), ui.encoding.value, ui.method.value);
  }

  function drawColumn([use, fields]) {
    const names = new Set([...fields, columns.get(use) ?? fields[0]]); // an edit may have removed it
    const select = element("select", {}, new Option("auto", ""), ...[...names].map((name) => new Option(name, name)));
    select.value = columns.get(use) ?? "";
    select.onchange = () => {
      if (select.value) columns.set(use, select.value);
      else columns.delete(use);
      send();
    };
    return element("label", {}, use.replaceAll("_", " "), select);
  }

  python.on("state", (state) => {
    const changed = model !== state.model;
    model = state.model;
    if (changed) send(); // another model has other tokens
    ui.noModel.hidden = Boolean(model);
    say(ui.title, `Fine-tune ${model ?? "the loaded model"}`);
    explain(ui.error, state.error, root);
    explain(ui.warnings, state.warnings.join("\n"), root);
    if (!state.busy) {
      drawList(ui.columns, state.fields.length ? state.uses.map((use) => [use, state.fields]) : [], drawColumn);
    }
    say(ui.summary, state.busy ? "Reading the examples…" : state.summary);
    ui.preview.hidden = !state.shown;
    say(ui.label, state.shown?.label);
    const numbered = (state.shown?.stretches ?? []).map((stretch, index) => [...stretch, index]);
    drawList(ui.stretches, numbered, ([text, learned]) => element(learned ? "mark" : "span", {}, text));
    // In a long example, what is learned would be out of sight.
    const mark = ui.stretches.querySelector("mark");
    if (mark) ui.stretches.scrollTop = mark.offsetTop - ui.stretches.clientHeight / 2;
  });
  // Chromium reports a file that is picked again as "cancel", though it may have been edited.
  ui.file.onchange = ui.file.oncancel = ui.encoding.onchange = send;
  ui.encoding.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault(); // or it would start the run
    send();
  };
  ui.method.onchange = () => {
    const preferring = ui.method.value === "dpo";
    ui.beta.hidden = !preferring;
    ui.rate.placeholder = preferring ? "5e-5" : "5e-4";
    forgetColumns();
    send();
  };
  ui.previous.onclick = () => python.call("turn", -1);
  ui.next.onclick = () => python.call("turn", 1);

  return {
    read: () => ({
      name: ui.name.value,
      keep: ui.keep.checked,
      skipLong: ui.skip.checked,
      settings: Object.fromEntries([...root.querySelectorAll("label:not([hidden]) > [name]")].map((each) => [each.name, each.value])),
    }),
    take(files) {
      ui.file.files = files;
      send();
    },
  };
}
