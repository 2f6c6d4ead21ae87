// The system prompt and the sampling controls. They go to Python as they were typed.
import { element, render, say } from "../dom.js";

export const LABELS = {
  temperature: "Temperature",
  top_k: "Top-k",
  top_p: "Top-p",
  min_p: "Min-p",
  repetition_penalty: "Repetition penalty",
  max_tokens: "Max tokens",
  seed: "Seed",
  image_tokens: "Tokens a picture",
};
const BLANK = { max_tokens: "no limit", seed: "random" };

const MARKUP = `
  <label data-part="system" class="whole">System prompt
    <textarea name="system" rows="2" placeholder="How the model should behave"></textarea></label>
  <label data-part="thinking" hidden>Thinking
    <select name="thinking">
      <option value="">model's own</option><option>on</option><option>off</option>
    </select></label>
  <small class="whole">A blank field keeps the model's own value, shown in grey.</small>`;

/** `summary` gets the number of fields that have been set. `configure(name, value)` ends when the conversation has it. */
export function mountSettings(root, summary, python, configure) {
  const ui = render(root, MARKUP);
  for (const [name, label] of Object.entries(LABELS)) {
    ui.thinking.before(element("label", {}, label, element("input", { name, inputMode: "decimal", autocomplete: "off" })));
  }
  const fields = [...root.querySelectorAll("[name]")];
  const count = () => say(summary, String(fields.filter((field) => field.value.trim()).length || ""));

  const unheard = new Map(); // what has been typed, by its field, until the conversation has it

  function show(settings) {
    for (const field of fields) {
      const value = settings[field.name] ?? "";
      if (!unheard.has(field) && field.value !== value) field.value = value;
    }
    if (ui.thinking.control.value) ui.thinking.hidden = false;
    count();
  }

  root.oninput = async ({ target: field }) => {
    const { name, value } = field;
    unheard.set(field, value);
    count();
    await configure(name, value);
    if (unheard.get(field) === value) unheard.delete(field);
  };
  python.on("state", ({ sampling, canThink, plain }) => {
    for (const field of fields.filter(({ name }) => name in LABELS)) {
      field.placeholder = sampling[field.name] ?? BLANK[field.name] ?? "auto";
    }
    ui.thinking.hidden = !canThink && !ui.thinking.control.value;
    ui.system.hidden = plain;
  });
  return { show };
}
