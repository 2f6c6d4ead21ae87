// The Train tab: the form for a new run or else the open run, and under them the saved ones.
import { lineChart } from "../chart.js";
import { confirmed, drawFigure, drawList, element, onSubmit, render, say, showProgress } from "../dom.js";
import { explain } from "../wording.js";
import * as compare from "./compare.js";
import { createFinetuneForm } from "./finetune-form.js";
import * as prompt from "./prompt.js";
import { createRunForm } from "./run-form.js";
import * as shelf from "./shelf.js";

export const title = "Train";

const NEVER_SAVED = "This run is not saved in the browser. Close it, and lose it?";
const SAVE_FAILED = "This run could not be saved. Close it anyway, and lose the steps that you have not saved or exported?";

const MARKUP = `
  <div data-part="head" class="head" tabindex="-1" hidden>
    <p><strong data-part="name"></strong> <span data-part="status" class="status" role="status"></span></p>
    <div class="actions">
      <button data-part="toggle" type="button" class="primary"></button>
      <button data-part="finish" type="button">Finish now</button>
      <button data-part="save" type="button">Save model</button>
      <button data-part="saveZip" type="button"></button>
      <button data-part="saveGguf" type="button">Save GGUF</button>
      <button data-part="close" type="button" class="quiet">Close</button>
    </div>
    <small data-part="details"></small>
    <label data-part="chatting" class="check"><input data-part="inChat" type="checkbox"><span data-part="which"></span></label>
    <progress data-part="done" aria-label="Steps done"></progress>
  </div>
  <p data-part="runError" class="notice error" role="alert" hidden></p>
  <div data-part="scroller" class="scroller">
    <div data-part="offer" class="notice offer" hidden></div>
    <form data-part="form" aria-label="New run" tabindex="-1">
      <div class="fields"><fieldset data-part="modes" class="choices modes" aria-label="Kind of training">
        <label><input type="radio" name="mode" checked>From scratch</label>
        <label><input data-part="tuning" type="radio" name="mode">Fine-tune</label>
      </fieldset></div>
      <fieldset data-part="fields" class="fields"></fieldset>
      <fieldset data-part="tuneFields" class="fields" hidden disabled></fieldset>
      <p data-part="error" class="notice error" role="alert" hidden></p>
      <button data-part="start" class="primary" disabled>Start training</button>
      <div data-part="preparing" class="preparing" hidden>
        <small data-part="step"></small>
        <progress data-part="bar" aria-label="Preparation"></progress>
        <button data-part="cancel" type="button">Cancel</button>
      </div>
    </form>
    <div data-part="run" class="run" hidden>
      <p data-part="warnings" class="notice warning" hidden></p>
      <dl data-part="figures" class="figures"></dl>
      <div data-part="chart" class="chart" role="img" aria-label="Train and validation loss by step"></div>
      <h3 data-part="samplesTitle">Samples</h3>
      <ol data-part="samples" class="samples" tabindex="0" aria-label="Samples"></ol>
    </div>
    <div data-part="shelf" class="shelf"></div>
  </div>
  <form data-part="prompt" class="composer" hidden></form>
  <form data-part="compare" class="composer" hidden></form>`;

const LOSS_CHART = {
  x: {
    label: "Step",
    whole: true,
    range: (_, first, last) => [0, Math.max(last ?? 0, 10)],
    name: (step) => step.toLocaleString("en"),
  },
  lines: [{ label: "Train" }, { label: "Validation", dots: true }],
  format: (loss) => loss.toFixed(3),
};

