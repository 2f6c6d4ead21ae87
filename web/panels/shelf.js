// The saved runs, and the offer to go on with the latest.
import { button, confirmed, drawList, element, picks, render, say } from "../dom.js";
import { WHEN } from "../figures.js";
import { askToPersist } from "../persistence.js";
import { explain } from "../wording.js";

const EVICTABLE =
  "This browser refused to keep saved runs for good, and may delete them when the disk runs low " +
  "or the page goes unused. Export those that matter.";

const MARKUP = `
  <fieldset data-part="controls">
    <div class="title">
      <h3>Saved runs</h3>
      <button data-part="pick" type="button" class="quiet" data-page-name="tablm.import_run" disabled>Import a run…</button>
      <input data-part="file" type="file" accept=".tablm" hidden>
    </div>
    <p data-part="error" class="notice error" role="alert" hidden></p>
    <form data-part="rename" class="rename" hidden>
      <label>Import it as <input data-part="name" required autocomplete="off"></label>
      <button>Import</button>
    </form>
    <small data-part="note" hidden></small>
    <ul data-part="runs" aria-label="Saved runs"></ul>
    <small data-part="evictable" class="warning" hidden></small>
  </fieldset>
  <div data-part="working" class="preparing" hidden>
    <small data-part="activity"></small>
    <progress aria-label="Work on a saved run"></progress>
    <button data-part="cancel" type="button">Cancel</button>
  </div>`;

/** `open(name)` goes on with a run. Returns `lock(busy)`, to keep it from being called. */
export function mount(root, python, { offer, open }) {
  const ui = render(root, MARKUP);
  const holding = askToPersist(ui.evictable, EVICTABLE);
  let state = null;
  let locked = false;

  function draw() {
    if (!state) return;
    const { runs, note, activity, stoppable, needsName, busy, error } = state;
    ui.controls.disabled = ui.pick.disabled = busy;
    ui.rename.hidden = !needsName;
    ui.working.hidden = !activity;
    ui.cancel.hidden = !stoppable;
    say(ui.activity, activity);
    say(ui.note, note);
    explain(ui.error, error, root);
    drawList(ui.runs, runs.map((run) => ({ ...run, locked })), drawRun);
    offer.hidden = !state.offer;
    drawList(offer, state.offer ? [{ ...state.offer, locked }] : [], drawOffer);
  }

  function drawOffer({ name, progress, locked }) {
    const text = element("p", {}, element("strong", {}, name), ` is saved at ${progress}.`);
    const go = button("Continue training", "primary", () => open(name), locked);
    return element("div", {}, text, go);
  }

  function drawRun({ name, details, savedAt, verb, exportable, deletable, locked }) {
    const when = savedAt ? element("time", {}, WHEN.format(savedAt * 1000)) : "";
    const actions = [
      verb && button(verb, "", () => open(name), locked),
      exportable && button("Export", "quiet", () => python.call("export", name)),
      deletable && button("Delete", "quiet", () => remove(name)),
    ];
    return element(
      "li",
      { ariaLabel: name },
      element("p", {}, element("strong", {}, name), " ", when, element("small", {}, details)),
      element("div", { className: "actions" }, ...actions.filter(Boolean)),
    );
  }

  async function remove(name) {
    const question = `Delete “${name}” from this browser? This cannot be undone.`;
    if (await confirmed(question, "Delete")) python.call("delete", name);
  }

  python.on("state", (next) => {
    const failed = next.error && !state?.error;
    state = next;
    draw();
    holding(next.runs.length);
    if (failed) (next.needsName ? ui.rename : ui.error).scrollIntoView({ block: "nearest" });
  });
  python.on("settled", () => python.call("look"));
  addEventListener("focus", () => python.call("look")); // another tab may have changed them

  ui.cancel.onclick = () => python.call("stop");
  picks(ui.pick, ui.file, ([file]) => python.call("import_file", file));
  ui.rename.onsubmit = (event) => {
    event.preventDefault();
    python.call("import_as", ui.name.value);
  };

  return (busy) => {
    if (busy === locked) return;
    locked = busy;
    draw();
  };
}
