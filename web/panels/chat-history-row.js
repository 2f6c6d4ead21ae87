// One conversation in the list.
import { button, element } from "../dom.js";
import { WHEN } from "../figures.js";

export function drawRow({ id, title, updated, unsaved, found, isOpen }, actions) {
  const details = [WHEN.format(updated), unsaved && "not saved", found?.words].filter(Boolean).join(" · ");
  const open = button("", "quiet open", () => actions.open(id, found?.turn));
  open.append(element("strong", {}, title), element("small", {}, details));
  open.ariaCurrent = String(isOpen);
  const more = button("⋯", "quiet", () => unfold(more.ariaExpanded === "true" ? null : choices()));
  Object.assign(more, { ariaLabel: "Actions", title: "Rename, export or delete", ariaExpanded: "false" });
  const row = element("li", { ariaLabel: title }, open, more);

  function unfold(part) {
    row.children[2]?.remove();
    more.ariaExpanded = String(Boolean(part));
    if (part) row.append(part);
    (part?.firstChild ?? more).focus();
  }

  const choices = () =>
    element(
      "div",
      { className: "actions" },
      button("Rename", "small", rename),
      button("Export Markdown", "small", () => actions.export(id, "md")),
      button("Export JSON", "small", () => actions.export(id, "json")),
      button("Delete", "small", () => actions.remove(id)),
    );

  function rename() {
    const field = element("input", { value: title, ariaLabel: "Title", required: true, pattern: ".*\\S.*", title: "A title cannot be blank." });
    const form = element("form", { className: "actions" }, field, button("Cancel", "quiet", () => unfold(null)), element("button", {}, "Save"));
    field.onkeydown = ({ key }) => void (key === "Escape" && unfold(null));
    form.onsubmit = (event) => {
      event.preventDefault();
      unfold(null);
      actions.rename(id, field.value.trim());
    };
    unfold(form);
    field.select();
  }
  return row;
}
