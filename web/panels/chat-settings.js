// The system prompt and the sampling controls. They go to Python as they were typed.
import { element, render, say } from "../dom.js";

const NUMBERS = {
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
  <label class="whole">System prompt
    <textarea name="system" rows="2" placeholder="How the model should behave"></textarea></label>
  <label data-part="thinking" hidden>Thinking
    <select name="thinking">
      <option value="">model's own</option><option>on</option><option>off</option>
    </select></label>
  <small class="whole">A blank field keeps the model's own value, shown in grey.</small>`;

/** `summary` gets the number of fields that have been set. `saved` shows until Python has started. */
export function mount(root, summary, python, saved) {
  const ui = render(root, MARKUP);
  for (const [name, label] of Object.entries(NUMBERS)) {
    ui.thinking.before(element("label", {}, label, element("input", { name, inputMode: "decimal", autocomplete: "off" })));
  }
  const fields = [...root.querySelectorAll("[name]")];
  const count = () => say(summary, String(fields.filter((field) => field.value.trim()).length || ""));

  const unheard = new Map(); // what has been typed, by its field, until Python has it

  function show(settings) {
    for (const field of fields.filter((each) => !unheard.has(each))) field.value = settings[field.name] ?? "";
    count();
  }
  async function tell(field) {
    const { name, value } = field;
    unheard.set(field, value);
    if ((await python.call("configure", name, value)) === unheard.get(field)) unheard.delete(field);
  }

  show(saved);
  root.oninput = ({ target }) => {
    tell(target);
    count();
  };
  python.on("settings", show);
  python.on("start", () => [...unheard.keys()].forEach(tell));
  python.on("state", ({ sampling, canThink }) => {
    for (const field of fields.filter(({ name }) => name in NUMBERS)) {
      field.placeholder = sampling[field.name] ?? BLANK[field.name] ?? "auto";
    }
    ui.thinking.hidden = !canThink && !ui.thinking.control.value;
  });
}
