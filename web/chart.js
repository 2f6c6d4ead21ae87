// Line charts, drawn by uPlot. It is fetched when the first is wanted.
import { element } from "./dom.js";
import { lateLibrary } from "./late-library.js";

const HEIGHT = 180;
const LETTER_WIDTH = 7; // pixels, of a digit on an axis
const COLOURS = ["accent", "second", "third", "fourth", "fifth", "muted"];
const WHOLE_STEPS = [...Array(16).keys()].flatMap((n) => [1, 2, 5].map((m) => m * 10 ** n));
const dark = matchMedia("(prefers-color-scheme: dark)");
const withUPlot = lateLibrary("uplot", "uPlot.min.css");

/** Four significant digits at most, and an exponent where that is shorter. */
export function brief(number) {
  const size = Math.abs(number);
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return Number(number.toPrecision(3)).toExponential();
  return String(Number.isInteger(number) ? number : Number(number.toPrecision(4)));
}

/** As `brief`, with the further digits that tell it from its neighbours on a narrow scale. */
function apart(number, { min, max }) {
  const narrowness = Math.max(Math.abs(min), Math.abs(max)) / (max - min);
  if (!(narrowness > 2)) return brief(number);
  const digits = Math.min(4 + Math.floor(Math.log10(narrowness)), 15);
  return String(Number.isInteger(number) ? number : Number(number.toPrecision(digits)));
}

/**
 * Draws a chart in `root`, and returns `draw(curves)`, which takes [xs, ys] for each of `lines`.
 * A line is { label, dots, dashed }. The axis `x` is { label, whole, range, name(x) }.
 */
export function lineChart(root, options) {
  let loading;
  return async (curves) => {
    loading ??= withUPlot((uPlot) => create(uPlot, root, options));
    (await loading)(curves);
  };
}

function create(uPlot, root, { x, lines, log = false, format }) {
  // A canvas knows no CSS variables, so an element resolves them.
  const probe = root.appendChild(element("span", { hidden: true }));
  const colour = (name) => () => {
    probe.style.color = `var(--${name})`;
    return getComputedStyle(probe).color;
  };
  const colourOf = (line) => COLOURS[line % COLOURS.length];
  const axis = {
    stroke: colour("muted"),
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    grid: { stroke: colour("line"), width: 1 },
    ticks: { show: false },
  };
  const labels = (write) => (plot, values) => values.map((value) => (value === null ? "" : write(plot, value)));
  const across = (plot, value) => x.name?.(value) ?? apart(value, plot.scales.x);
  const up = (plot, value) => apart(value, plot.scales.y);
  const widthOf = (texts) => LETTER_WIDTH * Math.max(0, ...texts.map((text) => text.length));
  // Before the ticks are chosen, one with as many digits stands for them.
  const tickWidth = ({ scales: { x: scale } }) => {
    const unit = 10 ** Math.floor(Math.log10((scale.max - scale.min) / 10));
    return x.name || !unit ? 0 : widthOf([apart((Math.floor(scale.max / unit / 10) * 10 - 1) * unit, scale)]);
  };
  const series = lines.map(({ label, dots, dashed }, line) => ({
    label,
    stroke: colour(colourOf(line)),
    width: dots ? 2 : 1.5,
    dash: dashed ? [5, 4] : undefined,
    value: (plot, value) => (typeof value === "number" ? (format?.(value) ?? up(plot, value)) : ""),
    points: {
      show: (plot) => Boolean(dots) && plot.data[line + 1].filter(Number.isFinite).length <= 48,
      size: 6,
      fill: colour(colourOf(line)),
    },
  }));
  const plot = new uPlot(
    {
      width: root.clientWidth,
      height: HEIGHT,
      padding: [8, (plot) => Math.max(20, tickWidth(plot) / 2 + 2), 0, 0],
      scales: { x: { time: false, ...(x.range && { range: x.range }) }, y: { distr: log ? 3 : 1 } },
      axes: [
        {
          ...axis,
          size: 26,
          space: (plot) => Math.max(60, tickWidth(plot) + 12),
          values: labels(across),
          ...(x.whole && { incrs: WHOLE_STEPS }),
        },
        {
          ...axis,
          size: (_, texts) => Math.max(50, widthOf(texts ?? []) + 8),
          values: labels(up),
          ...(log && { splits: powersOfTen, filter: (_, all) => all }),
        },
      ],
      cursor: { y: false, drag: { x: false }, hover: { skip: [undefined] } },
      legend: { markers: { width: 0, fill: (_, index) => `var(--${colourOf(index - 1)})` } },
      series: [{ label: x.label, value: (plot, value) => (value === null ? "" : across(plot, value)) }, ...series],
    },
    [[], ...lines.map(() => [])],
    root,
  );
  const redraw = () => plot.redraw();
  dark.addEventListener("change", redraw);
  new ResizeObserver(() => {
    const width = root.clientWidth;
    if (!root.isConnected) {
      dark.removeEventListener("change", redraw);
      plot.destroy();
    } else if (width && width !== plot.width) {
      requestAnimationFrame(() => plot.setSize({ width, height: HEIGHT }));
    }
  }).observe(root);
  return (curves) => {
    const shared = curves.every(([xs]) => xs === curves[0][0]); // Joining would drop a repeated x.
    plot.setData(shared ? [curves[0][0], ...curves.map(([, ys]) => ys)] : uPlot.join(curves));
  };
}

function powersOfTen(plot, axis, least, most) {
  const [first, last] = [Math.ceil(Math.log10(least) - 1e-9), Math.floor(Math.log10(most) + 1e-9)];
  if (last <= first) return [least, most];
  const step = Math.ceil((last - first) / 6);
  return Array.from({ length: Math.floor((last - first) / step) + 1 }, (_, n) => 10 ** (first + n * step));
}
