// The adapters of the fine-tuning runs that this browser keeps.
import { button, drawList, element, render } from "../dom.js";

const MARKUP = `
  <h3>Saved adapters</h3>
  <ul data-part="adapters" aria-label="Saved adapters"></ul>`;

export function mount(root, shelf, use) {
  const ui = render(root, MARKUP);
  shelf.on("state", ({ runs }) => {
    const adapters = runs.filter(({ hasAdapter }) => hasAdapter).map(({ name, progress }) => ({ name, progress }));
    root.hidden = adapters.length === 0;
    drawList(ui.adapters, adapters, ({ name, progress }) => {
      const about = element("p", {}, element("strong", {}, name), element("small", {}, `as saved at ${progress}`));
      return element("li", { ariaLabel: name }, about, button("Use", "", () => use(name)));
    });
  });
}