export function mount(root, python, connect) {
  const ui = render(root, MARKUP);
  const drawChart = lineChart(ui.chart, LOSS_CHART);
  let state = { run: null };

  const lockShelf = shelf.mount(ui.shelf, connect("shelf"), {
    offer: ui.offer,
    open: (name) => python.call("open", name),
  });
  prompt.mount(ui.prompt, connect("prompt"));
  compare.mount(ui.compare, connect("compare"));
  const tuneForm = createFinetuneForm(ui.tuneFields, connect("lessons"));

  function drawMode() {
    const tuning = ui.tuning.checked;
    [ui.fields.hidden, ui.tuneFields.hidden] = [tuning, !tuning];
    ui.fields.disabled = state.busy || tuning; // or its required fields would stop the other form
    ui.tuneFields.disabled = state.busy || !tuning;
  }
  ui.modes.onchange = () => {
    drawMode();
    python.call("dismiss");
  };
  // Examples that are dropped here are not the model picker's to load.
  ui.tuneFields.ondrop = (event) => {
    event.preventDefault();
    event.stopPropagation();
    tuneForm.take(event.dataTransfer.files);
  };
  ui.tuneFields.ondragover = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };

  let switching = 0; // While a tick is on its way, the box shows what was asked for.
  function drawInChat() {
    if (!state.adapting || switching) return;
    ui.inChat.checked = state.adapting.inChat;
    say(ui.which, `Use the adapter in Chat, ${state.adapting.which}`);
  }

  python.on("state", (next) => {
    const before = state;
    const hadFocus = root.contains(document.activeElement) || document.activeElement === document.body;
    const { run, adapting, progress, busy, error } = (state = next);
    ui.form.hidden = Boolean(run);
    ui.head.hidden = ui.run.hidden = !run;
    ui.prompt.hidden = ui.save.hidden = !run || Boolean(adapting);
    ui.compare.hidden = !adapting;
    ui.chatting.hidden = !adapting || run.classifies;
    ui.saveZip.hidden = !run?.exportable;
    ui.saveGguf.hidden = !run?.exportable || run.classifies;
    ui.saveZip.textContent = adapting ? "Save for PEFT" : "Save for transformers";
    drawInChat();
    ui.modes.disabled = ui.start.disabled = busy;
    drawMode();
    ui.start.hidden = Boolean(progress);
    ui.preparing.hidden = !progress;
    showProgress(ui.step, ui.bar, progress);
    explain(ui.error, run ? null : error, ui.tuning.checked ? ui.tuneFields : ui.fields);
    explain(ui.runError, run ? error : null, adapting ? ui.tuneFields : ui.fields);
    lockShelf(busy);
    if (run) drawRun(run);

    if (Boolean(run) !== Boolean(before.run)) {
      ui.scroller.scrollTop = 0;
      if (run) ui.head.scrollIntoView({ block: "nearest" });
      if (hadFocus) (run ? ui.head : ui.form).focus({ preventScroll: true }); // Its button has gone.
    }
    if (progress && !before.progress) ui.preparing.scrollIntoView({ block: "nearest" });
    if (error && !before.error) (run ? ui.runError : ui.error).scrollIntoView({ block: "nearest" });
  });

  function drawRun({ name, details, warnings, status, controls, step, totalSteps, figures, curves, samples }) {
    say(ui.name, name);
    say(ui.details, details);
    explain(ui.warnings, warnings.join("\n"), state.adapting ? ui.tuneFields : ui.fields);
    say(ui.status, status);
    ui.status.classList.toggle("live", controls.pause);
    say(ui.toggle, controls.pause ? "Pause" : "Resume");
    ui.toggle.disabled = !controls.pause && !controls.resume;
    ui.finish.disabled = !controls.finish;
    ui.toggle.hidden = ui.finish.hidden = status === "Finished";
    ui.close.disabled = !controls.close;
    ui.done.max = Math.max(totalSteps, 1);
    ui.done.value = step;
    drawList(ui.figures, figures, drawFigure);
    drawList(ui.samples, samples, drawSample);
    ui.samplesTitle.hidden = ui.samples.hidden = samples.length === 0;
    drawChart(curves);
  }

  let readForm = null;
  python.on("settled", async () => {
    python.call("watch");
    const offer = await python.call("form");
    if (offer) readForm ??= createRunForm(ui.fields, offer); // A restart leaves what was typed.
  });
  onSubmit(ui.form, () => (ui.tuning.checked ? python.call("finetune", tuneForm.read()) : readForm && python.call("start", readForm())));
  ui.cancel.onclick = () => python.call("stop");
  ui.toggle.onclick = () => python.call(state.run.controls.pause ? "pause" : "resume");
  ui.save.onclick = () => python.call("save");
  ui.saveZip.onclick = () => python.call("save", "zip");
  ui.saveGguf.onclick = () => python.call("save", "gguf");
  ui.inChat.onchange = async () => {
    switching++;
    await python.call("use_in_chat", ui.inChat.checked);
    switching--;
    drawInChat();
  };
  ui.finish.onclick = async () => {
    const question = "Finish early? The learning rate falls over a few more steps, and then the run ends.";
    if (await confirmed(question, "Finish")) python.call("finish");
  };
  ui.close.onclick = async () => {
    if (!state.stored && !(await confirmed(NEVER_SAVED, "Close"))) return;
    const failure = await python.request("close").catch((error) => error);
    if (failure?.name === "StorageError" && (await confirmed(SAVE_FAILED, "Close"))) python.call("close", false);
  };
  addEventListener("beforeunload", (event) => state.mayLoseSteps && event.preventDefault());
  return { focus: () => (ui.form.querySelector(":checked") ?? ui.start).focus() };
}

function drawSample({ step, text }) {
  const when = element("small", {}, `step ${step.toLocaleString("en")}`);
  return element("li", {}, when, element("p", {}, text));
}
