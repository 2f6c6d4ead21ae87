// tablm's messages speak of Python's arguments. On the page, they name the fields that stand for them.
// A field is found in the form by its name or data-name, or else anywhere by its data-page-name.
import { say } from "./dom.js";

const NAME = "[a-z_]+";
const ENDS = String.raw`(?=[.,;:)]*(?:\s|$))`;
const MENTION = new RegExp(
  [
    String.raw`(?<=\s)'[^']*'|tablm\.\w+\([^)]*\)`, // the user's own text, and whole calls, stay
    String.raw`(?<leave>[Ll]eave) out (?<left>${NAME})=?${ENDS}`,
    String.raw`(?<=^|[\s(])(?<set>${NAME})=(?:\.\.\.|(?<value>"[^"]*"|'[^']*'|\w+))?${ENDS}`,
    String.raw`^(?<subject>${NAME})(?= must | could be | '.*' is empty)`,
    String.raw`\x60(?<quoted>${NAME})\x60`,
    String.raw`(?<=\s)(?<bare>[a-z]+_${NAME}|tablm\.${NAME})${ENDS}`,
  ].join("|"),
  "g",
);
const SWITCHES = { True: "on", False: "off" };

/** The `text` in the words of `form`, and the `fields` that it names. */
export function inFormWords(message, form) {
  const fields = [];
  const text = message.replace(MENTION, (mention, ...rest) => {
    const { leave, left, set, value, subject, quoted, bare } = rest.at(-1);
    const name = left ?? set ?? subject ?? quoted ?? bare;
    const field = name && fieldFor(name, form);
    if (!field) return set && (value ?? "None") === "None" ? `${mention} in Python` : mention;
    fields.push(field);
    const label = labelOf(field);
    if (subject) return label;
    if (leave && !field.options) return `${leave} “${label}” blank`;
    if (leave) return `${leave === "Leave" ? "Set" : "set"} “${label}” to “${field.options[0].text}”`;
    if (!value) return `“${label}”`;
    if (field.type === "checkbox") return `“${label}” ${value === "True" ? "ticked" : "unticked"}`;
    const plain = value.replace(/["']/g, "");
    const isOffered = [...(field.options ?? [])].some((option) => option.value === plain);
    return `“${label}” set to ${isOffered ? plain : (SWITCHES[plain] ?? plain)}`;
  });
  return { text, fields };
}

function fieldFor(name, form) {
  const named = [...form.querySelectorAll(`[name="${name}"], [data-name="${name}"]`)];
  return named.find((field) => !field.closest("label[hidden]")) ?? named[0] ?? document.querySelector(`[data-page-name="${name}"]`);
}

/** Without what follows a comma or stands in brackets, which explains it. */
function labelOf(field) {
  const texts = [...(field.labels?.[0] ?? field).childNodes].filter((node) => node instanceof Text);
  return texts.map((node) => node.data).join("").split(/,| \(/)[0].trim();
}

/** As `say`, in the words of `form`. A new message opens whatever hides the fields that it names. */
export function explain(target, message, form) {
  const { text, fields } = inFormWords(message ?? "", form);
  if (text !== target.textContent) fields.forEach(reveal);
  say(target, text);
}

function reveal(field) {
  field.closest("details")?.setAttribute("open", "");
  const part = field.closest("[id][hidden]");
  const toggle = part && document.querySelector(`[aria-controls="${part.id}"]`);
  if (toggle) [part.hidden, toggle.ariaExpanded] = [false, "true"];
}
