// The documents of a message, and the passages of them that a reply was shown.
import { readAttachment } from "../attachment-store.js";
import { button, drawList, element } from "../dom.js";
import { counted } from "../figures.js";

const PREVIEW = 20_000; // characters

/** Each opens to the start of its text. With `remove(place)`, each has a button for that. */
export function drawDocuments(list, documents, remove) {
  drawList(list, documents, ({ digest, name, pages, characters, note }) => {
    const size = element("small", {}, pages ? counted(pages, "page") : counted(characters, "character"));
    const text = element("pre", { tabIndex: 0 });
    const fold = element("details", {}, element("summary", {}, name, " ", size), text);
    fold.ontoggle = async () => text.replaceChildren(fold.open ? await startOf(digest) : "");
    const item = element("li", {}, fold);
    if (remove) {
      const cross = button("×", "quiet small", () => remove([...list.children].indexOf(item)));
      item.append(Object.assign(cross, { ariaLabel: `Remove ${name}` }));
    }
    if (note) item.append(element("small", { className: "note", role: "status" }, note));
    return item;
  });
}

async function startOf(digest) {
  const text = (await (await readAttachment(digest))?.file.text()) ?? "It is no longer stored.";
  return text.slice(0, PREVIEW).replaceAll("\f", "\n\n") + (text.length > PREVIEW ? "…" : "");
}

/** `fold` is a <details>. */
export function drawPassages(fold, passages) {
  const names = [...new Set(passages.map(({ name }) => name))].join(", ");
  const quote = ({ name, place, text }) =>
    element("figure", {}, element("figcaption", {}, `${name}, ${place}`), element("blockquote", {}, text));
  fold.replaceChildren(element("summary", {}, `Given only ${counted(passages.length, "passage")} of ${names}`), ...passages.map(quote));
}
