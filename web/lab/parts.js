// What the lab's tools draw with.
import { drawFigure, element, onSubmit } from "../dom.js";

const NONE = "–";

/** Three significant digits, or all of a larger number's. */
export function number(value) {
  if (value === null || value === undefined) return NONE;
  if (value !== 0 && Math.abs(value) < 1e-3) return value.toExponential(1);
  return value.toLocaleString("en", Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

function scaled(value, units) {
  if (value === null) return NONE;
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${number(value / size)} ${unit}`;
}

export const bytes = (count) => scaled(count, [[1, "B"], [1e3, "kB"], [1e6, "MB"], [1e9, "GB"]]);
export const duration = (seconds) => scaled(seconds, [[1e-6, "µs"], [1e-3, "ms"], [1, "s"]]);
export const rate = (perSecond) => scaled(perSecond, [[1e9, "GB/s"]]);
export const percent = (share) => (share === null ? NONE : `${(100 * share).toFixed(1)}%`);

export const figures = (...each) => element("dl", { className: "figures" }, ...each.map(drawFigure));
export const note = (text) => element("small", {}, text);
export const heading = (text) => element("h3", {}, text);
export const verdict = (good, text) => element("p", { className: `notice ${good ? "good" : "error"}` }, text);

/** Each row is its cells, as text or nodes. The first names the row. `marked(index)` tints one. */
export function table(label, headings, rows, marked = () => false) {
  const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
  const body = rows.map(([name, ...cells], index) =>
    element(
      "tr",
      { className: marked(index) ? "marked" : "" },
      element("th", { scope: "row" }, name),
      ...cells.map((cell) => element("td", {}, cell)),
    ),
  );
  const whole = element("table", { ariaLabel: label }, element("thead", {}, head), element("tbody", {}, ...body));
  return element("div", { className: "table", tabIndex: 0 }, whole);
}

/** Has `form` run `verb` with its named fields as they were typed, and with `more()`. */
export function submits(form, python, verb, more = () => ({})) {
  onSubmit(form, () => python.call("submit", verb, { ...Object.fromEntries(new FormData(form)), ...more() }));
}
