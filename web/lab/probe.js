// The file's metadata and tensors, and a slice of one as the GPU and the CPU decode it.
import { brief } from "../chart.js";
import { button, element, render, say } from "../dom.js";
import { bytes, note, number, submits, table, verdict } from "./parts.js";

export const title = "Probe";

const MOST_LISTED = 300;
const MOST_SHOWN = 32; // rows, and columns, of a slice

const MARKUP = `
  <p class="about">Browse the model's file. Pick a tensor to set what the GPU decodes beside the file's
    bytes decoded on the CPU.</p>
  <form data-part="form" class="stacked">
    <label class="double">Tensor <input data-part="tensor" name="tensor" required autocomplete="off" spellcheck="false"></label>
    <label>Rows <input data-part="rows" name="rows" placeholder="0:4" autocomplete="off"></label>
    <label>Columns <input data-part="columns" name="columns" placeholder="0:8" autocomplete="off"></label>
    <button data-part="compare" class="primary" data-runs>Compare</button>
  </form>
  <div data-part="slice" class="result"></div>
  <div data-part="listing" class="result" hidden>
    <input data-part="filter" type="search" aria-label="Filter" placeholder="Filter metadata and tensors">
    <details><summary data-part="metadataTitle"></summary><div data-part="metadata" class="metadata"></div></details>
    <details open><summary data-part="tensorsTitle"></summary><div data-part="tensors"></div></details>
  </div>`;

export function mount(root, python) {
  const ui = render(root, MARKUP);
  let file = null;
  let shownFor = null; // the number of the model
  submits(ui.form, python, "probe");

  function pick(name) {
    ui.tensor.value = name;
    ui.rows.value = ui.columns.value = "";
    ui.compare.click();
    ui.form.scrollIntoView({ block: "nearest" });
  }

  function list(label, title, headings, rows, draw) {
    const words = ui.filter.value.trim().toLowerCase();
    const found = rows.filter((row) => row.join(" ").toLowerCase().includes(words));
    say(title, `${label} (${found.length < rows.length ? `${found.length} of ` : ""}${rows.length})`);
    const more = found.length > MOST_LISTED ? [note(`These are the first ${MOST_LISTED}. Filter to see others.`)] : [];
    return [table(label, headings, found.slice(0, MOST_LISTED).map(draw)), ...more];
  }

  function drawListing() {
    const entries = Object.entries(file.metadata).map(([key, value]) => [key, written(value)]);
    const tensors = file.tensors.map((each) => [each.name, each.shape.join(" × "), each.type, bytes(each.bytes)]);
    const scrolling = ([key, value]) => [key, element("div", {}, value)];
    const pickable = ([name, ...rest]) => [button(name, "link", () => pick(name)), ...rest];
    ui.metadata.replaceChildren(...list("Metadata", ui.metadataTitle, ["Key", "Value"], entries, scrolling));
    ui.tensors.replaceChildren(...list("Tensors", ui.tensorsTitle, ["Name", "Shape", "Type", "Size"], tensors, pickable));
    ui.listing.hidden = false;
  }
  ui.filter.oninput = drawListing;

  return {
    update({ modelNumber }) {
      if (modelNumber === shownFor) return;
      shownFor = modelNumber;
      ui.listing.hidden = true;
      ui.slice.replaceChildren();
    },
    open: () => python.call("run", "probe", {}),
    draw(result) {
      if (!result.tensors) {
        ui.slice.replaceChildren(...drawSlice(result));
        return false;
      }
      file = result;
      drawListing();
    },
  };
}

function written(value) {
  if (value?.first) return `${number(value.length)} items: ${JSON.stringify(value.first).slice(0, -1)}, …]`;
  return typeof value === "string" ? value : JSON.stringify(value);
}

function drawSlice(slice) {
  const { name, shape, type, gpu_type: gpuType, cpu, gpu, comparison } = slice;
  const [[top], [left]] = [slice.rows, slice.columns];
  const count = number(cpu.length * cpu[0].length);
  const cut = cpu.length > MOST_SHOWN || cpu[0].length > MOST_SHOWN;
  const shown = (values) => values.slice(0, MOST_SHOWN);
  const value = (weight) => (weight === null ? "NaN" : brief(weight));
  const cell = (weight, y, x) => (gpu ? element("div", {}, value(gpu[y][x]), note(value(weight))) : value(weight));
  const rows = shown(cpu).map((row, y) => [String(top + y), ...shown(row).map((weight, x) => cell(weight, y, x))]);
  const differs = (y) => comparison?.first_differing.some(([row]) => row === top + y);

  let outcome = note("This tensor is not on the GPU, so only the CPU's values are shown.");
  if (gpu && gpuType !== type) {
    outcome = note(`It was rounded to ${gpuType} at the load, at a relative error of ${number(comparison.relative_error)}.`);
  } else if (gpu) {
    const { differing, first_differing: [[row, column] = []], largest_difference: largest } = comparison;
    const how = differing
      ? `${number(differing)} of ${count} weights differ, the first in row ${row}, column ${column}.`
      : `The GPU and the CPU agree on all ${count} weights.`;
    outcome = verdict(!differing, `${how} The largest difference is ${number(largest)}.`);
  }
  const about = `${name}: ${type}, ${shape.join(" × ")}. ${gpu ? "The GPU's value is above the CPU's." : ""}`;
  return [
    outcome,
    note(`${about} ${cut ? `Up to ${MOST_SHOWN} rows and columns are shown.` : ""}`),
    table("Slice", ["Row", ...shown(cpu[0]).map((_, x) => String(left + x))], rows, differs),
    element("details", {}, element("summary", {}, "The bytes of its first block"), element("pre", {}, slice.first_block)),
  ];
}
