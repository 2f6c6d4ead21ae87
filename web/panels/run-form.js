// The form for a new run. Its fields go to Python as they were typed.
import { element, render, say } from "../dom.js";

const CODE = `autocapitalize="off" autocomplete="off" spellcheck="false"`;

const MARKUP = `
  <h3>Train a model from scratch</h3>
  <fieldset class="choices">
    <legend>Data</legend>
    <label><input type="radio" name="kind" value="moby-dick" checked>Moby Dick</label>
    <label><input type="radio" name="kind" value="text" data-name="text">Pasted text</label>
    <label><input type="radio" name="kind" value="files">Files</label>
    <label><input type="radio" name="kind" value="urls">URLs</label>
  </fieldset>
  <small data-kinds="moby-dick">Herman Melville's novel, 1.2 MB. It comes with this page.</small>
  <textarea data-kinds="text" data-part="text" rows="5" aria-label="Text to train on"
    placeholder="Paste a few pages at least. The more, the better it learns." required></textarea>
  <label data-kinds="files">Text, JSONL, CSV, Parquet or token shards
    <input data-part="files" type="file" multiple required></label>
  <label data-kinds="urls">URLs of text, JSONL, CSV, Parquet or token shards, one on each line
    <textarea data-part="urls" rows="2" placeholder="https://…/book.txt" required ${CODE}></textarea>
  </label>
  <div data-kinds="files urls" class="row">
    <label data-kinds="files" class="wide">tokenizer.json (shards need one)
      <input data-part="tokenizerFile" data-name="tokenizer" type="file"></label>
    <label data-kinds="urls" class="wide">URL of a tokenizer.json (shards need one)
      <input data-part="tokenizerUrl" data-name="tokenizer" inputmode="url" placeholder="train a new one" ${CODE}></label>
    <label>Field or column <input data-part="field" data-name="field" placeholder="text" ${CODE}></label>
    <label>Encoding <input data-part="encoding" data-name="encoding" placeholder="auto" ${CODE}></label>
  </div>
  <div class="row">
    <label>Preset <select data-part="preset" data-name="preset"></select></label>
    <label>Steps <input data-part="steps" inputmode="numeric" placeholder="auto" ${CODE}></label>
    <label class="wide">Name <input data-part="name" placeholder="auto" ${CODE}></label>
  </div>
  <small data-part="summary"></small>
  <details>
    <summary>Settings <small data-part="changed"></small></summary>
    <div data-part="settings" class="settings"></div>
    <label class="check"><input data-part="keep" type="checkbox" checked>Save the run in this browser</label>
  </details>`;

/** Draws the form's fields in `root`, and returns a function that reads them. */
export function createRunForm(root, { groups, presets }) {
  const ui = render(root, MARKUP);
  const kind = () => root.querySelector("[name=kind]:checked").value;
  ui.preset.append(...Object.keys(presets).map((name) => new Option(name)));
  ui.settings.append(...groups.map(drawGroup));
  const settings = [...ui.settings.querySelectorAll("[name]")];

  function draw() {
    for (const part of root.querySelectorAll("[data-kinds]")) {
      part.hidden = !part.dataset.kinds.split(" ").includes(kind());
    }
    for (const field of [ui.text, ui.files, ui.urls]) field.required = !field.closest("[data-kinds]").hidden;
    const { summary, values } = presets[ui.preset.value];
    say(ui.summary, summary);
    for (const field of settings) {
      if (field.options) field.options[0].text = `${values[field.name]} (preset)`;
      else field.placeholder = values[field.name];
    }
    say(ui.changed, settings.filter((field) => field.value).map((field) => field.name).join(", "));
    ui.name.disabled = !ui.keep.checked;
  }
  root.oninput = draw;
  draw();

  return () => ({
    preset: ui.preset.value,
    steps: ui.steps.value,
    name: ui.name.value,
    keep: ui.keep.checked,
    settings: Object.fromEntries(settings.map((field) => [field.name, field.value])),
    data: {
      kind: kind(),
      text: ui.text.value,
      files: [...ui.files.files],
      urls: ui.urls.value,
      tokenizerFiles: [...ui.tokenizerFile.files],
      tokenizerUrl: ui.tokenizerUrl.value,
      field: ui.field.value,
      encoding: ui.encoding.value,
    },
  });
}

function drawGroup({ heading, fields }) {
  const labels = fields.map(({ name, choices }) => {
    const options = ["", ...choices].map((choice) => new Option(choice, choice));
    const control = choices.length
      ? element("select", { name }, ...options)
      : element("input", { name, autocapitalize: "off", autocomplete: "off", spellcheck: false });
    return element("label", {}, name, control);
  });
  return element("fieldset", {}, element("legend", {}, heading), ...labels);
}
