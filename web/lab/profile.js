// Where a step's time goes.
import { copyButton, element, render } from "../dom.js";
import { bytes, duration, figures, note, number, percent, rate, submits, table } from "./parts.js";

export const title = "Profile";

const MARKUP = `
  <p class="about">The time that each kernel takes, the bytes that it moves, and how busy Python is. Choose a kernel to read the WGSL that ran.</p>
  <form data-part="form" class="stacked">
    <label>Work
      <select name="job"><option value="decode">Decode step</option><option value="prefill">Prefill</option></select>
    </label>
    <label>Prompt tokens <input data-part="tokens" name="tokens" inputmode="numeric" autocomplete="off"></label>
    <button class="primary" data-runs>Run profile</button>
  </form>
  <div data-part="result" class="result"></div>`;

export function mount(root, python) {
  const ui = render(root, MARKUP);
  submits(ui.form, python, "profile", () => ({ wgsl: true }));
  return {
    update: ({ sizes }) => (ui.tokens.placeholder = sizes?.prefill ?? "auto"),
    draw(profile) {
      const rows = profile.kernels.map((row) => [
        drawKernel(row, profile.kernels[0].share),
        number(row.dispatches),
        duration(row.seconds),
        percent(row.share),
        bytes(row.bytes),
        rate(row.bytes_per_second),
      ]);
      const decoding = profile.job === "decode";
      ui.result.replaceChildren(
        figures(
          [decoding ? "A token" : "The prompt", duration(profile.wall_seconds), "from Python"],
          ["On the GPU", duration(profile.gpu_seconds), `${number(profile.dispatches)} dispatches`],
          ["Python's share", percent(profile.python_share), `busy for ${duration(profile.python_seconds)}`],
        ),
        note(`${profile.model}, ${decoding ? "after" : "on"} ${number(profile.tokens)} tokens. ${profile.note}`),
        table("Kernels", ["Kernel", "Calls", "Time", "Share", "Bytes", "Rate"], rows),
      );
    },
  };
}

function drawKernel({ kernel, share, wgsl }, largest) {
  const [name, ...shapes] = kernel.split(" ");
  const bar = element("div", { className: "bar" });
  bar.style.width = `${(100 * share) / (largest || 1)}%`;
  const label = wgsl ? sourceToggle(name, wgsl) : element("code", {}, name); // a script may not ask for it
  return element("div", { className: "kernel" }, label, " ", note(shapes.join(" ")), bar);
}

/** A button that shows the `sources` in a row below its own. */
function sourceToggle(name, sources) {
  const toggle = element("button", { type: "button", className: "link", ariaExpanded: "false" }, name);
  let shown;
  toggle.onclick = () => {
    const row = toggle.closest("tr");
    shown ??= element("tr", {}, element("td", { colSpan: row.cells.length }, ...sources.map(drawSource)));
    if (shown.isConnected) shown.remove();
    else row.after(shown);
    toggle.ariaExpanded = String(shown.isConnected);
  };
  return toggle;
}

function drawSource(source, index, { length }) {
  const title = length > 1 ? `WGSL, form ${index + 1} of ${length}` : "WGSL";
  const top = element("div", { className: "actions" }, note(title), copyButton("Copy", () => source));
  return element("div", { className: "source", role: "group", ariaLabel: title }, top, element("pre", { tabIndex: 0 }, source));
}
