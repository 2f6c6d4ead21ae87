// Everything about this device, ready to paste into an issue.
import { button, copyButton, element, render } from "../dom.js";
import { drawMarkdown } from "../markdown.js";

export const title = "Report";
export const needsModel = false;

const MARKUP = `
  <p class="about">Describes this GPU and browser, checks the kernels, and times the model if one is loaded.
    The report is Markdown for an issue. It holds none of your text, and is sent nowhere.</p>
  <div data-part="actions" class="actions">
    <button data-part="make" type="button" class="primary" data-runs>Make a report</button>
  </div>
  <div data-part="result" class="result" hidden>
    <div data-part="preview" class="markdown"></div>
  </div>`;

export function mount(root, python) {
  const ui = render(root, MARKUP);
  const source = element("textarea", { readOnly: true, rows: 12, ariaLabel: "The report as Markdown" });
  const copy = ui.actions.appendChild(copyButton("Copy Markdown", () => source.value, ""));
  const save = ui.actions.appendChild(button("Save", "", () => python.call("save_report", source.value)));
  copy.hidden = save.hidden = true;
  ui.result.prepend(element("details", {}, element("summary", {}, "As Markdown"), source));
  ui.make.onclick = () => python.call("run", "report", {});
  return {
    draw({ markdown }) {
      source.value = markdown;
      drawMarkdown(ui.preview, markdown);
      ui.result.hidden = copy.hidden = save.hidden = false;
    },
  };
}
