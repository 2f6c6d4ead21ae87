// Choosing a model, and the progress of its load.
import { button, discloses, drawList, onSubmit, picks, render, say, showProgress } from "../dom.js";
import { acceptDrops } from "../dropping.js";
import { watchLoads } from "../load-watch.js";
import { explain } from "../wording.js";
import * as cachedModels from "./cached-models.js";
import * as savedAdapters from "./saved-adapters.js";

const MARKUP = `
  <form data-part="form" method="post">
    <div class="main">
      <label class="choice">Model
        <select data-part="choice"><option value="">From the Hub or a URL…</option></select>
      </label>
      <label data-part="urlField" class="url" hidden>
        <input data-part="url" inputmode="url" aria-label="Repository or URL" placeholder="owner/repo, or a URL" required disabled
          autocapitalize="off" autocomplete="off" spellcheck="false">
      </label>
      <div class="actions">
        <button data-part="load" class="primary" disabled>Load</button>
        <button data-part="open" type="button" data-page-name="tablm.load" disabled>Open files…</button>
        <button data-part="toggle" type="button" class="quiet">Options</button>
      </div>
    </div>
    <small data-part="about" class="about" aria-live="polite"></small>
    <div data-part="more" id="picker-options" class="more" hidden>
      <div>
        <div class="stacked">
          <label>Context <input data-part="context" name="context" inputmode="numeric" placeholder="model's own" autocomplete="off"></label>
          <label>Precision <select name="precision"><option>fast</option><option>exact</option></select></label>
          <label>Round floats to
            <select name="quantize"><option value="">as they are</option><option>Q8_0</option><option>Q4_0</option></select>
          </label>
          <label>Low-memory mode
            <select name="low_memory" data-page-name="low_memory"><option value="">if needed</option><option>on</option><option>off</option></select>
          </label>
          <label>Keep the download
            <select name="cache"><option value="on">yes</option><option value="off">no</option></select>
          </label>
          <label class="double">Hub token, for a gated model
            <input name="token" type="password" placeholder="not stored" autocomplete="off"></label>
        </div>
        <div class="actions">
          <button data-part="check" disabled>Check the fit</button>
          <button data-part="openFolder" type="button" disabled>Open a folder…</button>
          <button data-part="openAdapter" type="button" hidden>Open an adapter…</button>
          <button data-part="reload" type="button" hidden>Reload with this context</button>
        </div>
      </div>
      <div><div data-part="cached"></div><div data-part="adapters" hidden></div></div>
    </div>
  </form>
  <input data-part="files" type="file" multiple hidden>
  <input data-part="folder" type="file" webkitdirectory hidden>
  <input data-part="adapter" type="file" multiple hidden>
  <div class="current">
    <p role="status"><strong data-part="name">No model loaded</strong>
      <small data-part="details"></small></p>
    <button data-part="removeAdapter" type="button" class="quiet" hidden>Remove adapter</button>
    <button data-part="unload" type="button" class="quiet" hidden>Unload</button>
  </div>
  <div data-part="loading" class="loading" hidden>
    <small data-part="step"></small>
    <progress data-part="bar" aria-label="Load progress"></progress>
    <button data-part="cancel" type="button">Cancel</button>
  </div>
  <small data-part="retired" class="about" hidden></small>
  <p data-part="notes" class="notice warning" hidden></p>
  <p data-part="error" class="notice error" role="alert" hidden></p>
  <div data-part="unfinished" class="loading" role="group" aria-label="Unfinished download" hidden>
    <small data-part="kept"></small>
    <button data-part="resume" type="button">Resume</button>
  </div>
  <div data-part="alternatives" class="alternatives" role="group" aria-label="Files to choose from"></div>`;

