// The Lab tab: one tool at a time, and the progress of whichever is working.
import { button, element, render, showProgress } from "../dom.js";
import * as bench from "../lab/bench.js";
import * as diff from "../lab/diff.js";
import * as probe from "../lab/probe.js";
import * as profile from "../lab/profile.js";
import * as report from "../lab/report.js";
import * as tune from "../lab/tune.js";
import { explain } from "../wording.js";

export const title = "Lab";

const TOOLS = { bench, profile, diff, probe, tune, report };

const MARKUP = `
  <nav data-part="tools" class="tools" aria-label="Tools"></nav>
  <div data-part="scroller" class="scroller">
    <p data-part="needsModel" class="notice warning" hidden>Load a model first. This tool works on it.</p>
  </div>
  <p data-part="warnings" class="notice warning" hidden></p>
  <p data-part="error" class="notice error" role="alert" hidden></p>
  <div data-part="working" class="working" hidden>
    <small data-part="step" role="status"></small>
    <progress data-part="bar" aria-label="Lab progress"></progress>
    <button data-part="cancel" type="button">Cancel</button>
  </div>`;

/**
 * A tool's module has a `title`, and `mount(root, python)`. That gives `draw(result)`, and perhaps
 * `update(state)` and `open()`, which fetches what it shows of each new model unasked. If a
 * result is not all that `open` would have fetched, `draw` gives false.
 */
export function mount(root, python) {
  const ui = render(root, MARKUP);
  const tools = {};
  let state = { busy: true };
  let chosen = "bench";

  for (const [verb, { title, needsModel = true, mount }] of Object.entries(TOOLS)) {
    const tab = ui.tools.appendChild(button(title, "quiet", () => choose(verb)));
    const pane = ui.scroller.appendChild(element("div", { className: "tool", role: "group", ariaLabel: title }));
    tools[verb] = { tab, pane, needsModel, ...mount(pane, python) };
  }

  function choose(verb) {
    if (verb === chosen) return;
    ui.scroller.scrollTop = 0;
    if (state.error || state.warnings) python.call("dismiss");
    chosen = verb;
    draw();
  }

  function draw() {
    const { model, modelNumber, progress, warnings, busy, error } = state;
    for (const [verb, tool] of Object.entries(tools)) {
      tool.tab.ariaCurrent = String(verb === chosen);
      tool.pane.hidden = verb !== chosen;
      const blocked = busy || (tool.needsModel && !model);
      for (const control of tool.pane.querySelectorAll("[data-runs]")) control.disabled = blocked;
      tool.update?.(state);
      if (verb === chosen && !blocked && tool.openedFor !== modelNumber) {
        tool.openedFor = modelNumber;
        tool.open?.();
      }
    }
    ui.needsModel.hidden = model !== null || !tools[chosen].needsModel;
    ui.working.hidden = !progress;
    showProgress(ui.step, ui.bar, progress);
    explain(ui.warnings, warnings, tools[chosen].pane);
    explain(ui.error, error, tools[chosen].pane);
  }

  python.on("state", (next) => {
    state = next;
    draw();
  });
  python.on("result", ({ verb, data }) => {
    if (tools[verb].draw(data) !== false) tools[verb].openedFor = state.modelNumber;
  });
  python.on("end", () => Object.values(tools).forEach((tool) => delete tool.openedFor));
  ui.cancel.onclick = () => python.call("stop");
  draw();
}