export function mount(root, python, connect) {
  const ui = render(root, MARKUP);
  let state;
  let checked = null; // the fit of what the form holds, once it has been checked
  let browsing = false; // whether the user has turned to the Model field since the last load

  const submit = (action, source) => python.call("submit", action, source, Object.fromEntries(new FormData(ui.form)));
  function load(source, action = "load") {
    browsing = false;
    return submit(action, source);
  }

  function draw() {
    const { choices, model, retired, notes, progress, unfinished, alternatives, busy, error } = state;
    const chosen = choices.find(({ name }) => name === ui.choice.value);
    const offer = chosen && (browsing || !model) && { ...chosen.fit, text: `From ${chosen.repository}. ${chosen.fit.text}` };
    const fit = checked ?? offer;
    ui.urlField.hidden = ui.url.disabled = Boolean(chosen);
    for (const control of [ui.load, ui.open, ui.check, ui.openFolder, ui.openAdapter, ui.reload]) control.disabled = busy;
    say(ui.about, fit?.text || null);
    ui.about.classList.toggle("warning", Boolean(fit?.doubtful));
    say(ui.name, model?.name ?? "No model loaded");
    say(ui.details, model?.details);
    explain(ui.notes, notes, root);
    say(ui.retired, retired.join(" "));
    ui.removeAdapter.hidden = !model?.hasAdapter;
    ui.unload.hidden = ui.openAdapter.hidden = ui.reload.hidden = !model;
    ui.loading.hidden = !progress;
    showProgress(ui.step, ui.bar, progress);
    explain(ui.error, error, root);
    ui.unfinished.hidden = !unfinished;
    say(ui.kept, unfinished?.text);
    drawList(ui.alternatives, alternatives, (source) => button(source.split(/[:/]/).at(-1), "small", () => load(source)));
  }

  python.on("state", (next) => {
    if (!state) {
      ui.choice.prepend(...next.choices.map(({ name }) => new Option(name, name)));
      ui.choice.selectedIndex = 0;
    }
    next.choices.forEach(({ name, cost, fit }, index) => {
      say(ui.choice.options[index], [name, cost, fit.verdict].filter(Boolean).join(" · "));
    });
    if (next.model?.name !== state?.model?.name) [checked, browsing] = [null, false];
    state = next;
    draw();
  });

  ui.form.oninput = ({ target }) => {
    checked = null;
    if (!ui.more.contains(target)) {
      browsing = true;
      if (state?.error || state?.unfinished) python.call("dismiss"); // They were of another model.
    }
    if (state) draw();
  };
  onSubmit(ui.form, async ({ submitter }) => {
    const source = ui.choice.value || ui.url.value;
    checked = await (submitter === ui.check ? submit("check", source) : load(source));
    draw();
  });
  // The options are those of every way to load, so Enter in one is not a press of Load.
  ui.more.onkeydown = (event) => {
    if (event.key !== "Enter" || !event.target.matches("input, select")) return;
    event.preventDefault();
    if (event.target === ui.context && state?.model && !browsing) ui.reload.click();
  };
  ui.reload.onclick = () => load(null, "reload");
  ui.resume.onclick = () => load(state.unfinished.id, "cached");
  picks(ui.open, ui.files, load);
  picks(ui.openFolder, ui.folder, load);
  picks(ui.openAdapter, ui.adapter, (files) => python.call("open_adapter", files));
  ui.cancel.onclick = () => python.call("stop");
  ui.unload.onclick = () => python.call("unload");
  ui.removeAdapter.onclick = () => python.call("remove_adapter");
  discloses(ui.toggle, ui.more);
  acceptDrops(root, load);
  addEventListener("modelchosen", ({ detail }) => load((ui.choice.value = detail))); // by starters.js
  cachedModels.mount(ui.cached, python, (id) => load(id, "cached"));
  savedAdapters.mount(ui.adapters, connect("shelf"), (name) => python.call("use_saved_adapter", name));
  python.on("start", () => python.call("survey", navigator.maxTouchPoints));
  watchLoads(python);
}
